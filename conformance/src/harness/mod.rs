//! What a scenario works with: a process, HTTP, and a place to record checks.

mod admin;
mod admin_state;
mod check;
mod children;
mod context;
mod control_plane;
mod edge;
mod held_open;
mod http;
mod identity_provider;
pub mod janitor;
mod launch;
mod mcp;
mod pin;
mod policy;
mod process;
mod script;
mod start;
mod testbed;
pub mod trouble;
mod views;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use admin::{Endpoint, UNKNOWN_SESSION};
pub use admin_state::AdminState;
pub use check::Shape;
pub use context::Context;
pub use control_plane::{Behaviour, ControlPlane, RevokeFailure};
pub use edge::Edge;
pub use held_open::{Stream, WaitingCall};
pub use http::{Reply, Request};
pub use identity_provider::{IdentityProvider, SCOPE};
pub use launch::{Launch, SERVER_ID, Store, Timing};
pub use mcp::{DECLINED, Session, UNANSWERED, sample_for};
pub use policy::Policy;
pub use start::StartError;
pub use testbed::{Settings, Testbed};
pub use views::SessionState;
pub use watch::CHECKED_EVERYWHERE;

/// reqwest needs one even for plain HTTP. A second installation changes nothing.
pub fn install_tls_provider() {
    #[expect(deprecated, reason = "only for its lack of post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Unix milliseconds, on the clock that the edge reads too.
pub fn now_millis() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// Lets the clock pass a moment that the edge has named, such as a deadline.
pub async fn wait_until(unix_millis: u64) {
    while let Some(left @ 1..) = unix_millis.checked_sub(now_millis()) {
        tokio::time::sleep(Duration::from_millis(left)).await;
    }
}

/// A scenario that panics must still be reported, so a poisoned lock is used as it is.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
