//! The scripts that build each format from the one before. A new database runs them all.
//! A released script is never edited: `released.sha256` pins it.

use crate::role::Role::{self, *};

/// Any change to a table, or to the JSON inside one, needs a new version.
pub(crate) const FORMAT_VERSION: i64 = 4;

/// The path of a script, and its text.
type Script = (&'static str, &'static str);

macro_rules! script {
    ($path:literal) => {
        ($path, include_str!($path))
    };
}

/// One script for each version. Each updates `chio_format` itself.
pub(crate) const POSTGRES: [Script; FORMAT_VERSION as usize] = [
    script!("postgres/V1__tables.sql"),
    script!("postgres/V2__chains_and_retention.sql"),
    script!("postgres/V3__callers_and_witnesses.sql"),
    script!("postgres/V4__tool_definitions.sql"),
];

const WITH_RECEIPTS: &[Role] = &[Receipts, PlaneReceipts, Plane];
const WITH_RECEIVED: &[Role] = &[PlaneReceipts, Plane];
const WITH_CHAINS: &[Role] = &[Receipts, Sessions, PlaneReceipts, Plane];
const WITH_REVOCATIONS: &[Role] = &[Sessions, Revocations, PlaneState, Plane];
const WITH_BUDGETS: &[Role] = &[Sessions, Budgets, PlaneState, Plane];
const WITH_IDENTITY: &[Role] = &[Revocations, PlaneState, Plane];

/// In the order in which they run: the version, the script, and the files that it applies to.
const SQLITE: &[(i32, Script, &[Role])] = &[
    (1, script!("sqlite/1_authority.sql"), &[Authority, Plane]),
    (1, script!("sqlite/1_receipts.sql"), WITH_RECEIPTS),
    (1, script!("sqlite/1_received.sql"), WITH_RECEIVED),
    (1, script!("sqlite/1_sessions.sql"), &[Sessions]),
    (1, script!("sqlite/1_journal.sql"), &[Receipts, Sessions]),
    (1, script!("sqlite/1_revocations.sql"), WITH_REVOCATIONS),
    (1, script!("sqlite/1_budgets.sql"), WITH_BUDGETS),
    (2, script!("sqlite/2_drop_index.sql"), WITH_RECEIPTS),
    (2, script!("sqlite/2_outbox.sql"), &[Sessions]),
    (2, script!("sqlite/2_every_file.sql"), &Role::ALL),
    (2, script!("sqlite/2_receipts.sql"), WITH_RECEIPTS),
    (2, script!("sqlite/2_heads.sql"), WITH_CHAINS),
    (2, script!("sqlite/2_recent_usages.sql"), &[Receipts]),
    (2, script!("sqlite/2_received.sql"), WITH_RECEIVED),
    (3, script!("sqlite/3_callers.sql"), WITH_REVOCATIONS),
    (3, script!("sqlite/3_known_plane.sql"), &[Sessions]),
    (3, script!("sqlite/3_witnesses.sql"), WITH_IDENTITY),
    (
        4,
        script!("sqlite/4_tool_definitions.sql"),
        WITH_REVOCATIONS,
    ),
    (4, script!("sqlite/4_policy_texts.sql"), WITH_RECEIPTS),
    (4, script!("sqlite/4_configuration.sql"), &[Receipts]),
    (4, script!("sqlite/4_log_start.sql"), &[Receipts, Sessions]),
    (4, script!("sqlite/4_recent_usages.sql"), &[Receipts]),
];

/// The statements that bring an SQLite file from version `from` up to date. A new file has version 0.
pub(crate) fn for_sqlite(role: Role, from: i32) -> String {
    let is_due = |step: &&(i32, Script, &[Role])| step.0 > from && step.2.contains(&role);
    let scripts = String::from_iter(SQLITE.iter().filter(is_due).map(|(_, (_, text), _)| *text));
    let id = role.application_id();
    format!("{scripts} PRAGMA application_id = {id}; PRAGMA user_version = {FORMAT_VERSION}")
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    #[test]
    fn no_released_script_has_changed() {
        let sqlite = super::SQLITE.iter().map(|(_, script, _)| *script);
        let mut scripts = Vec::from_iter(sqlite.chain(super::POSTGRES));
        scripts.sort_unstable();
        let mut pinned = include_str!("released.sha256").lines();
        for (path, text) in scripts {
            let line = format!("{}  {path}", hex::encode(Sha256::digest(text)));
            assert_eq!(pinned.next(), Some(line.as_str()));
        }
        assert_eq!(pinned.next(), None);
    }
}
