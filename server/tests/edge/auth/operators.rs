//! Named operators: what each role may do, and the chain of what they did.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    ADMIN_TOKEN, Edge, MCP_TOKEN, POLICY, Plane, Session, Setup, assert_contains, eventually,
    outcome, request, until,
};

const ADA: &str = "ada-0123456789abcdef";
const PAUL: &str = "paul-0123456789abcdef";
const RITA: &str = "rita-0123456789abcdef";
const MALLORY: &str = "static-bearer:mallory";

/// Each write's path under `/admin/` and its name in the chain, in an order in which all succeed.
const WRITES: [(&str, &str); 11] = [
    ("authority", "rotate_authority"),
    ("revocations", "revoke_capability"),
    ("sessions/ID/trust", "revoke_session"),
    ("sessions/ID/drain", "drain_session"),
    ("sessions/ID/shutdown", "shutdown_session"),
    ("ext/blocks", "block"),
    ("ext/drain", "drain"),
    ("ext/unblock", "unblock"),
    ("ext/undrain", "undrain"),
    ("ext/prune", "prune"),
    ("ext/backup", "backup"),
];

fn team() -> Setup {
    let setup = Setup::new().without("--admin-token");
    let lines = format!("ada {ADA} admin\npaul {PAUL} Approve\nrita {RITA} read\n");
    setup.write("operators", lines);
    setup.flag("--admin-tokens-file", "operators")
}

fn with_approvals(setup: Setup) -> Setup {
    let guard = "guards: {tool_access: {require_confirmation: [echo]}}";
    let setup = setup.policy(&format!("{POLICY}{guard}"));
    setup.flag("--approval-timeout", 600)
}

async fn get(edge: &Edge, token: &str, path: &str) -> (u16, Value) {
    let request = edge.http.get(format!("{}/admin/{path}", edge.url));
    let (status, body) = outcome(request.bearer_auth(token)).await;
    (status, body.parse().unwrap_or_default())
}

async fn post(edge: &Edge, token: &str, path: &str) -> (u16, String) {
    let body = match path.rsplit('/').next().unwrap() {
        "revocations" => json!({"capability_id": "cap-1"}),
        "blocks" | "unblock" => json!({"principal": MALLORY}),
        "prune" => json!({"before": 1}),
        "backup" => json!({"folder": edge.setup.path("backup")}),
        _ => json!({}),
    };
    let request = edge.http.post(format!("{}/admin/{path}", edge.url));
    outcome(request.bearer_auth(token).json(&body)).await
}

/// `NAME OPERATION STATE` of each entry but the starts, oldest first.
async fn acts(edge: &Edge, token: &str) -> Vec<String> {
    let (_, page) = get(edge, token, "ext/receipts/operators?order=oldest").await;
    let line = |row: &Value| {
        let places = ["/operator/name", "/operation", "/outcome/state"];
        let words = places.map(|place| row["receipt"].pointer(place).unwrap().as_str().unwrap());
        words.join(" ")
    };
    let lines = page["receipts"].as_array().unwrap().iter().map(line);
    lines.filter(|it| it != "chio start done").collect()
}

/// The path of the one call that waits.
async fn held_call(edge: &Edge) -> String {
    eventually("a held call", async || {
        let (_, list) = get(edge, RITA, "ext/approvals").await;
        Some(format!(
            "ext/approvals/{}",
            list["approvals"][0]["id"].as_str()?
        ))
    })
    .await
}

#[tokio::test]
async fn only_an_admin_writes_and_each_write_is_signed_with_the_name() {
    let edge = team().start().await;
    let session = edge.open().await;
    let mut expected = Vec::new();
    for (path, operation) in WRITES {
        let path = path.replace("ID", &session.id);
        assert_eq!(post(&edge, MCP_TOKEN, &path).await.0, 401, "{path}");
        for (token, role) in [(RITA, "read"), (PAUL, "approve")] {
            let refusal = format!("this needs the role `admin`, and this token has `{role}`");
            assert_eq!(post(&edge, token, &path).await, (403, refusal), "{path}");
        }
        assert_eq!(post(&edge, ADA, &path).await.0, 200, "{path}");
        let state = if operation.starts_with("un") {
            "accepted"
        } else {
            "done"
        };
        expected.push(format!("ada {operation} {state}"));
    }
    assert_eq!(post(&edge, ADA, "sessions/unknown/drain").await.0, 404);
    expected.push("ada drain_session failed".to_owned());

    let edge = edge.restart(Signal::KILL).await;
    assert_eq!(acts(&edge, RITA).await, expected);
    let (_, blocks) = get(&edge, RITA, "ext/receipts/operators?operation=block").await;
    let parameters = &blocks["receipts"][0]["receipt"]["action"]["parameters"];
    assert_eq!(parameters, &json!({"principal": MALLORY}));
}

