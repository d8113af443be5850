//! A disk that is really full: a small tmpfs, in a mount namespace of its own.

use std::process::Command;

use serde_json::json;

use crate::stored_sample::{lasting, restore, sample};
use crate::support::stored::query;
use crate::support::{Edge, PATIENCE, Setup, until};

/// Runs `script` with a disk of so many KiB on `state`. The edge's command is `"$@"`.
fn on_a_small_disk(setup: &Setup, kibibytes: u32, script: &str) -> Command {
    let script =
        format!("mkdir -p state && mount -t tmpfs -o size={kibibytes}k small state && {script}");
    let (edge, mut command) = (setup.command(), Command::new("unshare"));
    command.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
    command.arg(edge.get_program()).args(edge.get_args());
    command.current_dir(setup.path(""));
    command
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_full_disk_can_be_pruned_again_and_again() {
    let setup = Setup::new();
    let edge = Edge::start(on_a_small_disk(&setup, 12_000, r#"exec "$@""#), setup).await;
    let (session, arguments) = (edge.open().await, json!({"text": "a b ".repeat(5000)}));
    let is_served = async || session.call("echo", arguments.clone()).await["isError"].is_null();
    for _ in 0..3 {
        until("the disk is full", async || !is_served().await).await;
        let body = json!({"before": 9_999_999_999_u64});
        until("it is pruned", async || {
            let prune = edge
                .admin(reqwest::Method::POST, "/admin/ext/prune")
                .json(&body);
            let (status, text) = crate::support::outcome(prune).await;
            assert_eq!(status, 200, "{text}");
            text.contains(r#""more":false"#)
        })
        .await;
        for _ in 0..20 {
            assert!(is_served().await);
        }
    }
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_migration_that_meets_a_full_disk_leaves_files_of_one_format() {
    let mut outcomes = Vec::new();
    for kibibytes in (700..2600).step_by(150) {
        let setup = lasting();
        restore(&sample("v1").join("edge"), &setup.path("old"));
        let script = r#"cp old/* state && { timeout 2 "$@"; cp -r state after; }"#;
        let command = on_a_small_disk(&setup, kibibytes, script);
        assert_cmd::Command::from_std(command)
            .timeout(PATIENCE)
            .assert()
            .success();
        let version = |name| {
            query(
                &setup.path("after").join(name),
                "SELECT '' || user_version FROM pragma_user_version",
            )
        };
        let versions = ["authority.db", "receipts.db", "sessions.db"].map(version);
        assert!(
            versions.iter().all(|it| *it == versions[0]),
            "{versions:?} with {kibibytes} KiB"
        );
        outcomes.push(versions[0].concat());
    }
    outcomes.dedup();
    assert_eq!(outcomes, ["1", "4"]);
}
