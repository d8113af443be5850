//! `chio policy check`, and the policies that come with the project.

use std::path::PathBuf;

use assert_cmd::assert::Assert;
use predicates::str::{contains, ends_with};
use serde_json::json;

use crate::support::{PATIENCE, Setup, chio};

fn check(policy: PathBuf, arguments: &[&str]) -> Assert {
    let mut command = assert_cmd::Command::from_std(chio());
    command
        .args(["policy", "check"])
        .arg(policy)
        .args(arguments)
        .timeout(PATIENCE)
        .assert()
}

fn shipped(name: &str) -> PathBuf {
    format!("{}/../policies/{name}.yaml", env!("CARGO_MANIFEST_DIR")).into()
}

#[test]
fn the_grants_and_guards_are_printed() {
    check(shipped("metered"), &[])
        .success()
        .stderr("")
        .stdout(ends_with(
            "
granted by capability 1, which lasts 3600 s
  tool write_file on server *: invoke, at most 20 calls
  tool move_file on server *: invoke, at most 5 calls
granted by capability 2, which lasts 28800 s
  tool * on server *: invoke, at most 2000 calls
  resource *: read, subscribe
  prompt *: get
requests that the server may send to the client: elicitation
guards: forbidden-path, shell-command, internal-network, secret-leak
",
        ));
}

#[test]
fn the_shipped_policies_do_what_their_comments_say() {
    let write = |path: &str, content: &str| json!({"path": path, "content": content});
    let key = format!("AKIA{}", "X".repeat(16));
    for (policy, tool, arguments, denial) in [
        (
            "coding-agent",
            "read_text_file",
            json!({"path": "/workspace/.env.example"}),
            None,
        ),
        (
            "coding-agent",
            "git_add",
            json!({"repo_path": "/workspace", "files": [".gitignore"]}),
            None,
        ),
        (
            "coding-agent",
            "write_file",
            write("/workspace/fixtures/a", &key),
            None,
        ),
        (
            "coding-agent",
            "write_file",
            write("/workspace/a", &key),
            Some("secret-leak"),
        ),
        (
            "coding-agent",
            "write_file",
            write("/workspace/.git/config", ""),
            Some("forbidden-path"),
        ),
        (
            "coding-agent",
            "list_directory",
            json!({"path": "/"}),
            Some("path-allowlist"),
        ),
        (
            "coding-agent",
            "run_command",
            json!({"command": "true"}),
            Some("not authorized"),
        ),
        (
            "coding-agent",
            "read_text_file",
            json!({"path": "/workspace/id_rsa"}),
            Some("forbidden-path"),
        ),
        (
            "coding-agent",
            "git_show",
            json!({"repo_path": "/workspace", "revision": "HEAD:.git-credentials"}),
            Some("forbidden-path"),
        ),
        (
            "web-research",
            "fetch",
            json!({"url": "https://en.wikipedia.org/wiki/Rust"}),
            None,
        ),
        (
            "web-research",
            "fetch",
            json!({"url": "https://example.test/"}),
            Some("egress-allowlist"),
        ),
        (
            "web-research",
            "fetch",
            json!({"url": "file:///notes"}),
            Some("path-allowlist"),
        ),
        ("metered", "write_file", write("/notes", "a"), None),
        (
            "metered",
            "read_file",
            json!({"path": "/keys/a.pem"}),
            Some("forbidden-path"),
        ),
    ] {
        let verdict = check(
            shipped(policy),
            &["--tool", tool, "--arguments", &arguments.to_string()],
        )
        .stderr("");
        match denial {
            None => verdict.success().stdout("allow\n"),
            Some(words) => verdict
                .code(3)
                .stdout(contains("deny: "))
                .stdout(contains(words)),
        };
    }
}

#[test]
fn a_verdict_goes_by_the_server_id() {
    let setup = Setup::new();
    let verdict = |server| {
        check(
            setup.path("policy.yaml"),
            &["--tool", "echo", "--server-id", server],
        )
    };
    verdict("demo").success();
    verdict("other").code(3).stdout(contains("not authorized"));
}

