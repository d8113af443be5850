//! Which rule and policy a caller gets, and which folders that policy knows.

use super::*;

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
