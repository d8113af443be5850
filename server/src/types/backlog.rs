//! A queue bounded in bytes, whose sender never waits for a slow reader.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::mpsc;

pub struct Sender {
    chunks: mpsc::UnboundedSender<Bytes>,
    unread: Arc<AtomicUsize>,
    limit: usize,
}

pub struct Receiver {
    chunks: mpsc::UnboundedReceiver<Bytes>,
    unread: Arc<AtomicUsize>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SendError {
    Full,
    Closed,
}

/// A chunk is taken while fewer than `limit` bytes wait, so any single chunk fits.
pub fn channel(limit: usize) -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let unread = Arc::<AtomicUsize>::default();
    let sender = Sender {
        chunks: sender,
        unread: unread.clone(),
        limit,
    };
    let receiver = Receiver {
        chunks: receiver,
        unread,
    };
    (sender, receiver)
}

impl Sender {
    pub fn send(&self, chunk: Bytes) -> Result<(), SendError> {
        if self.unread.load(Relaxed) >= self.limit {
            return Err(SendError::Full);
        }
        self.unread.fetch_add(chunk.len(), Relaxed);
        self.chunks.send(chunk).map_err(|_| SendError::Closed)
    }

    pub fn is_open(&self) -> bool {
        !self.chunks.is_closed()
    }
}

impl Receiver {
    pub async fn next(&mut self) -> Option<Bytes> {
        let chunk = self.chunks.recv().await?;
        self.unread.fetch_sub(chunk.len(), Relaxed);
        Some(chunk)
    }
}
