use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::canonical::sha256;
use super::*;
use crate::types::ids::CallId;

const NOW: UnixSeconds = UnixSeconds(1_800_000_000);

/// A granted call, for the tests of the stores too.
pub fn call(arguments: Value) -> Call {
    let key = SecretKey::from_seed(&[1; 32]).public();
    Call {
        id: CallId::fresh(),
        session: "session".into(),
        principal: "oidc:ada".into(),
        tenant: Some("tenant".to_owned()),
        tool_server: "demo".to_owned(),
        tool_name: "echo".to_owned(),
        arguments,
        holds_secret: false,
        policy_hash: sha256("policy"),
        grant: Some(GrantUse {
            capability: "cap".into(),
            issuer: key,
            subject: key,
            index: 2,
            max_invocations: None,
        }),
    }
}

pub fn child(kind: OperationKind, outcome: ChildOutcome<'_>) -> ChildDraft {
    ChildDraft::new(ChildRequest {
        parent: &"parent".into(),
        session: &"session".into(),
        principal: &"oidc:ada".into(),
        policy_hash: "policy",
        kind,
        outcome,
    })
}

fn vectors() -> Vec<Value> {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../fixtures/receipts/chio-0.1.2.json"
    );
    let mut file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    serde_json::from_value(file["vectors"].take()).unwrap()
}

fn vector(name: &str) -> Value {
    vectors()
        .into_iter()
        .find(|vector| vector["name"] == name)
        .unwrap()
}

fn raw(text: &str) -> &RawValue {
    serde_json::from_str(text).unwrap()
}

/// Signs a draft, and returns it once the verifier has read from it all that the signer said.
fn signed(draft: Draft) -> Value {
    let link = Link {
        number: 7,
        previous: Some("sixth".to_owned()),
    };
    let receipt = draft.sign(&SecretKey::generate(), Some(&link), NOW);
    assert_eq!(verify(&receipt.text).unwrap(), receipt);
    serde_json::from_str(&receipt.text).unwrap()
}

fn allowed(call: Call, result: &str) -> ToolDraft {
    CallRecord::new(call, NOW).ended(CallOutcome::Allowed {
        result: raw(result),
    })
}

#[test]
fn the_key_of_a_known_seed_is_known() {
    let expected = "8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c";
    assert_eq!(
        SecretKey::from_seed(&[1; 32]).public().to_string(),
        expected
    );
}

#[test]
fn every_receipt_of_another_signer_verifies() {
    assert_eq!(vectors().len(), 15);
    for vector in vectors() {
        let verified = verify(&format!("{:#}", vector["receipt"]));
        let is_child = vector.get("outcome_preimage").is_some();
        assert_eq!(
            verified.unwrap().kind == Kind::Child,
            is_child,
            "{}",
            vector["name"]
        );
    }
}

#[test]
fn changing_removing_or_adding_any_field_is_noticed() {
    for name in ["deny_by_guard", "child_create_message"] {
        let receipt = vector(name)["receipt"].as_object().unwrap().clone();
        for key in receipt
            .keys()
            .map(String::as_str)
            .chain(["added", "algorithm"])
        {
            let mut altered = receipt.clone();
            altered.insert(key.to_owned(), "0".repeat(64).into());
            assert!(
                verify(&json!(altered).to_string()).is_err(),
                "{name}: changed {key}"
            );
            altered.remove(key);
            assert_eq!(
                verify(&json!(altered).to_string()).is_err(),
                receipt.contains_key(key),
                "{name}: removed {key}"
            );
        }
    }
}

