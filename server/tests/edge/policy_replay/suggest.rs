//! A suggested policy allows what was allowed, and no more.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{Export, allowed, approved, counts, denied, with};
use crate::support::assert_contains;

async fn suggested(export: &Export) -> String {
    export.run("suggest export.jsonl").await.succeeded().stdout
}

fn read_of(method: &str, parameters: Value) -> Value {
    with(allowed(method, parameters), "receipt_kind", "mediated_read")
}

#[tokio::test]
async fn only_what_was_used_is_allowed_and_approvals_are_kept() {
    let read = |path| allowed("read_file", json!({"path": path}));
    let write = |path| allowed("write_file", json!({"path": path, "content": ""}));
    let fetch = |url| with(allowed("fetch", json!({"url": url})), "tool_server", "web");
    let resource = |uri| read_of("resources/read", json!({"uri": uri}));
    let prompt = |name| read_of("prompts/get", json!({"name": name}));
    let export = Export::of(&[
        read("/srv/notes/a.md"),
        allowed("list_directory", json!({"path": "/srv/notes"})),
        write("/srv/out/b.md"),
        fetch("https://docs.example:8443/a"),
        approved(allowed("pay", json!({}))),
        resource("note://open/1"),
        prompt("greet"),
        denied(read("/etc/ssl/a.pem"), "forbidden-path", "no"),
        denied(allowed("drop", json!({})), "mcp-tool", "no"),
    ]);
    let policy = suggested(&export).await;
    assert_eq!(counts(&export.replay(&policy, "").await), "9 unchanged");

    let others = Export::of(&[
        read("/srv/notes/new.md"),
        read("/srv/a.md"),
        read("/srv/out/b.md"),
        write("/srv/notes/a.md"),
        fetch("https://other.example/"),
        with(fetch("https://docs.example/"), "tool_server", "demo"),
        resource("note://open/2"),
        prompt("other"),
    ]);
    let report = others.replay(&policy, "").await;
    assert_eq!(counts(&report), "1 unchanged, 7 allow to deny");
    let of_web = export.run("suggest export.jsonl --server web").await.stdout;
    assert!(
        of_web.contains("docs.example") && !of_web.contains("/srv"),
        "{of_web}"
    );
}

#[tokio::test]
async fn many_folders_make_a_short_list_that_stays_inside_their_project() {
    let read = |path: String| allowed("read_file", json!({"path": path}));
    let files = (0..3000).map(|it| read(format!("/srv/app/src/{}/{it}/a.rs", it % 70)));
    let export = Export::of(&Vec::from_iter(files.chain([read("/srv/b/c.md".into())])));
    let policy = suggested(&export).await;
    assert_contains(
        &policy,
        "      - \"/srv/app/src/**\"\n      - \"/srv/b/*\"\n",
    );
    assert_eq!(counts(&export.replay(&policy, "").await), "3001 unchanged");
}

#[tokio::test]
async fn what_no_list_can_hold_is_said() {
    let gap = json!({"url": {"bytes": 50, "hmac_sha256": "00"}});
    let listed = json!([{"at": "/url", "cause": "secret"}]);
    let export = Export::of(&[
        with(
            allowed("fetch", gap),
            "metadata.parameters_replaced",
            listed,
        ),
        allowed("fetch", json!({"url": "no host"})),
        allowed("read_file", json!({"path": 1})),
    ]);
    let notes = [
        "In 1 of the requests",
        "path_allowlist is switched off",
        "egress_allowlist is switched off",
    ];
    let policy = export
        .run("suggest export.jsonl")
        .await
        .ended(0, &notes)
        .stdout;
    assert_eq!(counts(&export.replay(&policy, "").await), "3 unchanged");
}

#[tokio::test]
async fn an_empty_name_does_not_grant_every_tool() {
    let export = Export::of(&[allowed("", json!({})), allowed("echo", json!({}))]);
    let ran = export.run("suggest export.jsonl").await;
    assert!(!ran.ended(0, &["replaced or empty"]).stdout.contains('*'));
}

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "b.md", "my notes", "[a-z]", "[id]", "{a,b}", "*", "**", "?", "..", ".", "é", "e\u{301}", "日本",
    "a, b", "#", "'", "\"", "\\", "%20", "(a|b)", "$", "!", "\n", " ", "\u{202e}", "😀", "- x", ": ", "// c",
];
const STARTS: &[&str] = &["/srv/", "/", "", "./", "../", "~/", "file:///srv/"];
#[rustfmt::skip]
const HOSTS: &[&str] = &[
    "a.example", "A.Example.:8443", "10.0.0.1", "0x7f.1:80", "[::1]:8080", "[::ffff:10.0.0.2]", "db",
    "db.internal", "bücher.example", "user@b.example", "10.0.0.1.nip.io",
];

fn awkward_call(random: &mut StdRng) -> Value {
    let mut text = |between: &str| {
        let count = random.random_range(1..4);
        let pieces = (0..count).map(|_| *PIECES.choose(random).unwrap());
        Vec::from_iter(pieces).join(between)
    };
    let (name, below) = (text(""), text("/"));
    let path = format!("{}{below}", STARTS.choose(random).unwrap());
    let url = format!("https://{}/x", HOSTS.choose(random).unwrap());
    match random.random_range(0..8) {
        0 => allowed(&name, json!({})),
        1 => approved(with(
            allowed(&format!("held{name}"), json!({})),
            "tool_server",
            name,
        )),
        2 => allowed("fetch", json!({"url": url})),
        3 => allowed("write_file", json!({"path": path, "content": "x"})),
        4 => allowed(
            "git_add",
            json!({"repo_path": "/srv/repo", "files": [path]}),
        ),
        5 => read_of("resources/read", json!({"uri": format!("note://{below}")})),
        6 => read_of("prompts/get", json!({"name": name})),
        _ => allowed("read_file", json!({"path": path})),
    }
}

#[tokio::test]
async fn no_allowed_call_is_denied_whatever_its_names() {
    for seed in 0..40 {
        let mut random = StdRng::seed_from_u64(seed);
        let calls = Vec::from_iter((0..5 + seed * 2).map(|_| awkward_call(&mut random)));
        let export = Export::of(&calls);
        let policy = suggested(&export).await;
        assert!(!policy.contains("enabled: false"), "seed {seed}: {policy}");
        let report = export.replay(&policy, "--server-command server").await;
        let problems = [&report["newly_denied"], &report["not_judged"]];
        assert_eq!(problems, [0, 0], "seed {seed}: {report:#}\n{policy}");
        // A path such as `~/../a` cannot be judged without the server's folders.
        let report = export.replay(&policy, "").await;
        assert_eq!(
            report["newly_denied"], 0,
            "seed {seed}: {report:#}\n{policy}"
        );
    }
}
