//! Keeps work on large messages off the threads that serve everyone else.

use tokio::sync::Semaphore;

/// Up to here the work costs less than handing it to another thread.
const SMALL_BYTES: usize = 8 << 10;
const LARGE_BYTES: usize = 256 << 10;

// Two queues, so that ordinary messages never wait behind huge ones. One huge message at a time
// also bounds the memory that such work needs.
static MEDIUM: Semaphore = Semaphore::const_new(8);
static LARGE: Semaphore = Semaphore::const_new(1);

/// Runs `work`, whose cost grows with a message of so many `bytes`.
pub async fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes <= SMALL_BYTES {
        return work();
    }
    let queue = if bytes <= LARGE_BYTES {
        &MEDIUM
    } else {
        &LARGE
    };
    let permit = queue.acquire().await;
    let done = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    match done.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}