#[tokio::test]
async fn a_reader_cannot_decide_and_a_reason_keeps_no_token() {
    let edge = with_approvals(team()).start().await;
    let _call = edge.open().await.act(json!([])).await;
    let call = held_call(&edge).await;
    for verb in ["approve", "deny"] {
        assert_eq!(post(&edge, RITA, &format!("{call}/{verb}")).await.0, 403);
    }

    let deny = edge.http.post(format!("{}/admin/{call}/deny", edge.url));
    let deny = deny
        .bearer_auth(PAUL)
        .json(&json!({"reason": format!("it has {ADA}")}));
    assert_eq!(outcome(deny).await.0, 200);

    assert_eq!(acts(&edge, RITA).await, ["paul deny done"]);
    let (_, page) = get(&edge, RITA, "ext/receipts/operators").await;
    assert_eq!(
        page["receipts"][0]["receipt"]["action"]["parameters"]["tool"],
        "echo"
    );
    let receipts = eventually("the call's receipt", async || {
        let (_, list) = get(&edge, RITA, "receipts/tools").await;
        (list["count"] == 1).then_some(list)
    });
    assert!(!format!("{page}{}", receipts.await).contains(ADA));
}

#[tokio::test]
async fn a_token_that_opens_mcp_opens_the_pairs_and_undoes_nothing() {
    let shared = Setup::new().flag("--admin-token", MCP_TOKEN);
    for setup in [Setup::new().without("--admin-token"), shared] {
        let edge = setup.start().await;
        let session = edge.open().await;
        let (restricting, undoing) = WRITES.split_at(7);
        for (path, _) in restricting {
            let path = path.replace("ID", &session.id);
            assert_eq!(post(&edge, MCP_TOKEN, &path).await.0, 200, "{path}");
        }
        let undoing = undoing.iter().map(|(path, _)| *path);
        for path in undoing.chain(["ext/approvals/any/approve"]) {
            let (status, text) = post(&edge, MCP_TOKEN, path).await;
            assert_eq!(status, 403, "{path}");
            assert_contains(&text, "a token that opens /mcp cannot do this");
        }
        let (_, me) = get(&edge, MCP_TOKEN, "ext/whoami").await;
        assert_eq!(me["permissions"], json!(["read", "restrict"]));
    }
}

#[tokio::test]
async fn a_reload_changes_roles_and_withdraws_tokens_despite_a_bad_line() {
    let setup = team().flag("--auth-tokens-file", "callers");
    setup.write("callers", "");
    let edge = setup.flag("--admin-token", ADMIN_TOKEN).start().await;
    let paul = json!({"edge": "demo", "name": "paul", "role": "approve", "permissions": ["read", "decide"]});
    assert_eq!(get(&edge, PAUL, "ext/whoami").await, (200, paul));

    // Ada's line is gone, Paul's token is now a caller's too, and the last line has no role.
    let lines = format!("rita {RITA} admin\npaul {PAUL} approve\neve eve-0123456789abcdef\n");
    edge.setup.write("operators", lines);
    edge.setup.write("callers", format!("paul {PAUL}"));
    edge.signal(Signal::HUP);
    edge.wait_for_log("operators: line 2: this token is in use elsewhere too (2 bad")
        .await;

    assert_eq!(get(&edge, RITA, "ext/whoami").await.1["role"], "admin");
    assert_eq!(
        get(&edge, ADMIN_TOKEN, "ext/whoami").await.1["name"],
        "(admin token)"
    );
    for token in [ADA, PAUL, "eve-0123456789abcdef"] {
        assert_eq!(get(&edge, token, "health").await.0, 401);
    }
    assert_eq!(Session::unopened(&edge, RITA).knock().await.0, 401);
}

