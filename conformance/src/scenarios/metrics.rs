//! METRICS, and the families that FORMAT names.

use serde_json::Map;

use super::prelude::*;
use crate::formats::prometheus;

scenarios! {
    "metrics",
    a_fresh_edge_declares_every_family in OWN_STORES: [METRICS_1, FORMAT_3, FORMAT_4],
    no_series_names_a_session in EVERY_MODE: [METRICS_1, METRICS_2, FORMAT_3, FORMAT_4],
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

type Families = &'static [(&'static str, &'static str)];

const FAMILIES: [(Id, &str, Families); 2] = [
    (FORMAT_3, "kernel_families", &KERNEL_FAMILIES),
    (FORMAT_4, "alert_families", &ALERT_FAMILIES),
];

/// Claims the format and the families. Returns the reply, and what its sound lines say.
async fn check_scrape(edge: &Edge) -> Result<(Reply, prometheus::Exposition)> {
    let cx = edge.cx();
    // Prometheus prefers another format, which an edge must not switch to.
    let accept = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5";
    let scrape = edge.admin(Metrics).header("accept", Some(accept));
    let reply = scrape.remark("as Prometheus asks").send().await?;
    cx.check(METRICS_1, &reply)
        .status(200)
        .header("content-type", CONTENT_TYPE);

    let reply = edge.send(Metrics).await?;
    let exposition = prometheus::parse(&reply.text);
    let error = exposition.errors.first().map_or("", String::as_str);
    cx.check(METRICS_1, &reply)
        .status(200)
        .header("content-type", CONTENT_TYPE)
        .that("body", error.is_empty(), "Prometheus text", error);
    let reply = reply.require(200)?;
    for (id, _, families) in FAMILIES {
        for (family, kind) in families {
            cx.check(id, &reply).equal(
                &format!("the type of {family}"),
                exposition.types.get(*family),
                kind,
            );
        }
    }
    Ok((reply, exposition))
}

async fn a_fresh_edge_declares_every_family(cx: &Context) -> Result<()> {
    let (reply, exposition) = check_scrape(&cx.edge_without_stores().start().await?).await?;
    for (id, name, families) in FAMILIES {
        let declared =
            |(family, _): &(&str, &str)| (family.to_string(), json!(exposition.types.get(*family)));
        cx.check(id, &reply)
            .snapshot_of(name, Map::from_iter(families.iter().map(declared)).into());
    }
    Ok(())
}

/// Whether a label tells sessions apart: by its name, or by holding an id or a telling part of one.
fn names_a_session(name: &str, value: &str, ids: &[&str]) -> bool {
    let name = name.to_lowercase();
    let is_a_class = ["state", "status", "kind", "mode"]
        .iter()
        .any(|it| name.ends_with(it));
    let holds_id = |id: &&str| {
        let tail = id.get(id.len().saturating_sub(12)..).unwrap_or(id);
        value.contains(tail) || (value.len() >= 8 && id.contains(value))
    };
    (name.contains("session") && !is_a_class) || name == "sid" || ids.iter().any(holds_id)
}

async fn no_series_names_a_session(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let sessions = open_sessions::<5>(&edge).await?;
    let check = async |edge: &Edge| {
        let (reply, exposition) = check_scrape(edge).await?;
        let ids = sessions.each_ref().map(Session::id);
        let labels = exposition.labels.iter();
        let found = labels.filter(|(name, value)| names_a_session(name, value, &ids));
        let found: Vec<_> = found.map(|(name, _)| name).take(5).collect();
        let in_a_series =
            |line: &str| !line.starts_with('#') && ids.iter().any(|id| line.contains(id));
        cx.check(METRICS_2, &reply)
            .equal("labels that name a session", found, json!([]))
            .equal(
                "whether a series holds a session id",
                reply.text.lines().any(in_a_series),
                false,
            );
        anyhow::Ok(())
    };
    let [used, closed, draining, streaming, busy] = &sessions;
    used.use_tool("sample").await?;
    used.call("fail", json!({})).await?;
    // A name that breaks a label unless it is escaped.
    used.call("no \"such\\ tool\n", json!({})).await?;
    closed.use_tool("echo").await?;
    closed.set_up(RevokeTrust).await?;
    closed.echo(REFUSED).await?;
    closed.set_up(Shutdown).await?;
    closed.echo(REFUSED).await?;
    draining.set_up(Drain).await?;
    used.set_up(Trust).await?;
    used.admin(Trust).anonymous().send().await?;
    let held = [
        Situation::Streaming.hold(streaming.clone()).await?,
        Situation::Busy.hold(busy.clone()).await?,
    ];

    cx.step("with sessions in every state");
    check(&edge).await?;
    for held in held {
        held.release().await?;
    }
    cx.step("after a restart");
    check(&edge.restart().await?).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_may_class_sessions_but_not_tell_them_apart() {
        let id = "0123456789abcdef0123456789fedcba";
        for (name, value, expected) in [
            ("session_state", "ready", false),
            ("le", "0.025", false),
            ("sessionId", "1", true),
            ("peer", &id[..8], true),
            ("path", &format!("/admin/sessions/{id}/trust"), true),
        ] {
            assert_eq!(names_a_session(name, value, &[id]), expected, "{name}");
        }
    }
}
