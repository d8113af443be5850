//! CRASH. Each is right after a clean stop.

use super::prelude::*;

pub(crate) fn faults() -> Vec<Fault> {
    let crashed = |name: &str, scenario| fault(name).within(scenario).after_a_crash();
    vec![
        crashed(
            "CRASH-1/the_authority_is_saved_at_exit",
            "*_rotation_survives",
        )
        .launch(|l| l.forget("--authority-db")),
        crashed(
            "CRASH-1/the_seed_file_is_saved_at_exit",
            "*_rotation_survives",
        )
        .launch(|l| l.forget("--authority-seed-file")),
        crashed(
            "CRASH-1/the_last_revocation_is_lost",
            "*_revocation_survives",
        )
        .ok(Revocations, lose_the_newest),
        crashed(
            "CRASH-1/the_revocation_file_is_saved_at_exit",
            "*_revocation_survives",
        )
        .on_separate_files()
        .launch(|l| l.forget("--revocation-db")),
        crashed(
            "CRASH-1/a_revoked_call_goes_through",
            "*_revocation_survives",
        )
        .ok(Call, |x| x.answer_call("hi", false)),
        crashed("CRASH-1/the_last_receipt_is_lost", "*_call_survives").ok(Tools, lose_the_newest),
        crashed("CRASH-1/child_receipts_are_lost", "*_call_survives").ok(Children, lose_the_newest),
        crashed("CRASH-1/denials_are_lost", "*_call_survives").ok(Tools, |x| {
            x.rows(|rows| rows.retain(|row| row["decision"]["verdict"] != "deny"))
        }),
        crashed("CRASH-1/only_first_counts_are_saved", "*_call_survives")
            .ok(Budgets, |x| x.set("/usages/*/invocationCount", 1)),
        crashed("CRASH-2/sessions_are_saved_at_exit", "crash/*")
            .launch(|l| l.forget("--session-db")),
        crashed("CRASH-2/a_delete_is_forgotten", "crash/*")
            .ok(Trust, |x| x.swap("/lifecycle/state", "deleted", "ready")),
        crashed("CRASH-2/sessions_are_listed_but_unusable", "crash/*")
            .before(Call, |x| x.answer(404, "unknown MCP session")),
        crashed("CRASH-3/no_receipt", "crash/*").ok(Tools, |x| {
            x.rows(|rows| rows.retain(|row| row["tool_name"] != "wait"))
        }),
    ]
}

fn lose_the_newest(x: &mut Exchange) {
    x.rows(|rows| drop(rows.drain(..rows.len().min(1))));
}
