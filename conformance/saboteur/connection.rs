//! What a fault can know of the connection that a request came on.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use tokio::io::Join;
use tokio::net::TcpListener;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::io::InspectReader;

#[derive(Clone, Debug)]
pub(crate) struct Connection {
    pub peer: SocketAddr,
    /// The parser forgets the letter case of header names, so it is taken from the bytes.
    capitalises: Arc<AtomicBool>,
    requests: Arc<AtomicU64>,
}

impl Connection {
    fn to(peer: SocketAddr) -> Self {
        Self {
            peer,
            capitalises: Arc::default(),
            requests: Arc::default(),
        }
    }

    pub(crate) fn capitalises_header_names(&self) -> bool {
        self.capitalises.load(Ordering::Relaxed)
    }

    /// Counts a request, and returns how many came before it.
    pub(crate) fn count_request(&self) -> u64 {
        self.requests.fetch_add(1, Ordering::Relaxed)
    }
}

pub(crate) struct Watching(pub TcpListener);

type Inspect = Box<dyn FnMut(&[u8]) + Send>;

impl Listener for Watching {
    type Io = Join<InspectReader<OwnedReadHalf, Inspect>, OwnedWriteHalf>;
    type Addr = Connection;

    async fn accept(&mut self) -> (Self::Io, Connection) {
        let (stream, peer) = Listener::accept(&mut self.0).await;
        let _ = stream.set_nodelay(true);
        let (connection, (reader, writer)) = (Connection::to(peer), stream.into_split());
        let capitalises = connection.capitalises.clone();
        let inspect: Inspect = Box::new(move |bytes| {
            if bytes.windows(6).any(|it| it == b"\nHost:") {
                capitalises.store(true, Ordering::Relaxed);
            }
        });
        let reader = InspectReader::new(reader, inspect);
        (tokio::io::join(reader, writer), connection)
    }

    fn local_addr(&self) -> io::Result<Connection> {
        self.0.local_addr().map(Connection::to)
    }
}

impl Connected<IncomingStream<'_, Watching>> for Connection {
    fn connect_info(stream: IncomingStream<'_, Watching>) -> Self {
        stream.remote_addr().clone()
    }
}
