//! Calls that each carry a tag of their own, and the audit of what became of them.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Edge, POLICY, Session, request, text, until};

/// `POLICY`, with `echo` limited to so many calls a session.
pub(crate) fn policy_with_limit(calls: u32) -> String {
    POLICY.replace(
        "tool: echo,",
        &format!("tool: echo, max_invocations: {calls},"),
    )
}

/// The id of a session's first capability.
pub(crate) async fn capability_of(edge: &Edge, session: &Session) -> String {
    let trust = edge.get(&session.admin_path("trust")).await;
    trust["capabilities"][0]["capabilityId"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[derive(Default)]
pub(crate) struct Load {
    /// The tags of the calls whose result came back.
    answered: Mutex<Vec<String>>,
}

impl Load {
    /// Whether the call was allowed; `None` when the edge is gone.
    pub(crate) async fn call(&self, session: &Session) -> Option<bool> {
        let tag = uuid::Uuid::now_v7().to_string();
        let call = request(
            "tools/call",
            json!({"name": "echo", "arguments": {"tag": tag}}),
        );
        let post = session.post(call).header("accept", "application/json");
        let reply: Value = post.send().await.ok()?.json().await.ok()?;
        let allowed = text(&reply["result"]) == format!(r#"{{"tag":"{tag}"}}"#);
        self.answered.lock().extend(allowed.then_some(tag));
        Some(allowed)
    }

    pub(crate) fn answered(&self) -> usize {
        self.answered.lock().len()
    }

    pub(crate) async fn wait_for_more(&self, calls: usize) {
        let wanted = self.answered() + calls;
        until("more answered calls", async || self.answered() >= wanted).await;
    }

    /// No call has two receipts, each that a child saw has one, and each answered one is `allow`.
    pub(crate) fn audit(&self, seen: &[Value], receipts: &[Value]) {
        let mut verdicts = HashMap::new();
        for receipt in receipts {
            let tag = receipt["action"]["parameters"]["tag"].as_str().unwrap();
            let verdict = receipt["decision"]["verdict"].as_str().unwrap();
            assert_eq!(
                verdicts.insert(tag, verdict),
                None,
                "{tag} has two receipts"
            );
        }
        for call in seen {
            let verdict = verdicts.get(call["params"]["arguments"]["tag"].as_str().unwrap());
            assert!(
                matches!(verdict, Some(&"allow" | &"incomplete")),
                "{call} has {verdict:?}"
            );
        }
        for tag in &*self.answered.lock() {
            assert_eq!(
                verdicts.get(tag.as_str()),
                Some(&"allow"),
                "{tag} was answered"
            );
        }
    }
}
