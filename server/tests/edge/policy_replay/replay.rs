//! What a replay reports, and what it refuses to guess.

use serde_json::{Value, json};

use super::{Export, allowed, approved, counts, denied, policy_command, report_of, with};
use crate::support::{Setup, assert_contains};

const OPEN: &str = "{hushspec: '0.1.0', rules: {}}";
const CONFIRMING: &str = "guards: {tool_access: {require_confirmation: ['*']}}";
const CLOSED: &str = "guards: {tool_access: {allow: [other]}}";

/// A policy that grants every tool, under these guards.
fn guarded(guards: &str) -> String {
    format!(
        "capabilities: {{default: {{tools: [{{server: '*', tool: '*'}}]}}}}\nguards:\n  {guards}\n"
    )
}

/// Each case is a receipt, a draft, and the expected counts.
async fn expect(cases: &[(&Value, &str, &str)]) {
    let mut wrong = Vec::new();
    for (receipt, draft, expected) in cases {
        let export = Export::of(&[(*receipt).clone()]);
        let found = counts(&export.replay(draft, "").await);
        if found != format!("1 {expected}") {
            wrong.push(format!("{receipt} under {draft}: {found}, not {expected}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn a_real_export_is_unchanged_under_its_own_policy_and_under_the_same_rules() {
    let policy = r#"
capabilities:
  default:
    tools:
      - {server: demo, tool: echo, max_invocations: 2}
      - {server: demo, tool: read_file}
      - {server: demo, tool: pay}
    resources: [{uri: "note://open/*"}]
    prompts: [{prompt: greet}]
guards:
  tool_access: {require_confirmation: [pay]}
  path_allowlist: {read: ["/srv/notes/**"]}
"#;
    let edge = Setup::new().policy(policy).start().await;
    let session = edge.open().await;
    for tool in ["echo", "echo", "echo", "pay", "hidden"] {
        session.call(tool, json!({"token": "a-secret"})).await;
    }
    for path in ["/srv/notes/a.md", "/etc/hosts", "/proc/1/environ"] {
        session.call("read_file", json!({"path": path})).await;
    }
    for uri in ["note://open/1", "note://shut/1"] {
        session.request("resources/read", json!({"uri": uri})).await;
    }
    session
        .request("prompts/get", json!({"name": "greet"}))
        .await;
    let shell = edge.shell();
    let export = shell.ok("receipts export").await + &shell.ok("receipts export --reads").await;
    edge.setup.write("export.jsonl", export);
    edge.setup.write("same.yaml", format!("# A copy.{policy}"));
    edge.setup.write("open.yaml", OPEN);
    edge.setup
        .write("layer.yaml", "guards: {tool_access: {block: [read_file]}}");
    let folder = edge.setup.path("");
    for (files, expected) in [
        ("policy.yaml", "11 unchanged"),
        ("same.yaml", "11 unchanged"),
        ("same.yaml layer.yaml", "10 unchanged, 1 allow to deny"),
        (
            "open.yaml",
            "5 unchanged, 2 allow to deny, 1 confirm to allow, 3 deny to allow",
        ),
    ] {
        let ran = policy_command(&folder, &format!("replay {files} export.jsonl --json")).await;
        assert_eq!(counts(&report_of(&ran)), expected, "{files}");
    }
    edge.setup
        .write("sheet.csv", shell.ok("receipts export --csv").await);
    let ran = policy_command(&folder, "replay open.yaml sheet.csv").await;
    ran.ended(1, &["line 1: this is CSV", "without --csv"]);
}

#[tokio::test]
async fn each_recorded_outcome_is_read_for_what_the_policy_said() {
    let call = allowed("pay", json!({}));
    let ended = |verdict: &str| with(call.clone(), "decision.verdict", verdict);
    let refused = |guard, reason| denied(call.clone(), guard, reason);
    let by_operator = approved(refused("mcp-tool", "an operator denied the call: no"));
    let timed_out = refused(
        "arguments",
        "the call needs approval, and no operator gave it",
    );
    expect(&[
        (&call, CONFIRMING, "allow to confirm"),
        (&ended("incomplete"), CLOSED, "allow to deny"),
        (&ended("cancelled"), CLOSED, "allow to deny"),
        (&ended("cancelled"), OPEN, "unchanged"),
        (&ended("cancelled"), CONFIRMING, "unknown_confirmation"),
        (&approved(call.clone()), CONFIRMING, "unchanged"),
        (&approved(call.clone()), OPEN, "confirm to allow"),
        (&by_operator, CONFIRMING, "unchanged"),
        (&timed_out, OPEN, "confirm to allow"),
        (
            &refused("mcp-tool", "blocked"),
            CONFIRMING,
            "deny to confirm",
        ),
        (&refused("velocity", "over"), OPEN, "deny to allow"),
        (
            &refused("kernel", "capability has been revoked: c"),
            OPEN,
            "not_policy",
        ),
        (
            &refused("kernel", "this principal is blocked"),
            OPEN,
            "not_policy",
        ),
    ])
    .await;
    let report = Export::of(&[approved(call.clone()), timed_out]);
    let report = report.replay(CLOSED, "").await;
    assert_eq!(counts(&report), "2 confirm to deny");
    assert_eq!(report["newly_denied"], 1, "only one of them ran");
}

#[tokio::test]
async fn a_replaced_value_is_counted_apart_only_where_it_could_matter() {
    let gap = json!({"bytes": 500, "hmac_sha256": "00"});
    let call = |tool, arguments| {
        let listed = json!([{"at": "", "cause": "secret"}]);
        with(
            allowed(tool, arguments),
            "metadata.parameters_replaced",
            listed,
        )
    };
    let write = |path| call("write_file", json!({"path": path, "content": gap}));
    let paths = guarded("path_allowlist: {write: ['/srv/**']}");
    let size = |bytes| guarded(&format!("tool_access: {{max_args_size: {bytes}}}"));
    let (hosts, secrets) = (
        "egress_allowlist: {allowed_domains: [a.example]}",
        "secret_patterns: {}",
    );
    let fetch = call("fetch", json!({"url": gap}));
    let rule = |key| {
        guarded(&format!(
            "arguments: [{{tools: ['*'], require: 'args.{key} != \"a\"'}}]"
        ))
    };
    expect(&[
        (&write("/srv/a"), &paths, "unchanged"),
        (&write("/etc/a"), &paths, "allow to deny"),
        (&write("/srv/a"), &guarded(secrets), "replaced_value"),
        (&write("/srv/a"), &rule("content"), "replaced_value"),
        (&write("/srv/a"), &rule("path"), "unchanged"),
        (&write("a"), &rule("path"), "allow to deny"),
        (
            &call("write_file", json!({"path": gap})),
            &paths,
            "replaced_value",
        ),
        (&fetch, &guarded(hosts), "replaced_value"),
        (&fetch, OPEN, "unchanged"),
        (&fetch, CLOSED, "allow to deny"),
        (&fetch, &size(508), "unchanged"),
        (&fetch, &size(507), "allow to deny"),
    ])
    .await;
}

#[tokio::test]
async fn a_path_is_judged_unless_its_start_could_matter() {
    let read = |path| allowed("read_file", json!({"path": path}));
    let only = |pattern| guarded(&format!("path_allowlist: {{read: ['{pattern}']}}"));
    let forbidding = |pattern| guarded(&format!("forbidden_path: {{patterns: ['{pattern}']}}"));
    expect(&[
        (&read("a.md"), &only("/srv/**"), "unknown_folders"),
        (&read("/srv/a.md"), &only("./*"), "unknown_folders"),
        (&read("/home/ann/a.md"), &only("~/**"), "unknown_folders"),
        (
            &read("/home/ann/x/a.md"),
            &forbidding("~/x"),
            "unknown_folders",
        ),
        (&read("a.md"), &only("./*"), "unchanged"),
        (&read("a.md"), &only("./docs/**"), "allow to deny"),
        (&read("a.md"), &forbidding("**/*.md"), "allow to deny"),
        (&read("draft.yaml"), OPEN, "unchanged"),
    ])
    .await;
    let export = Export::of(&[read("/home/ann/a.md"), read("/home/bob/a.md")]);
    let report = export
        .replay(&only("~/**"), "--server-command server")
        .await;
    assert_eq!(counts(&report), "1 unchanged, 1 allow to deny");
}

#[tokio::test]
async fn the_caller_is_read_from_the_receipt_and_never_assumed() {
    let refund = |amount: u32| allowed("refund", json!({"amount": amount}));
    let in_finance = with(refund(500), "metadata.caller.groups", json!(["finance"]));
    let old = |amount| with(refund(amount), "metadata.caller", Value::Null);
    let rule = |text| {
        guarded(&format!(
            "arguments: [{{tools: [refund], require: '{text}'}}]"
        ))
    };
    let by_group = rule(r#"args.amount <= 100 || "finance" in caller.groups"#);
    expect(&[
        (&in_finance, &by_group, "unchanged"),
        (&refund(500), &by_group, "allow to deny"),
        (&old(500), &by_group, "unknown_caller"),
        (&old(50), &by_group, "unchanged"),
        (
            &old(50),
            &rule(r#"!("interns" in caller.groups)"#),
            "unknown_caller",
        ),
        (
            &old(50),
            &rule(r#"caller.principal == "x""#),
            "allow to deny",
        ),
    ])
    .await;

    let elsewhere = with(refund(1), "tool_server", "gone");
    let export = Export::of(&[in_finance, refund(1), old(1), elsewhere]);
    export.write("open.yaml", OPEN);
    for (first, expected) in [
        (
            "groups: [finance]",
            "1 unchanged, 2 allow to deny, 1 unknown_caller",
        ),
        ("principals: ['static-bearer:bob']", "4 allow to deny"),
        (
            "principals: ['static-bearer:ann']",
            "3 unchanged, 1 allow to deny",
        ),
    ] {
        let file = format!(
            "servers: {{demo: {{command: cat, access: [{{{first}, policy: open.yaml}}]}}}}"
        );
        assert_eq!(counts(&export.replay(&file, "").await), expected, "{first}");
    }
}

#[tokio::test]
async fn limits_are_followed_where_the_receipts_make_them_exact() {
    let at = |session: &str, second: u64| {
        let call = with(allowed("echo", json!({})), "metadata.started_at", second);
        with(call, "metadata.session_id", session)
    };
    let budget =
        "capabilities: {default: {tools: [{server: demo, tool: echo, max_invocations: 2}]}}";
    let export = Export::of(&[at("a", 1), at("b", 1), at("a", 2), at("a", 900)]);
    assert_eq!(
        counts(&export.replay(budget, "").await),
        "3 unchanged, 1 allow to deny"
    );

    let velocity = |calls| {
        format!("{{hushspec: '0.1.0', rules: {{velocity: {{max_requests_per_session: {calls}}}}}}}")
    };
    for (seconds, limit, expected) in [
        (vec![0, 0, 0, 0, 100], 2, "3 unchanged, 2 allow to deny"),
        // The second call came a little less or a little more than a minute after the first.
        (vec![0, 60], 1, "1 unchanged, 1 unknown_count"),
        (Vec::from_iter(0..400), 200, "400 unchanged"),
    ] {
        let export = Export::of(&Vec::from_iter(seconds.iter().map(|it| at("a", *it))));
        assert_eq!(counts(&export.replay(&velocity(limit), "").await), expected);
    }
}

#[tokio::test]
async fn groups_are_bounded_and_callers_text_stays_text() {
    let tools = (0..1005).map(|number| allowed(&format!("\u{1b}[2J{number}"), json!({})));
    let export = Export::of(&Vec::from_iter(tools));
    let report = export.replay(CLOSED, "").await;
    let by_tool = &report["changes"][0]["by_tool"];
    assert_eq!(by_tool["groups"].as_array().unwrap().len(), 1000);
    assert_eq!(by_tool["ungrouped_calls"], 5);
    let text = export.run("replay draft.yaml export.jsonl").await.stdout;
    assert_contains(&text, "only the first 1000 are counted one by one");
    assert!(
        !text.contains('\u{1b}') && text.lines().count() < 40,
        "{text}"
    );
}

#[tokio::test]
async fn other_lines_are_skipped_and_a_damaged_one_is_named() {
    let call = allowed("echo", json!({})).to_string();
    let others = r#"{"id": "1", "checkpoint": {}}
{"id": "2", "operation_kind": "list_roots"}"#;
    let export = Export::of(&[]);
    export.write("export.jsonl", &format!("\u{feff}{others}\r\n\r\n{call}"));
    let report = export.replay(OPEN, "").await;
    assert_eq!(
        (&report["calls"], &report["other_lines"]),
        (&json!(1), &json!(2))
    );
    let whole = format!("{call}\n").repeat(20_000);
    for (text, words) in [
        (
            format!("{whole}{}", &call[..50]),
            "line 20001: this is no receipt",
        ),
        (
            r#"{"id": "1"}"#.to_owned(),
            "line 1: this is no receipt: missing field",
        ),
        (others.to_owned(), "the export holds no call"),
    ] {
        export.write("export.jsonl", &text);
        for command in ["replay draft.yaml", "suggest"] {
            let ran = export.run(&format!("{command} export.jsonl")).await;
            assert_eq!(ran.ended(1, &[words]).stdout, "");
        }
    }
}