#[test]
fn a_servers_tools_are_listed_from_every_page_and_none_is_called() {
    let policy = "guards: {tool_access: {allow: [echo, read_file, raed_file]}, forbidden_path: {}}";
    let setup = Setup::new().policy(policy);
    let child: Vec<&str> = ["--"].into_iter().chain(setup.child_command()).collect();
    check(setup.path("policy.yaml"), &child).success().stdout(
        "\
echo       granted but seen by no guard
hidden     hidden
read_file  granted: forbidden-path
in the policy, but not offered by this server: raed_file
",
    );
    let children = setup.children();
    assert_eq!(children.received("tools/list").len(), 2);
    assert!(children.received("tools/call").is_empty());
    assert!(!crate::support::is_running(children.pids()[0]));
}

#[test]
fn each_failure_has_its_exit_code_and_names_its_cause() {
    let setup = Setup::new();
    setup.write("typo.yaml", "guards:\n  forbidden_path:\n    paterns: []\n");
    for (file, arguments, code, cause) in [
        (
            "typo.yaml",
            &[][..],
            1,
            "line 3: guards.forbidden_path.paterns",
        ),
        ("missing.yaml", &[], 1, "failed to read policy file"),
        (
            "policy.yaml",
            &["--", "no-such-server"],
            1,
            "no-such-server",
        ),
        ("policy.yaml", &["--", "true"], 1, "MCP server"),
        (
            "policy.yaml",
            &["--tool", "echo", "--arguments", "[]"],
            2,
            "--arguments",
        ),
        (
            "policy.yaml",
            &["--tool", "echo", "--arguments", r#"{"a":1,"a":2}"#],
            2,
            "repeated",
        ),
        ("policy.yaml", &["--arguments", "{}"], 2, "--tool"),
    ] {
        check(setup.path(file), arguments)
            .code(code)
            .stdout("")
            .stderr(contains(cause));
    }
}

#[test]
fn a_tool_that_is_always_denied_is_not_listed_as_granted() {
    let policy = "
capabilities:
  default:
    tools:
      - {server: '*', tool: echo, max_invocations: 0}
      - {server: '*', tool: halt}
      - {server: '*', tool: '*'}
guards:
  tool_access: {block: [halt, wipe], require_confirmation: [hidden]}";
    let setup = Setup::new().policy(policy);
    check(setup.path("policy.yaml"), &[])
        .success()
        .stdout(contains(
            "
granted by capability 1, which lasts 300 s
  tool * on server *: invoke
not granted outright
  echo: always denied by max_invocations: 0
  halt: always denied by mcp-tool
  hidden: needs confirmation (denied without --approval-timeout)
  wipe: always denied by mcp-tool
",
        ));
    let child: Vec<&str> = ["--"].into_iter().chain(setup.child_command()).collect();
    check(setup.path("policy.yaml"), &child).success().stdout(
        "\
echo       always denied by max_invocations: 0
hidden     needs confirmation (denied without --approval-timeout)
read_file  granted but seen by no guard
in the policy, but not offered by this server: halt, wipe
",
    );
}

#[test]
fn an_empty_cursor_leads_to_the_next_page() {
    let server = r#"
        while read -r line; do
          id=$(printf %s "$line" | sed -n 's/.*"id":\("[^"]*"\|[0-9]*\).*/\1/p')
          case $line in
            *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}' ;;
            *'"cursor":""'*) result='{"tools":[{"name":"fetch","inputSchema":{"properties":{"url":{}},"required":["url"]}}],"nextCursor":""}' ;;
            *'"tools/list"'*) result='{"tools":[{"name":"first"}],"nextCursor":""}' ;;
            *) continue ;;
          esac
          printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
        done"#;
    let setup = Setup::new().policy("{hushspec: '0.1.0', rules: {egress: {}}}");
    check(setup.path("policy.yaml"), &["--", "sh", "-c", server])
        .success()
        .stdout("first  granted but seen by no guard\nfetch  always denied by egress-allowlist\n");
}

