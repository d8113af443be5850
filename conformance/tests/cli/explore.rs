//! `explore`, against the reference server and the saboteur.

use std::process::Command;

use regex::Regex;

use crate::printed::expect;
use crate::support::{server, suite};

fn explore(flags: &[&str]) -> Command {
    let mut command = Command::new(suite());
    command.args(["explore", "--patience", "4"]).args(flags);
    command
}

fn sabotaged(fault: &str, flags: &[&str]) -> Command {
    let mut command = explore(flags);
    command.args(["--pass-env", "SABOTEUR_FAULT", "--server"]);
    command.arg(server().with_file_name("examples/saboteur"));
    command.env("SABOTEUR_FAULT", fault);
    command
}

#[test]
fn the_reference_server_agrees_with_the_model() {
    let mut command = explore(&["--strict", "--seed", "0", "--cases", "10", "--server"]);
    expect(
        command.arg(server()),
        0,
        &["no disagreement (sequences: 10,"],
    );
}

#[test]
fn a_fault_that_needs_three_steps_is_shrunk_to_them_and_replayed() {
    let fault = "explore/a_draining_session_keeps_its_trust";
    let printed = expect(
        &mut sabotaged(fault, &["--clients", "1", "--seed", "0", "--cases", "20"]),
        1,
        &[
            "FAILED REVOKE-7 (MUST) at step 3",
            "revokes all of the session's",
        ],
    );
    let captured = |pattern: &str| {
        let found = Regex::new(pattern).unwrap().captures(&printed);
        found.unwrap_or_else(|| panic!("no {pattern} in:\n{printed}"))[1].to_owned()
    };
    let name = captured(r"1\. open (.)\n");
    let steps = format!("'open {name}, drain {name}, revoke-session {name}'");
    assert!(captured("rerun: (.*)").ends_with(&steps), "{printed}");
    let found_at: usize = captured(r"found at step (\d+)").parse().unwrap();
    assert!(found_at > 3, "nothing was left to shrink:\n{printed}");

    for command in [
        "rerun: (.*)",
        r"found at step \d+ of: (.* --seed \d+ --cases 1)\n",
    ] {
        let mut shell = Command::new("sh");
        shell.args(["-c", &captured(command)]);
        expect(shell.env("SABOTEUR_FAULT", fault), 1, &[&steps]);
    }
}

#[test]
fn a_race_is_found_and_shrunk_to_the_steps_that_collide() {
    let mut command = sabotaged(
        "REVOKE-2/racing_revocations_are_all_new",
        &["--seed", "0", "--cases", "50"],
    );
    let printed = expect(
        &mut command,
        1,
        &["FAILED REVOKE-2 (MUST) at step 2", "fits some order of"],
    );
    let race =
        Regex::new(r"--steps 'open ., revoke(-session .| ..) \| revoke(-session .| ..)'").unwrap();
    assert!(race.is_match(&printed), "{printed}");
}

#[test]
fn a_racing_fault_is_right_for_one_client_at_a_time() {
    for fault in [
        "REVOKE-7/racing_posts_count_the_same_capabilities",
        "BUDGET-1/racing_calls_lose_a_count",
    ] {
        let steps = "open a, call a echo, call a echo, revoke-session a, revoke-session a";
        expect(&mut sabotaged(fault, &["--steps", steps]), 0, &[]);
    }
}

#[test]
fn a_slow_edge_that_runs_one_request_at_a_time_raises_no_alarm() {
    let fault = "explore/one_request_at_a_time";
    let flags = ["--strict", "--clients", "6", "--seed", "0", "--cases", "5"];
    expect(&mut sabotaged(fault, &flags), 0, &["no disagreement"]);

    let mut run = Command::new(suite());
    run.args(
        "run --strict --scenario overlap/* --patience 4 --pass-env SABOTEUR_FAULT --server"
            .split(' '),
    );
    run.arg(server().with_file_name("examples/saboteur"));
    expect(run.env("SABOTEUR_FAULT", fault), 0, &[]);
}

#[test]
fn the_order_of_a_session_s_capabilities_is_free() {
    let steps = "open a | open b, revoke a1, call a greet, call a echo, call b greet | call b echo, revoke b2 | call b echo";
    let mut command = sabotaged("explore/capabilities_in_another_order", &["--steps", steps]);
    expect(&mut command, 0, &["steps: 10,"]);
}

#[test]
fn what_chio_0_1_2_loses_in_a_restart_is_only_a_warning() {
    let fault = "explore/restarts_as_chio_0_1_2";
    let steps = "open a, open b, open c, call a sample, revoke a1, drain b, shutdown c, rotate, \
                 open d, restart, call a echo, call b echo, call c echo, call d greet, drain a, \
                 shutdown b, revoke b2, revoke-session c, list children session=a, restart";
    let words = ["WARNED FORMAT-7 (SHOULD)", "no disagreement"];
    expect(&mut sabotaged(fault, &["--steps", steps]), 0, &words);
    expect(
        &mut sabotaged(fault, &["--seed", "0", "--cases", "6"]),
        0,
        &[],
    );

    let strictly = |steps| sabotaged(fault, &["--strict", "--steps", steps]);
    expect(
        &mut strictly(steps),
        1,
        &["FAILED FORMAT-7 (SHOULD) at step 10"],
    );
    expect(
        &mut strictly("open a, drain a, restart, call a echo"),
        0,
        &[],
    );
}

