//! The filtered reads. The whole list, which the audit has vouched for, says what each must hold.

use anyhow::Result;
use serde_json::Value;

use super::audit::sorted;
use super::play::Player;
use super::step::{Capability, List, SessionName, Tool};
use crate::harness::{Endpoint, Reply};
use crate::mode::State;
use crate::requirements::ids::*;

const DEFAULT_LIMIT: usize = 50;

/// A query key, where a row holds its value, and the value.
type Filter = (&'static str, &'static str, Option<String>);

impl Player {
    pub(super) async fn list(&self, list: List, limit: Option<u8>) -> Result<()> {
        let (endpoint, rule) = match list {
            List::Tools { .. } => (Endpoint::ToolReceipts, RECEIPT_3),
            List::Children(_) => (Endpoint::ChildReceipts, RECEIPT_4),
            List::Budgets(_) => (Endpoint::Budgets, BUDGET_3),
            List::Revocations(None) => (Endpoint::Revocations, REVOKE_4),
            List::Revocations(Some(each)) if self.model.revoked.contains(&each) => {
                (Endpoint::Revocations, REVOKE_3)
            }
            List::Revocations(Some(_)) => (Endpoint::Revocations, REVOKE_1),
        };
        let whole = self.whole_list(endpoint).await?.require(200)?;
        let mut matching = whole.rows(endpoint.rows()).to_vec();
        let mut request = self.edge.admin(endpoint);
        for (key, pointer, value) in self.filters(list, &whole) {
            if let Some(value) = value {
                matching.retain(|row| row.pointer(pointer).is_some_and(|held| *held == *value));
                request = request.query(key, value);
            }
        }

        let cx = self.cx();
        let filtered = request.send().await?;
        if matching.len() <= DEFAULT_LIMIT {
            cx.check(rule, &filtered)
                .rows(endpoint.rows(), matching.len())
                .equal(
                    "the rows",
                    sorted(filtered.rows(endpoint.rows()).to_vec()),
                    sorted(matching.clone()),
                );
        }
        // Forwarded and unfiltered, the list has no such key.
        if let List::Revocations(capability) = list
            && (capability.is_some() || cx.mode().state != State::Forwarded)
        {
            let revoked = capability.map(|each| self.model.revoked.contains(&each));
            cx.check(rule, &filtered).field("/revoked", revoked);
        }

        let (page, size, rule) = match limit {
            None => (filtered, DEFAULT_LIMIT, LIMIT_1),
            Some(0) => (request.query("limit", 0).send().await?, 1, LIMIT_2),
            Some(size) => {
                let page = request.query("limit", size).send().await?;
                (page, usize::from(size), LIMIT_4)
            }
        };
        let (rows, size) = (page.rows(endpoint.rows()), size.min(matching.len()));
        let strangers: Vec<_> = rows.iter().filter(|row| !matching.contains(row)).collect();
        cx.check(rule, &page).rows(endpoint.rows(), size).equal(
            "rows that the filters should have kept out",
            strangers,
            [0; 0],
        );
        cx.check(LIMIT_4, &page).field("/count", rows.len());
        if matches!(list, List::Tools { .. } | List::Children(_)) {
            let ids = |rows: &[Value]| Vec::from_iter(rows.iter().map(|row| row["id"].clone()));
            let check = cx.check(RECEIPT_6, &page);
            check.equal("the receipts", ids(rows), ids(&matching[..size]));
        }
        Ok(())
    }

    fn filters(&self, list: List, whole: &Reply) -> Vec<Filter> {
        let id = |capability: Option<Capability>| capability.map(|each| self.id(each).to_owned());
        match list {
            List::Tools {
                capability,
                tool,
                decision,
            } => vec![
                ("capability_id", "/capability_id", id(capability)),
                ("tool_name", "/tool_name", tool.map(|it| it.name().into())),
                ("decision", "/decision/verdict", decision.map(Into::into)),
            ],
            List::Children(session) => {
                let value = session.map(|name| self.session_in_receipts(name, whole));
                vec![("session_id", "/session_id", value)]
            }
            List::Budgets(capability) | List::Revocations(capability) => {
                vec![("capability_id", "/capabilityId", id(capability))]
            }
        }
    }

    /// A child receipt need not hold the MCP session id, so the value comes from a listed one.
    fn session_in_receipts(&self, name: SessionName, whole: &Reply) -> String {
        let calls = self.model.allowed_calls.iter().rev();
        let samples = calls.filter(|(_, tool)| *tool == Tool::Sample);
        let mut listed = samples.zip(whole.rows("/receipts"));
        let own = listed.find(|((session, _), _)| *session == name);
        let value = own.and_then(|(_, receipt)| receipt["session_id"].as_str());
        value.unwrap_or("never-sampled").to_owned()
    }
}
