//! All that a request could change, for the claim that it changed nothing, or only one thing.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{Edge, Endpoint, Reply};
use crate::snapshot::differences;

/// Time for an edge to note a request that it has already answered.
const SETTLING: Duration = Duration::from_millis(200);

/// It holds only keys that the requirements name, since any other may vary as it likes.
pub(crate) struct AdminState {
    edge: Edge,
    with_activity: bool,
    last: Value,
}

impl AdminState {
    pub(crate) async fn of(edge: &Edge) -> Result<Self> {
        Self::read_first(edge, false).await
    }

    /// With the streams, and the time at which each session was last seen.
    pub(crate) async fn with_activity(edge: &Edge) -> Result<Self> {
        tokio::time::sleep(SETTLING).await;
        Self::read_first(edge, true).await
    }

    async fn read_first(edge: &Edge, with_activity: bool) -> Result<Self> {
        let mut state = Self {
            edge: edge.clone(),
            with_activity,
            last: Value::Null,
        };
        state.last = state.read().await?;
        Ok(state)
    }

    /// What has changed since it was last read. Each change begins with its JSON pointer.
    pub(crate) async fn changes(&mut self) -> Result<Vec<String>> {
        let now = self.read().await?;
        let show = |value: Option<Value>| value.map_or("nothing".to_owned(), |it| it.to_string());
        let changes = differences(&self.last, &now).into_iter();
        let changes =
            changes.map(|it| format!("{}: {} became {}", it.pointer, show(it.old), show(it.new)));
        self.last = now;
        Ok(changes.collect())
    }

    /// The same, after one of a series of requests. No change undoes itself, so a brief play reads
    /// only at the series' end. Its rerun is whole, and names the very request.
    pub(crate) async fn changes_in_turn(&mut self, ends_a_series: bool) -> Result<Vec<String>> {
        match ends_a_series || !self.edge.cx().is_brief() {
            true => self.changes().await,
            false => Ok(Vec::new()),
        }
    }

    /// The changes outside one part, such as `authority` or `sessions/ID`.
    pub(crate) async fn changes_beside(&mut self, part: &str) -> Result<Vec<String>> {
        let mut changes = self.changes().await?;
        changes.retain(|change| !change[1..].starts_with(part));
        Ok(changes)
    }

    async fn read(&self) -> Result<Value> {
        let edge = &self.edge;
        let authority = edge.send(Endpoint::Authority).await?;
        let list = edge.set_up(Endpoint::Sessions).await?;
        let sessions = [
            list.each_row("/activeSessions"),
            list.each_row("/terminalSessions"),
        ]
        .concat();
        let sessions = sessions
            .iter()
            .map(|it| (text(it.at("/sessionId")), self.session(it)));
        let revocations = edge.send(Endpoint::Revocations).await?;
        let revocations = revocations.rows("/revocations").iter();
        let budgets = edge.send(Endpoint::Budgets).await?;
        let usage = |row: &Value| {
            let grant = format!("{} {}", text(&row["capabilityId"]), row["grantIndex"]);
            (grant, json!([row["invocationCount"], row["updatedAt"]]))
        };
        let count = async |list| anyhow::Ok(edge.send(list).await?.rows("/receipts").len());
        Ok(json!({
            "authority": [authority.at("/publicKey"), authority.at("/generation"), authority.at("/rotatedAt")],
            "sessions": Map::from_iter(sessions),
            "revocations": Map::from_iter(revocations.map(|row| (text(&row["capabilityId"]), row["revokedAt"].clone()))),
            "usages": Map::from_iter(budgets.rows("/usages").iter().map(usage)),
            "toolReceipts": count(Endpoint::ToolReceipts).await?,
            "childReceipts": count(Endpoint::ChildReceipts).await?,
            "callsOfTheChild": edge.calls_seen_by_children().len(),
        }))
    }

    fn session(&self, entry: &Reply) -> Value {
        let mut session = json!({
            "state": entry.at("/lifecycle/state"),
            "drainDeadlineAt": entry.at("/lifecycle/drainDeadlineAt"),
            "authContext": entry.auth_context(),
            "capabilities": entry.capabilities(),
        });
        if self.with_activity && !entry.shows_an_ended_session() {
            let has_stream = entry.at("/ownership/notificationStreamAttached") == true;
            session["hasStream"] = has_stream.into();
            // An open stream or a running call may count as activity all along.
            if !has_stream && entry.at("/ownership/requestStreamActive") != true {
                session["lastSeenAt"] = entry.at("/lifecycle/lastSeenAt").clone();
            }
        }
        session
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
