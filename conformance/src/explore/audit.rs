//! Reads the whole state of the edge back after a step.
//!
//! The audit before that step found nothing, so the step says which requirement is missed.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::play::Player;
use super::step::{Capability, SessionName, Step, Tool};
use crate::harness::{Endpoint, Reply};

impl Player {
    /// `rule` is the requirement of the step itself.
    pub(super) async fn audit(&self, step: Step, rule: &'static str) -> Result<()> {
        let revocation_rule = match step {
            Step::Restart => "REVOKE-8",
            Step::Rotate => "AUTHORITY-8",
            Step::RevokeSession(_) => rule,
            Step::Revoke(_) => "REVOKE-3",
            _ => "REVOKE-1",
        };
        self.audit_each_session(step, revocation_rule).await?;
        self.audit_session_list().await?;
        self.audit_revocations(revocation_rule).await?;
        self.audit_receipts(step).await?;
        self.audit_budgets().await
    }

    /// One page that holds every row.
    pub(super) async fn whole_list(&self, pair: Endpoint) -> Result<Reply> {
        self.edge.admin(pair).query("limit", 200).send().await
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

    async fn audit_each_session(&self, step: Step, revocation_rule: &'static str) -> Result<()> {
        let cx = self.cx();
        for (name, standing) in &self.model.sessions {
            let Some(state) = standing.state.name() else {
                continue;
            };
            let request = self.session(*name).admin(Endpoint::Trust);
            let trust = request.remark(format!("session {name}")).send().await?;
            cx.check(standing.rule, &trust)
                .field("/lifecycle/state", state);
            let capability_rule = match step {
                Step::Rotate => "AUTHORITY-7",
                Step::Restart => standing.rule,
                _ => "SESSION-4",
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
        for (name, standing) in &self.model.sessions {
            let id = self.opened[name].session.id();
            match standing.state.name() {
                Some(state) if standing.state.is_active() => actives.push(json!([id, state])),
                Some(state) => terminals.push(json!([id, state])),
                None => unspecified.push(json!(id)),
            }
        }
        let shown = |rows: &[Value]| {
            let rows = rows.iter();
            let rows = rows.filter(|row| !unspecified.contains(&row["sessionId"]));
            sorted(rows.map(|row| json!([row["sessionId"], row["lifecycle"]["state"]])))
        };
        cx.check("SESSION-10", &list)
            .field("/activeCount", active.len())
            .field("/terminalCount", terminal.len())
            .equal("activeSessions", shown(active), sorted(actives))
            .equal("terminalSessions", shown(terminal), sorted(terminals));

        let authority = self.edge.send(Endpoint::Authority).await?;
        cx.check("AUTHORITY-5", &authority)
            .field("/publicKey", self.keys.last())
            .field("/generation", self.generation());
        let health = self.edge.send(Endpoint::Health).await?;
        cx.check("HEALTH-12", &health)
            .field("/authority", &authority.json);
        // An edge may move an unspecified session between the two reads.
        if unspecified.is_empty() {
            cx.check("HEALTH-9", &health)
                .field("/sessions/activeCount", active.len())
                .field("/sessions/terminalCount", terminal.len());
        }
        Ok(())
    }

    async fn audit_revocations(&self, rule: &'static str) -> Result<()> {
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
    async fn audit_receipts(&self, step: Step) -> Result<()> {
        let cx = self.cx();
        let (tool_rule, child_rule) = match step {
            Step::Call(..) => ("RECEIPT-1", "RECEIPT-2"),
            _ => ("RECEIPT-8", "RECEIPT-8"),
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
            "the allowed calls",
            sorted(shown.clone()),
            sorted(modelled.clone()),
        );
        cx.check("RECEIPT-6", &tools)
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
        self.cx().check("BUDGET-1", &list).status(200).equal(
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
