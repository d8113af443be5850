//! What a session can be doing, and the ways in which it can have ended. A rule that names no
//! situation holds in each of them.

use super::prelude::*;
use crate::harness::{DECLINED, Stream, WaitingCall};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Situation {
    Idle,
    Streaming,
    /// On a shared child, no other session's call is answered meanwhile.
    Busy,
    /// It needs an edge from [`start_with_endless_grace`].
    Draining,
}

/// A session that is kept in its situation.
pub(crate) struct Held {
    pub session: Session,
    call: Option<WaitingCall>,
    stream: Option<Stream>,
}

impl Situation {
    pub(crate) const ALL: [Self; 4] = [Self::Idle, Self::Streaming, Self::Busy, Self::Draining];

    /// Opens a session, and puts it into this situation.
    pub(crate) async fn open(self, edge: &Edge) -> Result<Held> {
        self.hold(edge.open_session().await?).await
    }

    /// Also labels the steps that follow.
    pub(crate) async fn hold(self, session: Session) -> Result<Held> {
        session.cx().step(match self {
            Self::Idle => "an idle session",
            Self::Streaming => "a session with an open stream",
            Self::Busy => "a session with a call in flight",
            Self::Draining => "a draining session",
        });
        let (mut call, mut stream) = (None, None);
        match self {
            Self::Idle => {}
            Self::Streaming => stream = Some(session.open_stream().await?),
            Self::Busy => call = Some(session.start_waiting_call().await?),
            Self::Draining => drop(session.set_up(Drain).await?),
        }
        Ok(Held {
            session,
            call,
            stream,
        })
    }

    pub(crate) fn state(self) -> SessionState {
        match self {
            Self::Draining => Draining,
            _ => Ready,
        }
    }
}

impl Held {
    /// Closes the stream, and lets the call end in whatever way.
    pub(crate) async fn release(self) -> Result<()> {
        self.end().await.map(drop)
    }

    /// The same, with the claim that the call gets the child's answer.
    pub(crate) async fn release_unharmed(self, id: Id) -> Result<()> {
        let cx = self.session.cx().clone();
        if let Some(answer) = self.end().await? {
            cx.check(id, &answer).tool_success();
        }
        Ok(())
    }

    async fn end(self) -> Result<Option<Reply>> {
        if let Some(stream) = self.stream {
            drop(stream);
            self.session.trust_once_detached().await?;
        }
        let Some(call) = self.call else {
            return Ok(None);
        };
        let answer = call.finish().await?;
        self.session.trust_at_rest().await?;
        Ok(Some(answer))
    }
}

/// A request that ends in an unusual way, and so may leave something behind.
#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    HangUp,
    Cancellation,
    ToolError,
    UnknownMethod,
    DeclinedSample,
    DroppedStream,
}

impl Mishap {
    pub(crate) const ALL: [Self; 6] = [
        Self::HangUp,
        Self::Cancellation,
        Self::ToolError,
        Self::UnknownMethod,
        Self::DeclinedSample,
        Self::DroppedStream,
    ];

    /// Also labels the steps that follow.
    pub(crate) async fn befall(self, session: &Session) -> Result<()> {
        session.cx().step(match self {
            Self::HangUp => "after a client hung up during a call",
            Self::Cancellation => "after a cancelled call",
            Self::ToolError => "after a tool's error",
            Self::UnknownMethod => "after an unknown method",
            Self::DeclinedSample => "after a declined sample",
            Self::DroppedStream => "after a stream was closed",
        });
        match self {
            Self::HangUp => session.start_waiting_call().await?.hang_up().await?,
            Self::Cancellation => {
                let call = session.start_waiting_call().await?;
                session.cancel_last_request().send().await?;
                call.hang_up().await?;
            }
            Self::ToolError => drop(session.call("fail", json!({})).await?),
            Self::UnknownMethod => drop(session.rpc("unheard/of", json!({})).await?),
            Self::DeclinedSample => {
                drop(session.call("sample", json!({"message": DECLINED})).await?)
            }
            Self::DroppedStream => drop(session.open_stream().await?),
        }
        Ok(())
    }
}

