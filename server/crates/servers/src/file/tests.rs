use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::callers::Names;
use crate::launch::{Filling, Launch, Process, Transport};
use chio_policy::Verdict;

struct Folder(TempDir);

fn environment(name: &str) -> Option<String> {
    let variables = [
        ("HOME", "/h"),
        ("PATH", "/bin"),
        ("KEY", "s3cret"),
        ("CHIO_ADMIN_TOKEN", "a"),
        ("EMPTY", ""),
        ("TEAM_ID", "from-a-variable"),
    ];
    variables
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, value)| (*value).to_owned())
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write(
            "a.yaml",
            "hushspec: '0.1.0'\nrules: {forbidden_paths: {patterns: [~/notes/**]}}\n",
        );
        folder.write("b.yaml", "hushspec: '0.1.0'\nrules: {}\n");
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    fn load(&self, text: &str) -> Result<ServersFile, ServersError> {
        ServersFile::load(
            &self.write("servers.yaml", text),
            &PolicyOptions::default(),
            &[self.path("state/a.db")],
            &environment,
        )
    }

    fn launch(&self, text: &str) -> Launch {
        self.load(text).unwrap().servers["files"].launch.clone()
    }

    fn check(&self, name: &str, text: &str) -> Result<ServersFile, ServersError> {
        ServersFile::check(
            &self.write(name, text),
            &PolicyOptions::default(),
            &environment,
        )
    }
}

/// The child that the caller `ann` gets.
fn process(launch: &Launch) -> Process {
    let Transport::Child(child) = &launch.transport else {
        panic!("the server is remote");
    };
    child.fill(&Filling::named("ann"))
}

fn may_write(server: &ServerEntry, caller: &str, path: impl AsRef<Path>) -> bool {
    let caller = format!("static-bearer:{caller}").into();
    let policy = server.policy_of(&server.access[0], &caller, &Names::default());
    let arguments = chio_types::jsonrpc::json(&json!({"path": path.as_ref()}));
    policy.unwrap().judge("write_file", &arguments) == Verdict::Allow
}

fn masks(server: &ServerEntry, text: &str) -> bool {
    server.secrets.iter().any(|it| text.contains(it.expose()))
}

#[test]
fn an_entry_says_how_to_start_its_server() {
    let folder = Folder::new();
    let launch = folder.launch(
        r#"
servers:
  files:
    command: bin/server
    args: [8080, 1.10, "${KEY}", "$${KEY} $KEY", "${GONE:-a}${EMPTY:-}", ""]
    env: {API_KEY: "x-${env:KEY}", DEBUG: true}
    cwd: ./work
    shared: true
    sandbox: {read: [~/docs], write: [work]}
    access: [{policy: a.yaml}]
"#,
    );
    assert!(launch.shared);
    let launch = process(&launch);
    assert_eq!(launch.words[0], folder.path("bin/server"));
    assert_eq!(
        launch.words[1..],
        ["8080", "1.10", "s3cret", "${KEY} $KEY", "a", ""]
    );
    assert_eq!(
        json!(launch.env),
        json!({"API_KEY": "x-s3cret", "DEBUG": "true", "HOME": "/h", "PATH": "/bin"})
    );
    assert_eq!(launch.cwd, folder.path("work"));
    let sandbox = launch.sandbox.unwrap();
    assert_eq!(
        (sandbox.read, sandbox.write, sandbox.network),
        (vec!["/h/docs".into()], vec![folder.path("work")], false)
    );
    assert_eq!(
        sandbox.protected,
        ["state/a.db", "servers.yaml", "a.yaml"].map(|name| folder.path(name))
    );
}

