//! The `chio_edge_` families. Their labels are server names and fixed words, never a caller's text.

use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::register::{Counters, add, add_histograms};
use crate::api::status::CallCounts;
use crate::guard::Ruling;
use crate::ids::ServerName;

type ByServer<Metric> = Family<Vec<(&'static str, String)>, Metric>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallVerdict {
    Allow,
    Deny,
    Cancelled,
    Incomplete,
}

#[derive(Clone, Copy)]
pub enum Post {
    Delivered,
    /// It will be tried again.
    Failed,
    Dropped,
}

impl Post {
    pub(super) const NAMES: [&str; 3] = ["delivered", "failed", "dropped"];
}

impl CallVerdict {
    const NAMES: [&str; 4] = ["allow", "deny", "cancelled", "incomplete"];

    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

pub(super) struct EdgeFamilies {
    calls: ByServer<Counter>,
    tool_errors: ByServer<Counter>,
    trials: ByServer<Counter>,
    in_edge: ByServer<Histogram>,
    in_child: ByServer<Histogram>,
    starts: ByServer<Counter>,
    deaths: ByServer<Counter>,
    tool_changes: ByServer<Counter>,
    pub refusals: Counters<1>,
    pub failed_reloads: Counter,
    pub webhook_posts: Counters<1>,
    /// Since the start.
    pub totals: Mutex<CallCounts>,
}

/// The series of one server. They exist from its start, since `rate()` needs the zero.
pub struct ServerMetrics {
    /// In the order of `CallVerdict`.
    calls: [Counter; 4],
    tool_errors: Counter,
    /// In the order of `Ruling`.
    trials: [Counter; 3],
    in_edge: Histogram,
    in_child: Histogram,
    started: Counter,
    failed_to_start: Counter,
    deaths: Counter,
    tool_changes: Counter,
}

/// What is read at the moment of a scrape.
pub struct Readings {
    pub active_sessions: usize,
    pub calls_in_flight: usize,
    pub bytes_in_flight: usize,
    pub held_calls: usize,
    pub unconfirmed_receipts: u64,
    pub is_draining: bool,
    pub store_is_failing: bool,
    pub plane_is_failing: bool,
    pub reload_has_failed: bool,
    pub store_failures: u64,
    pub plane_failures: u64,
    pub dropped_log_lines: u64,
    pub lost_spans: u64,
    /// Each server, and whether it cannot serve.
    pub servers: Vec<(ServerName, bool)>,
}

impl EdgeFamilies {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let all = registry.sub_registry_with_prefix("edge");
        let calls = add(all, "calls", "Tool calls by verdict");
        // From 100 µs to 26 s.
        let seconds = || Histogram::new(exponential_buckets(0.0001, 4.0, 10));
        let mut time_in = |place: &str| {
            let help = format!("A tool call's time in the {place}");
            add_histograms(all, &format!("call_{place}_seconds"), &help, seconds)
        };
        let families = Self {
            calls,
            in_edge: time_in("edge"),
            in_child: time_in("child"),
            tool_errors: add(all, "tool_errors", "Results of servers that have isError"),
            trials: add(
                all,
                "trial_differences",
                "Calls that a trial policy would have decided otherwise, by its verdict",
            ),
            starts: add(all, "child_starts", "Starts of children by outcome"),
            deaths: add(all, "child_deaths", "Children that ended unasked"),
            tool_changes: add(all, "tool_changes", "New or changed definitions of tools"),
            refusals: add(all, "refusals", "Refused requests and tool calls by cause"),
            failed_reloads: add(all, "reload_failures", "Reloads that met a fault"),
            webhook_posts: add(
                all,
                "webhook_posts",
                "Posts to the approval webhook by outcome",
            ),
            totals: Mutex::default(),
        };
        for cause in ["token", "blocked"] {
            drop(families.refusals.get_or_create(&[("cause", cause)]));
        }
        for outcome in Post::NAMES {
            drop(
                families
                    .webhook_posts
                    .get_or_create(&[("outcome", outcome)]),
            );
        }
        families
    }