#[test]
fn a_servers_file_tells_what_a_caller_may_do_and_by_which_rule() {
    let setup = Setup::new();
    setup.write(
        "strict.yaml",
        "{hushspec: '0.1.0', rules: {tool_access: {allow: [echo]}}}",
    );
    setup.write(
        "read.yaml",
        "{hushspec: '0.1.0', extends: 'builtin:strict'}",
    );
    setup.write(
        "servers.yaml",
        "servers:
  demo:
    command: a
    args: [s3cret]
    access:
      - {groups: [seniors], policy: policy.yaml}
      - {groups: [interns], tenants: [acme], policy: read.yaml}
  other: {command: b, shared: true, sandbox: {}, access: [{policy: read.yaml}]}",
    );
    let library = setup.path("").display().to_string();
    let ask = |line: &str| {
        let words: Vec<&str> = ["--policy-library", &library]
            .into_iter()
            .chain(line.split_whitespace())
            .collect();
        check(setup.path("servers.yaml"), &words)
    };
    ask("").success().stderr("").stdout(format!(
        "valid servers file
server demo: a, a child for each session, no sandbox
  rule 1 (line 6), for groups seniors: {library}policy.yaml
  rule 2 (line 7), for groups interns, and tenants acme: {library}read.yaml
server other: b, one shared child, sandboxed, with no network
  rule 1 (line 8), for everyone: {library}read.yaml
"
    ));
    let intern = "--server demo --group interns --tenant acme";
    ask(intern)
        .success()
        .stdout(contains("rule 2 (line 7)"))
        .stdout(contains("tool echo on"));
    ask(&format!("{intern} --tool read_file"))
        .code(3)
        .stdout(contains("not authorized"));
    ask(&format!("{intern} --group seniors --tool read_file"))
        .success()
        .stdout(contains("rule 1"))
        .stdout(ends_with("allow\n"));
    ask("--server demo --group interns")
        .code(3)
        .stdout(contains("no rule fits"));
    ask("--server demi").code(1).stderr(contains("demo, other"));
}

#[test]
fn layers_rules_on_arguments_pins_and_trials_are_shown() {
    let setup = Setup::new();
    let rules = "guards:\n  arguments:\n    - {tools: ['ech?', 'pay_*'], require: '\"a\" in caller.groups || caller.name == \"ann\"'}\n";
    setup.write("rules.yaml", rules);
    let layer = setup.path("rules.yaml").display().to_string();
    let layered = |words: &[&str]| check(setup.path("policy.yaml"), &[&[&*layer], words].concat());
    layered(&[])
        .success()
        .stdout(contains("layers, of which the first grants: "))
        .stdout(contains(r#""ann", else deny (rules.yaml, line 3)"#));
    layered(&["--tool", "echo"]).code(3);
    for caller in [
        ["--group", "a"],
        ["--name", "ann"],
        ["--principal", "static-bearer:ann"],
    ] {
        layered(&[&["--tool", "echo"], &caller[..]].concat()).success();
    }
    layered(&Vec::from_iter(
        ["--"].into_iter().chain(setup.child_command()),
    ))
    .stdout(contains("granted: arguments (rules.yaml, line 3)"))
    .stdout(contains("not offered by this server: pay_*"));

    let entry = "{command: cat, pin: true, access: [{policy: policy.yaml, trial: [policy.yaml, rules.yaml]}]}";
    setup.write("servers.yaml", format!("servers: {{demo: {entry}}}"));
    check(setup.path("servers.yaml"), &[])
        .stdout(contains(", its tools pinned\n"))
        .stdout(contains("policy.yaml; on trial: "));
    check(setup.path("servers.yaml"), &[&layer])
        .code(1)
        .stderr(contains("cannot be one of several layers"));
}
