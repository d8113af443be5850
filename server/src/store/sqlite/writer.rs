//! The one thread that writes to a database. All that waits for it shares the next commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::file::StoreFile;
use super::log;
use crate::store::{Durability, Fault, Role, StoreError};

const MAX_WAITING_WRITES: usize = 65_536;
/// A long read, such as a backup, holds a checkpoint back, and trying after each commit is costly.
const CHECKPOINT_RETRY: Duration = Duration::from_millis(100);

trait Job: Send {
    fn run(&mut self, connection: &Connection) -> Result<(), Fault>;
    fn answer(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Write<F, S, T> {
    settle: S,
    work: Option<F>,
    output: Option<T>,
    reply: oneshot::Sender<Result<T, StoreError>>,
}

impl<T: Send, F: FnOnce(&Connection) -> Result<T, Fault> + Send, S: FnOnce(bool) + Send> Job
    for Write<F, S, T>
{
    fn run(&mut self, connection: &Connection) -> Result<(), Fault> {
        self.output = self.work.take().map(|work| work(connection)).transpose()?;
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), StoreError>) {
        let Self {
            output,
            reply,
            settle,
            ..
        } = *self;
        settle(committed.is_ok());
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
struct Waiting {
    batch: Batch,
    /// Each is told whether the log could be erased.
    erasures: Vec<oneshot::Sender<bool>>,
    closing: bool,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    filled: Condvar,
    /// Why the latest commit failed.
    failure: Mutex<Option<StoreError>>,
    failures: AtomicU64,
}

pub(crate) struct Writer {
    role: Role,
    queue: Arc<Queue>,
    thread: Mutex<Option<std::thread::JoinHandle<()>>>,
}

impl Writer {
    pub(crate) fn start(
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

    /// Queues `work` at once, or refuses it. The future only waits for the commit, and may be dropped.
    /// An error from `work` fails the whole batch, so it is for faults of the store alone.
    /// `settle` hears on the writer's thread whether it was committed.
    pub(crate) fn submit<T, F, S>(
        &self,
        durability: Durability,
        work: F,
        settle: S,
    ) -> Result<impl Future<Output = Result<T, StoreError>> + Send + use<T, F, S>, StoreError>
    where
        T: Send + 'static,
        F: FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
        S: FnOnce(bool) + Send + 'static,
    {
        let (role, (reply, answer)) = (self.role, oneshot::channel());
        let job = Box::new(Write {
            settle,
            work: Some(work),
            output: None,
            reply,
        });
        let mut waiting = self.queue.waiting.lock();
        if waiting.closing {
            return Err(Fault::Closed.of(role));
        }
        if waiting.batch.jobs.len() >= MAX_WAITING_WRITES {
            return Err(Fault::Overloaded.of(role));
        }
        waiting.batch.synced |= durability == Durability::Synced;
        waiting.batch.jobs.push(job);
        drop(waiting);
        self.queue.filled.notify_one();
        Ok(async move { answer.await.unwrap_or_else(|_| Err(Fault::Closed.of(role))) })
    }

    /// Whether the log is now empty. A reader can prevent that.
    pub(crate) async fn erase_log(&self) -> bool {
        let (reply, answer) = oneshot::channel();
        match &mut *self.queue.waiting.lock() {
            Waiting { closing: true, .. } => return false,
            waiting => waiting.erasures.push(reply),
        }
        self.queue.filled.notify_one();
        answer.await.unwrap_or(false)
    }

    pub(crate) fn failure(&self) -> Option<StoreError> {
        self.queue.failure.lock().clone()
    }

    pub(crate) fn failures(&self) -> u64 {
        self.queue.failures.load(Relaxed)
    }

    /// Commits what is queued, and ends the thread.
    pub(crate) fn stop(&self) {
        self.queue.waiting.lock().closing = true;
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
    fn next(&self) -> Waiting {
        let mut waiting = self.waiting.lock();
        self.filled.wait_while(&mut waiting, |waiting| {
            waiting.batch.jobs.is_empty() && waiting.erasures.is_empty() && !waiting.closing
        });
        let closing = waiting.closing;
        std::mem::replace(
            &mut waiting,
            Waiting {
                closing,
                ..Waiting::default()
            },
        )
    }
}

struct Worker {
    role: Role,
    connection: Connection,
    file: Option<Arc<StoreFile>>,
    /// Whether the connection is set to sync its commits.
    synced: Option<bool>,
}

impl Worker {
    fn serve(mut self, queue: &Queue) {
        let mut next_checkpoint = Instant::now();
        loop {
            let Waiting {
                mut batch,
                erasures,
                closing,
            } = queue.next();
            if !batch.jobs.is_empty() {
                let failing = queue.failure.lock().is_some();
                let committed = self.commit(&mut batch, failing);
                if let Err(Fault::LogRemoved) = committed {
                    // The log is still open here, and holds what was confirmed.
                    drop(
                        self.connection
                            .execute_batch("PRAGMA wal_checkpoint(PASSIVE)"),
                    );
                }
                let committed = committed.map_err(|fault| fault.of(self.role));
                self.note(queue, &committed);
                for job in batch.jobs {
                    job.answer(committed.clone());
                }
                if committed.is_ok()
                    && Instant::now() >= next_checkpoint
                    && log::is_long(&self.connection)
                    && !self.checkpoint(false)
                {
                    next_checkpoint = Instant::now() + CHECKPOINT_RETRY;
                }
            }
            for reply in erasures {
                let _ = reply.send(self.checkpoint(true));
            }
            if closing {
                break;
            }
        }
        if let Some(Err(fault)) = self.file.map(|file| file.close(self.connection)) {
            tracing::warn!(error = %fault.of(self.role), "a store was not closed cleanly");
        }
    }

    fn checkpoint(&mut self, erase: bool) -> bool {
        let Some(file) = &self.file else { return true };
        let done = file
            .check_writable()
            .and_then(|()| self.set_synced(false))
            .and_then(|()| log::checkpoint(&self.connection, erase));
        done.unwrap_or_else(|fault| {
            tracing::debug!(error = %fault.of(self.role), "a checkpoint failed");
            false
        })
    }

    fn set_synced(&mut self, synced: bool) -> Result<(), Fault> {
        if self.synced != Some(synced) {
            self.connection.pragma_update(
                None,
                "synchronous",
                if synced { "FULL" } else { "NORMAL" },
            )?;
            self.synced = Some(synced);
        }
        Ok(())
    }

    fn commit(&mut self, batch: &mut Batch, failing: bool) -> Result<(), Fault> {
        if let Some(file) = &self.file {
            file.check_writable()?;
        }
        if failing {
            // Forgets pages that were read from a damaged file.
            self.connection.release_memory()?;
        }
        self.set_synced(batch.synced)?;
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
    fn note(&self, queue: &Queue, committed: &Result<(), StoreError>) {
        let failing =
            std::mem::replace(&mut *queue.failure.lock(), committed.clone().err()).is_some();
        match committed {
            Err(error) if !failing => tracing::error!(%error, "a store cannot be written"),
            Ok(()) if failing => {
                tracing::info!("the {} can be written again", self.role.name())
            }
            _ => {}
        }
        queue.failures.fetch_add(committed.is_err().into(), Relaxed);
    }
}
