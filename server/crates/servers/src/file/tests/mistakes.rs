//! What is refused, and what the refusal says.

use super::*;

#[test]
fn a_comment_never_becomes_part_of_a_value() {
    let folder = Folder::new();
    let json = r#"// The team's servers: don't edit.
        {"mcpServers": {"files": {
            "command": "a", /* on
            two lines */ "args": [
                // no writes
                "--read-only", // nor "here"
                "https://a.example/*b*/",
            ],
            "env": {
                // note: this one
                "A": "b" /**/,
            },
        }}} // the end"#;
    let expected = "servers: {files: {command: a, args: [--read-only, 'https://a.example/*b*/'], env: {A: b}}}";
    for text in [json.into(), format!("\u{feff}{json}").replace('\n', "\r\n")] {
        assert!(folder.launch(&text) == folder.launch(expected));
    }
    let yaml = |args: &str| format!("servers:\n  files:\n    command: a\n    {args}\n");
    for (text, expected) in [
        (
            json.replace(r#""env""#, r#""envy""#),
            "line 9: mcpServers.files.envy",
        ),
        (
            json.replace(r#"only","#, r#"only""#),
            "line 7: expected `,`",
        ),
        (json.replace(r#""a","#, "a,"), "line 3: expected value"),
        (
            yaml("args: [\n      // no writes\n      '--read-only']"),
            "line 5: servers.files.args[0]",
        ),
        (
            yaml("args: [/* no writes */ --read-only]"),
            "begins with `#`",
        ),
        (yaml("env: {MODE: read // no writes}"), "begins with `#`"),
        (yaml("env: {/* no writes */ MODE: read}"), "begins with `#`"),
    ] {
        let error = folder.load(&text).err().map(|it| it.to_string());
        assert!(
            error.as_ref().is_some_and(|it| it.contains(expected)),
            "{text}: {error:?}"
        );
    }
    folder.launch(&yaml(
        "args: [/srv/**, /*, https://a.example, 'a // b']\n    description: a // b",
    ));
}

#[test]
fn a_mistake_is_named_by_line_and_key_and_quotes_no_secret() {
    let entry = |line: &str| format!("servers:\n  files:\n    command: a\n    {line}");
    let rule = |keys: &str| entry(&format!("access: [{{{keys}, policy: a.yaml}}]"));
    let remote = |keys: &str| format!("servers: {{files: {{url: 'https://a.example', {keys}}}}}");
    let url = |url: &str| format!("servers: {{files: {{serverUrl: '{url}'}}}}");
    let cases = [
        (String::new(), "servers: the key is missing"),
        ("servers:\n".into(), "line 1: servers: no value"),
        (
            "servers:\n  a?b: {command: a}".into(),
            "line 2: servers.a?b: a name is part of a URL",
        ),
        (
            "servers:\n  a: {command: a}\n  a: {command: b}".into(),
            "line 3: duplicate",
        ),
        (
            "servers:\n  a: {args: []}".into(),
            "line 2: servers.a.command: the server needs",
        ),
        (
            entry("sandbx: {}"),
            "line 4: servers.files.sandbx: unknown field",
        ),
        (
            entry("env: {A: !s3cret}"),
            "line 4: put a value that begins with",
        ),
        (
            "servers: {a: {command: 'sql a://b:s3cret@c/d'}}".into(),
            "servers.a.command: it names one program",
        ),
        (
            "servers: {a: {command: '/bin/sql -p s3cret'}}".into(),
            "servers.a.command: it names one program",
        ),
        (
            r#"servers: {a: {command: "sql\ts3cret"}}"#.into(),
            "servers.a.command: it names one program",
        ),
        (
            "servers: {a: {command: 'a://b:s3cret@c/d'}}".into(),
            "servers.a.command: it names one program",
        ),
        (entry("sandbox:"), "line 4: servers.files.sandbox: no value"),
        (
            entry("sandbox: {network: no}"),
            "sandbox.network: expected `true`",
        ),
        (
            entry("sandbox: {write: ['']}"),
            "write[0]: the path is empty",
        ),
        (
            entry("type: sse"),
            "line 4: servers.files.type: the edge does not speak the retired SSE",
        ),
        (entry("transport: ws"), "files.transport: the edge speaks"),
        (entry("type: http"), "has a `url`"),
        (entry("url: https://a.example"), "not both"),
        (entry("excludeTools: [a]"), "files.excludeTools: limit"),
        (entry("includeTools: []"), "files.includeTools: limit"),
        (
            entry("sandboxEnabled: true"),
            "files.sandboxEnabled: the edge cannot",
        ),
        (
            entry("sandbox: {filesystem: {}}"),
            "sandbox.filesystem: unknown",
        ),
        (entry("access:"), "files.access: no value"),
        (
            entry("\nsandbox: {filesystem: {denyRead: [a]}}"),
            "line 5: sandbox: the edge cannot",
        ),
        (entry("\ndefault: {sandbox: {}}"), "default: unknown field"),
        (
            entry("\ndefaults: {sandbox: null}"),
            "defaults.sandbox: no value",
        ),
        (
            entry("\ndefaults: {cwd: '${GONE}'}"),
            "line 5: defaults.cwd: the variable",
        ),
        (entry("envFile: gone.env"), "gone.env: No such file"),
        (entry("env: {A: '${input:api-key}'}"), "API_KEY is not set"),
        (entry("env: {A: '${input:path}'}"), "INPUT_PATH is not set"),
        (
            entry("env: {A: '${input:chio-admin-token}'}"),
            "the edge's own",
        ),
        (entry("args: ['${caller.secrets.A}']"), "others could read"),
        (entry("cwd: ${caller.secrets.A}"), "others could read"),
        (
            entry("sandbox: {read: ['${caller.secrets.A}']}"),
            "others could read",
        ),
        (
            entry("env: {A: '${caller.email}'}"),
            "write `${caller.name}`",
        ),
        (
            entry("env: {A: '${caller.secrets.A:-s3cret}'}"),
            "no default",
        ),
        (
            entry("cwd: ${caller.name}\n    shared: true"),
            "cannot be shared",
        ),
        (
            entry("env: {A: '${caller.secrets.A}'}\ndefaults: {shared: true}"),
            "cannot be shared",
        ),
        (rule("groups: ['${caller.name}']"), "works only in"),
        ("servers: {'*': {command: a}}".into(), "a name is part"),
        (
            "servers: {a b: {command: a}, a-b: {command: a}}".into(),
            "/mcp/a-b too",
        ),
        (
            remote("oauth: {clientId: a}"),
            "files.oauth: the edge cannot sign in",
        ),
        (remote("auth: {CLIENT_SECRET: s3cret}"), "mcp-remote"),
        (remote("headersHelper: a"), "files.headersHelper"),
        (remote("sandbox: {}"), "cannot hold a remote"),
        (remote("ca_file: a.yaml"), "no certificate"),
        (
            remote("headers: {Mcp-Session-Id: s3cret}"),
            "sets this header",
        ),
        (remote("headers: {host: s3cret}"), "sets this header"),
        (remote("headers: {A: s3cret, a: s3cret}"), "twice"),
        (remote("headers: {'A: s3cret': ''}"), "a header's name"),
        (remote(r#"headers: {A: "s3cret\nB: c"}"#), "line break"),
        (url("unix:///s3cret"), "files.serverUrl: expected an"),
        (url("https://${caller.secrets.A}/"), "others could read"),
        (url("https://${caller.name}.example"), "works only in"),
        (url("http://a.example/?a=s3cret"), "only over TLS"),
        (url("http://s3cret@a.example"), "only over TLS"),
        (url("http://a.example/${KEY}/mcp"), "only over TLS"),
        (url("http://127.0.0.1.example/?a"), "only over TLS"),
        (
            remote("headers: {A: s3cret}").replace("https", "http"),
            "only over TLS",
        ),
        (entry("disabledTools: [a]"), "limit the tools in a policy"),
        (
            entry("env: {A: 's3cret${GONE}'}"),
            "line 4: servers.files.env.A: the variable GONE is not set",
        ),
        (entry("env: {A: 's3cret${'}"), "write a variable as"),
        (entry("env: [A=s3cret]"), "line 4: servers.files.env"),
        (entry("env: {A=s3cret}"), "line 4: servers.files.env"),
        (entry("args: [--s3cret \"--read-only\"]"), "missing comma"),
        (
            entry("args:\n      - --s3cret\n        - --read-only"),
            "indentation",
        ),
        (entry("args: s3cret"), "line 4: servers.files.args"),
        (entry("cwd: ${EMPTY}/data"), "EMPTY is not set, or is empty"),
        (entry("args: ['${CHIO_ADMIN_TOKEN}']"), "the edge's own"),
        (
            entry("access: [{policy: gone.yaml}]"),
            "line 4: servers.files.access[0].policy: failed to read",
        ),
        (rule("group: [a]"), "access[0].group: unknown field"),
        (rule("groups: []"), "everyone or nobody"),
        (rule("groups: null"), "groups: no value"),
        (rule("groups: [a b]"), "missing comma"),
        (rule("groups: [“a”]"), "curly quotes"),
        (rule("groups: ['*']"), "values are exact"),
        (rule("principals: [ann]"), "static-bearer:NAME"),
    ];
    let wrong: Vec<String> = cases
        .into_iter()
        .filter_map(|(text, expected)| {
            let error = Folder::new()
                .load(&text)
                .err()
                .map(|error| error.to_string())
                .unwrap_or_default();
            (!error.contains(expected) || error.contains("s3cret"))
                .then(|| format!("{expected:?}: {error:?}"))
        })
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn a_check_needs_no_secret_and_still_finds_mistakes() {
    let folder = Folder::new();
    let text = "servers:
  a: {command: '${BIN}', cwd: '${ROOT}/a', envFile: gone.env, env: {A: '${input:a}', B: '${caller.secrets.B}'}}
  b: {url: '${URL}', ca_file: gone.pem, headers: {A: '${TOKEN}'}}
  c: {url: 'http://${HOST}:${PORT}/mcp', headers: {A: b}}
  d: {url: 'https://a.example/${TOKEN}'}
";
    assert_eq!(folder.check("servers.yaml", text).unwrap().servers.len(), 4);
    assert!(
        folder
            .check("servers.yaml", &text.replace("https", "http"))
            .is_ok()
    );
    let plain = text.replace(
        "https://a.example/${TOKEN}",
        "http://a.example/?key=${TOKEN}",
    );
    assert!(folder.check("servers.yaml", &plain).is_err());
    for broken in [
        "servers:\n  a: [",
        "{\"mcpServers\": {",
        "{\"inputs\": [], \"servers\" {",
        "defaults: {}",
    ] {
        assert!(
            ServersFile::is_one(&folder.write("broken", broken)),
            "{broken}"
        );
    }
    assert!(!ServersFile::is_one(
        &folder.write("broken", "# servers: a\nrules: [")
    ));
}

#[test]
fn what_would_silently_mean_something_else_is_refused() {
    let folder = Folder::new();
    folder.write(
        "own.yaml",
        "guards: {forbidden_path: {patterns: ['/h/${caller.name}/private/**']}}",
    );
    let twins = "inputs: [{id: api-key, default: a}, {id: api_key, default: b}]\n";
    for (start, entry, cause) in [
        (
            "",
            "access: [{policy: own.yaml}]",
            "the same for all its callers",
        ),
        (
            twins,
            "args: ['${input:api-key}']",
            "`api_key` would both be",
        ),
        (
            "",
            "args: ['${workspaceFolder:api}']",
            "only the editor knows",
        ),
        ("numStartups: 3\n", "args: []", "Claude Code's own state"),
    ] {
        let error = folder
            .load(&format!("{start}servers: {{a: {{command: b, {entry}}}}}"))
            .err();
        let error = error.map(|it| it.to_string()).unwrap_or_default();
        assert!(error.contains(cause), "{entry}: {error}");
    }
}
