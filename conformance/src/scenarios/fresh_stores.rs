//! What an edge does while it makes its stores.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::future::try_join_all;

use super::prelude::*;

const FOR_OTHERS: u32 = 0o044;

pub(super) mod start {
    use super::*;

    scenarios! {
        "start",
        /// Start one edge on an `--authority-db` and one on an `--authority-seed-file`, neither of which exists yet.
        /// After a first session, and after a rotation, neither group nor others may read the file or its `-wal`.
        only_the_owner_can_read_the_key in PLAIN: [START_13],
    }
}

pub(super) mod session {
    use super::*;

    scenarios! {
        "session",
        /// Send a fresh edge eight `initialize` requests at the same time. Each must open a session of its own.
        first_sessions_at_the_same_time_all_open in EVERY_MODE: [SESSION_11],
    }
}

fn permissions(file: impl AsRef<Path>) -> Option<u32> {
    Some(fs::metadata(file).ok()?.permissions().mode() & 0o777)
}

async fn only_the_owner_can_read_the_key(cx: &Context) -> Result<()> {
    for store in [Store::Authority, Store::Seed] {
        let launch = cx.edge_without_stores().store(store);
        let check = |when: &str| {
            let file = launch.path(store).display().to_string();
            ensure!(
                permissions(&file).is_some(),
                "{} names no file {when}",
                store.flag()
            );
            for (suffix, name) in [("", "file"), ("-wal", "-wal file")] {
                let mode = permissions(format!("{file}{suffix}")).unwrap_or_default();
                let subject = format!("the {name} of {}, {when}", store.flag());
                let (holds, actual) = (mode & FOR_OTHERS == 0, format!("mode {mode:04o}"));
                cx.claim(
                    START_13,
                    &subject,
                    holds,
                    "only its owner can read it",
                    &actual,
                );
            }
            anyhow::Ok(())
        };
        let edge = launch.start().await?;
        edge.mcp_client().initialize().await?;
        check("after the first session")?;
        edge.set_up(Rotate).await?;
        check("after a rotation")?;
        if permissions(launch.write("plain", "")?).is_some_and(|mode| mode & FOR_OTHERS == 0) {
            cx.note("the umask keeps every file private, so START-13 shows little".to_owned());
        }
    }
    Ok(())
}

async fn first_sessions_at_the_same_time_all_open(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let clients: [Session; 8] = std::array::from_fn(|_| edge.mcp_client());
    let replies = try_join_all(clients.iter().map(Session::send_initialize_at_once)).await?;
    let mut ids = Vec::new();
    for reply in &replies {
        let id = reply.header("mcp-session-id");
        let is_open = reply.is(200) && reply.at("/result").is_object() && id.is_some();
        let is_own = is_open && !ids.contains(&id);
        // One wording for every way to lose the race, so that a baseline can name it.
        let lost = "none, or that of another client";
        cx.check(SESSION_11, reply)
            .that("session", is_own, "one of its own", lost);
        if !is_own {
            break;
        }
        ids.push(id);
    }
    Ok(())
}
