use super::*;
use crate::Folders;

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

/// The calls that a policy for `$DIR/w` allows, for a server that is started so.
fn allowed(working: &str, command: &str, has_roots: bool, calls: &[(&str, Value)]) -> Vec<bool> {
    let folder = Folder::new();
    folder.write("w/a", "");
    folder.write("other/a", "");
    folder.link("w/out", "../other");
    let rules = "forbidden_paths: {}\n  path_allowlist: {enabled: true, read: [$DIR/w/**], write: [$DIR/w/**]}";
    let policy = folder.load(&hushspec(rules)).unwrap();
    let words = Vec::from_iter(folder.fill_in(command).split(' ').map(Into::into));
    let folders = match working {
        "remote" => Folders::remote(),
        _ => Folders::new(Some(&folder.path("home")), &folder.path(working)).serving(&words),
    };
    let policy = policy
        .in_folders(folders.with_client_roots(has_roots))
        .unwrap();
    let is_allowed = |(tool, arguments): &(&str, Value)| {
        policy.judge(tool, &raw(arguments.clone())) == Verdict::Allow
    };
    calls.iter().map(is_allowed).collect()
}

#[test]
fn a_relative_path_must_be_allowed_wherever_the_server_may_start_it() {
    let calls = ["a", ".", "./new/b", "../w/a", "../other/a", "out/a", ".env"]
        .map(|path| ("read_file", json!({"path": path})));
    for (working, command, has_roots, starts_inside) in [
        ("w", "server", false, true),
        ("w", "server .", false, true),
        ("w", "server", true, false),
        ("w", "server $DIR/other", false, false),
        ("w", "server --root=$DIR/other", false, false),
        ("other", "server $DIR/w", false, false),
        ("other", "server mcp-server-filesystem $DIR/w", false, false),
        (
            "other",
            "npx -y @modelcontextprotocol/server-filesystem@1.2 $DIR/w",
            false,
            true,
        ),
        (
            "other",
            "node /m/@modelcontextprotocol/server-filesystem/dist/index.js ../w",
            false,
            true,
        ),
        (
            "home",
            "mcp-server-filesystem $DIR/w $DIR/other",
            false,
            true,
        ),
        ("w", "mcp-server-filesystem $DIR/other $DIR/w", false, false),
        (
            "w",
            "mcp-server-filesystem $DIR/missing $DIR/other",
            false,
            false,
        ),
        ("w", "mcp-server-filesystem $DIR/w", true, false),
        (
            "other",
            "uvx mcp-server-git --repository $DIR/w",
            false,
            false,
        ),
        ("remote", "", false, false),
    ] {
        let found = allowed(working, command, has_roots, &calls);
        assert_eq!(found[..3], [starts_inside; 3], "{command} in {working}");
        assert!(found[3] || !starts_inside, "{command} in {working}");
        assert_eq!(found[4..], [false; 3], "{command} in {working}");
    }
}

#[test]
fn a_name_is_not_taken_for_a_forbidden_one_elsewhere_if_its_start_is_known() {
    let add = |repository: &str, file: &str| {
        ("git_add", json!({"repo_path": repository, "files": [file]}))
    };
    let calls = [
        add(".", "policy.yaml"),
        add(".", ".docker/Dockerfile"),
        add("$TMPDIR", "a"),
        add("~ann", "a"),
    ];
    assert_eq!(
        allowed("w", "python3 -m mcp_server_git", false, &calls),
        [true, true, false, false]
    );
    assert_eq!(allowed("w", "server", false, &calls), [false; 4]);
}

#[test]
fn a_path_in_the_git_servers_diff_starts_only_in_a_repository() {
    let folder = Folder::new();
    let rules = hushspec("forbidden_paths: {patterns: [$DIR/vault/**]}");
    let folders = Folders::new(None, &folder.path("w")).serving(&["mcp-server-git".into()]);
    let policy = folder.load(&rules).unwrap().in_folders(folders).unwrap();
    let is_masked = |name| {
        let diff = raw(json!(format!("--- a/{name}\n+++ b/{name}\n+a")));
        policy.mask_secrets(&diff, &Default::default()).is_some()
    };
    let names = ["vault/a", "policy.yaml", ".env"];
    assert_eq!(names.map(is_masked), [false, false, true]);
    folder.write(".git/HEAD", "");
    assert_eq!(names.map(is_masked), [true; 3]);
}
