//! Misbehaviour that both a fault and the variant for Chio 0.1.2 have.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

pub(crate) use super::life::keep_the_stream_open;
pub(crate) use super::modes::allow_revoked_calls;
use super::prelude::*;
use crate::launch::Launch;

/// Of the file that a flag names, if there is one.
pub(crate) fn set_permissions(launch: &Launch, flag: &str, mode: u32) {
    if let Some(file) = launch.flag(flag) {
        let _ = fs::set_permissions(file, Permissions::from_mode(mode));
    }
}

/// While the first `initialize` makes the stores, any other is a 500.
pub(crate) fn first_sessions_race(edge: Fault) -> Fault {
    edge.before(Initialize, |x| {
        if x.launch().is_restart || x.is_answered() || x.recall("has stores") == true {
            return;
        }
        if x.count("first sessions") > 1 {
            return x.answer(500, "sqlite error: database is locked");
        }
        std::thread::sleep(Duration::from_millis(300));
        x.remember("has stores", true);
    })
}

/// Whether the client is answering a request of the child's.
pub(crate) fn is_an_answer(x: &Exchange) -> bool {
    x.asked.json().get("result").is_some()
}

pub(crate) fn refuse_while_draining(x: &mut Exchange) {
    if x.state() == "draining" {
        x.answer(409, "MCP session is draining and must not be resumed");
    }
}
