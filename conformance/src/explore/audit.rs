//! Reads the whole state of the edge back after a turn.
//!
//! The audit before that turn found nothing, so its steps say which requirement is missed.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::play::Player;
use super::step::{Capability, SessionName, Step, Tool};
use crate::harness::{Endpoint, Reply};
use crate::mode::State;
use crate::requirements::ids::*;

impl Player {
    /// With each step comes its own requirement.
    pub(super) async fn audit(&self, steps: &[(Step, Id)]) -> Result<()> {
        let revocation_rule = steps.iter().filter_map(|&(step, rule)| match step {
            Step::RevokeSession(_) => Some((0, rule)),
            Step::Revoke(_) => Some((1, REVOKE_3)),
            Step::Restart => Some((2, REVOKE_8)),
            Step::Rotate => Some((3, AUTHORITY_8)),
            _ => None,
        });
        let revocation_rule = revocation_rule
            .min_by_key(|it| it.0)
            .map_or(REVOKE_1, |it| it.1);
        let steps: Vec<_> = steps.iter().map(|(step, _)| *step).collect();
        self.audit_each_session(&steps, revocation_rule).await?;
        self.audit_session_list().await?;
        self.audit_revocations(revocation_rule).await?;
        self.audit_receipts(&steps).await?;
        // Only the default admission mode must count calls.
        if self.cx().mode().state == State::SessionDb {
            self.audit_budgets().await?;
        }
        Ok(())
    }

    /// One page that holds every row.
    pub(super) async fn whole_list(&self, endpoint: Endpoint) -> Result<Reply> {
        self.edge.admin(endpoint).query("limit", 200).send().await
    }

    /// The ids and issuers among these capabilities, and those that the session was opened with.
    pub(super) fn held_and_issued(
        &self,
        name: SessionName,
        capabilities: &Value,
        id_key: &str,
    ) -> (Vec<Value>, Vec<Value>) {
        let opened = &self.opened[&name];
        let held = capabilities.as_array().into_iter().flatten();
        let issued = opened.capabilities.iter();
        (
            sorted(held.map(|each| json!([each[id_key], each["issuerPublicKey"]]))),
            sorted(issued.map(|id| json!([id, opened.issuer]))),
        )
    }

    async fn audit_each_session(&self, steps: &[Step], revocation_rule: Id) -> Result<()> {
        let cx = self.cx();
        for (name, session) in &self.model.sessions {
            let Some(state) = session.state.name() else {
                continue;
            };
            let request = self.session(*name).admin(Endpoint::Trust);
            let trust = request.remark(format!("session {name}")).send().await?;
            cx.check(session.rule, &trust)
                .field("/lifecycle/state", state);
            let capability_rule = match steps {
                [Step::Restart] => session.rule,
                _ if steps.contains(&Step::Rotate) => AUTHORITY_7,
                _ => SESSION_4,
            };
            let (held, issued) =
                self.held_and_issued(*name, trust.at("/capabilities"), "capabilityId");
            cx.check(capability_rule, &trust).equal(
                "the capabilities and their issuers",
                held,
                issued,
            );
            let shown = trust.rows("/capabilities").iter();
            let shown = shown.map(|each| json!([each["capabilityId"], each["revoked"]]));
            let modelled = name
                .capabilities()
                .map(|each| json!([self.id(each), self.model.revoked.contains(&each)]));
            cx.check(revocation_rule, &trust).equal(
                "each capability, and whether it is revoked",
                sorted(shown),
                sorted(modelled),
            );
        }
        Ok(())
    }

