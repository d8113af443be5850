//! The thread that writes to a database, and its queue. All that waits in it shares the next commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use futures_util::future::BoxFuture;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::commit::{Committer, Results};
use super::entry::{Latest, Staged};
use crate::error::{Fault, StoreError};
use crate::role::Role;
use crate::statement::{Durability, Sql};

const MAX_WAITING_WRITES: usize = 65_536;

type Answer<T> = BoxFuture<'static, Result<T, StoreError>>;
type Reply<T> = oneshot::Sender<Result<T, StoreError>>;
type Step = Box<dyn FnOnce(&mut Staged) -> Result<bool, StoreError> + Send>;

#[derive(Default)]
struct Batch {
    steps: Vec<(Step, Reply<bool>)>,
    writes: Vec<(Vec<Sql>, Reply<Results>)>,
    synced: bool,
}

impl Batch {
    fn len(&self) -> usize {
        self.steps.len() + self.writes.len()
    }
}

#[derive(Default)]
struct Queue {
    /// `None` once the store closes.
    waiting: Mutex<Option<Batch>>,
    filled: Condvar,
    committer: Mutex<Option<Committer>>,
    has_unflushed: AtomicBool,
    has_kept_counts: AtomicBool,
    /// Why the latest commit failed.
    failure: Mutex<Option<StoreError>>,
    failures: AtomicU64,
}

pub(crate) struct Writer {
    role: Role,
    pub latest: Arc<Mutex<Latest>>,
    queue: Arc<Queue>,
}

impl Writer {
    pub(super) fn start(role: Role, committer: Committer) -> Result<Self, Fault> {
        let latest = committer.latest.clone();
        let queue = Arc::new(Queue {
            waiting: Mutex::new(Some(Batch::default())),
            has_unflushed: committer.has_unflushed().into(),
            committer: Mutex::new(Some(committer)),
            ..Queue::default()
        });
        let (thread, served) = (std::thread::Builder::new(), queue.clone());
        thread.name("store".into()).spawn(move || served.serve())?;
        Ok(Self {
            role,
            latest,
            queue,
        })
    }

    /// Queues a transaction at once, and gives the rows of each statement. The future only waits,
    /// and may be dropped. A statement that fails takes its whole batch with it.
    pub(crate) fn write(&self, statements: Vec<Sql>, durability: Durability) -> Answer<Results> {
        self.submit(|batch, reply| {
            batch.synced |= durability == Durability::Synced;
            batch.writes.push((statements, reply));
        })
    }

    /// Queues `step` for the writer's thread, and gives its answer once its entries are synced.
    pub(crate) fn log(
        &self,
        step: impl FnOnce(&mut Staged) -> Result<bool, StoreError> + Send + 'static,
    ) -> Answer<bool> {
        self.submit(|batch, reply| batch.steps.push((Box::new(step), reply)))
    }

    /// Moves the call log's entries to the tables.
    pub(super) async fn flush(&self) -> Result<(), StoreError> {
        if self.queue.has_unflushed.load(SeqCst) {
            self.write(Vec::new(), Durability::Lazy).await?;
        }
        Ok(())
    }

    /// Whether the next transaction has something to flush, or counts to forget.
    pub(super) fn is_behind(&self) -> bool {
        self.queue.has_unflushed.load(SeqCst) || self.queue.has_kept_counts.load(SeqCst)
    }

    /// Runs `work` between two commits.
    pub(super) async fn interpose<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Committer) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let queue = self.queue.clone();
        let work = move || work(queue.committer.lock().as_mut().ok_or(Fault::Closed)?);
        spawn_blocking(work).await.unwrap_or(Err(Fault::Closed))
    }

    pub(crate) async fn erase_logs(&self) -> bool {
        matches!(self.interpose(|it| Ok(it.erase_logs())).await, Ok(true))
    }

    pub(crate) fn failure(&self) -> Option<StoreError> {
        self.queue.failure.lock().clone()
    }

    pub(super) fn failures(&self) -> u64 {
        self.queue.failures.load(SeqCst)
    }

    /// Commits what is queued, and closes the connection. It blocks.
    pub(super) fn stop(&self) {
        let committer = self.queue.committer.lock().take();
        let batch = self.queue.waiting.lock().take();
        self.queue.filled.notify_one();
        if let Some((mut committer, batch)) = committer.zip(batch) {
            self.queue.commit(&mut committer, batch);
            committer.close();
        }
    }

    fn submit<T: Send + 'static>(&self, add: impl FnOnce(&mut Batch, Reply<T>)) -> Answer<T> {
        let ((reply, answer), role) = (oneshot::channel(), self.role);
        match &mut *self.queue.waiting.lock() {
            Some(batch) if batch.len() < MAX_WAITING_WRITES => add(batch, reply),
            Some(_) => drop(reply.send(Err(Fault::Overloaded.of(role)))),
            None => {}
        }
        self.queue.filled.notify_one();
        Box::pin(async move { answer.await.map_err(|_| StoreError::closed(role))? })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Queue {
    fn serve(&self) {
        let is_idle = |it: &mut Option<Batch>| it.as_ref().is_some_and(|it| it.len() == 0);
        loop {
            self.filled.wait_while(&mut self.waiting.lock(), is_idle);
            // Where cores are scarce, this lets calls that are ready to run join the commit.
            std::thread::yield_now();
            // A batch is taken under this lock, so batches keep their order.
            let Some(committer) = &mut *self.committer.lock() else {
                return;
            };
            let batch = self.waiting.lock().as_mut().map(std::mem::take);
            self.commit(committer, batch.unwrap_or_default());
            committer.checkpoint_if_due();
        }
    }

    fn commit(&self, committer: &mut Committer, batch: Batch) {
        if batch.len() == 0 {
            return;
        }
        let (steps, step_replies): (Vec<_>, Vec<_>) = batch.steps.into_iter().unzip();
        let (writes, write_replies): (Vec<_>, Vec<_>) = batch.writes.into_iter().unzip();
        let mut answers = Vec::new();
        let stage = |staged: &mut Staged| answers.extend(steps.into_iter().map(|it| it(staged)));
        let committed = committer.commit(stage, &writes, batch.synced);
        self.has_unflushed.store(committer.has_unflushed(), SeqCst);
        (self.has_kept_counts).store(committer.has_kept_counts, SeqCst);
        *self.failure.lock() = committed.as_ref().err().cloned();
        // A caller may have stopped waiting, so a reply can fail.
        match committed {
            Ok(results) => {
                let steps = step_replies.into_iter().zip(answers);
                steps.for_each(|(reply, answer)| drop(reply.send(answer)));
                let writes = write_replies.into_iter().zip(results);
                writes.for_each(|(reply, rows)| drop(reply.send(Ok(rows))));
            }
            Err(error) => {
                self.failures.fetch_add(1, SeqCst);
                (step_replies.into_iter()).for_each(|it| drop(it.send(Err(error.clone()))));
                (write_replies.into_iter()).for_each(|it| drop(it.send(Err(error.clone()))));
            }
        }
    }
}