/// An edge on which a drained session stays draining.
pub(crate) async fn start_with_endless_grace(cx: &Context) -> Result<Edge> {
    Ok(cx.edge().timing(DrainGrace, NEVER).start().await?)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Delete,
    Shutdown,
    /// It needs an edge with a short drain grace.
    DrainDeadline,
    /// It needs an edge with a short idle expiry.
    IdleExpiry,
}

impl Ending {
    pub(crate) const AT_ONCE: [Self; 2] = [Self::Delete, Self::Shutdown];
    pub(crate) const ON_REQUEST: [Self; 3] = [Self::Delete, Self::Shutdown, Self::DrainDeadline];

    /// Its part in a label, or in the name of a snapshot.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Delete => "deleted",
            Self::Shutdown => "closed",
            Self::DrainDeadline => "drained",
            Self::IdleExpiry => "expired",
        }
    }

    pub(crate) fn state(self) -> SessionState {
        match self {
            Self::Delete | Self::DrainDeadline => Deleted,
            Self::Shutdown => Closed,
            Self::IdleExpiry => Expired,
        }
    }

    /// Ends a session in this way, as a step of the set-up.
    pub(crate) async fn end(self, session: &Session) -> Result<Reply> {
        match self {
            Self::Delete => return session.delete().await?.require(204),
            Self::Shutdown => return session.set_up(Shutdown).await,
            Self::DrainDeadline => drop(session.set_up(Drain).await?),
            Self::IdleExpiry => {}
        }
        let state = json!(self.state());
        let has_ended = |list: &Reply| *session.entry_in(list).at("/lifecycle/state") == state;
        let list = session.admin(Sessions).poll(has_ended).await?;
        ensure!(has_ended(&list), "a session should be {state} by now");
        Ok(list)
    }
}

/// A drain grace that is over at once.
pub(crate) const SHORT_GRACE: u64 = 20;

/// One session for each way to end, on one edge. Those that must not idle out end as soon as they open.
pub(crate) async fn ended_sessions(cx: &Context) -> Result<Vec<(Ending, Session)>> {
    let sessions = with_growing_span(700, async |idle_expiry| {
        let launch = cx.edge().timing(DrainGrace, SHORT_GRACE);
        let edge = launch.timing(IdleExpiry, idle_expiry).start().await?;
        let idle = edge.mcp_client().initialize().await?;
        let expiry = now_millis() + idle_expiry;
        let open_and_end = async |ending: Ending| {
            let session = edge.open_session().await?;
            let has_expired = ending.end(&session).await?.at("/lifecycle/state") == "expired";
            ensure!(!has_expired, "a session idled out as soon as it was open");
            Ok(session)
        };
        let drained = open_and_end(Ending::DrainDeadline).await?;
        let deleted = open_and_end(Ending::Delete).await?;
        let closed = open_and_end(Ending::Shutdown).await?;
        wait_until(expiry).await;
        Ok(Some([idle, drained, deleted, closed]))
    })
    .await?;
    // Earlier attempts must not shift the numbers in the snapshots.
    cx.renumber_sessions(&sessions);
    let [idle, drained, deleted, closed] = sessions;
    Ending::IdleExpiry.end(&idle).await?;
    Ok(vec![
        (Ending::Delete, deleted),
        (Ending::Shutdown, closed),
        (Ending::DrainDeadline, drained),
        (Ending::IdleExpiry, idle),
    ])
}

/// The same sessions, once their edge has been restarted.
pub(crate) async fn after_a_restart(ended: &[(Ending, Session)]) -> Result<Vec<(Ending, Session)>> {
    let edge = ended[0].1.edge();
    edge.stop().await?;
    // Or a session whose expiry was never stored would expire again, and look the same.
    let edge = edge.launch().timing(IdleExpiry, NEVER).start().await?;
    let moved = ended.iter().map(|(how, session)| (*how, session.on(&edge)));
    Ok(moved.collect())
}

/// Restarts an edge with timings under which every session has expired, and is purged.
pub(crate) async fn restart_and_purge(edge: &Edge) -> Result<Edge> {
    edge.stop().await?;
    let launch = edge.launch().timing(IdleExpiry, 1);
    let edge = launch.timing(TombstoneRetention, 1).start().await?;
    let_pass(SLACK).await;
    edge.set_up(Sessions).await?;
    Ok(edge)
}
