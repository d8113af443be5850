//! The texts of policies, at an edge and at a plane, and the servers of sessions.

use reqwest::Method;
use serde_json::json;

use super::Transcript;
use crate::support::{Plane, Setup};

const POLICY: &str = "hushspec: '0.1.0'\nrules: {}\n";
const PREFIX: &str = "633621fc";

#[tokio::test]
async fn at_an_edge() {
    let edge = Setup::new().team().policy(POLICY).start().await;
    let mut t = Transcript::of(&edge);
    for (title, prefix) in [
        ("A policy", PREFIX),
        ("An unknown hash", "0000"),
        ("No hash", "xyz"),
    ] {
        let path = format!("/admin/ext/policies/{prefix}");
        t.title(title).http(edge.admin(Method::GET, &path)).await;
        t.run(edge.shell().command(&format!("policy {prefix}")))
            .await;
    }
    edge.client_of("alice").open().await;
    t.title("The server of each session");
    t.http(edge.admin(Method::GET, "/admin/ext/session-servers"))
        .await;
    t.assert_snapshot("admin_policies");
}

#[tokio::test]
async fn at_a_plane() {
    let (plane, mut t) = (Plane::new().await, Transcript::default());
    let body = json!({"files": [{"name": "policy.yaml", "text": POLICY}]});
    t.title("A text is kept, and found by its hash");
    t.http(plane.request(Method::POST, "/v1/ext/policies").json(&body))
        .await;
    for prefix in [PREFIX, "0000"] {
        t.http(plane.request(Method::GET, &format!("/v1/ext/policies/{prefix}")))
            .await;
    }
    t.assert_snapshot("plane_policies");
}
