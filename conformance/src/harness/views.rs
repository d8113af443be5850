//! Parts of a reply, and what the admin routes show of one session.

use anyhow::{Context as _, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Endpoint, Reply, Session};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SessionState {
    Ready,
    Draining,
    Deleted,
    Closed,
    Expired,
}

/// The two capabilities that the suite's policies give a session.
pub(crate) struct Capabilities {
    /// The one that covers `echo`.
    pub echo: String,
    pub rest: String,
}

impl Reply {
    /// The value at a JSON pointer as a reply of its own, for claims about it.
    pub(crate) fn part(&self, pointer: &str) -> Self {
        self.narrowed(self.at(pointer), &format!("at {pointer}"))
    }

    pub(crate) fn each_row(&self, pointer: &str) -> Vec<Self> {
        let rows = self.rows(pointer).iter().zip(0..);
        rows.map(|(row, index)| self.narrowed(row, &format!("at {pointer}/{index}")))
            .collect()
    }

    fn narrowed(&self, json: &Value, place: &str) -> Self {
        Self {
            label: format!("{}, {place}", self.label),
            json: json.clone(),
            text: if self.is(200) {
                json.to_string()
            } else {
                self.text.clone()
            },
            headers: self.headers.clone(),
            transcript: self.transcript.clone(),
            ..*self
        }
    }

    /// The content type in lower case, without its parameters.
    pub(crate) fn media_type(&self) -> String {
        crate::formats::media_type::essence(&self.header("content-type").unwrap_or_default())
    }

    /// Of either view of a session: each capability's id and keys, in an order of the suite's.
    pub(crate) fn capabilities(&self) -> Vec<Value> {
        let keys = |row: &Value| {
            let id = row.get("capabilityId").unwrap_or(&row["id"]);
            json!({"capabilityId": id, "issuerPublicKey": row["issuerPublicKey"], "subjectPublicKey": row["subjectPublicKey"]})
        };
        let mut all: Vec<_> = self.rows("/capabilities").iter().map(keys).collect();
        all.sort_by_cached_key(Value::to_string);
        all
    }

    /// Of either view of a session: the keys of `authContext` that say who opened it.
    pub(crate) fn auth_context(&self) -> Value {
        let only = |object: &Value, keys: &[&str]| -> Map<_, _> {
            let given = keys
                .iter()
                .filter_map(|key| Some((key.to_string(), object.get(key)?.clone())));
            given.collect()
        };
        let whole = self.at("/authContext");
        let mut context = only(whole, &["transport", "origin"]);
        let method = only(
            &whole["method"],
            &["kind", "principal", "subject", "token_fingerprint"],
        );
        context.insert("method".to_owned(), method.into());
        context.into()
    }

    pub(super) fn shows_an_ended_session(&self) -> bool {
        let state = self.at("/lifecycle/state").as_str();
        matches!(state, Some("deleted" | "closed" | "expired"))
    }
}

impl Session {
    /// This session's entry in a reply of `GET /admin/sessions`. It is null if there is none.
    pub(crate) fn entry_in(&self, list: &Reply) -> Reply {
        let mut all = list
            .rows("/activeSessions")
            .iter()
            .chain(list.rows("/terminalSessions"));
        let entry = all.find(|row| row["sessionId"] == self.id());
        list.narrowed(
            entry.unwrap_or(&Value::Null),
            &format!("the entry of {}", self.id()),
        )
    }

    /// Its entry in the list of sessions, and its trust read.
    pub(crate) async fn views(&self) -> Result<[Reply; 2]> {
        let entry = self.entry_in(&self.send(Endpoint::Sessions).await?);
        Ok([entry, self.send(Endpoint::Trust).await?])
    }

    /// The trust read, once the edge has let go of the last request. It may answer first.
    pub(crate) async fn trust_at_rest(&self) -> Result<Reply> {
        self.trust_once_cleared("/ownership/requestStreamActive")
            .await
    }

    /// The trust read, once the edge has noticed that a stream was closed.
    pub(crate) async fn trust_once_detached(&self) -> Result<Reply> {
        self.trust_once_cleared("/ownership/notificationStreamAttached")
            .await
    }

    /// A tombstone may keep its flags for good.
    async fn trust_once_cleared(&self, flag: &str) -> Result<Reply> {
        let is_clear = |trust: &Reply| trust.at(flag) != true || trust.shows_an_ended_session();
        self.admin(Endpoint::Trust).poll(is_clear).await
    }

    /// The ids of all its capabilities, in an order that means nothing.
    pub(crate) async fn all_capability_ids(&self) -> Result<Vec<String>> {
        let rows = self
            .set_up(Endpoint::Trust)
            .await?
            .each_row("/capabilities");
        rows.iter().map(|row| row.string("/capabilityId")).collect()
    }

    /// The two of the suite's usual policies, as snapshots number them. Which covers what is unknown.
    pub(crate) async fn capability_ids(&self) -> Result<[String; 2]> {
        let mut ids = self.both_capability_ids().await?;
        self.cx()
            .with_normaliser(|normaliser| normaliser.name_capabilities(&mut ids));
        Ok(ids)
    }

    /// Calls `echo` once. No route says what a capability covers, but the call's receipt does.
    pub(crate) async fn capabilities(&self) -> Result<Capabilities> {
        let mut ids = self.both_capability_ids().await?;
        self.use_tool("echo").await?;
        let receipts = self.set_up(Endpoint::ToolReceipts).await?;
        let calls = receipts
            .rows("/receipts")
            .iter()
            .filter(|row| row["tool_name"] == "echo");
        let mut used =
            calls.filter_map(|row| ids.iter().position(|id| row["capability_id"] == *id));
        let echo = used
            .next()
            .context("a call of `echo` left no receipt under a capability of its session")?;
        ids.swap(0, echo);
        self.cx()
            .with_normaliser(|normaliser| normaliser.name_capabilities(&mut ids.clone()));
        let [echo, rest] = ids;
        Ok(Capabilities { echo, rest })
    }

    async fn both_capability_ids(&self) -> Result<[String; 2]> {
        let ids = self.all_capability_ids().await?;
        let count = ids.len();
        let both = ids.try_into().ok();
        both.with_context(|| format!("two values of ttl gave a session {count} capabilities"))
    }
}
