//! `sessions`, `trust ID`, `drain ID` and `shutdown ID`, and finding a session by a prefix of its id.

use super::client::{get, post};
use super::context::Admin;
use super::error::Failure;
use super::moment::readable;
use crate::cli::terminal::{fields, printable, table};
use chio_types::api::sessions::{
    ListedCapability, SessionList, SessionState, SessionView, TrustedCapability,
};
use chio_types::api::trust::PrincipalBody;
use chio_types::ids::SessionId;
use chio_types::state::State;

type List = SessionList<PrincipalBody>;
type Listed = SessionView<ListedCapability, PrincipalBody>;
pub(crate) type Session = SessionView<TrustedCapability, PrincipalBody>;

fn all(list: &List) -> impl Iterator<Item = &Listed> {
    list.active_sessions.iter().chain(&list.terminal_sessions)
}

fn describe_state(session: &SessionState, caller: Vec<(&str, Option<String>)>) -> Vec<String> {
    let life = &session.lifecycle;
    let idles_out = (life.state == State::Ready).then(|| readable(life.idle_expires_at));
    let mut pairs = vec![("session", Some(session.session_id.to_string()))];
    pairs.extend(caller);
    pairs.extend([
        ("state", Some(life.state.to_string())),
        ("opened", Some(readable(life.created_at))),
        ("last seen", Some(readable(life.last_seen_at))),
        ("idles out", idles_out),
        ("drain ends", life.drain_deadline_at.map(readable)),
    ]);
    let pairs = pairs.into_iter();
    fields(pairs.filter_map(|(name, value)| Some((name, value?))))
}

pub(crate) fn describe(session: &Session) -> Vec<String> {
    let auth = &session.auth_context;
    let caller = vec![
        ("principal", Some(auth.method.principal.to_string())),
        ("origin", auth.origin.clone()),
    ];
    let mut lines = describe_state(&session.session_state, caller);
    if !session.capabilities.is_empty() {
        let rows = session.capabilities.iter().map(|capability| {
            let not = if capability.revoked { "" } else { "not " };
            [
                capability.capability_id.to_string(),
                format!("{not}revoked"),
                capability.issuer_public_key.to_string(),
            ]
        });
        lines.push(String::new());
        lines.extend(table(["CAPABILITY", "STATUS", "ISSUER"], rows));
    }
    lines
}

pub(crate) async fn list(admin: &Admin) -> Result<(), Failure> {
    let row = |session: &Listed| {
        let state = &session.session_state;
        [
            admin.session_label(state.session_id.as_str()),
            state.lifecycle.state.to_string(),
            readable(state.lifecycle.created_at),
            readable(state.lifecycle.last_seen_at),
            session.auth_context.method.principal.to_string(),
        ]
    };
    let headings = ["SESSION", "STATE", "OPENED", "LAST SEEN", "PRINCIPAL"];
    let describe = |list: &List| table(headings, all(list).map(row));
    admin.show(get(&["sessions"]), describe).await.map(drop)
}

pub(crate) async fn show(admin: &Admin, prefix: &str) -> Result<(), Failure> {
    let id = resolve(admin, prefix).await?;
    let request = get(&["sessions", &id, "trust"]);
    admin.show(request, describe).await.map(drop)
}

/// `how` is the route: `drain` or `shutdown`.
pub(crate) async fn end(admin: &Admin, prefix: &str, how: &str) -> Result<(), Failure> {
    let id = resolve(admin, prefix).await?;
    let request = post(&["sessions", &id, how]);
    let describe = |state: &SessionState| describe_state(state, Vec::new());
    admin.show(request, describe).await.map(drop)
}

/// The id of the one session that begins with `prefix`. A whole id is not looked up, since a session's receipts
/// outlive its tombstone.
pub(crate) async fn resolve(admin: &Admin, prefix: &str) -> Result<String, Failure> {
    if prefix.len() >= SessionId::LENGTH {
        return Ok(prefix.to_owned());
    }
    let list: List = admin.fetch(get(&["sessions"])).await?;
    let ids = all(&list).map(|session| session.session_state.session_id.as_str());
    // An unset shell variable must not pick the only session.
    let found = ids.filter(|id| !prefix.is_empty() && id.starts_with(prefix));
    let found: Vec<_> = found.collect();
    match found[..] {
        [id] => Ok(id.to_owned()),
        [] => Err(Failure::UnknownPrefix(format!("{prefix:?}"))),
        _ => Err(Failure::AmbiguousPrefix {
            prefix: format!("{prefix:?}"),
            count: found.len(),
            examples: printable(&found[..found.len().min(3)].join(", ")),
        }),
    }
}