/// Each fault is named after the requirement that it breaks, and shows at the last step.
#[test]
fn a_disagreement_names_the_requirement_that_was_broken() {
    #[rustfmt::skip]
    let faults = [
        ("AUTHORITY-5/a_restart_forgets_it", "rotate, restart"),
        ("AUTHORITY-5/it_rotates_twice", "rotate"),
        ("AUTHORITY-6/one_capability_has_the_old_key", "rotate, open a"),
        ("AUTHORITY-7/one_capability_is_reissued", "open a, rotate"),
        ("AUTHORITY-8/the_second_capability_is_revoked", "open a, rotate"),
        ("BUDGET-1/always_the_first_grant", "open a, call a sample"),
        ("BUDGET-3/ignored", "open a, call a echo, list budgets capability=a2"),
        ("FORMAT-6/forgotten", "open a, restart"),
        ("FORMAT-6/listed_but_unusable", "open a, restart, call a echo"),
        ("HEALTH-9/closed_is_not_counted", "open a, shutdown a"),
        ("HEALTH-12/stale_after_a_rotation", "open a, rotate"),
        ("LIFE-1/the_state_before", "open a, drain a"),
        ("LIFE-2/a_410", "open a, drain a, call a echo"),
        ("LIFE-4/still_draining", "open a, drain a, restart, call a echo"),
        ("LIFE-5/it_closes", "open a, delete a"),
        ("LIFE-6/not_while_draining", "open a, drain a, shutdown a"),
        ("LIMIT-2/zero_is_zero", "open a, call a echo, list tools limit=0"),
        ("LIMIT-4/1_is_2", "open a, call a echo, call a greet, list budgets limit=1"),
        ("RECEIPT-1/two_receipts", "open a, call a echo"),
        ("RECEIPT-2/none", "open a, call a sample"),
        ("RECEIPT-3/capability_id", "open a, call a echo, list tools capability=a2"),
        ("RECEIPT-4/session_id", "open a, open b, call a sample, list children session=b"),
        ("RECEIPT-6/the_oldest_tool_rows", "open a, call a echo, call a echo, list tools limit=1"),
        ("RECEIPT-8/a_restart_loses_all", "open a, call a echo, restart"),
        ("REVOKE-1/null_for_false", "open a, list revocations capability=a1"),
        ("REVOKE-2/new_again_after_a_restart", "open a, revoke a1, restart, revoke a1"),
        ("REVOKE-3/false_for_true", "open a, revoke a1, list revocations capability=a1"),
        ("REVOKE-4/true_when_there_are_rows", "open a, revoke a1, list revocations"),
        ("REVOKE-6/the_child_sees_it", "open a, call a greet, revoke a1, call a echo"),
        ("REVOKE-7/all_count_as_new", "open a, revoke a1, revoke-session a"),
        ("REVOKE-8/the_list_forgets", "open a, revoke a1, restart"),
        ("REVOKE-9/not_when_closed", "open a, shutdown a, revoke-session a"),
        ("SESSION-8/a_shutdown_closes_a_tombstone", "open a, delete a, shutdown a"),
        ("SESSION-9/closed_is_forgotten", "open a, shutdown a, restart"),
        ("SESSION-10/draining_is_in_neither", "open a, drain a"),
    ];
    for (fault, steps) in faults {
        let (id, _) = fault.split_once('/').unwrap();
        let heading = format!("FAILED {id} (MUST) at step {}\n", steps.split(',').count());
        expect(&mut sabotaged(fault, &["--steps", steps]), 1, &[&heading]);
    }
}

#[test]
fn a_crash_is_a_disagreement_even_under_a_should() {
    let mut command = sabotaged("explore/a_resumed_session_crashes_it", &[]);
    command.args(["--steps", "open a, rotate, restart, call a echo"]);
    expect(&mut command, 1, &["at step 4", "the edge crashed"]);
}

#[test]
fn a_step_that_cannot_be_taken_is_blocked() {
    let mut command = sabotaged("explore/it_starts_only_once", &["--steps", "restart"]);
    expect(
        &mut command,
        1,
        &["BLOCKED START-1", "exited before its ready line"],
    );
}

#[test]
fn no_server_and_bad_usage_get_no_verdict() {
    for (flags, words) in [
        (["--server", "/nonexistent/chio"], "cannot be executed"),
        (["--server", "false"], "exited before its ready line"),
        (["--cases", "0"], "--cases"),
        (["--steps", "drain a"], "is out of place"),
    ] {
        expect(&mut explore(&flags), 2, &[words]);
    }
}