#[test]
fn a_faulty_operators_file_stops_the_start() {
    for (line, cause) in [
        (String::new(), "holds no token"),
        (
            format!("ada {ADA}"),
            "line 1: the third and last word is the role",
        ),
        (
            format!("ada {ADA} read,approve"),
            "line 1: the third and last word is the role",
        ),
        (
            format!("ada admin {ADA}"),
            "line 1: the second word is the token",
        ),
        (
            format!("ada {MCP_TOKEN} approve"),
            "line 1: this token is in use elsewhere",
        ),
    ] {
        let setup = team();
        setup.write("operators", line);
        assert_contains(&setup.refusal(), cause);
    }
}

#[tokio::test]
async fn without_its_record_nothing_widens_access_and_all_else_takes_effect() {
    let edge = with_approvals(team()).start().await;
    let _call = edge.open().await.act(json!([])).await;
    let approve = format!("{}/approve", held_call(&edge).await);
    let file = edge.setup.path("state/receipts.db");
    std::fs::rename(&file, file.with_extension("aside")).unwrap();

    for (restrict, widen) in [
        ("ext/blocks", "ext/unblock"),
        ("revocations", &approve),
        ("ext/drain", "ext/undrain"),
    ] {
        assert_eq!(post(&edge, ADA, restrict).await.0, 200, "{restrict}");
        let (status, text) = post(&edge, ADA, widen).await;
        assert_eq!(status, 500, "{widen}");
        assert_contains(&text, "could not be recorded");
    }
    assert_eq!(
        get(&edge, ADA, "ext/blocks").await.1["blocks"][0]["principal"],
        MALLORY
    );
    assert_eq!(get(&edge, ADA, "ext/drain").await.1["draining"], true);
    assert!(edge.children().received("tools/call").is_empty());

    std::fs::rename(file.with_extension("aside"), &file).unwrap();
    let late = [
        "ada block done",
        "ada revoke_capability done",
        "ada drain done",
    ];
    until("the late records", async || acts(&edge, ADA).await == late).await;
}

#[tokio::test]
async fn a_forwarding_edge_keeps_the_chain_itself_and_one_without_a_store_has_none() {
    let plane = Plane::new().await;
    let edge = team().forwarding_to(&plane.url).start().await;
    let storeless = team()
        .without("--state-dir")
        .forwarding_to(&plane.url)
        .start()
        .await;
    for edge in [&edge, &storeless] {
        for path in ["ext/blocks", "ext/unblock"] {
            assert_eq!(post(edge, ADA, path).await.0, 200, "{path}");
        }
    }
    assert_eq!(
        acts(&edge, RITA).await,
        ["ada block done", "ada unblock accepted"]
    );
    assert_eq!(get(&storeless, RITA, "ext/receipts/operators").await.0, 409);
    let at_plane = outcome(plane.request(Method::GET, "/v1/ext/receipts/operators")).await;
    assert!(!at_plane.1.contains("\"ada\""), "{at_plane:?}");
}

#[tokio::test]
async fn only_those_who_decide_see_the_secrets_of_a_held_call() {
    let policy = "hushspec: \"0.1.0\"\nrules:\n  tool_access: {require_confirmation: [echo]}\n  \
        secret_patterns: {patterns: [{name: pin, pattern: 'PIN-[0-9]+', severity: warn}]}\n";
    let edge = with_approvals(team()).policy(policy).start().await;
    let session = edge.open().await;
    let sent = json!({"to": "bob", "password": "opensesame", "note": "use PIN-4711"});
    let call = request("tools/call", json!({"name": "echo", "arguments": sent}));
    let held = async |token| {
        let (_, list) = get(&edge, token, "ext/approvals").await;
        list.pointer("/approvals/0/arguments").cloned()
    };
    let seen = tokio::select! {
        _ = outcome(session.post(call)) => panic!("the call was not held"),
        seen = async {
            let by_reader = eventually("the held call", async || held(RITA).await).await;
            (by_reader, held(PAUL).await, held(ADA).await)
        } => seen,
    };
    assert_eq!((seen.1, seen.2), (Some(sent.clone()), Some(sent)));
    assert_eq!(seen.0["to"], "bob");
    for secret in ["password", "note"] {
        assert!(seen.0[secret]["hmac_sha256"].is_string(), "{}", seen.0);
    }
}
