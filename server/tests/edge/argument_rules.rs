//! Rules on arguments, lists of policies and trials, on a running edge.

use serde_json::{Value, json};

use crate::support::{
    Edge, Plane, Session, Setup, assert_contains, chio, eventually, refusal, rows, servers, text,
};

const GRANTS: &str = "capabilities: {default: {tools: [{server: '*', tool: 'ech?'}]}}\n";
const REFUNDS: &str = "
guards:
  arguments:
    - tools: [echo]
      require: args.amount <= 100 || \"seniors\" in caller.groups
      else: confirm
      reason: Larger refunds need an approval.
";
const TWO_A_DAY: &str =
    "hushspec: '0.1.0'\nrules:\n  velocity: {max_requests_per_agent: 2, window_secs: 86400}\n";

/// `policy.yaml` grants, and `more` are further flags with their files' text.
fn plain(more: &[(&str, &str)]) -> Setup {
    let mut setup = Setup::new().team().policy(GRANTS);
    for (number, (flag, text)) in more.iter().enumerate() {
        setup.write(&format!("{number}.yaml"), text);
        setup = setup.switch(&format!("{flag}={number}.yaml"));
    }
    setup
}

async fn refund(session: &Session, amount: Value) -> Value {
    session.call("echo", json!({"amount": amount})).await
}

async fn trials(edge: &Edge) -> Vec<Value> {
    let receipts = edge.tool_receipts().await;
    let of = |it: &Value| {
        json!([
            it["decision"]["verdict"],
            it["metadata"]["trial"]["verdict"],
            it["metadata"]["trial"]["guard"]
        ])
    };
    receipts.iter().rev().map(of).collect()
}

#[tokio::test]
async fn a_larger_refund_waits_for_an_operator_unless_the_caller_is_in_the_group() {
    let setup = plain(&[("--policy", REFUNDS)]).flag("--approval-timeout", 600);
    let edge = setup.start().await;
    let (alice, bob) = (
        edge.client_of("alice").open().await,
        edge.client_of("bob").open().await,
    );
    assert_contains(text(&refund(&bob, json!(100)).await), "100");
    assert_contains(text(&refund(&alice, json!(5000)).await), "5000");
    for arguments in [
        json!({"amount": "5"}),
        json!({}),
        json!({"amount": 1, "Amount": 5000}),
    ] {
        let denied = bob.call("echo", arguments).await;
        assert_contains(refusal(&denied), "(policy 0.yaml, line 4)");
    }
    assert_eq!(edge.children().received("tools/call").len(), 2);

    let approve = async {
        let held = eventually("a held call", async || {
            edge.get("/admin/ext/approvals").await["approvals"]
                .get(0)
                .cloned()
        });
        let id = held.await["id"].as_str().unwrap().to_owned();
        assert_eq!(edge.children().received("tools/call").len(), 2);
        edge.post(&format!("/admin/ext/approvals/{id}/approve"))
            .await
    };
    let (result, _) = tokio::join!(refund(&bob, json!(100.01)), approve);
    assert_contains(text(&result), "100.01");
    let receipts = edge.tool_receipts().await;
    let last = &receipts[0]["metadata"];
    assert_eq!(
        last["caller"],
        json!({"groups": ["interns"], "name": "bob"})
    );
}

#[tokio::test]
async fn a_list_has_the_grants_of_the_first_and_the_guards_of_all() {
    let edge = plain(&[("--policy", TWO_A_DAY), ("--policy", REFUNDS)])
        .start()
        .await;
    let bob = edge.client_of("bob").open().await;
    assert_eq!(
        refusal(&bob.call("read_file", json!({})).await),
        "tool is not authorized by the active capability set: \"read_file\" on the server \"demo\": capabilities.default.tools has no grant to invoke it (policy policy.yaml, line 1)"
    );
    assert_contains(
        refusal(&refund(&bob, json!(101)).await),
        "Larger refunds need an approval",
    );
    for amount in [1, 2] {
        assert_eq!(refund(&bob, json!(amount)).await.get("isError"), None);
    }
    assert_contains(
        refusal(&refund(&bob, json!(3)).await),
        "(2 in 86400 s) (policy 0.yaml, line 3)",
    );
}

