//! Rules that hold with a static token, a child for each session and `--session-db`, and are
//! broken in one other mode.

use super::enforce::{
    allow_sampling, grant, hands_on, ignores_the_origin, needs_no_bearer, stretch_the_ttl,
};
use super::prelude::*;

pub(crate) fn faults() -> Vec<Fault> {
    let oauth = oauth().into_iter().map(Fault::under_oauth);
    let shared = shared().into_iter().map(Fault::on_a_shared_child);
    let files = files().into_iter().map(Fault::on_separate_files);
    let forwarded = forwarded().into_iter().map(Fault::when_forwarding);
    oauth.chain(shared).chain(files).chain(forwarded).collect()
}

fn oauth() -> Vec<Fault> {
    vec![
        fault("GATE-7/no_origin_check_under_oauth")
            .before(PAIRS, |x| drop(x.sent.headers.remove("origin"))),
        fault("GATE-3/lower_case_under_oauth").before(Health, |x| {
            if x.header("authorization") == Some(format!("bearer {}", x.launch().admin_token())) {
                x.authorize();
            }
        }),
        fault("GATE-12/no_limit_under_oauth").launch(|l| l.set("--mcp-rate-limit", "100000")),
        ignores_the_origin("ENFORCE-2/no_origin_check_under_oauth", |_| true),
        needs_no_bearer("ENFORCE-1/the_session_id_will_do_under_oauth", |x| {
            x.route == Call
        }),
        fault("ENFORCE-6/the_admin_token_under_oauth")
            .launch(hands_on("CHIO_ADMIN_TOKEN", "CHIO_ADMIN_TOKEN")),
        fault("SESSION-5/no_origin_under_oauth")
            .ok(Sessions, |x| x.remove("/*/*/authContext/origin")),
        fault("FORMAT-6/not_resumed_under_oauth")
            .after_a_restart()
            .launch(|l| l.forget("--session-db")),
        fault("FORMAT-1/resumable_while_draining_under_oauth")
            .within("life/drain_*")
            .ok(Drain, |x| x.set("/lifecycle/reconnect/resumable", true)),
    ]
}

fn shared() -> Vec<Fault> {
    vec![
        fault("REVOKE-6/ignored_on_a_shared_child").ok(Call, allow_revoked_calls),
        fault("ENFORCE-3/all_is_granted_on_a_shared_child").launch(grant("*")),
        fault("ENFORCE-5/allowed_on_a_shared_child").launch(allow_sampling),
        fault("RECEIPT-2/none_on_a_shared_child").ok(Children, |x| x.rows(Vec::clear)),
        fault("BUDGET-1/one_count_on_a_shared_child")
            .ok(Budgets, |x| x.rows(|rows| rows.truncate(1))),
        fault("SESSION-6/never_active_on_a_shared_child")
            .ok(Trust, |x| x.set("/ownership/requestStreamActive", false)),
        fault("LIFE-12/a_shutdown_ends_the_shared_child")
            .ok(Shutdown, |x| x.remember("ended", true))
            .ok(Call, |x| {
                if x.recall("ended") == true {
                    x.answer_call("broken pipe", true);
                }
            }),
    ]
}

fn files() -> Vec<Fault> {
    vec![
        fault("REVOKE-6/the_revocation_file_is_not_read").ok(Call, allow_revoked_calls),
        fault("REVOKE-11/the_file_lists_oldest_first")
            .ok(Revocations, |x| x.rows(|rows| rows.reverse())),
        fault("LIMIT-2/zero_is_zero_in_the_revocation_file")
            .within("a_short_list_*")
            .ok(Revocations, |x| {
                if x.limit() == Some(0) {
                    x.rows(Vec::clear);
                }
            }),
        fault("ENFORCE-4/no_ttl_with_admission_off").launch(stretch_the_ttl(3000)),
        fault("SESSION-9/forgotten_with_admission_off")
            .after_a_restart()
            .launch(|l| l.forget("--session-db")),
    ]
}

fn forwarded() -> Vec<Fault> {
    vec![
        fault("GATE-1/the_plane_is_left_to_ask").before(Budgets, |x| x.authorize()),
        fault("ENFORCE-3/all_is_granted_when_forwarding").launch(grant("*")),
        fault("RECEIPT-10/denials_are_not_sent").ok(Tools, |x| {
            x.rows(|rows| rows.retain(|row| row["decision"]["verdict"] != "deny"))
        }),
        fault("RECEIPT-5/the_query_is_passed_on_whole").before(Tools, |x| {
            if let Some(name) = x.param("toolName") {
                x.set_param("tool_name", name);
            }
        }),
        fault("LIFE-12/a_delete_revokes_at_the_plane")
            .on(204, Delete, |x| drop(x.ask(RevokeTrust))),
        fault("START-11/the_control_variable_wins")
            .when(|l| l.env.contains_key("CHIO_CONTROL_TOKEN"))
            .launch(|l| l.unset("--control-token")),
    ]
}

pub(crate) fn allow_revoked_calls(x: &mut Exchange) {
    if x.json["result"]["isError"] == true && x.text.contains("revoked") {
        x.answer_call("hi", false);
    }
}
