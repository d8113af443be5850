//! Giving a session its child, its own or the shared one, and reading that child for life.

use std::sync::Arc;

use super::from_child;
use crate::app::Edge;
use crate::session::{Event, Running, Session, SharedChild, Turn};
use crate::types::protocol;
use crate::upstream::child::{Child, ChildError, Output};

/// The right to send to a child.
pub struct Link {
    pub child: Arc<Child>,
    /// Held for as long as a shared child works for this session.
    pub turn: Option<Arc<Turn>>,
}

/// The session's own child, if it runs. This is the way of almost every call.
pub fn ready_link(session: &Session) -> Option<Link> {
    let child = session.child.get()?.clone();
    Some(Link { child, turn: None })
}

/// Starts the child if it has to, and waits for the session's turn on a shared one.
pub async fn link(edge: &Arc<Edge>, session: &Arc<Session>) -> Result<Link, ChildError> {
    if let Some(shared) = &edge.shared {
        let turn = Some(shared.take_turn(session).await);
        let child = shared_child(edge, shared).await?.child;
        shared.join(session);
        return Ok(Link { child, turn });
    }
    let resume = || async {
        let started = edge.launcher.start(&session.terms.initialize).await?;
        started.child.finish_handshake()?;
        attend_own(edge, session, started.output);
        Ok(started.child)
    };
    let child = session.child.get_or_try_init(resume).await?.clone();
    Ok(Link { child, turn: None })
}

pub fn attend_own(edge: &Arc<Edge>, session: &Arc<Session>, mut output: Output) {
    let (edge, session) = (edge.clone(), session.clone());
    tokio::spawn(async move {
        while let Some(message) = output.next().await {
            from_child::to_session(&edge, output.child(), &session, message);
        }
        close_orphans(&edge, [session]);
    });
}

/// The shared child, started and initialized by the edge itself when none runs.
pub async fn shared_child(edge: &Arc<Edge>, shared: &SharedChild) -> Result<Running, ChildError> {
    let mut running = shared.running.lock().await;
    if let Some(running) = running
        .as_ref()
        .filter(|running| running.child.is_running())
    {
        return Ok(running.clone());
    }
    let started = edge.launcher.start(&protocol::own_initialize()).await?;
    started.child.finish_handshake()?;
    tokio::spawn(attend_shared(edge.clone(), started.output));
    let started = Running {
        child: started.child,
        initialize_result: started.result,
    };
    Ok(running.insert(started).clone())
}

async fn attend_shared(edge: Arc<Edge>, mut output: Output) {
    let Some(shared) = &edge.shared else { return };
    while let Some(message) = output.next().await {
        from_child::to_sharers(&edge, output.child(), shared, message);
    }
    close_orphans(&edge, shared.disband());
}

/// A session ends with its child, except when the edge stopped that child on its own way out.
fn close_orphans(edge: &Edge, sessions: impl IntoIterator<Item = Arc<Session>>) {
    for session in sessions
        .into_iter()
        .filter(|_| !edge.stopping.is_cancelled())
    {
        edge.ledger.apply(&session, Event::Close);
    }
}
