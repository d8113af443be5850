//! `backup`.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;

use crate::support::load::Load;
use crate::support::plane::CONTROL_TOKEN;
use crate::support::stored::{chain, verdicts};
use crate::support::{Plane, Setup, Shell};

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

    let restored = Setup::new()
        .flag("--state-dir", folder.display())
        .start()
        .await;
    let receipts = chain(&folder.join("receipts.db"), "tool");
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
    assert_eq!(load.call(&session.at(&restored)).await, Some(true));
}

#[tokio::test]
async fn a_plane_and_its_edge_each_back_up_their_own_files() {
    let plane = Plane::new().await;
    let edge = Setup::new().forwarding_to(&plane.url).start().await;
    let (session, load) = (edge.open().await, Load::default());
    load.call(&session).await;
    let [of_plane, of_edge] = ["plane", "edge"].map(|name| edge.setup.path(name));
    Shell::new(&plane.url, CONTROL_TOKEN)
        .ok(&format!("backup {}", of_plane.display()))
        .await;
    edge.shell()
        .ok(&format!("backup {}", of_edge.display()))
        .await;

    let plane = Plane::in_folder(&of_plane).await;
    let restored = Setup::new()
        .flag("--state-dir", of_edge.display())
        .forwarding_to(&plane.url)
        .start()
        .await;
    assert_eq!(load.call(&session.at(&restored)).await, Some(true));
    assert_eq!(chain(&of_plane.join("receipts.db"), "tool").len(), 2);
}
