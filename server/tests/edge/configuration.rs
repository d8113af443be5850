//! The record of each start and reload, and the texts of policies.

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::{Edge, POLICY, Plane, Setup, assert_contains, servers, until};

fn hash(text: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(text))
}

fn hash_of_files(texts: &[&str]) -> String {
    hash(String::from_iter(texts.iter().map(|it| hash(it) + "\n")))
}

/// Oldest first.
pub(crate) async fn entries(edge: &Edge, operation: &str) -> Vec<Value> {
    let path = format!(
        "/admin/ext/receipts/operators?order=oldest&limit=200&principal=chio&operation={operation}"
    );
    let page = edge.get(&path).await;
    let rows = page["receipts"].as_array().unwrap().iter();
    rows.map(|it| it["receipt"].clone()).collect()
}

pub(crate) fn changes(entry: &Value) -> &Value {
    &entry["action"]["parameters"]["changes"]
}

#[tokio::test]
async fn a_policy_that_is_loosened_and_restored_across_restarts_leaves_a_trace() {
    let loose = format!("\u{feff}{POLICY}# lösen\r\n# with no final line break");
    let mut edge = Setup::new().start().await;
    for text in [&loose, POLICY, POLICY] {
        edge.setup.write("policy.yaml", text);
        edge = edge.restart(Signal::KILL).await;
    }
    let change = |old, new| json!([{"change": "changed", "kind": "rule", "name": "demo, rule 1", "old": {"policy": hash(old)}, "new": {"policy": hash(new)}}]);
    let starts = entries(&edge, "start").await;
    assert_eq!(
        Vec::from_iter(starts[1..].iter().map(changes)),
        [
            &change(POLICY, &*loose),
            &change(&*loose, POLICY),
            &json!([])
        ]
    );
    let line = format!("policy {}", hash(&loose)[..8].to_uppercase());
    assert_eq!(edge.shell().ok(&line).await, loose);

    let copy = edge.setup.path("copy");
    edge.shell().ok(&format!("backup {}", copy.display())).await;
    let restored = Setup::new()
        .flag("--state-dir", copy.display())
        .start()
        .await;
    assert_eq!(restored.shell().ok(&line).await, loose);
}

#[tokio::test]
async fn a_reload_says_what_changed_and_shows_no_secret() {
    let setup = servers::setup().flag("--admin-tokens-file", "operators");
    let mut notes = setup.child_entry("notes", &[]);
    notes["env"] = json!({"COLOUR": "unlikely-first-value"});
    setup.write_entries(json!({"notes": notes, "old": setup.child_entry("old", &[])}));
    setup.write("operators", "ada token-of-ada-0123456789 read\n");
    let edge = setup.start().await;
    let policy = hash(std::fs::read(edge.setup.path("policy.yaml")).unwrap());

    let draft = "hushspec: '0.1.0'\nrules: {}\n";
    edge.setup.write("draft.yaml", draft);
    notes["env"]["COLOUR"] = "unlikely-second-value".into();
    notes["access"] = json!([{"groups": ["seniors"], "policy": "policy.yaml", "trial": ["policy.yaml", "draft.yaml"], "approvers": ["ada"]}]);
    edge.setup.write_entries(json!({"notes": notes}));
    edge.setup.write(
        "tokens",
        "alice new-token-of-alice-0123456789 seniors,ops\ncarol token-of-carol-0123456789\n",
    );
    edge.setup
        .write("operators", "ada token-of-ada-0123456789 approve\n");
    edge.reload("servers reloaded").await;
    let started = &changes(&entries(&edge, "start").await[0]).clone();
    let is_old = |it: &&Value| it["name"] == "old";
    let old = &started.as_array().unwrap().iter().find(is_old).unwrap()["new"];
    assert_eq!(old["command"], notes["command"]);
    let trial = std::fs::read_to_string(edge.setup.path("policy.yaml")).unwrap();
    let trial = hash_of_files(&[&trial, draft]);
    edge.setup.write("servers.json", "{");
    edge.reload("servers not reloaded").await;

    let reloads = entries(&edge, "reload").await;
    assert_eq!(
        *changes(&reloads[0]),
        json!([
            {"change": "changed", "kind": "server", "name": "notes", "replaced": ["env"]},
            {"change": "removed", "kind": "server", "name": "old", "old": old},
            {"change": "changed", "kind": "rule", "name": "notes, rule 1", "new": {"approvers": ["ada"], "groups": ["seniors"], "trial": trial}},
            {"change": "removed", "kind": "rule", "name": "old, rule 1", "old": {"policy": policy}},
            {"change": "changed", "kind": "caller", "name": "static-bearer:alice", "new": {"groups": ["ops"]}, "replaced": ["token"]},
            {"change": "removed", "kind": "caller", "name": "static-bearer:bob", "old": {"groups": ["interns"]}},
            {"change": "added", "kind": "caller", "name": "static-bearer:carol"},
            {"change": "changed", "kind": "operator", "name": "ada", "old": {"role": "read"}, "new": {"role": "approve"}},
        ])
    );
    assert_eq!(reloads[1]["outcome"]["state"], "failed");
    assert_contains(
        reloads[1]["outcome"]["reason"].as_str().unwrap(),
        "servers.json",
    );
    assert_eq!(*changes(&reloads[1]), json!([]));
    let text = edge.get(&format!("/admin/ext/policies/{trial}")).await;
    assert_eq!(
        text["files"][1],
        json!({"name": "draft.yaml", "text": draft})
    );
    for file in ["state/receipts.db", "state/receipts.db-wal"] {
        let stored = std::fs::read(edge.setup.path(file)).unwrap();
        let stored = String::from_utf8_lossy(&stored);
        assert!(!stored.contains("unlikely-") && !stored.contains("token-of-"));
    }
}

