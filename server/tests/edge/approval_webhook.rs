//! `--approval-webhook` is told of each waiting call, and of its end.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Edge, Setup, assert_contains, eventually, refusal, text, until};

const POLICY: &str = "hushspec: \"0.1.0\"\nrules:\n  tool_access: {require_confirmation: ['*']}\n";
const KEY: &[u8] = b"a key of at least twenty-four bytes";
const PATH: &str = "/hooks/a-secret-path-0123456789";

#[derive(Clone, Default)]
struct Receiver {
    requests: Arc<Mutex<Vec<(HeaderMap, String)>>>,
    is_failing: Arc<Mutex<bool>>,
}

impl Receiver {
    async fn start() -> (Self, Setup) {
        let (receiver, socket) = (
            Self::default(),
            tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let (url, this) = (
            format!("http://{}{PATH}", socket.local_addr().unwrap()),
            receiver.clone(),
        );
        let take = async move |headers, body| {
            this.requests.lock().push((headers, body));
            if *this.is_failing.lock() {
                StatusCode::SERVICE_UNAVAILABLE
            } else {
                StatusCode::OK
            }
        };
        tokio::spawn(
            axum::serve(
                socket,
                axum::Router::new().route(PATH, axum::routing::post(take)),
            )
            .into_future(),
        );
        let setup = Setup::new()
            .team()
            .policy(POLICY)
            .flag("--approval-timeout", 600);
        (receiver, setup.variable("CHIO_APPROVAL_WEBHOOK", url))
    }

    async fn nth(&self, index: usize) -> (HeaderMap, String, Value) {
        let (headers, body) = eventually("a message", async || {
            self.requests.lock().get(index).cloned()
        })
        .await;
        let json = serde_json::from_str(&body).unwrap();
        (headers, body, json)
    }
}

async fn decide(edge: &Edge, action: &str) {
    let held = eventually("a held call", async || {
        edge.get("/admin/ext/approvals").await["approvals"]
            .get(0)
            .cloned()
    });
    let id = held.await["id"].as_str().unwrap().to_owned();
    edge.post(&format!("/admin/ext/approvals/{id}/{action}"))
        .await;
}

#[tokio::test]
async fn each_wait_and_each_end_is_told_signed_and_without_arguments() {
    let (receiver, setup) = Receiver::start().await;
    let secret = format!("whsec_{}", STANDARD.encode(KEY));
    let setup = setup.variable("CHIO_APPROVAL_WEBHOOK_SECRET", &secret);
    let edge = setup
        .flag("--admin-origin", "https://edge.example")
        .start()
        .await;
    let bob = edge.client_of("bob").open().await;
    for action in ["approve", "deny"] {
        tokio::join!(
            bob.call("echo", json!({"note": "private"})),
            decide(&edge, action)
        );
    }
    let stop = async {
        receiver.nth(4).await;
        edge.signal(Signal::TERM);
    };
    refusal(&tokio::join!(bob.call("echo", json!({})), stop).0);
    for (index, event) in [
        "waiting",
        "approved",
        "waiting",
        "denied",
        "waiting",
        "withdrawn",
    ]
    .into_iter()
    .enumerate()
    {
        let (headers, body, message) = receiver.nth(index).await;
        assert_eq!(message["event"], format!("approval.{event}"));
        assert_eq!(
            [&message["principal"], &message["tool"]],
            ["static-bearer:bob", "echo"]
        );
        assert!(!body.contains("private"), "{body}");
        let header = |name| headers[name].to_str().unwrap();
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(KEY).unwrap();
        mac.update(
            format!(
                "{}.{}.{body}",
                header("webhook-id"),
                header("webhook-timestamp")
            )
            .as_bytes(),
        );
        assert_eq!(
            header("webhook-signature"),
            format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
        );
    }
    let first = receiver.nth(0).await.2;
    assert_contains(
        first["text"].as_str().unwrap(),
        "`bob` calls `echo` on `demo`",
    );
    assert_contains(
        first["text"].as_str().unwrap(),
        "https://edge.example/admin/ext/console#/approvals",
    );
    let environment = edge
        .children()
        .file(edge.children().pids()[0], "env")
        .unwrap();
    assert!(!environment.contains(PATH) && !environment.contains(&secret));
}

#[tokio::test]
async fn the_end_of_an_approval_that_no_retry_used_is_told() {
    let (receiver, setup) = Receiver::start().await;
    let edge = setup.start().await;
    crate::approval_retries::abandoned(&edge, &edge.client_of("bob").open().await).await;
    decide(&edge, "approve").await;
    edge.set_block("blocks", "static-bearer:bob").await;
    assert_eq!(receiver.nth(1).await.2["event"], "approval.approved");
    assert_eq!(receiver.nth(2).await.2["event"], "approval.withdrawn");
}

#[tokio::test]
async fn a_callers_text_is_no_markup_and_no_mention_and_a_timeout_is_told() {
    let (receiver, setup) = Receiver::start().await;
    let edge = setup.flag("--approval-timeout", 1).start().await;
    let tool = "a` <!channel> @here *b* [c](http://d.example)\n~e~ &amp;";
    refusal(
        &edge
            .client_of("bob")
            .open()
            .await
            .call(tool, json!({}))
            .await,
    );
    for (index, event) in ["approval.waiting", "approval.timed_out"]
        .into_iter()
        .enumerate()
    {
        let message = receiver.nth(index).await.2;
        assert_eq!([&message["event"], &message["tool"]], [event, tool]);
        let shown = message["text"]
            .as_str()
            .unwrap()
            .split('`')
            .find(|it| it.contains("channel"))
            .unwrap();
        assert!(
            shown.contains("amp")
                && !shown.contains(['<', '>', '@', '*', '[', ':', '\n', '~', '&']),
            "{shown}"
        );
    }
    assert_contains(receiver.nth(0).await.2["url"].as_str().unwrap(), &edge.url);
}

#[tokio::test]
async fn a_failing_receiver_delays_nothing_is_tried_again_and_shows_in_the_metrics() {
    let (receiver, setup) = Receiver::start().await;
    *receiver.is_failing.lock() = true;
    let edge = setup.start().await;
    let bob = edge.client_of("bob").open().await;
    assert_eq!(
        text(&tokio::join!(bob.call("echo", json!({})), decide(&edge, "approve")).0),
        "{}"
    );
    let count = async |outcome: &str| {
        edge.metric(&format!(
            "chio_edge_webhook_posts_total{{outcome=\"{outcome}\"}}"
        ))
        .await
    };
    until("a failure", async || count("failed").await >= 1.0).await;
    *receiver.is_failing.lock() = false;
    until("both are delivered", async || {
        count("delivered").await == 2.0
    })
    .await;
    let (first, again) = (receiver.nth(0).await, receiver.nth(1).await);
    assert_eq!(
        (&first.0["webhook-id"], &first.1),
        (&again.0["webhook-id"], &again.1)
    );
    assert!(edge.log().contains("503") && !edge.log().contains(PATH));
}

#[test]
fn a_bad_address_or_secret_stops_the_start_and_is_not_shown() {
    let setup = || Setup::new().policy(POLICY).flag("--approval-timeout", 600);
    let refused = setup()
        .flag("--approval-webhook", "chat.example/hooks/hidden")
        .refusal();
    assert!(
        refused.contains("--approval-webhook must be") && !refused.contains("hidden"),
        "{refused}"
    );
    for secret in ["whsec_not base64", "whsec_c2hvcnQ="] {
        let setup = setup()
            .flag("--approval-webhook", "http://127.0.0.1:1/")
            .flag("--approval-webhook-secret", secret);
        assert_contains(&setup.refusal(), "openssl rand -base64 32");
    }
}
