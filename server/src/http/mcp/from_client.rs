//! The client's notifications and responses. None of them waits behind a call.

use std::sync::Arc;

use super::question::question_id;
use super::{McpError, admit};
use crate::app::Edge;
use crate::jsonrpc::{Line, Notification, Object, Response, shortened};
use crate::session::{Event, Resolution, Session};
use crate::upstream::child::Child;

/// Taken from a draining session too, whose calls in flight may need it to finish.
pub fn response(edge: &Edge, session: &Session, response: Response) {
    edge.ledger.apply(session, Event::Activity);
    if let Some(id) = question_id(&response.id) {
        let answered = Resolution::Answered(response.outcome);
        session.questions.lock().resolve(id, answered);
    }
}

pub async fn notification(
    edge: &Edge,
    session: &Session,
    note: Notification,
) -> Result<(), McpError> {
    let method = note.method.as_str();
    let serves_a_call = matches!(method, "notifications/cancelled" | "notifications/progress");
    if !(serves_a_call && session.streams.lock().is_busy()) {
        admit(edge, session)?;
    }
    let relayed = match method {
        "notifications/cancelled" => {
            cancel(session, &note);
            false
        }
        "notifications/initialized" => {
            if let Some(child) = session.child.get() {
                child.finish_handshake()?;
            }
            false
        }
        "notifications/progress" => session.questions.lock().is_waiting(),
        "notifications/roots/list_changed" => edge.config.allow_client_roots,
        _ if method.starts_with("notifications/") => false,
        _ => return Err(McpError::InvalidRequest("a request needs an id")),
    };
    if relayed && let Some(child) = running_child(edge, session).await {
        child.send(Line::notification(method, note.params.as_deref()))?;
    }
    Ok(())
}

fn cancel(session: &Session, note: &Notification) {
    let params = note.params.as_deref().and_then(Object::from_json);
    let params = params.unwrap_or_default();
    if let Some(id) = params.get("requestId") {
        let reason = params.text("reason").map(shortened);
        let reason = reason.unwrap_or_else(|| "no reason given".to_owned());
        session.streams.lock().cancel(id, reason);
    }
}

async fn running_child(edge: &Edge, session: &Session) -> Option<Arc<Child>> {
    match &edge.shared {
        Some(shared) => Some(shared.running.lock().await.as_ref()?.child.clone()),
        None => session.child.get().cloned(),
    }
}