#[test]
fn a_clients_configuration_can_be_pasted() {
    let folder = Folder::new();
    let pasted = json!({"mcpServers": {
        "files": {"type": "stdio", "command": "npx", "args": ["-y", "a"], "env": null, "disabled": false, "autoApprove": ["b"], "timeout": 60, "tools": ["*"]},
        "off": {"disabled": true, "url": "${UNSET}", "headers": {}},
    }});
    let text = format!("\u{feff}{pasted:#}")
        .replace('\n', "\r\n")
        .replace("  ", "\t");
    assert_eq!(folder.load(&text).unwrap().servers.len(), 1);
    assert!(
        folder.launch(&text)
            == folder.launch("servers: {files: {command: npx, args: [-y, a], cwd: .}}")
    );
}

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
fn the_first_rule_whose_every_key_fits_decides() {
    let file = Folder::new().load(
        "
servers:
  files:
    command: a
    access:
      - {groups: [seniors, leads], policy: a.yaml}
      - {groups: [interns], principals: ['static-bearer:ci'], policy: b.yaml}
      - {roles: [reader], scopes: [mcp], tenants: [acme], policy: b.yaml}
",
    );
    let server = &file.unwrap().servers["files"];
    for (principal, held, tenant, line) in [
        ("static-bearer:ci", "interns leads", None, Some(6)),
        ("static-bearer:ci", "interns", None, Some(7)),
        ("static-bearer:ci", "Leads", None, None),
        ("static-bearer:ann", "interns", None, None),
        ("oidc:ann", "reader mcp", Some("acme"), Some(8)),
        ("oidc:ann", "reader mcp", None, None),
        ("oidc:ann", "reader", Some("acme"), None),
        ("oidc:ann", "mcp", Some("acme"), None),
    ] {
        let held = &held.split(' ').map(str::to_owned).collect();
        let caller = Caller {
            principal,
            groups: held,
            roles: held,
            scopes: held,
            tenant,
        };
        assert_eq!(
            server.rule_for(&caller).map(|rule| rule.line),
            line,
            "{principal} {held:?}"
        );
    }
}

#[test]
fn a_policy_knows_its_servers_folders_and_every_other_servers_files() {
    let folder = Folder::new();
    let text = "servers:\n  files: {command: a, env: {HOME: /own}, access: [{policy: a.yaml}]}\n  git: {command: a, access: [{policy: b.yaml}]}";
    let file = folder.load(text).unwrap();
    let allows = |path: &Path| {
        let arguments = chio_types::jsonrpc::json(&json!({"path": path}));
        file.servers["files"].access[0]
            .policy
            .judge("write_file", &arguments)
            == Verdict::Allow
    };
    assert!(allows(Path::new("/h/notes/a")) && !allows(Path::new("/own/notes/a")));
    for name in ["servers.yaml", "a.yaml", "b.yaml", "state/a.db"] {
        assert!(!allows(&folder.path(name)), "{name}");
    }
}

#[test]
fn servers_that_share_a_policy_file_keep_their_own_folders() {
    let folder = Folder::new();
    let rules =
        "path_allowlist: {enabled: true, write: [./**]}, forbidden_paths: {patterns: [~/notes/**]}";
    folder.write(
        "a.yaml",
        &format!("hushspec: '0.1.0'\nrules: {{{rules}}}\n"),
    );
    let file = folder.load(
        "
defaults: {access: [{policy: a.yaml}]}
servers:
  a: {command: a, cwd: /one}
  b: {command: a, cwd: /one}
  c: {command: a, cwd: /one, env: {HOME: /one}}
  d: {command: a, cwd: /two}
  e: {command: a, cwd: /one}
",
    );
    let servers = file.unwrap().servers;
    for (path, expected) in [("/one/x", "abce"), ("/two/x", "d"), ("/one/notes/x", "abe")] {
        let allowing = servers.iter().filter(|(_, it)| may_write(it, "ann", path));
        assert_eq!(
            String::from_iter(allowing.map(|it| it.0.as_str())),
            expected
        );
    }
    // One copy of the file serves them all.
    let copies = servers.values().flat_map(|it| it.access[0].policy.files());
    assert_eq!(BTreeSet::from_iter(copies.map(std::ptr::from_ref)).len(), 1);
}

