//! `backup`.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use rustix::process::{Resource, Signal, getrlimit, prlimit};

use super::verify::{advised_flags, verify};
use crate::support::Setup;
use crate::support::load::Load;
use crate::support::stored::{chain, verdicts};

#[tokio::test]
async fn a_backup_under_load_is_a_state_folder_with_all_that_was_answered_before_it() {
    let edge = Setup::new().start().await;
    let (session, load, done) = (edge.open().await, Load::default(), Cell::new(false));
    let folder = edge.setup.path("backups/first");
    let line = format!("backup {}", folder.display());
    let callers = join_all((0..4).map(async |_| {
        while !done.get() {
            assert_eq!(load.call(&session).await, Some(true));
        }
    }));
    let backup = async {
        load.wait_for_more(20).await;
        let answered = load.answered();
        edge.shell().ok(&line).await;
        done.set(true);
        answered
    };
    let (_, answered) = tokio::join!(callers, backup);
    let modes = folder
        .read_dir()
        .unwrap()
        .map(Result::unwrap)
        .filter(|file| file.file_name() != "chio-backup.txt")
        .map(|file| file.metadata().unwrap().permissions().mode() & 0o777);
    assert!(folder.join("chio-backup.txt").exists());
    assert_eq!(Vec::from_iter(modes), [0o600; 3]);
    edge.shell().run(&line).await.ended(1, &["it is not empty"]);

    let receipts = chain(&folder.join("receipts.db"), "tool");
    let restored = Setup::new()
        .flag("--state-dir", folder.display())
        .start()
        .await;
    let allowed = verdicts(&receipts)
        .into_iter()
        .filter(|verdict| *verdict == "allow");
    assert!(allowed.count() >= answered);
    let usage = &restored.get("/admin/budgets").await["usages"][0];
    assert!(usage["invocationCount"].as_u64().unwrap() >= receipts.len() as u64);
    assert_eq!(
        restored.get("/admin/authority").await,
        edge.get("/admin/authority").await
    );
    assert_eq!(restored.state_of(&session).await, "closed");
    assert_eq!(restored.client().knock().await.0, 503);
    let note = restored
        .get("/admin/ext/receipts/operators?operation=restore_edge")
        .await;
    let ended = &note["receipts"][0]["receipt"]["action"]["parameters"]["ended_chains"]["tools"][0];
    assert_eq!(ended["id"], receipts.last().unwrap()["id"]);

    // A second start is no second restore.
    restored.post("/admin/ext/undrain").await;
    let restored = restored.restart(Signal::KILL).await;
    assert_eq!(load.call(&restored.open().await).await, Some(true));
    assert_ne!(
        restored.tool_receipts().await[0]["kernel_key"],
        ended["signer"]
    );
    for line in [
        "receipts export",
        "receipts export --operators",
        "receipts export --after 5",
    ] {
        let export = restored.shell().run(line).await.succeeded();
        assert!(!advised_flags(&export).contains("--allow-gaps"));
        verify(&export.stdout, advised_flags(&export))
            .await
            .succeeded();
    }
}

#[tokio::test]
async fn a_folder_can_be_used_again_after_a_backup_has_failed_or_was_killed() {
    let edge = Setup::new().start().await;
    let (folder, pid) = (edge.setup.path("copy"), Some(edge.pid()));
    let (line, mut limit) = (
        format!("backup {}", folder.display()),
        getrlimit(Resource::Fsize),
    );
    limit.current = Some(30_000);
    let before = prlimit(pid, Resource::Fsize, limit).unwrap();
    edge.shell().run(&line).await.ended(1, &[]);
    prlimit(pid, Resource::Fsize, before).unwrap();
    assert_eq!(folder.read_dir().unwrap().count(), 0);

    std::fs::create_dir(folder.join("incomplete-a")).unwrap();
    std::fs::write(folder.join("chio-backup.txt"), "").unwrap();
    edge.shell().ok(&line).await;
    assert_eq!(folder.read_dir().unwrap().count(), 4);
}
