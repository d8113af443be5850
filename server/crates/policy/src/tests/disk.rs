use super::*;

#[test]
fn links_are_followed() {
    let folder = Folder::new();
    folder.write("real/a.txt", "");
    folder.write("outside/deep/.env", "");
    folder.link("w", "real");
    folder.link("real/inside", "a.txt");
    folder.link("real/out", "$DIR/outside/deep");
    folder.link("real/innocent", "../outside/deep/.env");
    folder.link("real/dangling", "../outside/new");
    folder.link("real/circle", "circle");
    let rules = "forbidden_paths: {}\n  path_allowlist: {enabled: true, read: [$DIR/w/**], write: [$DIR/w/**]}";
    folder.expect(
        &hushspec(rules),
        &[
            read("$DIR/w/inside", None),
            on_path("write_file", "$DIR/w/new/deep/file", None),
            read("$DIR/w/innocent", FORBIDDEN),
            read("$DIR/w/out/a", NOT_READABLE),
            read("$DIR/w/out/../a", NOT_READABLE),
            read("$DIR/w/missing/../out/a", NOT_READABLE),
            on_path("write_file", "$DIR/w/dangling", NOT_WRITABLE),
            read("$DIR/w/circle", Some("too many links")),
        ],
    );
}

#[test]
fn the_edges_own_files_are_forbidden_whatever_the_policy_says() {
    let folder = Folder::new();
    folder.link("shortcut", "state");
    folder.link("process", "/proc/self");
    folder.expect(
        &hushspec("forbidden_paths: {exceptions: ['**']}"),
        &[
            read("$DIR/state/receipts.db", OWN),
            read("$DIR/state/receipts.db-wal", OWN),
            read("$DIR/shortcut/receipts.db-shm", OWN),
            read("state/receipts.db", OWN),
            on_path("write_file", "$DIR/policy.yaml", OWN),
            bash("sqlite3 $DIR/state/receipts.db .dump", OWN),
            moved("$DIR/state", "$DIR/b", OWN),
            moved("state", "b", OWN),
            on_path("delete_directory", "$DIR", OWN),
            ("grep", json!({"path": "$DIR", "pattern": "a"}), OWN),
            read("/proc/self/environ", Some("/proc")),
            read("$DIR/process/environ", Some("/proc")),
            on_path("list_directory", "$DIR", None),
            read("$DIR/state/receipts.db.md", None),
            read("proc/macros.rs", None),
            read("/process", None),
            moved("$DIR/a", "$DIR/b", None),
            ("upload", json!({"file": "QUJD/".repeat(20_000)}), None),
        ],
    );
}

#[test]
fn a_forbidden_folder_covers_what_is_in_it_and_cannot_be_renamed_away() {
    let holds = Some("can hold forbidden paths");
    Folder::new().expect(
        &hushspec("forbidden_paths: {patterns: [/p/priv, keys, app/secrets/**, '**/.docker/config.json', '**/.git/**', /q/*]}"),
        &[
            read("/p/priv/db/a.txt", FORBIDDEN),
            read("/p/a/keys/b", FORBIDDEN),
            read("/p/private/a.txt", None),
            read("/q/a/b", None),
            moved("/p/app", "/p/other", holds),
            moved("/p/.docker", "/p/other", holds),
            moved("/p/other", "/p/.docker", holds),
            moved("/p/app/a.txt", "/p/.docker/b.txt", None),
            write("/p/x/HEAD", "", Some("makes a git folder")),
            moved("/p/x/a", "/p/x/HEAD", Some("makes a git folder")),
            write("/p/x/AHEAD", "", None),
            ("git_show", json!({"repo_path": "/p/x", "revision": "HEAD"}), None),
        ],
    );
}

#[test]
fn a_backup_is_as_forbidden_as_the_stores() {
    let folder = Folder::new();
    folder.write("copy/chio-backup.txt", "");
    let names = ["receipts.db", "authority.seed", "chio-backup.txt"];
    let mut cases = Vec::from(names.map(|name| read(&format!("$DIR/copy/{name}"), OWN)));
    cases.push(read("$DIR/shop/receipts.db", None));
    folder.expect("{}", &cases);
}

#[test]
fn a_relative_path_follows_links_from_the_folders_on_the_servers_command_line() {
    let folder = Folder::new();
    folder.write("project/.env", "");
    folder.link("project/settings", ".env");
    let file = folder.write("policy.yaml", "guards: {forbidden_path: {}}");
    let command = ["server".into(), folder.path("project").into()];
    let surroundings = Surroundings::inherited(&command, Vec::new());
    let policy = Policy::load(
        std::slice::from_ref(&file),
        &PolicyOptions::default(),
        &surroundings,
    )
    .unwrap();
    let is_allowed =
        |path| policy.judge("read_file", &raw(json!({"path": path}))) == Verdict::Allow;
    assert_eq!(["settings", "readme"].map(is_allowed), [false, true]);
}