#[tokio::test]
async fn a_trial_is_recorded_where_it_differs_and_changes_nothing() {
    let plane = Plane::new().await;
    let draft = "capabilities: {default: {tools: [{server: '*', tool: '*'}]}}\n";
    let files = [
        ("--trial-policy", draft),
        ("--trial-policy", REFUNDS),
        ("--trial-policy", TWO_A_DAY),
    ];
    for setup in [plain(&files), plain(&files).forwarding_to(&plane.url)] {
        let edge = setup.flag("--approval-timeout", 600).start().await;
        let bob = edge.client_of("bob").open().await;
        for amount in [json!(1), json!("1"), json!(101), json!(2)] {
            assert_eq!(refund(&bob, amount).await.get("isError"), None);
        }
        let alice = edge.client_of("alice").open().await;
        refusal(&alice.call("read_file", json!({})).await);
        assert_eq!(
            trials(&edge).await,
            [
                json!(["allow", null, null]),
                json!(["allow", "deny", "arguments"]),
                json!(["allow", "confirm", "arguments"]),
                json!(["allow", "deny", "agent-velocity"]),
                json!(["deny", "allow", null]),
            ]
        );
        for (verdict, count) in [("allow", 1.0), ("confirm", 1.0), ("deny", 2.0)] {
            let series = format!(
                "chio_edge_trial_differences_total{{server=\"demo\",verdict=\"{verdict}\"}}"
            );
            assert_eq!(edge.metric(&series).await, count);
        }
        // An argument cannot pass for the receipt's own field.
        alice
            .call("echo", json!({"amount": 1, "trial": {"verdict": "deny"}}))
            .await;
        let listed = edge.shell().ok("receipts --trial").await;
        assert_eq!(rows(&listed).len(), 1 + 4, "{listed}");
        assert_contains(&listed, "Larger refunds need an approval");
    }
}

#[tokio::test]
async fn a_trial_counts_its_own_budget_and_sees_that_of_the_policy() {
    let limited = |calls| {
        format!(
            "capabilities: {{default: {{tools: [{{server: '*', tool: echo, max_invocations: {calls}}}]}}}}\n"
        )
    };
    for (in_force, draft, second) in [
        (1, 2, json!(["deny", "allow", null])),
        (2, 1, json!(["allow", "deny", "kernel"])),
    ] {
        let setup = servers::setup().policy(&limited(in_force));
        setup.write("draft.yaml", limited(draft));
        let mut entry = setup.child_entry("notes", &[]);
        entry["access"] = json!([{"policy": ["policy.yaml"], "trial": "draft.yaml"}]);
        setup.write_entries(json!({"notes": entry}));
        let edge = setup.start().await;
        let bob = edge.client_of("bob").open().await;
        for _ in 0..3 {
            bob.call("notes__echo", json!({})).await;
        }
        assert_eq!(
            trials(&edge).await,
            [
                json!(["allow", null, null]),
                second,
                json!(["deny", null, null])
            ]
        );
    }
}

#[tokio::test]
async fn a_denial_at_the_endpoint_for_all_does_not_tell_which_servers_there_are() {
    let setup = servers::setup();
    let mut closed = setup.child_entry("closed", &[]);
    closed["access"] = json!([{"groups": ["seniors"], "policy": "policy.yaml"}]);
    setup.write_entries(json!({"closed": closed, "open": setup.child_entry("open", &[])}));
    let edge = setup.start().await;
    let bob = edge.client_of("bob").open().await;
    let (closed, absent) = (
        bob.call("closed__echo", json!({})).await,
        bob.call("absent__echo", json!({})).await,
    );
    assert_contains(
        refusal(&closed),
        "\"closed__echo\": no server that this caller may use",
    );
    assert_eq!(
        refusal(&closed).replace("closed", "absent"),
        refusal(&absent)
    );
}

