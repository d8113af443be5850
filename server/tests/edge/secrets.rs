//! The secrets that a server is handed come back nowhere, and hiding them breaks nothing.

use serde_json::{Value, json};

use crate::support::{Edge, POLICY, Session, Setup, assert_contains, request, text};

const MASK: &str = "[REDACTED by chio]";
const KEY: &str = "marked-\"key\"-\\of-the-server";
/// In two halves, so that no scanner takes this file for a leak.
const SHAPED: &str = concat!("AKIA", "ABCDEFGHIJKLMNOP");

#[track_caller]
fn assert_masked(shown: impl ToString) {
    let shown = shown.to_string();
    assert_contains(&shown, MASK);
    assert_hidden(&shown);
}

#[track_caller]
fn assert_hidden(shown: &str) {
    let leak = ["marked", "AKIA", "HOUSE-"].map(|part| shown.contains(part));
    assert_eq!(leak, [false; 3], "{shown}");
}

/// A server that prints `stderr` and `junk`, and gives `answers` to its first requests.
fn scripted(setup: Setup, stderr: &str, junk: &str, answers: &[Value]) -> Setup {
    setup.write("stderr", stderr);
    setup.write("junk", junk);
    let members = answers.iter().map(|it| it.to_string()[1..].to_owned());
    setup.write("answers", members.map(|it| it + "\n").collect::<String>());
    let script = r#"cat stderr >&2; cat junk; exec 3<answers
        while read -r line; do
            id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
            [ "$id" ] && read -r rest <&3 && printf '{"jsonrpc":"2.0","id":%s,%s\n' "$id" "$rest"
        done"#;
    setup.write("server.sh", script);
    setup.child(&["sh", "server.sh"])
}

