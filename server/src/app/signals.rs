//! The signals that a server obeys.

use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Stop,
    Reload,
}

pub(crate) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

/// While a server starts: a SIGHUP waits until it is ready, and a SIGTERM still ends it at once.
pub(crate) struct Reloads(Signal);

impl Reloads {
    pub(crate) fn install() -> std::io::Result<Self> {
        // With any handler, a write past `ulimit -f` fails as on a full disk, and does not kill.
        drop(signal(SignalKind::from_raw(
            rustix::process::Signal::XFSZ.as_raw(),
        ))?);
        Ok(Self(signal(SignalKind::hangup())?))
    }

    /// Call this before the ready line, so that no signal after it is fatal.
    pub(crate) fn and_stops(self) -> std::io::Result<Signals> {
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: self.0,
        })
    }
}

impl Signals {
    pub(crate) async fn next(&mut self) -> Order {
        tokio::select! {
            _ = self.terminate.recv() => Order::Stop,
            _ = self.interrupt.recv() => Order::Stop,
            _ = self.hangup.recv() => Order::Reload,
        }
    }
}
