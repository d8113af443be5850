//! METRICS, and the families that FORMAT names.

use serde_json::Map;

use super::prelude::*;
use crate::formats::{media_type, prometheus};

scenarios! {
    "metrics",
    /// Read the metrics of an edge with no stores, also with the `Accept` header of Prometheus.
    /// The body must parse, and declare each of the 22 families with its type.
    a_fresh_edge_declares_every_family in OWN_STORES (Once): [METRICS_1, FORMAT_3, FORMAT_4],
    /// Make calls of each outcome, and leave sessions in each state. No label may name a session or hold its id.
    /// The format and the families must hold too, then and after a restart.
    no_series_names_a_session in EVERY_MODE: [METRICS_1, METRICS_2, FORMAT_3, FORMAT_4],
    /// Make allowed, failed and refused calls in three sessions. Rotate, end each session in another way, and wait until they are forgotten.
    /// Read the metrics after each step. No counter, and no count of a histogram, may be lower than before, or be gone.
    no_counter_falls in EVERY_MODE(EachChild): [METRICS_2],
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

fn check_media_type(cx: &Context, reply: &Reply) {
    let content_type = reply.header("content-type");
    let holds = (content_type.as_ref()).is_some_and(|it| media_type::fits(it, CONTENT_TYPE));
    let (expected, actual) = (json!(CONTENT_TYPE), json!(content_type));
    cx.check(METRICS_1, reply).status(200).that(
        "header content-type",
        holds,
        &expected.to_string(),
        &actual.to_string(),
    );
}

/// Claims the format and the families. Returns the reply, and what its sound lines say.
async fn check_scrape(edge: &Edge) -> Result<(Reply, prometheus::Exposition)> {
    let cx = edge.cx();
    // Prometheus prefers another format, which an edge must not switch to.
    let accept = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5";
    let scrape = edge.admin(Metrics).header("accept", Some(accept));
    let reply = scrape.remark("as Prometheus asks").send().await?;
    check_media_type(cx, &reply);

    let reply = edge.send(Metrics).await?;
    let exposition = prometheus::parse(&reply.text);
    let error = exposition.errors.first().map_or("", String::as_str);
    check_media_type(cx, &reply);
    let reply = reply.require(200)?;
    cx.check(METRICS_1, &reply)
        .that("body", error.is_empty(), "Prometheus text", error);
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
    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    check(&edge.restart().await?).await
}

async fn no_counter_falls(cx: &Context) -> Result<()> {
    let launch = cx.edge().timing(DrainGrace, SHORT_GRACE);
    let edge = launch.timing(TombstoneRetention, 2 * SLACK).start().await?;
    let mut last = prometheus::Exposition::default();
    let mut check = async |when: &str| {
        cx.step(when);
        let reply = edge.set_up(Metrics).await?;
        let now = prometheus::parse(&reply.text);
        let fall = last.samples.iter().find_map(|(series, before)| {
            let (name, after) = (&series.0, now.samples.get(series).copied().unwrap_or(0.0));
            let has_fallen = last.is_a_counter(name) && after < *before;
            has_fallen.then(|| format!("{name} fell from {before} to {after}"))
        });
        cx.check(METRICS_2, &reply).that(
            "counters",
            fall.is_none(),
            "none falls",
            &fall.unwrap_or_default(),
        );
        last = now;
        anyhow::Ok(())
    };
    let sessions = open_sessions::<3>(&edge).await?;
    for session in &sessions {
        session.use_tool("sample").await?;
        session.call("fail", json!({})).await?;
        check("after calls").await?;
        session.set_up(RevokeTrust).await?;
        session.echo(REFUSED).await?;
        check("after a revocation").await?;
    }
    check("read again").await?;
    edge.set_up(Rotate).await?;
    check("after a rotation").await?;
    sessions[0].delete().await?.require(204)?;
    check("after a DELETE").await?;
    sessions[1].set_up(Shutdown).await?;
    check("after a shutdown").await?;
    sessions[2].set_up(Drain).await?;
    check("after a drain").await?;
    let are_forgotten =
        |list: &Reply| list.at("/activeCount") == 0 && list.at("/terminalCount") == 0;
    edge.admin(Sessions).poll(are_forgotten).await?;
    check("once the sessions are forgotten").await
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
