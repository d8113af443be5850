use serde_json::json;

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
            ("read_file", json!({"path": "$DIR/w/inside"}), None),
            ("write_file", json!({"path": "$DIR/w/new/deep/file"}), None),
            ("read_file", json!({"path": "$DIR/w/innocent"}), FORBIDDEN),
            ("read_file", json!({"path": "$DIR/w/out/a"}), NOT_READABLE),
            (
                "read_file",
                json!({"path": "$DIR/w/out/../a"}),
                NOT_READABLE,
            ),
            (
                "read_file",
                json!({"path": "$DIR/w/missing/../out/a"}),
                NOT_READABLE,
            ),
            (
                "write_file",
                json!({"path": "$DIR/w/dangling"}),
                NOT_WRITABLE,
            ),
            (
                "read_file",
                json!({"path": "$DIR/w/circle"}),
                Some("too many links"),
            ),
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
            ("read_file", json!({"path": "$DIR/state/receipts.db"}), OWN),
            (
                "read_file",
                json!({"path": "$DIR/state/receipts.db-wal"}),
                OWN,
            ),
            (
                "read_file",
                json!({"path": "$DIR/shortcut/receipts.db-shm"}),
                OWN,
            ),
            ("read_file", json!({"path": "state/receipts.db"}), OWN),
            ("write_file", json!({"path": "$DIR/policy.yaml"}), OWN),
            (
                "bash",
                json!({"command": "sqlite3 $DIR/state/receipts.db .dump"}),
                OWN,
            ),
            (
                "move_file",
                json!({"source": "$DIR/state", "destination": "$DIR/b"}),
                OWN,
            ),
            (
                "move_file",
                json!({"source": "state", "destination": "b"}),
                OWN,
            ),
            ("delete_directory", json!({"path": "$DIR"}), OWN),
            ("grep", json!({"path": "$DIR", "pattern": "a"}), OWN),
            (
                "read_file",
                json!({"path": "/proc/self/environ"}),
                Some("/proc"),
            ),
            (
                "read_file",
                json!({"path": "$DIR/process/environ"}),
                Some("/proc"),
            ),
            ("list_directory", json!({"path": "$DIR"}), None),
            (
                "read_file",
                json!({"path": "$DIR/state/receipts.db.md"}),
                None,
            ),
            ("read_file", json!({"path": "proc/macros.rs"}), None),
            ("read_file", json!({"path": "/process"}), None),
            (
                "move_file",
                json!({"source": "$DIR/a", "destination": "$DIR/b"}),
                None,
            ),
            ("upload", json!({"file": "QUJD/".repeat(20_000)}), None),
        ],
    );
}
