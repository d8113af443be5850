use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::canonical::sha256;
use super::*;
use chio_types::clock::UnixSeconds;
use chio_types::ids::CallId;
use chio_types::keys::SecretKey;

const NOW: UnixSeconds = UnixSeconds(1_800_000_000);

fn redactor() -> Redactor {
    Redactor::new(
        Arc::new(|text| text.contains("AKIA")),
        SecretKey::from_seed(&[2; 32]).hash_key(),
    )
}

/// A granted call, and what would scrub its reason.
fn recorded(arguments: &Value) -> (CallRecord, Redactor) {
    let (key, mut redactor) = (SecretKey::from_seed(&[1; 32]).public(), redactor());
    let source = crate::Source {
        address: Some([192, 0, 2, 7].into()),
        client: Some("editor".to_owned()),
        trace_id: Some("4bf92f3577b34da6a3ce929d0e0e4736".to_owned()),
    };
    let call = Call {
        source: &source,
        kind: CallKind::Tool,
        id: CallId::fresh(),
        session: Some("session".into()),
        principal: "oidc:ada".into(),
        caller: Arc::new(chio_types::caller::CallerFacts {
            name: "ada".to_owned(),
            groups: ["b", "a"].map(String::from).into(),
            roles: ["r".to_owned()].into(),
            scopes: ["s".to_owned()].into(),
            ..Default::default()
        }),
        trial: Some(Trial {
            guard: Some("arguments".to_owned()),
            reason: Some("too much".to_owned()),
            verdict: chio_types::guard::Ruling::Confirm,
        }),
        tenant: Some("tenant"),
        server: "demo",
        name: "echo",
        arguments: None,
        is_secret: Arc::new(|_| false),
        policy_hash: "policy",
        grant: Some(GrantUse {
            capability: "cap".into(),
            issuer: key,
            subject: key,
            index: 2,
            max_invocations: None,
        }),
        approval: Some(Approval {
            by: "olga".to_owned(),
            id: "1".to_owned(),
            reason: None,
        }),
        round: Some(2),
    };
    let kept = redactor.arguments(Some(raw(&arguments.to_string())));
    (CallRecord::new(call, kept, &redactor, NOW), redactor)
}

fn call(arguments: Value) -> CallRecord {
    recorded(&arguments).0
}

fn child(kind: OperationKind, outcome: ChildOutcome<'_>) -> ChildDraft {
    let request = ChildRequest {
        parent: &"parent".into(),
        session: Some(&"session".into()),
        principal: &"oidc:ada".into(),
        policy_hash: "policy",
        kind,
        outcome,
        is_secret: &(Arc::new(|_: &str| false) as IsSecret),
    };
    ChildDraft::new(request, None, &redactor())
}

fn vectors() -> Vec<Value> {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../fixtures/receipts/chio-0.1.2.json"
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
        previous: Some("sixth".into()),
    };
    let key = SecretKey::generate();
    let receipt = draft.sign(&key, &link, NOW);
    assert_eq!(verify(&receipt.text).unwrap(), receipt);
    serde_json::from_str(&receipt.text).unwrap()
}