#[tokio::test]
async fn no_caller_of_ten_thousand_is_left_out() {
    let setup = servers::setup();
    let names = Vec::from_iter((0..10_000).map(|number| format!("user{number}")));
    setup.write(
        "tokens",
        String::from_iter(names.iter().map(|it| format!("{it} sha256:{}\n", hash(it)))),
    );
    let principals = Vec::from_iter(names.iter().map(|it| format!("static-bearer:{it}")));
    let mut notes = setup.child_entry("notes", &[]);
    notes["access"] = json!([{"principals": principals, "policy": "policy.yaml"}]);
    setup.write_entries(json!({"notes": notes}));
    let starts = entries(&setup.start().await, "start").await;
    assert_eq!(starts[0]["action"]["parameters"]["parts"], starts.len());
    let all = Vec::from_iter(starts.iter().flat_map(|it| changes(it).as_array().unwrap()));
    let in_rules = all
        .iter()
        .filter_map(|it| it["new"]["principals"].as_array());
    assert_eq!(in_rules.flatten().count(), names.len());
    assert_eq!(
        all.iter().filter(|it| it["kind"] == "caller").count(),
        names.len()
    );
}

#[tokio::test]
async fn each_edge_of_a_fleet_shows_the_policies_of_the_others() {
    let plane = Plane::new().await;
    let (first, second) = (format!("{POLICY}# 1\n"), format!("{POLICY}# 2\n"));
    // This one is in force only while the edge cannot reach a plane.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let nowhere = format!("http://{}", closed.local_addr().unwrap());
    let alone = Setup::new()
        .policy(&first)
        .forwarding_to(&nowhere)
        .start()
        .await;
    alone.signal(Signal::TERM);
    let setup = alone.exited().await.1.policy(&second);
    let joined = setup.forwarding_to(&plane.url).start().await;
    joined.open().await;

    let other = Setup::new().forwarding_to(&plane.url).start().await;
    for text in [first, second] {
        let line = format!("policy {}", &hash(&text)[..12]);
        until("the text", async || {
            other.shell().run(&line).await.stdout == text
        })
        .await;
    }
    let unknown = other.shell().run("policy 000000000000").await;
    unknown.ended(1, &["no policy with this hash"]);
}

#[tokio::test]
async fn a_reload_takes_effect_while_its_text_cannot_be_stored() {
    let edge = Setup::new().start().await;
    let store = rusqlite::Connection::open(edge.setup.path("state/receipts.db")).unwrap();
    let rename = |from, to| {
        store
            .execute_batch(&format!("ALTER TABLE {from} RENAME TO {to}"))
            .unwrap()
    };
    rename("policy_texts", "away");
    let text = format!("{POLICY}# new\n");
    edge.setup.write("policy.yaml", &text);
    edge.reload("policy reloaded").await;
    let health = edge.shell().run("health").await;
    health.ended(1, &["the text of a policy is not stored yet"]);
    rename("away", "policy_texts");
    until("health", async || {
        edge.shell().run("health").await.code == Some(0)
    })
    .await;
    edge.setup.write("policy.yaml", POLICY);
    let edge = edge.restart(Signal::KILL).await;
    assert_eq!(
        edge.shell().ok(&format!("policy {}", hash(&text))).await,
        text
    );
}

#[tokio::test]
async fn a_block_that_moves_to_the_next_layer_makes_another_policy() {
    let (first, block) = ("kernel: {allow_sampling: true}\n", "guards: {}\n");
    let last = "hushspec: '0.1.0'\nrules: {}\n";
    let setup = servers::setup();
    let write = |setup: &Setup, layers: &[&str]| {
        let names = Vec::from_iter((0..layers.len()).map(|it| format!("{it}.yaml")));
        (names.iter().zip(layers)).for_each(|(name, text)| setup.write(name, text));
        let mut notes = setup.child_entry("notes", &[]);
        notes["access"] = json!([{"policy": names}]);
        setup.write_entries(json!({"notes": notes}));
    };
    write(&setup, &[last]);
    let edge = setup.start().await;
    let both = format!("{first}{block}");
    for layers in [[first, block], [&both, "# none\n"], [&both, ""], [last, ""]] {
        write(&edge.setup, &layers);
        edge.reload("servers reloaded").await;
        let (reload, hash) = (entries(&edge, "reload").await.pop(), hash_of_files(&layers));
        assert_eq!(changes(&reload.unwrap())[0]["new"]["policy"], hash);
        let text = edge.get(&format!("/admin/ext/policies/{hash}")).await;
        assert_eq!([0, 1].map(|it| text["files"][it]["text"].clone()), layers);
    }
}

