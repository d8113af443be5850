//! `chio trust serve`, as an edge or an operator reaches it.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::plane::CONTROL_TOKEN;
use crate::support::{Plane, Setup, assert_contains, http_client, outcome};

fn receipt(name: &str) -> Value {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../fixtures/receipts/chio-0.1.2.json"
    );
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut vectors = file["vectors"].as_array().unwrap().iter();
    vectors.find(|vector| vector["name"] == name).unwrap()["receipt"].clone()
}

fn issue_request() -> Value {
    json!({"subjectPublicKey": "0".repeat(64), "ttlSeconds": 60, "scope": {}})
}

#[tokio::test]
async fn every_route_but_health_needs_the_token() {
    let plane = Plane::new().await;
    let reads = [
        "authority",
        "budgets",
        "revocations",
        "receipts/tools",
        "receipts/children",
        "ext/blocks",
        "ext/chains",
        "ext/receipts/tools",
        "ext/receipts/children",
        "ext/receipts/reads",
    ];
    let writes = [
        "authority",
        "capabilities/issue",
        "lineage",
        "budgets/increment",
        "revocations",
        "receipts/tools",
        "receipts/children",
        "ext/holdings",
        "ext/blocks",
        "ext/unblock",
        "ext/standing",
        "ext/witness",
        "ext/callers",
        "ext/refund",
        "ext/charges",
        "ext/receipts",
        "ext/receipts/reads",
        "ext/prune",
        "ext/backup",
    ];
    let routes = reads
        .map(|path| (Method::GET, path))
        .into_iter()
        .chain(writes.map(|path| (Method::POST, path)));
    let http = http_client();
    for (method, path) in routes {
        let request = || http.request(method.clone(), format!("{}/v1/{path}", plane.url));
        for request in [request(), request().bearer_auth(&CONTROL_TOKEN[1..])] {
            let refusal = r#"{"error":"missing or invalid control bearer token"}"#;
            assert_eq!(outcome(request).await, (401, refusal.to_owned()), "{path}");
        }
    }
    assert_eq!(plane.get("/v1/authority").await["generation"], 1);
    assert_eq!(
        outcome(http.get(format!("{}/health", plane.url))).await.0,
        200
    );
}

#[tokio::test]
async fn it_keeps_a_receipt_that_verifies_once_and_no_other() {
    let plane = Plane::new().await;
    let (tool, child) = (
        receipt("allow_c1_control_characters"),
        receipt("child_create_message"),
    );
    let mut altered = tool.clone();
    altered["tool_name"] = json!("other");
    for (body, cause) in [
        (&altered, "its id"),
        (&child, "other kind"),
        (&json!([]), "missing or malformed"),
    ] {
        let (status, text) =
            outcome(plane.request(Method::POST, "/v1/receipts/tools").json(body)).await;
        assert!(status == 400 && text.contains(cause), "{status} {text}");
    }
    for _ in 0..2 {
        assert_eq!(
            plane.post("/v1/receipts/tools", &tool).await,
            json!({"receiptId": tool["id"], "stored": true})
        );
        plane.post("/v1/receipts/children", &child).await;
    }
    let count = async |path: &str| plane.get(path).await["count"].clone();
    assert_eq!(
        count("/v1/receipts/tools?decision=allow&tool_name=ignored").await,
        1
    );
    assert_eq!(count("/v1/receipts/tools?toolName=other").await, 0);
    assert_eq!(
        count("/v1/receipts/children?operationKind=create_message").await,
        1
    );
    assert_eq!(
        plane.get("/v1/ext/chains").await["tools"],
        json!({"id": tool["id"], "number": 1})
    );
}

#[tokio::test]
async fn it_keeps_only_capabilities_that_it_issued() {
    let (plane, other) = tokio::join!(Plane::new(), Plane::new());
    let mut issued = plane.post("/v1/capabilities/issue", &issue_request()).await;
    plane.post("/v1/authority", &json!({})).await;
    assert_eq!(plane.post("/v1/lineage", &issued).await["stored"], true);
    let refusal = async |plane: &Plane, body: &Value| {
        outcome(plane.request(Method::POST, "/v1/lineage").json(body))
            .await
            .1
    };
    assert_contains(&refusal(&other, &issued).await, "did not issue");
    issued["capability"]["expires_at"] = json!(u64::MAX);
    assert_contains(&refusal(&plane, &issued).await, "signature");
}

#[tokio::test]
async fn a_missing_store_is_a_409_that_names_its_flag() {
    let plane = Plane::start(Plane::command(&[])).await;
    assert_eq!(plane.get("/v1/authority").await["configured"], false);
    let cases = [
        (Method::GET, "/v1/receipts/tools", "--receipt-db"),
        (Method::GET, "/v1/budgets", "--budget-db"),
        (Method::GET, "/v1/revocations", "--revocation-db"),
        (
            Method::POST,
            "/v1/authority",
            "--authority-seed-file or --authority-db",
        ),
        (
            Method::POST,
            "/v1/capabilities/issue",
            "--authority-seed-file or --authority-db",
        ),
    ];
    for (method, path, flags) in cases {
        let refusal = json!({"error": format!("trust control service requires {flags}")});
        assert_eq!(
            outcome(plane.request(method, path).json(&issue_request())).await,
            (409, refusal.to_string())
        );
        assert_contains(&plane.log(), flags);
    }
}

#[tokio::test]
async fn it_refuses_an_edges_files_a_bad_token_and_a_bad_url() {
    let edge = Setup::new().start().await;
    let state = edge.setup.path("state");
    let refusal = |flags: &[&str]| Plane::refusal(Plane::command(flags));
    assert_contains(
        &refusal(&["--state-dir", state.to_str().unwrap()]),
        "another kind of store",
    );
    assert_contains(
        &refusal(&["--service-token", ""]),
        "--service-token must be",
    );
    let bad_url = refusal(&[
        "--database-url",
        "postgres://ada:hunter2@127.0.0.1/chio?sslmode=hunter2",
    ]);
    assert!(
        bad_url.contains("sslmode=disable|prefer|require") && !bad_url.contains("hunter2"),
        "{bad_url}"
    );
}
