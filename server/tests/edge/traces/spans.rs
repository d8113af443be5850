//! A call's span: what it says, which trace it joins, and what the server is told.

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::collector::{Collector, texts};
use crate::sessionless::{self, echo};
use crate::support::{Events, MCP_TOKEN, Session, Setup, refusal, request, servers, text};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
const OTHER_PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn context_of(span: &Span) -> String {
    format!(
        "00-{}-{}-01",
        hex::encode(&span.trace_id),
        hex::encode(&span.span_id)
    )
}

fn parent_of(span: &Span) -> String {
    format!(
        "00-{}-{}-01",
        hex::encode(&span.trace_id),
        hex::encode(&span.parent_span_id)
    )
}

/// The span's name, server, verdict and `error.type`.
fn summary(span: &Span) -> String {
    let attributes = texts(&span.attributes);
    let has_failed = span
        .status
        .as_ref()
        .is_some_and(|it| it.code() == StatusCode::Error);
    assert_eq!(
        has_failed,
        attributes.contains_key("error.type"),
        "{span:?}"
    );
    let words =
        ["chio.server", "chio.verdict", "error.type"].map(|it| *attributes.get(it).unwrap_or(&"-"));
    format!("{}: {}", span.name, words.join(" "))
}

async fn call_with(session: &Session, meta: Value, headers: &[(&str, &str)]) {
    let params = json!({"name": "echo", "arguments": {}, "_meta": meta});
    let post = session.post(request("tools/call", params));
    let post = (headers.iter()).fold(post, |post, (name, value)| post.header(*name, *value));
    assert_eq!(
        text(&Events::of(post.send().await.unwrap()).result().await),
        "{}"
    );
}

#[tokio::test]
async fn a_call_joins_its_callers_trace_and_hands_it_on() {
    let collector = Collector::start().await;
    let edge = collector.behind(Setup::new()).start().await;
    let session = edge.open().await;
    let meta = json!({"traceparent": PARENT, "tracestate": "a=1, b=2", "baggage": "c=3"});
    call_with(&session, meta, &[("traceparent", OTHER_PARENT)]).await;
    let headers = [
        ("traceparent", OTHER_PARENT),
        ("tracestate", "d=4"),
        ("tracestate", "e=5"),
    ];
    call_with(&session, json!({}), &headers).await;

    let (spans, receipts) = (collector.wait_for(2).await, edge.tool_receipts().await);
    assert_eq!(
        [parent_of(&spans[0]), parent_of(&spans[1])],
        [PARENT, OTHER_PARENT]
    );
    assert_eq!(hex::encode(&spans[0].links[0].span_id), "b7ad6b7169203331");
    assert_eq!(spans[1].links, []);
    assert_eq!(
        (&*spans[0].name, spans[0].kind()),
        ("tools/call echo", SpanKind::Server)
    );
    assert_eq!(receipts[1]["metadata"]["trace_id"], TRACE);
    assert_eq!(
        json!(texts(&spans[0].attributes)),
        json!({
            "chio.request_id": receipts[1]["metadata"]["receipt_context"]["request_id"],
            "chio.server": "demo",
            "chio.verdict": "allow",
            "client.address": "127.0.0.1",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "echo",
            "jsonrpc.request.id": "1",
            "mcp.method.name": "tools/call",
            "mcp.protocol.version": "2025-11-25",
            "mcp.session.id": session.id,
            "network.protocol.name": "http",
            "network.transport": "tcp",
        })
    );
    let calls = edge.children().received("tools/call");
    assert_eq!(
        calls[0]["params"]["_meta"],
        json!({"traceparent": context_of(&spans[0]), "tracestate": "a=1,b=2", "baggage": "c=3"})
    );
    assert_eq!(
        calls[1]["params"]["_meta"],
        json!({"traceparent": context_of(&spans[1]), "tracestate": "d=4,e=5"})
    );
}

#[tokio::test]
async fn a_malformed_context_starts_a_new_trace_and_an_unsampled_one_is_only_handed_on() {
    let (collector, setup) = (Collector::start().await, servers::setup());
    let bridge = setup.bridge("far", &[]).await;
    setup.write_entries(json!({"far": {"url": bridge.url}}));
    let edge = collector.behind(setup).start().await;
    let session = edge.client_of("alice").on("/far").open().await;
    call_with(
        &session,
        json!({"traceparent": PARENT.replace("-01", "-00")}),
        &[],
    )
    .await;
    call_with(
        &session,
        json!({"traceparent": PARENT, "tracestate": "a=1\r\nb: é"}),
        &[],
    )
    .await;
    let malformed = [
        json!("00-1-1-01"),
        json!(PARENT.to_uppercase()),
        json!(PARENT.replace(TRACE, &"0".repeat(32))),
        json!(PARENT.replacen("00", "ff", 1)),
        json!(format!("{PARENT}-more")),
        json!("é".repeat(5000)),
        json!(7),
    ];
    for parent in &malformed {
        let meta = json!({"traceparent": parent, "tracestate": "a=1"});
        call_with(&session, meta, &[("traceparent", "nonsense")]).await;
    }

    let spans = collector.wait_for(1 + malformed.len()).await;
    assert_eq!(parent_of(&spans[0]), PARENT);
    assert!(spans[1..].iter().all(|it| it.parent_span_id.is_empty()));
    let seen = bridge.shared.seen.lock().clone();
    let calls = Vec::from_iter(
        seen.iter()
            .filter(|it| it.1 == "tools/call")
            .map(|it| &it.2),
    );
    let unsampled = calls[0]["traceparent"].to_str().unwrap();
    assert!(
        unsampled.contains(TRACE) && unsampled.ends_with("-00"),
        "{unsampled}"
    );
    for (headers, span) in calls[1..].iter().zip(&spans) {
        assert_eq!(headers["traceparent"], context_of(span));
        assert_eq!(headers.get("tracestate"), None);
    }
    assert!(!edge.setup.children_of("far").raw().contains("tracestate"));
}

