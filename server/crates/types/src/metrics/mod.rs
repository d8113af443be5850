//! The Prometheus families: the 22 that the admin API declares, and the edge's own.

mod edge;
mod register;

use std::fmt::{self, Write};
use std::time::Duration;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub use edge::{CallVerdict, Post, Readings, ServerMetrics};

use crate::api::status::CallCounts;
use crate::ids::ServerName;
use edge::EdgeFamilies;
use register::{Counters, Labels, add, add_histograms};

const EVALUATION_BUCKETS: [f64; 11] = [
    0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0,
];

/// The `guard_id` of the policy as a whole.
const POLICY: &str = "policy";

/// Declared for dashboards and alerts that expect them. Nothing in an edge feeds them.
const EMPTY_FAMILIES: [(&str, &str); 16] = [
    ("chio_guard_host_call_duration_seconds", "histogram"),
    ("chio_guard_fuel_consumed_total", "counter"),
    ("chio_guard_module_bytes", "gauge"),
    ("chio_otel_ingress_drop_total", "counter"),
    ("chio_otel_sink_drop_total", "counter"),
    ("chio_signing_queue_block_total", "counter"),
    ("chio_settlement_unresolved_total", "counter"),
    ("chio_receipt_uncheckpointed_seq_range", "gauge"),
    ("chio_receipt_seconds_since_last_checkpoint", "gauge"),
    ("chio_fail_open_suspected_total", "counter"),
    ("chio_capability_revocation_lag_seconds", "histogram"),
    ("chio_dlq_depth", "gauge"),
    ("chio_soc_export_total", "counter"),
    ("chio_soc_export_lag_seconds", "histogram"),
    ("chio_alert_dispatch_total", "counter"),
    ("chio_alert_dispatch_latency_seconds", "histogram"),
];

/// Where a call failed for a reason that is not the client's.
#[derive(Clone, Copy)]
pub enum Surface {
    Child,
    Store,
}

pub struct Metrics {
    registry: Registry,
    verdicts: Counters<2>,
    denials: Counters<2>,
    evaluation: Family<Labels<2>, Histogram>,
    reloads: Counters<2>,
    retained_charges: Counter,
    failures: Counters<2>,
    edge: EdgeFamilies,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("chio");
        let all = &mut registry;

        let retained: Counters<1> = add(
            all,
            "ambiguous_dispatch_retained_hold",
            "Calls that stay charged although their outcome is unknown",
        );
        let metrics = Self {
            verdicts: add(all, "guard_verdict", "Tool calls by verdict"),
            denials: add(all, "guard_deny", "Refused tool calls by guard"),
            evaluation: add_histograms(
                all,
                "guard_eval_duration_seconds",
                "Time that the guards took over a call",
                || Histogram::new(EVALUATION_BUCKETS),
            ),
            reloads: add(all, "guard_reload", "Policy reloads by outcome"),
            failures: add(
                all,
                "dispatch_failure",
                "Tool calls that failed in the child or in a store",
            ),
            retained_charges: retained.get_or_create_owned(&[("reconciliation", "none")]),
            edge: EdgeFamilies::new(all),
            registry,
        };
        // A family is declared only once it has a series, and `rate()` needs the zero.
        drop(metrics.verdicts.get_or_create(&verdict(POLICY, "allow")));
        drop(metrics.denials.get_or_create(&denial("kernel")));
        drop(metrics.evaluation.get_or_create(&verdict(POLICY, "allow")));
        for applied in [true, false] {
            drop(metrics.reloads.get_or_create(&reload(applied)));
        }
        for surface in [Surface::Child, Surface::Store] {
            drop(metrics.failures.get_or_create(&failure(surface)));
        }
        metrics
    }
}

impl Metrics {
    pub fn allowed(&self) {
        self.verdicts.get_or_create(&verdict(POLICY, "allow")).inc();
    }

    pub fn denied(&self, guard: &'static str) {
        self.verdicts.get_or_create(&verdict(guard, "deny")).inc();
        self.denials.get_or_create(&denial(guard)).inc();
    }

    pub fn evaluated(&self, allowed: bool, took: Duration) {
        let labels = verdict(POLICY, if allowed { "allow" } else { "deny" });
        self.evaluation
            .get_or_create(&labels)
            .observe(took.as_secs_f64());
    }

    pub fn reloaded(&self, policies_applied: bool, credentials_applied: bool) {
        self.reloads.get_or_create(&reload(policies_applied)).inc();
        if !(policies_applied && credentials_applied) {
            self.edge.failed_reloads.inc();
        }
    }

    pub fn failed(&self, surface: Surface) {
        self.failures.get_or_create(&failure(surface)).inc();
        if let Surface::Child = surface {
            self.retained_charges.inc();
        }
    }

    pub fn refused(&self, cause: &'static str) {
        self.edge.refusals.get_or_create(&[("cause", cause)]).inc();
    }

    pub fn posted(&self, outcome: Post) {
        let outcome = Post::NAMES[outcome as usize];
        self.edge
            .webhook_posts
            .get_or_create(&[("outcome", outcome)])
            .inc();
    }

    pub fn refusals(&self, cause: &'static str) -> u64 {
        self.edge.refusals.get_or_create(&[("cause", cause)]).get()
    }

    pub fn server(&self, name: &ServerName) -> ServerMetrics {
        self.edge.server(name)
    }

    pub fn call_ended(&self, verdict: CallVerdict) {
        self.edge.call_ended(verdict);
    }

    pub fn call_totals(&self) -> CallCounts {
        *self.edge.totals.lock()
    }

    pub fn render(&self, readings: &Readings) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry)?;
        prometheus_text::encode(&mut text, &readings.registry())?;
        for (name, kind) in EMPTY_FAMILIES {
            writeln!(
                text,
                "# HELP {name} Not fed by this server.\n# TYPE {name} {kind}"
            )?;
        }
        Ok(text)
    }
}

fn verdict(guard: &'static str, verdict: &'static str) -> Labels<2> {
    [("guard_id", guard), ("verdict", verdict)]
}

fn denial(guard: &'static str) -> Labels<2> {
    let class = match guard {
        "secret-leak" => "secret",
        _ => "policy",
    };
    [("guard_id", guard), ("reason_class", class)]
}

fn reload(applied: bool) -> Labels<2> {
    let outcome = if applied { "applied" } else { "rolled_back" };
    [("guard_id", POLICY), ("outcome", outcome)]
}

fn failure(surface: Surface) -> Labels<2> {
    let surface = match surface {
        Surface::Child => "child",
        Surface::Store => "store",
    };
    [("surface", surface), ("outcome", "error")]
}