    pub(super) fn server(&self, name: &ServerName) -> ServerMetrics {
        let server = vec![("server", name.to_string())];
        let counter = |family: &ByServer<Counter>, key, value: &str| {
            family.get_or_create_owned(&vec![server[0].clone(), (key, value.to_owned())])
        };
        let calls = |verdict| counter(&self.calls, "verdict", verdict);
        let starts = |outcome| counter(&self.starts, "outcome", outcome);
        ServerMetrics {
            calls: CallVerdict::NAMES.map(calls),
            tool_errors: self.tool_errors.get_or_create_owned(&server),
            trials: ["allow", "confirm", "deny"].map(|it| counter(&self.trials, "verdict", it)),
            in_edge: self.in_edge.get_or_create_owned(&server),
            in_child: self.in_child.get_or_create_owned(&server),
            started: starts("ok"),
            failed_to_start: starts("failed"),
            deaths: self.deaths.get_or_create_owned(&server),
            tool_changes: self.tool_changes.get_or_create_owned(&server),
        }
    }

    pub(super) fn call_ended(&self, verdict: CallVerdict) {
        let totals = &mut *self.totals.lock();
        *match verdict {
            CallVerdict::Allow => &mut totals.allowed,
            CallVerdict::Deny => &mut totals.denied,
            CallVerdict::Cancelled | CallVerdict::Incomplete => &mut totals.failed,
        } += 1;
    }
}

impl ServerMetrics {
    pub fn call_ended(&self, verdict: CallVerdict, in_edge: Duration, in_child: Duration) {
        self.calls[verdict as usize].inc();
        self.in_edge.observe(in_edge.as_secs_f64());
        if !in_child.is_zero() {
            self.in_child.observe(in_child.as_secs_f64());
        }
    }

    pub fn tool_erred(&self) {
        self.tool_errors.inc();
    }

    pub fn trial_differed(&self, ruling: Ruling) {
        self.trials[ruling as usize].inc();
    }

    pub fn child_started(&self, succeeded: bool) {
        match succeeded {
            true => self.started.inc(),
            false => self.failed_to_start.inc(),
        };
    }

    pub fn tools_changed(&self, count: usize) {
        self.tool_changes.inc_by(count as u64);
    }

    pub fn child_died(&self) {
        self.deaths.inc();
    }
}

impl Readings {
    pub(super) fn registry(&self) -> Registry {
        let mut all = Registry::with_prefix("chio_edge");
        let mut gauge = |name, value: i64, help| all.register(name, help, ConstGauge::new(value));
        gauge("sessions", self.active_sessions as i64, "Active sessions");
        gauge(
            "calls_in_flight",
            self.calls_in_flight as i64,
            "Requests that have yet to end",
        );
        gauge(
            "bytes_in_flight",
            self.bytes_in_flight as i64,
            "Memory under --max-bytes-in-flight",
        );
        gauge(
            "held_calls",
            self.held_calls as i64,
            "Calls that wait for an operator",
        );
        gauge(
            "unconfirmed_receipts",
            self.unconfirmed_receipts as i64,
            "Receipts that a store or the plane has yet to take",
        );
        gauge(
            "draining",
            self.is_draining.into(),
            "1 while the edge opens no session",
        );
        gauge(
            "store_failing",
            self.store_is_failing.into(),
            "1 while a store fails",
        );
        gauge(
            "plane_failing",
            self.plane_is_failing.into(),
            "1 while the control plane fails",
        );
        gauge(
            "reload_failing",
            self.reload_has_failed.into(),
            "1 if the latest reload met a fault",
        );
        let mut counter =
            |name, value, help| all.register(name, help, ConstCounter::<u64>::new(value));
        counter(
            "store_failures",
            self.store_failures,
            "Failed operations on a store",
        );
        counter(
            "plane_failures",
            self.plane_failures,
            "Failed requests to the control plane",
        );
        counter(
            "log_lines_dropped",
            self.dropped_log_lines,
            "Log lines that stderr did not take in time",
        );
        counter(
            "spans_lost",
            self.lost_spans,
            "Spans that did not reach the trace collector",
        );
        let help = "1 while a server's children cannot start, or do not answer";
        let failing: ByServer<Gauge> = add(&mut all, "server_failing", help);
        for (name, is_failing) in &self.servers {
            failing
                .get_or_create(&vec![("server", name.to_string())])
                .set((*is_failing).into());
        }
        all
    }
}
