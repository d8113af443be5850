//! The routes of `chio trust serve`.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{ALICE, Transcript, team_edge, used_session};
use crate::support::{Plane, http_client};

fn get(plane: &Plane, path: &str) -> RequestBuilder {
    plane.request(Method::GET, &format!("/v1/{path}"))
}

fn post(plane: &Plane, path: &str, body: &Value) -> RequestBuilder {
    plane
        .request(Method::POST, &format!("/v1/{path}"))
        .json(body)
}

#[tokio::test]
async fn the_gate_and_the_authority() {
    let (plane, mut t) = (Plane::new().await, Transcript::default());
    let anonymous = |path: &str| http_client().get(format!("{}{path}", plane.url));
    t.title("No token").http(anonymous("/health")).await;
    t.http(anonymous("/v1/authority")).await;
    t.title("A wrong token")
        .http(anonymous("/v1/authority").bearer_auth("wrong"))
        .await;
    t.title("Another method").http(get(&plane, "lineage")).await;
    t.title("No such route").http(get(&plane, "absent")).await;
    t.title("The key, and a rotation")
        .http(get(&plane, "authority"))
        .await;
    t.http(plane.request(Method::POST, "/v1/authority")).await;

    let subject = ed25519_dalek::SigningKey::from_bytes(&[7; 32]).verifying_key();
    let scope =
        json!({"grants": [{"server_id": "demo", "tool_name": "echo", "operations": ["invoke"]}]});
    let issue = json!({"subjectPublicKey": hex::encode(subject), "ttlSeconds": 60, "scope": scope});
    t.title("A capability is issued, and handed back to be kept");
    let mut issued = t
        .http(post(&plane, "capabilities/issue", &issue))
        .await
        .json;
    t.http(post(&plane, "lineage", &issued)).await;
    issued["capability"]["id"] = json!("altered");
    t.title("The same with another id")
        .http(post(&plane, "lineage", &issued))
        .await;
    t.title("Bad input")
        .http(post(&plane, "capabilities/issue", &json!({})))
        .await;
    t.assert_snapshot("plane_authority");
}

#[tokio::test]
async fn budgets_revocations_and_blocks() {
    let (plane, mut t) = (Plane::new().await, Transcript::default());
    let charge = json!({"capabilityId": "cap-a", "grantIndex": 0, "maxInvocations": 2});
    t.title("A grant for two calls is charged four times");
    t.http(post(&plane, "budgets/increment", &charge)).await;
    t.http(post(
        &plane,
        "ext/charges",
        &json!({"items": [charge, charge]}),
    ))
    .await;
    t.http(post(&plane, "budgets/increment", &charge)).await;
    t.http(get(&plane, "budgets")).await;

    t.title("A revocation");
    t.http(post(
        &plane,
        "revocations",
        &json!({"capabilityId": "cap-a"}),
    ))
    .await;
    t.http(get(&plane, "revocations")).await;
    t.http(get(&plane, "revocations?capabilityId=cap-b")).await;
    let holder = |id| json!({"capabilityId": id, "principal": ALICE});
    t.http(post(
        &plane,
        "ext/standing",
        &json!({"edge": "e", "items": [holder("cap-a"), holder("cap-b")]}),
    ))
    .await;

    t.title("A charge is given back")
        .http(post(&plane, "ext/refund", &charge))
        .await;
    t.title("An edge has its visit counted");
    t.http(post(
        &plane,
        "ext/witness",
        &json!({"edge": "e", "era": "", "sightings": 0}),
    ))
    .await;
    t.title("An edge that knows another store");
    t.http(get(&plane, "authority").header("chio-store", "another"))
        .await;
    let caller = json!({"caller": "c", "principal": ALICE, "replacement": "[]", "version": 0});
    t.title("A sessionless caller's record is made")
        .http(post(&plane, "ext/callers", &caller))
        .await;

    let holding = json!({"capabilityId": "cap-b", "expiresAt": 9_999_999_999_u64});
    let holdings = json!({"principal": ALICE, "holdings": [holding]});
    t.title("A principal who holds a capability is blocked");
    t.http(post(&plane, "ext/holdings", &holdings)).await;
    t.http(post(&plane, "ext/blocks", &json!({"principal": ALICE})))
        .await;
    t.http(get(&plane, "ext/blocks")).await;
    t.http(post(&plane, "ext/holdings", &holdings)).await;
    t.http(post(&plane, "ext/unblock", &json!({"principal": ALICE})))
        .await;

    t.title("Bad input")
        .http(get(&plane, "budgets?limit=many"))
        .await;
    t.http(post(
        &plane,
        "revocations",
        &json!({"capability_id": "cap-a"}),
    ))
    .await;
    t.http(post(
        &plane,
        "ext/standing",
        &json!({"edge": "e", "items": vec![holder("cap-a"); 257]}),
    ))
    .await;
    t.http(post(&plane, "ext/blocks", &json!({"principal": ""})))
        .await;
    t.assert_snapshot("plane_trust");
}

#[tokio::test]
async fn receipts() {
    let (plane, edge) = (Plane::new().await, team_edge().start().await);
    let mut t = Transcript::of(&edge);
    used_session(&edge).await;
    let receipt = async |kind: &str, index: usize| {
        let page = edge
            .get(&format!("/admin/ext/receipts/{kind}?order=oldest"))
            .await;
        page["receipts"][index]["receipt"].clone()
    };
    let (mut tool, child) = (receipt("tools", 0).await, receipt("children", 0).await);
    t.title("An edge's receipts arrive");
    t.http(post(&plane, "receipts/tools", &tool)).await;
    t.http(post(&plane, "receipts/children", &child)).await;
    t.http(post(
        &plane,
        "ext/receipts/reads",
        &receipt("reads", 0).await,
    ))
    .await;
    t.title("A batch with one of them again");
    t.http(post(&plane, "ext/receipts", &json!({"items": [tool]})))
        .await;
    t.title("The lists");
    for path in [
        "receipts/tools?toolName=echo",
        "receipts/children",
        "ext/receipts/tools?after=1",
        "ext/receipts/children?after=1",
        "ext/receipts/reads",
        "ext/chains",
    ] {
        t.http(get(&plane, path)).await;
    }
    t.http_with(
        get(&plane, "ext/activity"),
        super::admin::without_idle_minutes,
    )
    .await;
    tool["tool_name"] = json!("other");
    t.title("An altered receipt")
        .http(post(&plane, "receipts/tools", &tool))
        .await;
    t.title("One of another kind")
        .http(post(&plane, "receipts/tools", &child))
        .await;
    let folder = json!({"folder": edge.setup.path("copy")});
    t.title("A backup, twice")
        .http(post(&plane, "ext/backup", &folder))
        .await;
    t.http(post(&plane, "ext/backup", &folder)).await;
    t.title("Pruning");
    t.http(post(
        &plane,
        "ext/prune",
        &json!({"before": 9_999_999_999_u64}),
    ))
    .await;
    t.assert_snapshot("plane_receipts");
}

#[tokio::test]
async fn without_stores() {
    let plane = Plane::start(Plane::command(&["--revocation-db", "revocations.db"])).await;
    let mut t = Transcript::default();
    t.title("A plane with --revocation-db alone");
    for path in ["authority", "budgets", "receipts/tools", "ext/chains"] {
        t.http(get(&plane, path)).await;
    }
    t.http(plane.request(Method::POST, "/v1/authority")).await;
    t.assert_snapshot("plane_without_stores");
}
