//! The `OTEL_` variables, the collector's key, and a collector that fails.

use axum::http::StatusCode;
use rustix::process::Signal;
use serde_json::json;

use super::collector::{Collector, texts};
use crate::support::{Setup, assert_contains, text, until};

const LOST: &str = "chio_edge_spans_lost_total";
const KEY: &str = "key-of-the-collector";
const PASSWORD: &str = "password-of-the-collector";

#[tokio::test]
async fn with_traces_off_nothing_goes_out_and_meta_passes_untouched() {
    let collector = Collector::start().await;
    for (name, value, logged) in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", ""),
        ("OTEL_SDK_DISABLED", "True", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "must be otlp or none"),
        (
            "OTEL_EXPORTER_OTLP_PROTOCOL",
            "grpc",
            "speaks only http/protobuf",
        ),
        (
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
            "no url",
            "TRACES_ENDPOINT must be a URL",
        ),
        (
            "OTEL_EXPORTER_OTLP_CERTIFICATE",
            "absent.pem",
            "OTLP_CERTIFICATE: No such file",
        ),
    ] {
        let edge = collector
            .behind(Setup::new())
            .variable(name, value)
            .start()
            .await;
        let meta = json!({"traceparent": "as it came", "tracestate": "a=1, b=2"});
        let params = json!({"name": "echo", "_meta": meta});
        edge.open().await.request("tools/call", params).await;
        assert_eq!(
            edge.children().received("tools/call")[0]["params"]["_meta"],
            meta
        );
        assert_eq!(
            edge.tool_receipts().await[0]["metadata"].get("trace_id"),
            None
        );
        assert_eq!(
            edge.log().contains("no traces"),
            !logged.is_empty(),
            "{name}"
        );
        assert_contains(&edge.log(), logged);
        edge.signal(Signal::TERM);
        edge.exited().await;
    }
    assert_eq!(collector.exports().len(), 0);
}

#[tokio::test]
async fn the_collector_gets_its_key_and_nobody_else_does() {
    let collector = Collector::start().await;
    let endpoint = format!("http://edge:{PASSWORD}@{}/base/", collector.address);
    let setup = Setup::new()
        .variable("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .variable(
            "OTEL_EXPORTER_OTLP_HEADERS",
            format!("x-team={KEY}, x-tenant=two%20words"),
        )
        .variable("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "")
        .variable("OTEL_EXPORTER_OTLP_LOGS_CLIENT_KEY", "client.key")
        .variable("COPY", KEY)
        .variable("OTEL_SERVICE_NAME", "front")
        .variable(
            "OTEL_RESOURCE_ATTRIBUTES",
            "service.name=overruled,site=a%2Cb",
        )
        // Only the stop sends the span.
        .variable("OTEL_BSP_SCHEDULE_DELAY", 3_600_000);
    let edge = setup.start().await;
    edge.open()
        .await
        .call("echo", json!({"a": KEY, "b": PASSWORD}))
        .await;
    let inherited = edge
        .children()
        .file(edge.children().pids()[0], "env")
        .unwrap();
    assert!(!inherited.contains("OTEL_EXPORTER"), "{inherited}");
    let shown = std::fs::read(format!("/proc/{}/environ", edge.pid().as_raw_nonzero()));
    let shown = String::from_utf8(shown.unwrap_or_default())
        .unwrap()
        .replace(&format!("COPY={KEY}"), "");
    for place in [
        inherited,
        shown,
        edge.log(),
        json!(edge.tool_receipts().await).to_string(),
    ] {
        assert!(!place.contains("of-the-collector"), "{place}");
    }
    edge.signal(Signal::TERM);
    edge.exited().await;

    let export = &collector.exports()[0];
    assert_eq!(export.uri, "/base/v1/traces");
    assert_eq!(export.headers["content-type"], "application/x-protobuf");
    assert_eq!(
        [&export.headers["x-team"], &export.headers["x-tenant"]],
        [KEY, "two words"]
    );
    assert_eq!(
        export.headers["authorization"],
        "Basic ZWRnZTpwYXNzd29yZC1vZi10aGUtY29sbGVjdG9y"
    );
    let resource = texts(
        &export.body.resource_spans[0]
            .resource
            .as_ref()
            .unwrap()
            .attributes,
    );
    assert_eq!(
        [resource["service.name"], resource["site"]],
        ["front", "a,b"]
    );
}

#[tokio::test]
async fn the_endpoint_for_traces_is_used_as_it_is_and_the_sampler_is_obeyed() {
    let collector = Collector::start().await;
    let setup = (collector.behind(Setup::new()))
        .variable(
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
            format!("http://{}/own", collector.address),
        )
        .variable("OTEL_TRACES_SAMPLER", "parentbased_always_off");
    let edge = setup.start().await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    let meta = json!({"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"});
    session
        .request("tools/call", json!({"name": "hidden", "_meta": meta}))
        .await;
    assert_eq!(collector.wait_for(1).await[0].name, "tools/call hidden");
    assert_eq!(collector.exports()[0].uri, "/own");
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_calls_nor_the_stop() {
    let collector = Collector::answering(None).await;
    let setup = (collector.behind(Setup::new()))
        .variable("OTEL_EXPORTER_OTLP_TIMEOUT", 3_600_000)
        .variable("OTEL_BSP_MAX_QUEUE_SIZE", 4);
    let edge = setup.start().await;
    let session = edge.open().await;
    session.call("echo", json!({})).await;
    collector.wait_for(1).await;
    for _ in 0..20 {
        assert_eq!(text(&session.call("echo", json!({})).await), "{}");
    }
    until("all but the queue are lost", async || {
        edge.metric(LOST).await as u64 == 16
    })
    .await;
    edge.signal(Signal::TERM);
    assert!(edge.exited().await.0.success());
}

#[tokio::test]
async fn a_collector_that_refuses_is_logged_once() {
    let collector = Collector::answering(Some(StatusCode::UNAUTHORIZED)).await;
    let edge = collector.behind(Setup::new()).start().await;
    let session = edge.open().await;
    for sent in 1..=4 {
        assert_eq!(text(&session.call("echo", json!({})).await), "{}");
        until("the export", async || collector.exports().len() >= sent).await;
    }
    edge.wait_for_log("it answered 401 Unauthorized").await;
    assert_eq!(edge.log().matches("takes no spans").count(), 1);
    until("all are lost", async || edge.metric(LOST).await as u64 == 4).await;
    assert_contains(&edge.shell().ok("health").await, "lost spans");
}