fn greeting(instructions: &str) -> Value {
    json!({"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "instructions": instructions}})
}

fn with_servers(entry: Value) -> Setup {
    let setup = Setup::new();
    write_servers(&setup, entry);
    let setup = setup.without("--policy").child(&[]);
    setup.flag("--servers", "servers.json")
}

fn write_servers(setup: &Setup, mut entry: Value) {
    let child = Setup::new().child_command().next().unwrap().to_owned();
    // The shell takes the arguments, which the child would refuse.
    let mut words = vec![json!("-c"), json!(format!("exec {child} children"))];
    words.extend(entry["args"].as_array().into_iter().flatten().cloned());
    (entry["command"], entry["args"]) = (json!("sh"), json!(words));
    entry["access"] = json!([{"policy": "policy.yaml"}]);
    setup.write(
        "servers.json",
        json!({"servers": {"demo": entry}}).to_string(),
    );
}

async fn echo(session: &Session, said: &str) -> String {
    text(&session.call("echo", json!({"said": said})).await).to_owned()
}

async fn open_demo(edge: &Edge) -> Session {
    edge.client().on("/demo").open().await
}

#[tokio::test]
async fn what_the_servers_file_hands_over_is_masked_also_once_it_is_replaced() {
    let entry = json!({
        "args": ["sh", "--api-key", "marked-in-a-flag", "--token=marked-after-equals", "x${SOME_TOKEN}"],
        "env": {"API_KEY": KEY, "DATABASE": "postgres://app:marked%40url%21@db/a", "DB_PASS": "postgres", "REGION": "eu-central-1"},
    });
    let setup = with_servers(entry).variable("SOME_TOKEN", "marked-variable");
    let edge = setup.start().await;
    let session = open_demo(&edge).await;
    for secret in [
        KEY,
        "marked-in-a-flag",
        "marked-after-equals",
        "marked-variable",
        "marked%40url%21",
        "marked@url!",
    ] {
        assert_masked(echo(&session, secret).await);
    }
    let harmless = "postgres eu-central-1";
    assert_contains(&echo(&session, harmless).await, harmless);
    assert_contains(&edge.log(), "DB_PASS");
    assert!(!edge.log().contains("postgres"), "{}", edge.log());

    write_servers(&edge.setup, json!({"env": {"API_KEY": "marked-successor"}}));
    edge.reload("servers reloaded").await;
    let session = open_demo(&edge).await;
    assert_masked(echo(&session, &format!("{KEY} marked-successor")).await);
    assert_hidden(&(json!(edge.tool_receipts().await).to_string() + &edge.log()));
}

#[tokio::test]
async fn an_inherited_key_is_masked_in_all_that_the_child_sends() {
    let setup = Setup::new().variable("NOTES_API_KEY", KEY);
    let folder = setup.path("children").display().to_string();
    let setup = setup.variable("GOOGLE_CREDENTIALS", &folder);
    let edge = setup.variable("OLDPWD", "/no/longer/there").start().await;
    let session = edge.open().await;
    let harmless = format!("{folder} /no/longer/there");
    assert_contains(&echo(&session, &harmless).await, &harmless);

    let line = |message: Value| {
        let line = message.to_string().replace(r#""$ID""#, "$ID");
        json!({"line": line.replace(r#""$TOKEN""#, "$TOKEN")})
    };
    let note = |method: &str, params: Value| {
        line(
            json!({"jsonrpc": "2.0", "method": format!("notifications/{method}"), "params": params}),
        )
    };
    for step in [
        line(json!({"jsonrpc": "2.0", "id": "$ID", "error": {"code": 1, "message": KEY}})),
        note("message", json!({"level": "info", "data": KEY})),
        note(
            "progress",
            json!({"progressToken": "$TOKEN", "progress": 1, "message": KEY}),
        ),
        json!({"ask": ["elicitation/create", {"message": KEY, "requestedSchema": {}}]}),
    ] {
        let session = edge.open().await;
        assert_masked(session.act(json!([step])).await.next().await.unwrap());
    }

    let uri = json!({"uri": "note://open/a"});
    session.request("resources/subscribe", uri).await;
    let mut stream = session.listen(None).await;
    let updated = note(
        "resources/updated",
        json!({"uri": "note://open/a", "title": KEY}),
    );
    session.act(json!([updated])).await.result().await;
    assert_masked(stream.next().await.unwrap());
}

#[tokio::test]
async fn a_greeting_and_a_refusal_of_initialize_are_masked() {
    let long = format!("{}{KEY}", "-".repeat(1010));
    let refusal = json!({"error": {"code": 1, "message": long}});
    for answer in [greeting(KEY), refusal] {
        let setup = scripted(Setup::new(), "", "", &[answer]).switch("--sessionless");
        let edge = setup.variable("API_KEY", KEY).start().await;
        assert_masked(edge.client().knock().await.1);
        assert_hidden(&edge.log());
    }
}

#[tokio::test]
async fn the_log_shows_no_secret_whole_escaped_by_lines_or_cut() {
    let lines = "marked-first-line\nmarked-second-line";
    let stderr = [
        format!("connecting with {KEY}, {} and {KEY:?}", json!(KEY)),
        lines.to_owned(),
        format!("{SHAPED}, HOUSE-1234 and password = \"marked-by-its-shape\""),
        format!("{}{KEY}", "-".repeat(2040)),
        format!("{}{SHAPED}", "-".repeat(2040)),
        "the last line\n".to_owned(),
    ];
    let junk = format!("{}{KEY}\n{}\n", "-".repeat(110), json!(KEY));
    let policy = "hushspec: '0.1.0'\nrules: {secret_patterns: {patterns: [{name: a, pattern: 'HOUSE-\\d{4}', severity: error}]}}";
    let setup = scripted(Setup::new(), &stderr.join("\n"), &junk, &[greeting("")]);
    let setup = setup.policy(policy).variable("API_KEY", KEY);
    let edge = setup.variable("PRIVATE_KEY", lines).start().await;
    edge.open().await;
    edge.wait_for_log("the last line").await;
    edge.wait_for_log("session opened").await;
    assert_masked(edge.log());
}

#[tokio::test]
async fn a_cursor_a_picture_and_structured_content_survive_the_guard() {
    let cursor = "eyJhbGciOiJIUzI1NiJ9.eyJvZmZzZXQiOjEwMH0.c2lnbmVkLWJ5LXRoZS1zZXJ2ZXI";
    let picture = format!("data:image/png;base64,iVBORw0KGgo+{SHAPED}/AAAANSUhEUgAA");
    let id = json!({"type": "string", "pattern": "^[A-Z0-9]{20}$", "minLength": 20});
    let ids = json!({"type": "array", "uniqueItems": true, "items": {"$ref": "#/$defs/id"}});
    let schema = json!({"type": "object", "properties": {"ids": ids}, "$defs": {"id": id}});
    let tools = json!([{"name": "echo", "inputSchema": {}, "outputSchema": schema}]);
    let content = json!({"ids": [SHAPED, SHAPED.replace('B', "C")], "picture": picture, "next_cursor": cursor});
    let answers = [
        greeting(""),
        json!({"result": {"tools": tools, "nextCursor": cursor}}),
        json!({"result": {"content": [], "structuredContent": content}}),
    ];
    let policy = format!("{POLICY}guards: {{secret_patterns: {{}}}}\n");
    let setup = scripted(Setup::new(), "", "", &answers).policy(&policy);
    let edge = setup.start().await;
    let session = edge.open().await;

    let list = request("tools/list", json!({"cursor": cursor}));
    let list = session.send(list).await.result().await;
    assert_eq!(list["nextCursor"], cursor);
    let arguments = json!({"cursor": cursor, "picture": picture});
    let shown = session.call("echo", arguments).await["structuredContent"].take();
    assert_eq!(
        shown,
        json!({"ids": [MASK, MASK], "picture": picture, "next_cursor": cursor})
    );
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    let listed = list["tools"][0]["outputSchema"].clone();
    compiler.add_resource("urn:output", listed).unwrap();
    let listed = compiler.compile("urn:output", &mut schemas).unwrap();
    assert!(schemas.validate(&shown, listed).is_ok());
    assert!(schemas.validate(&json!({"ids": ["a"]}), listed).is_err());
}

#[tokio::test]
async fn a_receipt_keeps_no_argument_that_is_named_like_a_secret() {
    let edge = Setup::new().start().await;
    let arguments =
        json!({"pwd": "marked", "db_pass": "marked", "dbPass2": "marked", "bypass": "kept"});
    edge.open().await.call("echo", arguments).await;
    let kept = &edge.tool_receipts().await[0]["action"]["parameters"];
    assert_hidden(&kept.to_string());
    assert_eq!(kept["bypass"], "kept");
}

#[tokio::test]
async fn no_backup_is_made_where_a_sandbox_can_read() {
    let setup = with_servers(json!({"sandbox": {"read": ["children"]}}));
    std::os::unix::fs::symlink("children", setup.path("link")).unwrap();
    let edge = setup.start().await;
    let backup = |folder| format!("backup {}", edge.setup.path(folder).display());
    for folder in ["children/a/b", "link/a", "new/../children/a"] {
        let ran = edge.shell().run(&backup(folder)).await;
        ran.ended(1, &["sandbox", "children"]);
    }
    assert!(!edge.setup.path("children/a").exists());
    edge.shell().ok(&backup("elsewhere")).await;
}