    async fn audit_session_list(&self) -> Result<()> {
        let cx = self.cx();
        let list = self.edge.send(Endpoint::Sessions).await?;
        let [active, terminal] = ["/activeSessions", "/terminalSessions"].map(|at| list.rows(at));
        let (mut actives, mut terminals, mut unspecified) = (Vec::new(), Vec::new(), Vec::new());
        for (name, session) in &self.model.sessions {
            let id = self.opened[name].session.id();
            match session.state.name() {
                Some(state) if session.state.is_active() => actives.push(json!([id, state])),
                Some(state) => terminals.push(json!([id, state])),
                None => unspecified.push(json!(id)),
            }
        }
        let shown = |rows: &[Value]| {
            let rows = rows.iter();
            let rows = rows.filter(|row| !unspecified.contains(&row["sessionId"]));
            sorted(rows.map(|row| json!([row["sessionId"], row["lifecycle"]["state"]])))
        };
        cx.check(SESSION_10, &list)
            .field("/activeCount", active.len())
            .field("/terminalCount", terminal.len())
            .equal("activeSessions", shown(active), sorted(actives))
            .equal("terminalSessions", shown(terminal), sorted(terminals));

        let authority = self.edge.send(Endpoint::Authority).await?;
        cx.check(AUTHORITY_5, &authority)
            .field("/publicKey", self.keys.last())
            .field("/generation", self.generation());
        let health = self.edge.send(Endpoint::Health).await?;
        // Further keys may vary between two reads.
        for key in ["/backend", "/publicKey", "/generation", "/rotatedAt"] {
            cx.check(HEALTH_12, &health)
                .field(&format!("/authority{key}"), authority.at(key));
        }
        // An edge may move an unspecified session between the two reads.
        if unspecified.is_empty() {
            cx.check(HEALTH_9, &health)
                .field("/sessions/activeCount", active.len())
                .field("/sessions/terminalCount", terminal.len());
        }
        Ok(())
    }

    async fn audit_revocations(&self, rule: Id) -> Result<()> {
        let list = self.whole_list(Endpoint::Revocations).await?;
        let modelled = self.model.revoked.iter();
        self.cx().check(rule, &list).status(200).equal(
            "the revoked capabilities",
            sorted(list.column("/revocations", "capabilityId")),
            sorted(modelled.map(|capability| json!(self.id(*capability)))),
        );
        Ok(())
    }

    /// Only allowed calls count: the requirements leave open which refusals get a receipt.
    async fn audit_receipts(&self, steps: &[Step]) -> Result<()> {
        let cx = self.cx();
        let (tool_rule, child_rule) = match steps.iter().any(|it| matches!(it, Step::Call(..))) {
            true => (RECEIPT_1, RECEIPT_2),
            false => (RECEIPT_8, RECEIPT_8),
        };
        let calls = &self.model.allowed_calls;
        let modelled: Vec<_> = (calls.iter().rev())
            .map(|(name, tool)| json!([self.id(tool.grant(*name).0), tool.name()]))
            .collect();
        let tools = self.whole_list(Endpoint::ToolReceipts).await?;
        let shown: Vec<_> = (tools.rows("/receipts").iter())
            .filter(|row| row["decision"]["verdict"] == "allow")
            .map(|row| json!([row["capability_id"], row["tool_name"]]))
            .collect();
        cx.check(tool_rule, &tools).status(200).equal(
            "capability, tool and number of the allowed calls",
            tallied(&shown),
            tallied(&modelled),
        );
        cx.check(RECEIPT_6, &tools)
            .equal("the allowed calls, newest first", shown, modelled);

        let children = self.whole_list(Endpoint::ChildReceipts).await?;
        let samples = calls.iter().filter(|(_, tool)| *tool == Tool::Sample);
        cx.check(child_rule, &children)
            .rows("/receipts", samples.count());
        Ok(())
    }

    async fn audit_budgets(&self) -> Result<()> {
        let mut uses: BTreeMap<(Capability, usize), u64> = BTreeMap::new();
        for (name, tool) in &self.model.allowed_calls {
            *uses.entry(tool.grant(*name)).or_default() += 1;
        }
        let modelled = (uses.into_iter())
            .map(|((capability, grant), count)| json!([self.id(capability), grant, count]));
        let list = self.whole_list(Endpoint::Budgets).await?;
        let shown = (list.rows("/usages").iter())
            .filter(|row| row["invocationCount"] != 0)
            .map(|row| {
                json!([
                    row["capabilityId"],
                    row["grantIndex"],
                    row["invocationCount"]
                ])
            });
        self.cx().check(BUDGET_1, &list).status(200).equal(
            "capability, grant and count of the rows",
            sorted(shown),
            sorted(modelled),
        );
        Ok(())
    }
}

/// For comparing lists whose order is free.
pub(super) fn sorted(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by_cached_key(Value::to_string);
    values
}

/// Each distinct row, with how often it occurs as its last element.
fn tallied(rows: &[Value]) -> Vec<Value> {
    let rows = sorted(rows.to_vec());
    let tally = |same: &[Value]| json!([same[0][0], same[0][1], same.len()]);
    rows.chunk_by(Value::eq).map(tally).collect()
}