#[tokio::test]
async fn arguments_and_callers_secrets_are_recorded_without_their_values() {
    let setup = servers::setup().flag("--caller-secrets", "secrets");
    let write = |setup: &Setup, cwd, args: &str, secrets| {
        let args = Vec::from_iter(args.split(' '));
        let access = json!([{"policy": "policy.yaml"}]);
        let notes = json!({"command": "true", "args": args, "cwd": cwd, "access": access});
        setup.write_entries(json!({"notes": notes}));
        setup.write("secrets", secrets);
    };
    let secrets =
        "static-bearer:alice: {KEY: unlikely-first}\nstatic-bearer:bob: {KEY: unlikely-own}";
    write(&setup, "/", "/srv/a --password unlikely", secrets);
    let edge = setup.start().await;
    let args = "/srv/b --password unlikely2 https://a.example/unlikely /unlikely0a1b2c3d4 -p unlikely3 -punlikely4 /pass:unlikely5 /p=unlikely6";
    let secrets = "static-bearer:alice: {KEY: unlikely-second, MORE: unlikely-third}";
    write(&edge.setup, "/usr", args, secrets);
    edge.reload("servers reloaded").await;
    assert_eq!(
        *changes(&entries(&edge, "reload").await[0]),
        json!([
            {"change": "changed", "kind": "server", "name": "notes", "replaced": ["args"],
             "old": {"args": "/srv/a … …", "cwd": "/"},
             "new": {"args": "/srv/b … … … … -p … … … …", "cwd": "/usr"}},
            {"change": "changed", "kind": "caller_secrets", "name": "static-bearer:alice", "new": {"names": ["MORE"]}, "replaced": ["KEY"]},
            {"change": "removed", "kind": "caller_secrets", "name": "static-bearer:bob", "old": {"names": ["KEY"]}},
        ])
    );
    for file in ["state/receipts.db", "state/receipts.db-wal"] {
        let stored = std::fs::read(edge.setup.path(file)).unwrap();
        assert!(!String::from_utf8_lossy(&stored).contains("unlikely"));
    }
    let table = edge.shell().ok("receipts --operators").await;
    assert_contains(
        &table,
        "changed server notes (args, cwd); changed caller_secrets",
    );
    assert!(!table.contains('{'), "{table}");
}

#[tokio::test]
async fn a_reload_says_what_it_left_out_and_why() {
    let setup = servers::setup();
    let mut notes = setup.child_entry("notes", &[]);
    setup.write_entries(json!({"notes": notes}));
    let edge = setup.start().await;
    let outcome = async |logged, state, reason| {
        edge.reload(logged).await;
        let outcome = entries(&edge, "reload").await.pop().unwrap()["outcome"].take();
        assert_eq!(outcome["state"], state, "{outcome}");
        assert_contains(outcome["reason"].as_str().unwrap(), reason);
    };
    edge.setup.write("tokens", "");
    outcome("servers reloaded", "done", "their sessions stay").await;
    notes["access"] = json!([{"policy": "policy.yaml", "trial": "absent.yaml"}]);
    edge.setup.write_entries(json!({"notes": notes}));
    outcome("servers reloaded", "done", "the trial is off").await;
    notes["env"] = json!({"API_KEY": "${UNSET}"});
    edge.setup.write_entries(json!({"notes": notes}));
    let reason = "env.API_KEY: the variable UNSET is not set";
    outcome("servers not reloaded", "failed", reason).await;
}

#[tokio::test]
async fn a_prune_leaves_a_baseline_of_the_configuration() {
    let edge = Setup::new().start().await;
    let start = entries(&edge, "start").await;
    edge.shell().ok("receipts prune --before 2001-01-01").await;
    assert!(entries(&edge, "baseline").await.is_empty());
    edge.shell().ok("receipts prune --before 2999-01-01").await;
    let edge = edge.restart(Signal::KILL).await;
    let baselines = entries(&edge, "baseline").await;
    assert_eq!(
        Vec::from_iter(baselines.iter().map(changes)),
        [changes(&start[0])]
    );

    let edge = Setup::new().flag("--keep-receipts", "3s").start().await;
    until("the entries of the prune", async || {
        !entries(&edge, "baseline").await.is_empty() && !entries(&edge, "prune").await.is_empty()
    })
    .await;
}