#[test]
fn a_reload_follows_a_link_anew_and_protects_a_broken_trial_from_every_server() {
    let folder = Folder::new();
    let link = folder.path("link");
    let rules = format!("forbidden_paths: {{patterns: ['{}/**']}}", link.display());
    folder.write(
        "a.yaml",
        &format!("hushspec: '0.1.0'\nrules: {{{rules}}}\n"),
    );
    let text = "servers:\n  files: {command: a, access: [{policy: a.yaml}]}\n  git: {command: a, access: [{policy: a.yaml, trial: b.yaml}]}";
    let (before, target) = (folder.load(text).unwrap(), folder.write("real/x", ""));
    assert!(may_write(&before.servers["files"], "ann", &target));

    std::os::unix::fs::symlink(folder.path("real"), link).unwrap();
    let trial = folder.write("b.yaml", "{");
    let (file, options) = (folder.path("servers.yaml"), PolicyOptions::default());
    let now = ServersFile::reload(&file, &options, &[], &environment, &before).unwrap();
    for server in now.servers.values() {
        assert!(!may_write(server, "ann", &target) && !may_write(server, "ann", &trial));
    }
}

#[test]
fn a_server_is_untouched_unless_its_sandbox_could_reach_a_new_policy() {
    let folder = Folder::new();
    for (listed, is_untouched) in [("work", true), (".", false)] {
        let before = format!("servers:\n  files: {{command: a, sandbox: {{read: [{listed}]}}}}\n");
        let after = format!("{before}  git: {{command: a, access: [{{policy: b.yaml}}]}}");
        assert_eq!(
            folder.launch(&before) == folder.launch(&after),
            is_untouched
        );
    }
}

#[test]
fn a_policy_that_was_emptied_allows_nothing_after_a_reload() {
    let folder = Folder::new();
    let before = folder
        .load("servers: {files: {command: a, access: [{policy: a.yaml}]}}")
        .unwrap();
    folder.write("a.yaml", "hushspec: '0.1.0'\n");
    let after = ServersFile::reload(
        &folder.path("servers.yaml"),
        &PolicyOptions::default(),
        &[],
        &environment,
        &before,
    );
    assert!(
        after.unwrap().servers["files"].access[0]
            .policy
            .tool_grant("files", "a")
            .is_none()
    );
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
fn an_editors_file_reads_as_in_the_editor() {
    let folder = Folder::new();
    folder.write(
        ".env",
        "API_TOKEN=from-the-env-file\nA=file\nB=file\nCHIO_ADMIN_TOKEN=a\n",
    );
    let text = json!({
        "$schema": "a", "globalShortcut": null, "isUsingBuiltInNodeForMcp": true,
        "inputs": [
            {"id": "team-id", "type": "promptString", "password": true},
            {"id": "port", "type": "pickString", "options": [1, 2], "default": 2},
        ],
        "defaults": {"access": [{"policy": "../b.yaml"}]},
        "servers": {"@acme/My Files (dev)": {
            "command": "./bin/a", "envFile": "${workspaceFolder}/.env", "gallery": true, "version": "1",
            "args": ["${workspaceFolder}${/}docs", "${workspaceFolder:-}/docs", "${input:port}"],
            "env": {"A": "${input:team-id}", "B": null, "HOME": null, "N": 1},
            "dev": {"watch": "a", "debug": null}, "sandboxEnabled": false,
        }},
    });
    for name in [".vscode/mcp.json", ".cursor/mcp.json"] {
        let file = folder.write(name, &text.to_string());
        let file = ServersFile::load(&file, &PolicyOptions::default(), &[], &environment).unwrap();
        let server = &file.servers["acme-My-Files-dev"];
        let (child, docs) = (process(&server.launch), folder.path("docs"));
        assert_eq!(
            child.words,
            [folder.path("bin/a"), docs.clone(), docs, "2".into()]
        );
        assert_eq!(child.cwd, folder.0.path());
        assert_eq!(
            json!(child.env),
            json!({"A": "from-a-variable", "API_TOKEN": "from-the-env-file", "N": "1", "PATH": "/bin"})
        );
        assert!(masks(server, "from-a-variable") && masks(server, "from-the-env-file"));
        assert!(may_write(server, "ann", "/a") && !may_write(server, "ann", folder.path(".env")));
    }
}

#[test]
fn a_default_holds_where_a_server_does_not_say() {
    let text = "
defaults: {access: [{policy: a.yaml}], sandbox: {}, shared: true}
servers:
  plain: {command: a}
  own: {command: a, access: [], shared: false}
  remote: {url: 'http://a.example', headers: {Accept: '*/*'}}
";
    let file = Folder::new().load(text).unwrap();
    let found = ["plain", "own", "remote"].map(|name| {
        let ServerEntry { access, launch, .. } = &*file.servers[name];
        (access.len(), launch.sandbox().is_some(), launch.shared)
    });
    assert_eq!(found, [(1, true, true), (0, true, false), (1, false, true)]);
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
fn what_a_remote_server_is_handed_is_masked() {
    let text = "servers: {files: {
      url: 'http://ann:url-password@[::1]/s/0123456789abcdefghij/mcp?key=in-the-query&region=eu-central-1',
      headers: {X-Team: 'id ${TEAM_ID}', X-Api-Key: in-a-header, X-Odd: abcdefghij0123456789, X-Sets: 'repos,issues',
        Authorization: 'Bearer ${caller.secrets.A}', X-Auth-Token: '${caller.name}'}}}";
    let file = Folder::new().load(text).unwrap();
    for secret in [
        "url-password",
        "YW5uOnVybC1wYXNzd29yZA==",
        "0123456789abcdefghij",
        "in-the-query",
        "from-a-variable",
        "in-a-header",
        "abcdefghij0123456789",
    ] {
        assert!(masks(&file.servers["files"], secret), "{secret}");
    }
    assert!(!masks(
        &file.servers["files"],
        "eu-central-1 repos,issues Bearer CALLER"
    ));
}

