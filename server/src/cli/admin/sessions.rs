//! `sessions`, `trust ID`, `drain ID` and `shutdown ID`, and finding a session by a prefix of its id.

use serde::Deserialize;

use super::client::{get, post};
use super::moment::readable;
use super::{Admin, Failure, or_dash};
use crate::cli::terminal::{fields, printable, table};
use crate::types::clock::UnixMillis;
use crate::types::ids::{CapabilityId, Principal};

const WHOLE_ID_LENGTH: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct List {
    active_sessions: Vec<Session>,
    terminal_sessions: Vec<Session>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub session_id: String,
    lifecycle: Lifecycle,
    auth_context: Option<AuthContext>,
    #[serde(default)]
    pub capabilities: Vec<Capability>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    state: String,
    created_at: UnixMillis,
    last_seen_at: UnixMillis,
    idle_expires_at: UnixMillis,
    drain_deadline_at: Option<UnixMillis>,
}

#[derive(Deserialize)]
struct AuthContext {
    method: Method,
    origin: Option<String>,
}

#[derive(Deserialize)]
struct Method {
    principal: Option<Principal>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capability {
    #[serde(alias = "id")]
    pub capability_id: CapabilityId,
    issuer_public_key: String,
    #[serde(default)]
    pub revoked: bool,
}

impl List {
    fn all(&self) -> impl Iterator<Item = &Session> {
        self.active_sessions.iter().chain(&self.terminal_sessions)
    }
}

impl Session {
    pub fn principal(&self) -> Option<&Principal> {
        self.auth_context.as_ref()?.method.principal.as_ref()
    }

    pub fn describe(&self) -> Vec<String> {
        let life = &self.lifecycle;
        let origin = self
            .auth_context
            .as_ref()
            .and_then(|auth| auth.origin.clone());
        let pairs = [
            ("session", Some(self.session_id.clone())),
            ("principal", self.principal().map(Principal::to_string)),
            ("origin", origin),
            ("state", Some(life.state.clone())),
            ("opened", Some(readable(life.created_at))),
            ("last seen", Some(readable(life.last_seen_at))),
            (
                "idles out",
                (life.state == "ready").then(|| readable(life.idle_expires_at)),
            ),
            ("drain ends", life.drain_deadline_at.map(readable)),
        ];
        let known = pairs
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        let mut lines = fields(known);
        if !self.capabilities.is_empty() {
            let rows = self.capabilities.iter().map(|capability| {
                [
                    capability.capability_id.to_string(),
                    if capability.revoked {
                        "revoked"
                    } else {
                        "not revoked"
                    }
                    .to_owned(),
                    capability.issuer_public_key.clone(),
                ]
            });
            lines.push(String::new());
            lines.extend(table(["CAPABILITY", "STATUS", "ISSUER"], rows));
        }
        lines
    }
}

pub async fn list(admin: &Admin) -> Result<(), Failure> {
    let body = admin.client.send(get(&["sessions"])).await?;
    let row = |session: &Session| {
        [
            admin.session_label(&session.session_id),
            session.lifecycle.state.clone(),
            readable(session.lifecycle.created_at),
            readable(session.lifecycle.last_seen_at),
            or_dash(session.principal()),
        ]
    };
    let headings = ["SESSION", "STATE", "OPENED", "LAST SEEN", "PRINCIPAL"];
    admin.show(&body, |list: &List| table(headings, list.all().map(row)))?;
    Ok(())
}

pub async fn show(admin: &Admin, prefix: &str) -> Result<(), Failure> {
    let id = resolve(admin, prefix).await?;
    let body = admin.client.send(get(&["sessions", &id, "trust"])).await?;
    admin.show(&body, Session::describe).map(drop)
}

/// `how` is the route: `drain` or `shutdown`.
pub async fn end(admin: &Admin, prefix: &str, how: &str) -> Result<(), Failure> {
    let id = resolve(admin, prefix).await?;
    let body = admin.client.send(post(&["sessions", &id, how])).await?;
    admin.show(&body, Session::describe).map(drop)
}

/// A whole id is taken as it is, since its receipts outlive its tombstone.
pub async fn resolve(admin: &Admin, prefix: &str) -> Result<String, Failure> {
    if prefix.len() >= WHOLE_ID_LENGTH {
        return Ok(prefix.to_owned());
    }
    let list: List = admin.client.send(get(&["sessions"])).await?.parse()?;
    let ids = list.all().map(|session| session.session_id.as_str());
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
