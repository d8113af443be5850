//! The one thread that writes to a database. All that waits for it shares the next commit.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::file::StoreFile;
use crate::store::{Durability, Fault, Role, StoreError};

const MAX_WAITING_WRITES: usize = 65_536;

trait Job: Send {
    fn run(&mut self, connection: &Connection) -> Result<(), Fault>;
    fn answer(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Write<F, T> {
    work: Option<F>,
    output: Option<T>,
    reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<T: Send, F: FnOnce(&Connection) -> Result<T, Fault> + Send> Job for Write<F, T> {
    fn run(&mut self, connection: &Connection) -> Result<(), Fault> {
        self.output = self.work.take().map(|work| work(connection)).transpose()?;
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), StoreError>) {
        let Self { output, reply, .. } = *self;
        if let Some(answer) = committed.map(|()| output).transpose() {
            // The caller may have stopped waiting.
            let _ = reply.send(answer);
        }
    }
}

#[derive(Default)]
struct Batch {
    jobs: Vec<Box<dyn Job>>,
    synced: bool,
}

#[derive(Default)]
struct Queue {
    batch: Mutex<(Batch, Closing)>,
    filled: Condvar,
}

type Closing = bool;

pub struct Writer {
    role: Role,
    queue: Arc<Queue>,
    thread: Mutex<Option<std::thread::JoinHandle<()>>>,
}

impl Writer {
    pub fn start(
        role: Role,
        connection: Connection,
        file: Option<Arc<StoreFile>>,
    ) -> Result<Self, Fault> {
        let queue = Arc::new(Queue::default());
        let worker = Worker {
            role,
            connection,
            file,
            synced: None,
            failing: false,
        };
        let thread = std::thread::Builder::new()
            .name("store-writer".to_owned())
            .spawn({
                let queue = queue.clone();
                move || worker.serve(&queue)
            })?;
        Ok(Self {
            role,
            queue,
            thread: Mutex::new(Some(thread)),
        })
    }

    /// Queues `work` at once. The future only waits for the commit, and may be dropped.
    /// An error from `work` fails the whole batch, so it is for faults of the store alone.
    pub fn submit<T, F>(
        &self,
        durability: Durability,
        work: F,
    ) -> impl Future<Output = Result<T, StoreError>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    {
        let (role, (reply, answer)) = (self.role, oneshot::channel());
        let job = Box::new(Write {
            work: Some(work),
            output: None,
            reply,
        });
        match &mut *self.queue.batch.lock() {
            (_, true) => job.answer(Err(Fault::Closed.of(role))),
            (batch, _) if batch.jobs.len() >= MAX_WAITING_WRITES => {
                job.answer(Err(Fault::Overloaded.of(role)))
            }
            (batch, _) => {
                batch.synced |= durability == Durability::Synced;
                batch.jobs.push(job);
            }
        }
        self.queue.filled.notify_one();
        async move { answer.await.unwrap_or_else(|_| Err(Fault::Closed.of(role))) }
    }

    /// Commits what is queued, and ends the thread.
    pub fn stop(&self) {
        self.queue.batch.lock().1 = true;
        self.queue.filled.notify_one();
        if let Some(Err(_)) = self.thread.lock().take().map(|thread| thread.join()) {
            tracing::error!("the writer of the {} panicked", self.role.name());
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Queue {
    fn next(&self) -> Option<Batch> {
        let mut state = self.batch.lock();
        self.filled.wait_while(&mut state, |(batch, closing)| {
            batch.jobs.is_empty() && !*closing
        });
        Some(std::mem::take(&mut state.0)).filter(|batch| !batch.jobs.is_empty())
    }
}

struct Worker {
    role: Role,
    connection: Connection,
    file: Option<Arc<StoreFile>>,
    /// Whether the connection is set to sync its commits.
    synced: Option<bool>,
    failing: bool,
}

impl Worker {
    fn serve(mut self, queue: &Queue) {
        while let Some(mut batch) = queue.next() {
            let committed = self.commit(&mut batch).map_err(|fault| fault.of(self.role));
            self.note(&committed);
            for job in batch.jobs {
                job.answer(committed.clone());
            }
        }
        if let Some(Err(fault)) = self.file.map(|file| file.close(self.connection)) {
            tracing::warn!(error = %fault.of(self.role), "a store was not closed cleanly");
        }
    }

    fn commit(&mut self, batch: &mut Batch) -> Result<(), Fault> {
        if let Some(file) = &self.file {
            file.check_writable()?;
        }
        if self.failing {
            // Forgets pages that were read from a damaged file.
            self.connection.release_memory()?;
        }
        if self.synced != Some(batch.synced) {
            self.connection.execute_batch(match batch.synced {
                true => "PRAGMA synchronous = FULL",
                false => "PRAGMA synchronous = NORMAL",
            })?;
            self.synced = Some(batch.synced);
        }
        let connection = &self.connection;
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        let done = batch
            .jobs
            .iter_mut()
            .try_for_each(|job| job.run(connection));
        let done = done.and_then(|()| Ok(connection.prepare_cached("COMMIT")?.execute([])?));
        if done.is_err() && !connection.is_autocommit() {
            connection.execute_batch("ROLLBACK")?;
        }
        done.map(drop)
    }

    /// Logs an outage once at each end, also when nobody waits for the writes.
    fn note(&mut self, committed: &Result<(), StoreError>) {
        match committed {
            Err(error) if !self.failing => tracing::error!(%error, "a store cannot be written"),
            Ok(()) if self.failing => {
                tracing::info!("the {} can be written again", self.role.name())
            }
            _ => {}
        }
        self.failing = committed.is_err();
    }
}