#[test]
fn a_repeated_key_cannot_show_a_reader_what_was_not_signed() {
    let text = vector("allow")["receipt"]
        .to_string()
        .replacen('{', r#"{"tool_name":"other","#, 1);
    assert!(matches!(verify(&text), Err(VerifyError::Json(_))));
}

#[test]
fn results_and_arguments_hash_as_another_signer_hashed_them() {
    for vector in vectors() {
        let theirs = &vector["receipt"];
        if theirs["decision"]["verdict"] == "allow" {
            let call = call(theirs["action"]["parameters"].clone());
            let ours = signed(Draft::Tool(allowed(
                call,
                &vector["content_preimage"].to_string(),
            )));
            assert_eq!(ours["content_hash"], theirs["content_hash"]);
            assert_eq!(
                ours["action"]["parameter_hash"],
                theirs["action"]["parameter_hash"]
            );
        }
    }
    let sampled = vector("child_create_message")["outcome_preimage"]["result"].to_string();
    let cases = [
        (
            "child_create_message",
            OperationKind::CreateMessage,
            ChildOutcome::Result(raw(&sampled)),
        ),
        (
            "child_list_roots",
            OperationKind::ListRoots,
            ChildOutcome::Result(raw(r#"{"roots":[{"uri":"file:///workspace"}]}"#)),
        ),
        (
            "child_elicitation_refused_by_policy",
            OperationKind::CreateElicitation,
            ChildOutcome::Error("elicitation is disabled by policy"),
        ),
    ];
    for (name, kind, outcome) in cases {
        let ours = signed(Draft::Child(child(kind, outcome)));
        for key in ["outcome_hash", "operation_kind", "terminal_state"] {
            assert_eq!(ours[key], vector(name)["receipt"][key], "{name}: {key}");
        }
    }
}

#[test]
fn a_receipt_names_its_place_its_session_and_its_principal() {
    let tool =
        Draft::Tool(CallRecord::new(call(json!({})), NOW).refused_by("forbidden-path", "no"));
    let child = Draft::Child(child(
        OperationKind::ListRoots,
        ChildOutcome::Cancelled("stop"),
    ));
    for receipt in [tool, child].map(signed) {
        let metadata = &receipt["metadata"];
        assert_eq!(metadata["chain"], json!({"number": 7, "previous": "sixth"}));
        assert_eq!(
            [&metadata["session_id"], &metadata["principal"]],
            ["session", "oidc:ada"]
        );
    }
}

#[test]
fn arguments_that_cannot_be_kept_are_replaced_by_their_size_and_hash() {
    let of_size = |bytes: usize| json!({"a": "x".repeat(bytes - 8)});
    let cases = [
        (of_size(65_536), false, None),
        (of_size(65_537), false, Some("too_large")),
        (of_size(9), true, Some("secret")),
        (
            json!({"a": 1, "$serde_json::private::RawValue": "1"}),
            false,
            Some("reserved_key"),
        ),
    ];
    for (arguments, holds_secret, omitted) in cases {
        let text = arguments.to_string();
        let receipt = signed(Draft::Tool(allowed(
            Call {
                holds_secret,
                ..call(arguments.clone())
            },
            "{}",
        )));
        let expected = omitted.map_or(
            arguments,
            |_| json!({"bytes": text.len(), "sha256": sha256(&text)}),
        );
        assert_eq!(receipt["action"]["parameters"], expected);
        assert_eq!(receipt["metadata"]["parameters_omitted"].as_str(), omitted);
    }
}

#[test]
fn a_result_with_no_canonical_form_is_hashed_as_it_came() {
    let result = r#"{"n": 1e999}"#;
    let receipt = signed(Draft::Tool(allowed(call(json!({})), result)));
    assert_eq!(receipt["content_hash"], sha256(result));
    assert_eq!(receipt["metadata"]["hashed_as"], "raw_bytes");
}

#[test]
fn the_deepest_arguments_and_the_longest_reason_still_verify() {
    let deep = (0..119).fold(json!({}), |inner, _| json!({"a": inner}));
    let receipt = signed(Draft::Tool(
        CallRecord::new(call(deep), NOW).refused(&"€".repeat(9000)),
    ));
    assert_eq!(
        receipt["decision"]["reason"],
        "€".repeat(MAX_REASON_BYTES / 3)
    );
}

#[test]
fn a_withheld_result_is_incomplete_and_a_refusal_stays_one() {
    let withheld = signed(Draft::Tool(allowed(call(json!({})), "{}").withheld("why")));
    assert_eq!(
        withheld["decision"],
        json!({"verdict": "incomplete", "reason": "why"})
    );
    let refusal = CallRecord::new(call(json!({})), NOW)
        .refused("no")
        .withheld("why");
    assert_eq!(signed(Draft::Tool(refusal))["decision"]["verdict"], "deny");
    let answer = child(
        OperationKind::CreateMessage,
        ChildOutcome::Result(raw("{}")),
    )
    .withheld("why");
    assert_eq!(
        signed(Draft::Child(answer))["terminal_state"]["state"],
        "incomplete"
    );
}
