//! The signals that a server obeys.

use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    Stop,
    Reload,
}

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

/// While a server starts: a SIGHUP waits until it is ready, and a SIGTERM still ends it at once.
pub struct Reloads(Signal);

impl Reloads {
    pub fn install() -> std::io::Result<Self> {
        // With any handler, a write past `ulimit -f` fails as on a full disk, and does not kill.
        drop(signal(SignalKind::from_raw(
            rustix::process::Signal::XFSZ.as_raw(),
        ))?);
        Ok(Self(signal(SignalKind::hangup())?))
    }

    /// Call this before the ready line, so that no signal after it is fatal.
    pub fn and_stops(self) -> std::io::Result<Signals> {
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: self.0,
        })
    }
}

impl Signals {
    pub async fn next(&mut self) -> Order {
        tokio::select! {
            _ = self.terminate.recv() => Order::Stop,
            _ = self.interrupt.recv() => Order::Stop,
            _ = self.hangup.recv() => Order::Reload,
        }
    }
}
