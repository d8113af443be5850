//! `sessions`, `trust ID`, `drain ID` and `shutdown ID`, and finding a session by a prefix of its id.

use std::collections::HashMap;

use super::client::{Request, get, post};
use super::context::Admin;
use super::error::Failure;
use super::moment::readable;
use crate::cli::terminal::{advise, fields, or_dash, printable, table};
use chio_types::api::sessions::{
    ListedCapability, Restrictions, SessionList, SessionServers, SessionState, SessionView,
    TrustedCapability,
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

/// Sends a request to the trust route of a session, and prints the answer.
pub(crate) async fn show_trust(
    admin: &Admin,
    id: &str,
    request: Request,
) -> Result<Session, Failure> {
    let body = admin.client.send(request).await?;
    // A revocation has been made by now, so its answer is printed in any case.
    let mut servers = servers_by_id(admin).await.unwrap_or_default();
    let server = servers.remove(id);
    admin.print(&body, |session| describe(session, server.clone()))
}

fn describe(session: &Session, server: Option<String>) -> Vec<String> {
    let auth = &session.auth_context;
    let caller = vec![
        ("principal", Some(auth.method.principal.to_string())),
        ("server", server),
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

/// The lifecycle alone would call a session "ready" whose every call is denied.
fn state_of(session: &Listed, restrictions: Option<&Restrictions>) -> String {
    let SessionState {
        lifecycle,
        session_id,
        ..
    } = &session.session_state;
    let Some(restrictions) = restrictions.filter(|_| !lifecycle.state.has_ended()) else {
        return lifecycle.state.to_string();
    };
    match restrictions.revoked.get(session_id.as_str()) {
        _ if (restrictions.blocked).contains(&session.auth_context.method.principal) => {
            "blocked".to_owned()
        }
        Some(count) if *count < session.capabilities.len() => "partly revoked".to_owned(),
        Some(_) => "revoked".to_owned(),
        None => lifecycle.state.to_string(),
    }
}

/// The server of each session and capability that the edge remembers, by id.
pub(crate) async fn servers_by_id(admin: &Admin) -> Result<HashMap<String, String>, Failure> {
    if admin.json {
        return Ok(HashMap::new());
    }
    let known: SessionServers = match admin.fetch(get(&["ext", "session-servers"])).await {
        // Planes and other implementations lack the route.
        Err(Failure::NoRoute(_)) => SessionServers::default(),
        known => known?,
    };
    let pairs = known.sessions.iter().flat_map(|session| {
        let ids = session.capabilities.iter().map(ToString::to_string);
        let ids = ids.chain([session.id.to_string()]);
        ids.map(|id| (id, session.server.to_string()))
    });
    Ok(pairs.collect())
}

pub(crate) async fn list(admin: &Admin) -> Result<(), Failure> {
    let body = admin.client.send(get(&["sessions"])).await?;
    let restrictions = match admin.json {
        true => None,
        false => match admin.fetch(get(&["ext", "restrictions"])).await {
            Err(Failure::Refused { status, .. }) if status.is_server_error() => {
                advise("revocations and blocks could not be read, so STATE does not show them");
                None
            }
            // Other implementations have no such route.
            restrictions => restrictions.ok(),
        },
    };
    let servers = servers_by_id(admin).await?;
    let row = |session: &Listed| {
        let state = &session.session_state;
        [
            admin.session_label(state.session_id.as_str()),
            state_of(session, restrictions.as_ref()),
            readable(state.lifecycle.created_at),
            readable(state.lifecycle.last_seen_at),
            session.auth_context.method.principal.to_string(),
            or_dash(servers.get(state.session_id.as_str())),
        ]
    };
    let headings = [
        "SESSION",
        "STATE",
        "OPENED",
        "LAST SEEN",
        "PRINCIPAL",
        "SERVER",
    ];
    let describe = |list: &List| table(headings, all(list).map(row));
    admin.print(&body, describe).map(drop)
}

pub(crate) async fn show(admin: &Admin, prefix: &str) -> Result<(), Failure> {
    let id = resolve(admin, prefix).await?;
    let request = get(&["sessions", &id, "trust"]);
    show_trust(admin, &id, request).await.map(drop)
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
