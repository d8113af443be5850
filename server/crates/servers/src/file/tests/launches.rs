//! How an entry, in any client's dialect, becomes a launch.

use super::*;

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