fn allowed(call: CallRecord, result: &str) -> ToolDraft {
    call.allowed(Content::of(raw(result)), true, 3)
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
fn layout_changes_no_verdict_but_a_disguised_value_does() {
    let receipt = signed(Draft::Call(allowed(
        call(json!({"a": 1, "é": "\u{7f}\n"})),
        "{}",
    )));
    let text = canonical(&receipt);
    let pretty = format!(" {receipt:#}\n").replace(r#""id""#, r#""\u0069d""#);
    assert_eq!(verify(&pretty).unwrap(), verify(&text).unwrap());

    let fraction = text.replace(&NOW.0.to_string(), &format!("{}.0", NOW.0));
    assert!(matches!(
        verify(&fraction),
        Err(VerifyError::Field("timestamp"))
    ));
    // `serde_json` alone would read this object as the 1 that was signed.
    let wrapped = r#""a":{"\u0024serde_json::private::RawValue":"1"}"#;
    assert!(verify(&text.replace(r#""a":1"#, wrapped)).is_err());
}

#[test]
fn results_and_arguments_hash_as_another_signer_hashed_them() {
    for vector in vectors() {
        let theirs = &vector["receipt"];
        if theirs["decision"]["verdict"] == "allow" {
            let call = call(theirs["action"]["parameters"].clone());
            let ours = signed(Draft::Call(allowed(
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
    let tool = Draft::Call(call(json!({})).refused_by("forbidden-path", "no"));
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

/// The parameters of a call's receipt, and each replacement as `pointer cause`.
fn kept(arguments: Value) -> (Value, Vec<String>) {
    let mut receipt = signed(Draft::Call(allowed(call(arguments), "{}")));
    let replaced = receipt["metadata"]["parameters_replaced"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let describe = |entry: &Value| {
        format!(
            "{} {}",
            entry["at"].as_str().unwrap(),
            entry["cause"].as_str().unwrap()
        )
    };
    (
        receipt["action"]["parameters"].take(),
        replaced.iter().map(describe).collect(),
    )
}

#[test]
fn only_what_is_secret_or_large_is_replaced() {
    let text = |bytes: usize| "x".repeat(bytes);
    let cases = [
        (json!({"a": text(65_500)}), vec![]),
        (json!({"a": text(70_000)}), vec!["/a too_large"]),
        (
            json!({"a": text(40_000), "b": text(20_000), "c/": text(50_000)}),
            vec!["/a too_large", "/c~1 too_large"],
        ),
        (
            json!({"edits": [{"new": text(70_000), "line": 3}]}),
            vec!["/edits/0/new too_large"],
        ),
        (json!({"a": vec![json!({}); 500_000]}), vec!["/a too_large"]),
        (
            json!({"a": vec![json!({"token": "hunter2"}); 3000]}),
            vec!["/a too_large"],
        ),
        (
            json!({"token": "hunter2", "max_tokens": 5, "secret": false}),
            vec!["/token secret"],
        ),
        (
            json!({"X-Api-Key": "hunter2", "pin": 1234}),
            vec!["/X-Api-Key secret", "/pin secret"],
        ),
        (
            json!({"credentials": {"a": ["hunter2"]}}),
            vec!["/credentials/a/0 secret"],
        ),
        (
            json!({"h": {"name": "Authorization", "value": "hunter2"}}),
            vec!["/h/value secret"],
        ),
        (
            json!({"url": "postgres://ada:hunter2@db/x", "ok": "https://a:80/b@c"}),
            vec!["/url secret"],
        ),
        (
            json!({"url": "https://a/?access_token=hunter2"}),
            vec!["/url secret"],
        ),
        (
            json!({"a": ["fine", "AKIAhunter2"], "AKIAhunter2": 1}),
            vec!["/a/1 secret"],
        ),
        (
            json!({"a": {"!": 1, "$serde_json::private::RawValue": "1"}}),
            vec![],
        ),
    ];
    for (mut arguments, expected) in cases {
        arguments["path"] = "/srv/notes".into();
        let (parameters, replaced) = kept(arguments);
        assert_eq!(replaced, expected);
        assert_eq!(parameters["path"], "/srv/notes");
        assert!(!parameters.to_string().contains("hunter2"), "{parameters}");
    }
}

#[test]
fn a_replacement_shows_size_and_equality_but_no_plain_hash() {
    let (parameters, _) = kept(json!({"password": "abc", "token": "abc", "secret": "abd"}));
    assert_eq!(parameters["password"], parameters["token"]);
    assert_ne!(parameters["password"], parameters["secret"]);
    assert_eq!(parameters["token"]["bytes"], 5);
    assert_ne!(parameters["token"]["hmac_sha256"], sha256(r#""abc""#));
}

#[test]
fn a_reason_keeps_no_secret() {
    let (_, redactor) = recorded(&json!({"token": "hunter2"}));
    for (reason, expected) in [
        ("error: bad token hunter2!", "error: bad token [secret]!"),
        ("error: cannot reach ftp://a:b@c", "error: [secret]"),
        ("AKIA: unknown", "[secret]"),
    ] {
        assert_eq!(redactor.text(reason), expected);
    }
}

#[test]
fn an_operators_action_verifies_and_keeps_no_secret() {
    let action = OperatorAction {
        operator: "olga",
        role: "admin",
        operation: "revoke",
        parameters: json!({"id": "AKIA1", "signature": ""}),
        is_secret: &(Arc::new(|_: &str| false) as IsSecret),
    };
    let receipt = signed(Draft::Operator(OperatorDraft::new(
        &action,
        ActionOutcome::Failed("why"),
        redactor(),
    )));
    assert_eq!(
        receipt["outcome"],
        json!({"state": "failed", "reason": "why"})
    );
    assert_eq!(receipt["metadata"]["parameters_replaced"][0]["at"], "/id");
}

#[test]
fn a_result_with_no_canonical_form_is_hashed_as_it_came() {
    let result = r#"{"n": 1e999}"#;
    let receipt = signed(Draft::Call(allowed(call(json!({})), result)));
    assert_eq!(receipt["content_hash"], sha256(result));
    assert_eq!(receipt["metadata"]["hashed_as"], "raw_bytes");
}

#[test]
fn the_deepest_arguments_and_the_longest_reason_still_verify() {
    let deep = (0..119).fold(json!({}), |inner, _| json!({"a": inner}));
    let receipt = signed(Draft::Call(
        call(deep).refused(&redactor().text(&"€".repeat(9000))),
    ));
    assert_eq!(receipt["decision"]["reason"], "€".repeat(4096 / 3));
}

#[test]
fn a_withheld_result_is_incomplete_and_a_refusal_stays_one() {
    let withheld = signed(Draft::Call(allowed(call(json!({})), "{}").withheld("why")));
    assert_eq!(
        withheld["decision"],
        json!({"verdict": "incomplete", "reason": "why"})
    );
    let refusal = call(json!({})).refused("no").withheld("why");
    assert_eq!(signed(Draft::Call(refusal))["decision"]["verdict"], "deny");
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
