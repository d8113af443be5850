//! METRICS, and the families that FORMAT names.

use anyhow::Result;
use serde_json::{Map, json};

use super::steps::open_sessions;
use crate::formats::prometheus::{self, Exposition};
use crate::harness::{Context, Endpoint, Reply};
use crate::requirements::ids::*;

scenarios! {
    "metrics",
    a_fresh_edge_declares_every_family: [METRICS_1, FORMAT_3, FORMAT_4],
    no_series_names_a_session: [METRICS_1, METRICS_2],
}

const CONTENT_TYPE: &str = "text/plain; version=0.0.4";

const KERNEL_FAMILIES: [(&str, &str); 14] = [
    ("chio_guard_verdict_total", "counter"),
    ("chio_guard_deny_total", "counter"),
    ("chio_guard_eval_duration_seconds", "histogram"),
    ("chio_guard_reload_total", "counter"),
    ("chio_guard_host_call_duration_seconds", "histogram"),
    ("chio_guard_fuel_consumed_total", "counter"),
    ("chio_guard_module_bytes", "gauge"),
    ("chio_otel_ingress_drop_total", "counter"),
    ("chio_otel_sink_drop_total", "counter"),
    ("chio_signing_queue_block_total", "counter"),
    ("chio_settlement_unresolved_total", "counter"),
    ("chio_ambiguous_dispatch_retained_hold_total", "counter"),
    ("chio_receipt_uncheckpointed_seq_range", "gauge"),
    ("chio_receipt_seconds_since_last_checkpoint", "gauge"),
];

const ALERT_FAMILIES: [(&str, &str); 8] = [
    ("chio_fail_open_suspected_total", "counter"),
    ("chio_dispatch_failure_total", "counter"),
    ("chio_capability_revocation_lag_seconds", "histogram"),
    ("chio_dlq_depth", "gauge"),
    ("chio_soc_export_total", "counter"),
    ("chio_soc_export_lag_seconds", "histogram"),
    ("chio_alert_dispatch_total", "counter"),
    ("chio_alert_dispatch_latency_seconds", "histogram"),
];

/// Claims METRICS-1, and returns what the sound lines say.
fn check_format(cx: &Context, reply: &Reply) -> Exposition {
    let exposition = prometheus::parse(&reply.text);
    cx.check(METRICS_1, reply)
        .status(200)
        .header("content-type", CONTENT_TYPE)
        .that(
            "body",
            exposition.errors.is_empty(),
            "Prometheus text",
            exposition.errors.first().map_or("", String::as_str),
        );
    exposition
}

async fn a_fresh_edge_declares_every_family(cx: &Context) -> Result<()> {
    let reply = cx
        .edge_without_stores()
        .start()
        .await?
        .send(Endpoint::Metrics)
        .await?;
    let exposition = check_format(cx, &reply);
    let reply = reply.require(200)?;
    for (id, name, families) in [
        (FORMAT_3, "kernel_families", &KERNEL_FAMILIES[..]),
        (FORMAT_4, "alert_families", &ALERT_FAMILIES),
    ] {
        let mut declared = Map::new();
        for (family, kind) in families {
            let actual = exposition.types.get(*family);
            cx.check(id, &reply)
                .equal(&format!("the type of {family}"), actual, kind);
            declared.insert((*family).to_owned(), json!(actual));
        }
        cx.check(id, &reply).snapshot_of(name, declared.into());
    }
    Ok(())
}

async fn no_series_names_a_session(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [ready, closed] = open_sessions(&edge).await?;
    ready.use_tool("sample").await?;
    closed.use_tool("echo").await?;
    closed.set_up(Endpoint::RevokeTrust).await?;
    closed.echo("refused").await?;
    closed.set_up(Endpoint::Shutdown).await?;
    ready.set_up(Endpoint::Trust).await?;

    let reply = edge
        .admin(Endpoint::Metrics)
        .remark("after calls in two sessions")
        .send()
        .await?;
    let exposition = check_format(cx, &reply);
    let reply = reply.require(200)?;
    // Even the start of an id tells sessions apart.
    let ids = [&ready, &closed].map(|session| session.id().get(..12).unwrap_or(session.id()));
    let names_a_session = |(name, value): &&(String, String)| {
        name.to_lowercase().contains("session") || ids.iter().any(|id| value.contains(id))
    };
    let found: Vec<_> = exposition
        .labels
        .iter()
        .filter(names_a_session)
        .map(|(name, _)| name)
        .take(5)
        .collect();
    cx.check(METRICS_2, &reply)
        .equal("labels that name a session", found, json!([]));
    Ok(())
}
