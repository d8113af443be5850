//! Where a child's own requests and notifications go.

use std::sync::Arc;

use super::question;
use crate::app::Edge;
use crate::jsonrpc::{Line, Notification, Object, Outcome, REFUSED};
use crate::session::{Session, SharedChild};
use crate::upstream::child::{Child, RelayId, Unprompted};

const RESOURCE_UPDATED: &str = "notifications/resources/updated";

/// For the session that the child works for.
pub fn to_session(
    edge: &Arc<Edge>,
    child: &Arc<Child>,
    session: &Arc<Session>,
    message: Unprompted,
) {
    let note = match message {
        Unprompted::Request(request) => return question::ask(edge, child, session, request),
        Unprompted::Notification(note) => note,
    };
    match note.method.as_str() {
        "notifications/progress" => progress(session, &note),
        "notifications/cancelled" => question::withdraw(session, fields(&note)),
        method if method.starts_with("notifications/tasks/") => {}
        method if is_news(method) => session.streams.lock().announce(&line(&note)),
        _ => {
            let (mut streams, line) = (session.streams.lock(), line(&note));
            if !streams.send_with_calls(&line) {
                streams.send_standalone(&line);
            }
        }
    }
}

/// A shared child's news goes to all who want it, and the rest to the session whose turn it is.
pub fn to_sharers(edge: &Arc<Edge>, child: &Arc<Child>, shared: &SharedChild, message: Unprompted) {
    match (message, shared.turn_holder()) {
        (Unprompted::Notification(note), _) if note.method == RESOURCE_UPDATED => {
            let uri = fields(&note).text("uri").unwrap_or_default();
            shared.fan_out(&line(&note), Some(&uri));
        }
        (Unprompted::Notification(note), _) if is_news(&note.method) => {
            shared.fan_out(&line(&note), None);
        }
        (Unprompted::Request(request), Some(session)) if shared.may_work_for_another(&session) => {
            let reason = "this request may belong to another session's cancelled call";
            child.respond(&request.id, &Outcome::error(REFUSED, reason));
        }
        (Unprompted::Notification(note), Some(session))
            if !names_its_request(&note.method) && shared.may_work_for_another(&session) => {}
        (Unprompted::Notification(note), Some(session))
            if note.method == "notifications/message"
                && !shared
                    .wants_log(&session, fields(&note).parsed("level").unwrap_or_default()) => {}
        (message, Some(session)) => to_session(edge, child, &session, message),
        (Unprompted::Request(request), None) => {
            let refusal = Outcome::error(REFUSED, "no session has a request in flight");
            child.respond(&request.id, &refusal);
        }
        // It could be about any session's call, so none may hear it.
        (Unprompted::Notification(_), None) => {}
    }
}

fn names_its_request(method: &str) -> bool {
    matches!(method, "notifications/progress" | "notifications/cancelled")
}

fn is_news(method: &str) -> bool {
    method == RESOURCE_UPDATED || method.ends_with("/list_changed")
}

/// Gives the client its own token back, on the stream of the request that owns it.
fn progress(session: &Session, note: &Notification) {
    let mut params = fields(note);
    let mut streams = session.streams.lock();
    if let Some(id) = params.parsed::<RelayId>("progressToken")
        && let Some(token) = streams.progress_token(id)
    {
        params.set("progressToken", token);
        streams.send_on(
            id,
            &Line::notification(&note.method, Some(&params.to_json())),
        );
    }
}

fn fields(note: &Notification) -> Object {
    let params = note.params.as_deref().and_then(Object::from_json);
    params.unwrap_or_default()
}

fn line(note: &Notification) -> Line {
    Line::notification(&note.method, note.params.as_deref())
}
