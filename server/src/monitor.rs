//! The edge's health: for `/readyz`, `/admin/ext/status` and the metrics.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::log;
use chio_gateway::Gateway;
use chio_gateway::approvals::Approvals;
use chio_gateway::session::Ledger;
use chio_notify::LostSpans;
use chio_servers::Servers;
use chio_trust::audit::{Audit, PolicyTexts};
use chio_types::api::status::{ServerStatus, Status};
use chio_types::clock::UnixSeconds;
use chio_types::metrics::{Metrics, Readings};

pub(crate) struct Monitor {
    pub gateway: Arc<Gateway>,
    pub ledger: Arc<Ledger>,
    pub servers: Arc<Servers>,
    pub approvals: Arc<Approvals>,
    pub audit: Audit,
    pub policy_texts: Arc<PolicyTexts>,
    pub lost_spans: LostSpans,
    pub metrics: Arc<Metrics>,
    pub started_at: UnixSeconds,
    /// What the latest reload could not apply.
    pub reload_faults: Mutex<Vec<String>>,
}

impl Monitor {
    /// Whether a new client would be served. One server's fault does not count, nor a failed
    /// reload: another edge with the same files would do no better.
    pub(crate) async fn is_ready(&self) -> bool {
        let stores = self.audit.probe().await;
        let servers = self.servers.all();
        stores.store.is_none()
            && stores.plane.is_none()
            && !self.ledger.is_draining()
            && !self.gateway.stopping.is_cancelled()
            && servers
                .iter()
                .any(|server| server.upstream.obstacle().is_none())
    }

    pub(crate) async fn status(&self) -> Status {
        let stores = self.audit.probe().await;
        let sessions = self.ledger.live();
        let servers = self.servers.all().into_iter().map(|server| ServerStatus {
            name: server.name.clone(),
            problem: server.upstream.problem(),
            sessions: (sessions.iter())
                .filter(|it| {
                    it.identity.server == server.route || server.upstream.slot(it.id()).is_some()
                })
                .map(|it| it.id().clone())
                .collect(),
            shared: server.is_shared(),
        });
        let servers: Vec<_> = servers.collect();
        let failing = |what, cause: Option<String>| Some(format!("{what} is failing: {}", cause?));
        let mut problems = Vec::from_iter(failing("a store", stores.store));
        problems.extend(failing("the control plane", stores.plane));
        if stores.unconfirmed_receipts > 0 && problems.is_empty() {
            let count = stores.unconfirmed_receipts;
            problems.push(format!(
                "receipts wait on this edge, as their store or plane has not taken them: {count}"
            ));
        }
        problems.extend(self.policy_texts.failure());
        for fault in self.reload_faults.lock().iter() {
            problems.push(format!("the latest reload failed: {fault}"));
        }
        for ServerStatus { name, problem, .. } in &servers {
            problems.extend(problem.iter().map(|it| format!("the server {name} {it}")));
        }
        Status {
            calls: self.metrics.call_totals(),
            draining: self.ledger.is_draining(),
            dropped_log_lines: log::dropped_lines(),
            held_calls: self.approvals.count(),
            lost_spans: self.lost_spans.count(),
            problems,
            refused_tokens: self.metrics.refusals("token"),
            servers,
            started_at: self.started_at,
            unconfirmed_receipts: stores.unconfirmed_receipts,
        }
    }

    /// The metrics, as Prometheus text. A scrape never calls the control plane.
    pub(crate) fn scrape(&self) -> Result<String, std::fmt::Error> {
        let (stores, servers) = (self.audit.status(), self.servers.all());
        self.metrics.render(&Readings {
            active_sessions: self.ledger.counts().0,
            calls_in_flight: self.gateway.calls_in_flight(),
            bytes_in_flight: self.gateway.bytes_in_flight(),
            held_calls: self.approvals.count(),
            unconfirmed_receipts: stores.unconfirmed_receipts,
            is_draining: self.ledger.is_draining(),
            store_is_failing: stores.store.is_some(),
            plane_is_failing: stores.plane.is_some(),
            reload_has_failed: !self.reload_faults.lock().is_empty(),
            store_failures: stores.store_failures,
            plane_failures: stores.plane_failures,
            dropped_log_lines: log::dropped_lines(),
            lost_spans: self.lost_spans.count(),
            servers: servers
                .iter()
                .map(|it| (it.name.clone(), it.upstream.problem().is_some()))
                .collect(),
        })
    }
}