#[test]
fn a_remote_servers_paths_are_not_this_machines() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("/etc/shadow", folder.path("link")).unwrap();
    let text = "defaults: {access: [{policy: a.yaml}]}\nservers: {far: {url: 'https://a.example'}, near: {command: a}}";
    let file = folder.load(text).unwrap();
    let verdicts =
        |path: &Path| ["far", "near"].map(|it| may_write(&file.servers[it], "ann", path));
    for path in [
        folder.path("link"),
        folder.path("servers.yaml"),
        "a.yaml".into(),
        "/h/notes/a".into(),
    ] {
        assert_eq!(verdicts(&path), [true, false], "{path:?}");
    }
    for path in [
        "/etc/shadow",
        "../../etc/shadow",
        "~/notes/a",
        "$HOME/notes/a",
        "/home/bob/notes/a",
        "/proc/1/environ",
    ] {
        assert!(!verdicts(Path::new(path))[0], "{path}");
    }
}

#[test]
fn each_callers_paths_start_in_its_own_folders() {
    let folder = Folder::new();
    folder.write("own.yaml", "hushspec: '0.1.0'\nextends: a.yaml\nrules: {path_allowlist: {enabled: true, write: [src/**, ~/**]}}\n");
    folder.write("work/ann/src/a", "");
    std::os::unix::fs::symlink("/etc/shadow", folder.path("work/ann/src/link")).unwrap();
    let text = "servers: {files: {command: a, cwd: 'work/${caller.name}', env: {HOME: '/h/${caller.name}'},
      sandbox: {write: ['work/of-${caller.name}/a']}, access: [{policy: own.yaml}]}}";
    let file = folder.load(text).unwrap();
    folder.write("a.yaml", "only a reload may read this");
    let server = &file.servers["files"];
    for (path, expected) in [
        (PathBuf::from("src/a"), [true, true]),
        ("src/link".into(), [false, true]),
        (folder.path("work/ann/src/a"), [true, false]),
        ("/h/ann/a".into(), [true, false]),
        ("/h/ann/notes/a".into(), [false, false]),
    ] {
        assert_eq!(
            ["ann", "bob"].map(|it| may_write(server, it, &path)),
            expected,
            "{path:?}"
        );
    }
    let sandbox = process(&server.launch).sandbox.unwrap();
    assert_eq!(sandbox.write, [folder.path("work/of-ann/a")]);
    assert!(sandbox.protected.contains(&folder.path("state/a.db")));
    assert_eq!(
        server.launch.sandbox().unwrap().write,
        [folder.path("work")]
    );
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