#[tokio::test]
async fn a_draft_that_equals_the_policy_never_differs_and_a_call_that_timed_out_names_its_rule() {
    let limited = GRANTS.replace("'ech?'", "echo, max_invocations: 2") + REFUNDS;
    let setup = plain(&[("--trial-policy", &limited)]).policy(&limited);
    let edge = setup.flag("--approval-timeout", 1).start().await;
    let bob = edge.client_of("bob").open().await;
    assert_contains(
        refusal(&refund(&bob, json!(500)).await),
        "Larger refunds need an approval. (policy policy.yaml, line 5)",
    );
    for _ in 0..2 {
        assert_eq!(refund(&bob, json!(1)).await.get("isError"), None);
    }
    assert_contains(
        refusal(&refund(&bob, json!(1)).await),
        "\"echo\" has max_invocations: 2 (policy policy.yaml)",
    );
    refund(&bob, json!(500)).await;
    assert!(trials(&edge).await.iter().all(|it| it[1].is_null()));
}

#[tokio::test]
async fn a_broken_draft_does_not_hold_up_the_reload_of_the_policy() {
    let edge = plain(&[("--trial-policy", GRANTS)]).start().await;
    let bob = edge.client_of("bob").open().await;
    edge.setup.write("0.yaml", "gaurds: {}\n");
    edge.setup.write(
        "policy.yaml",
        format!("{GRANTS}guards: {{tool_access: {{block: [echo]}}}}\n"),
    );
    edge.reload("policy reloaded").await;
    assert_contains(refusal(&refund(&bob, json!(1)).await), "tool_access.block");
    assert_contains(
        &edge.get("/admin/ext/status").await["problems"].to_string(),
        "gaurds",
    );
}

#[tokio::test]
async fn a_number_that_a_receipt_rounds_is_marked_and_is_judged_exactly_or_not_at_all() {
    let edge = plain(&[]).start().await;
    let bob = edge.client_of("bob").open().await;
    for amount in ["100.00000000000000001", "1.50e1"] {
        let call = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"echo","arguments":{{"amount":{amount},"note":"1e-999"}}}}}}"#
        );
        bob.send(call).await.result().await;
    }
    let receipts = edge.tool_receipts().await;
    let marks = Vec::from_iter(
        receipts
            .iter()
            .map(|it| it["metadata"]["numbers_rounded"].as_bool()),
    );
    assert_eq!(marks, [None, Some(true)]);

    edge.setup
        .write("calls.jsonl", edge.shell().ok("receipts export").await);
    edge.setup.write("draft.yaml", format!("{GRANTS}{REFUNDS}"));
    let output = |words: &[&str]| {
        let ran = chio()
            .current_dir(edge.setup.path(""))
            .arg("policy")
            .args(words)
            .output();
        String::from_utf8(ran.unwrap().stdout).unwrap()
    };
    assert_contains(
        &output(&["replay", "draft.yaml", "calls.jsonl"]),
        "1 unchanged, 0 changed, 1 not judged",
    );
    let arguments = r#"{"amount": 100.00000000000000001}"#;
    assert_contains(
        &output(&[
            "check",
            "draft.yaml",
            "--tool",
            "echo",
            "--arguments",
            arguments,
        ]),
        "too many digits",
    );
}

#[tokio::test]
async fn a_suggestion_grants_no_neighbour_and_no_denied_file_but_the_host_of_a_secret_url() {
    let wide = "hushspec: '0.1.0'\nrules: {forbidden_paths: {patterns: ['**/.env']}}\n";
    let edge = Setup::new().policy(wide).start().await;
    let session = edge.open().await;
    for (tool, arguments) in [
        ("git_log", json!({"repo_path": "/repos/site.io"})),
        ("read_file", json!({"path": "/notes/a.md"})),
        ("read_file", json!({"path": "/w/README.md"})),
        ("read_file", json!({"path": "/w/.env"})),
        (
            "fetch",
            json!({"url": "https://a.example/feed?token=0123456789abcdef"}),
        ),
    ] {
        session.call(tool, arguments).await;
    }
    let export = edge.shell().ok("receipts export").await;
    assert!(!export.contains("0123456789abcdef"));
    edge.setup.write("calls.jsonl", export);
    let suggested = chio()
        .args(["policy", "suggest"])
        .arg(edge.setup.path("calls.jsonl"))
        .output();
    let suggested = String::from_utf8(suggested.unwrap().stdout).unwrap();
    let listed = Vec::from_iter(
        suggested
            .lines()
            .filter_map(|it| it.trim().strip_prefix("- \"")?.strip_suffix('"')),
    );
    assert_eq!(
        listed,
        ["/notes/*", "/repos/site.io", "/w/README.md", "a.example"],
        "{suggested}"
    );
}