#[tokio::test]
async fn each_ending_has_one_span_and_none_quotes_the_call() {
    let collector = Collector::start().await;
    let edge = collector.behind(Setup::new()).start().await;
    let session = edge.open().await;
    let answer = |body: &str| {
        let line = format!(r#"{{"jsonrpc":"2.0","id":$ID,{body}}}"#);
        json!({"steps": [{"line": line}, "stop"]})
    };
    session.call("echo", json!({"said": "private"})).await;
    session
        .call(
            "echo",
            answer(r#""result":{"content":[],"why":"private","isError":true}"#),
        )
        .await;
    let error = answer(r#""error":{"code":-32050,"message":"private"}"#);
    session.request("tools/call", echo(error)).await;
    refusal(&session.call("hidden", json!({"said": "private"})).await);
    refusal(&session.call(MCP_TOKEN, json!({})).await);
    session
        .request("resources/read", json!({"uri": "note://open/private"}))
        .await;
    session
        .request("prompts/get", json!({"name": "greet"}))
        .await;
    session
        .request("prompts/get", json!({"name": "hidden"}))
        .await;
    session.request("tools/list", json!({})).await;
    let _waiting = session.act(json!([{"gate": "never"}])).await;
    edge.children().wait_for("tools/call", 4).await;
    session
        .notify(
            "notifications/cancelled",
            json!({"requestId": 1, "reason": "private"}),
        )
        .await;
    collector.wait_for(9).await;
    assert_eq!(
        edge.metric(r#"chio_edge_tool_errors_total{server="demo"}"#)
            .await,
        1.0
    );
    edge.signal(Signal::TERM);
    edge.exited().await;

    assert_eq!(
        Vec::from_iter(collector.spans().iter().map(summary)),
        [
            "tools/call echo: demo allow -",
            "tools/call echo: demo allow tool_error",
            "tools/call echo: demo incomplete -32050",
            "tools/call hidden: demo deny tool_error",
            "tools/call: demo deny tool_error",
            "resources/read: demo allow -",
            "prompts/get greet: demo allow -",
            "prompts/get hidden: demo deny -",
            "tools/call echo: demo cancelled tool_error",
        ]
    );
    let all = format!("{:?}", collector.spans());
    assert!(
        !all.contains("private") && !all.contains(MCP_TOKEN),
        "{all}"
    );
}

#[tokio::test]
async fn a_sessionless_call_is_one_span_through_its_rounds_and_at_the_combined_endpoint() {
    let (collector, setup) = (Collector::start().await, servers::setup());
    setup.write_entries(json!({"near": setup.child_entry("near", &["sessionless"])}));
    let edge = collector.behind(setup).start().await;
    let client = edge.client_of("alice");
    let form = json!({"method": "elicitation/create", "params": {"message": "Sure?"}});
    let mut params = json!({
        "name": "near__echo",
        "arguments": {"steps": [{"input": {"sure": form}}]},
        "_meta": {"traceparent": PARENT},
    });
    let asked = sessionless::call(&client, params.clone()).await;
    params["requestState"] = asked["requestState"].clone();
    let (key, _) = asked["inputRequests"]
        .as_object()
        .unwrap()
        .iter()
        .next()
        .unwrap();
    params["inputResponses"] = json!({key: {"action": "decline"}});
    assert_eq!(
        sessionless::call(&client, params).await["resultType"],
        "complete"
    );
    refusal(&sessionless::call(&client, json!({"name": "nowhere__echo"})).await);
    edge.set_block("blocks", "static-bearer:alice").await;
    let blocked = sessionless::post(&client.on("/near"), "tools/call", echo(json!({})));
    assert_eq!(blocked.send().await.unwrap().status(), 403);

    let spans = collector.wait_for(3).await;
    assert_eq!(
        Vec::from_iter(spans.iter().map(summary)),
        [
            "tools/call echo: near allow -",
            "tools/call nowhere__echo: - deny tool_error",
            "tools/call echo: near deny rejected",
        ]
    );
    let rounds = edge.setup.children_of("near").received("tools/call");
    let handed = rounds
        .iter()
        .map(|it| it["params"]["_meta"]["traceparent"].as_str().unwrap());
    assert_eq!(Vec::from_iter(handed), [&context_of(&spans[0]); 2]);
    for (receipt, span) in edge.tool_receipts().await.iter().rev().zip(&spans) {
        assert_eq!(receipt["metadata"]["trace_id"], hex::encode(&span.trace_id));
    }
}
