//! Rules that are broken only beside another node, after a recovery, with few stores, after a
//! request that ended badly, or for a rare value.

use super::enforce::grant;
use super::prelude::*;
use crate::receipts::sign_tool_receipt;

pub(crate) fn faults() -> Vec<Fault> {
    let tables = [
        two_nodes(),
        recovery(),
        other_stores(),
        mishaps(),
        rare_values(),
    ];
    tables.into_iter().flatten().collect()
}

/// What was read once is kept, until this very node has a reason to look again.
fn two_nodes() -> Vec<Fault> {
    let forget = |x: &mut Exchange| x.remember("kept", Value::Null);
    let kept_or = |x: &Exchange, now: Value| {
        if x.recall("kept").is_null() {
            x.remember("kept", now);
        }
        x.recall("kept")
    };
    let faults = [
        fault("HEALTH-12/kept_until_its_own_rotation")
            .ok(Rotate, forget)
            .ok(Health, move |x| {
                x.set("/authority", kept_or(x, x.json["authority"].clone()))
            }),
        fault("AUTHORITY-9/the_issuing_key_is_kept_until_a_read")
            .ok([Rotate, Authority, Health], forget)
            .ok(Initialize, move |x| {
                let key = kept_or(x, x.ask(Authority)["publicKey"].take());
                let session = x.reply_headers["mcp-session-id"].to_str();
                x.remember(session.unwrap_or_default(), key);
            })
            .ok(Trust, |x| {
                x.set("/capabilities/*/issuerPublicKey", x.recall(&x.session()))
            }),
        fault("AUTHORITY-8/only_the_newest_key_is_trusted").ok(Call, |x| {
            if x.entry()["capabilities"][0]["issuerPublicKey"] != x.ask(Authority)["publicKey"] {
                x.answer_call("untrusted issuer", true);
            }
        }),
    ];
    faults.map(|it| it.within("rotation_on_one_node_*")).into()
}

fn recovery() -> Vec<Fault> {
    let recovered = |name: &str, spoil: fn(&mut Value)| {
        fault(name).ok(Tools, move |x| {
            x.each("/receipts/*", |row| {
                if row["tool_name"] == "wait" {
                    spoil(row);
                }
            })
        })
    };
    let faults = [
        recovered(
            "FORMAT-10/a_recovery_has_a_key_of_its_own",
            sign_tool_receipt,
        ),
        recovered(
            "FORMAT-5/a_recovered_receipt_is_stamped_after_signing",
            |row| row.number("/timestamp", |time| time + 1),
        ),
        fault("RECEIPT-6/recovered_receipts_stay_on_top").ok(Tools, |x| {
            x.rows(|rows| rows.sort_by_key(|row| row["tool_name"] != "wait"))
        }),
        fault("AUTHORITY-12/a_recovery_moves_it")
            .ok(Authority, |x| x.number("/rotatedAt", |time| time + 1)),
    ];
    faults
        .map(|it| it.after_a_crash().within("a_recovery_*"))
        .into()
}

fn other_stores() -> Vec<Fault> {
    let alone = |name: &str| fault(name).without("--session-db").within("store/*");
    vec![
        alone("REVOKE-8/only_beside_a_session_file").launch(|l| l.forget("--revocation-db")),
        alone("RECEIPT-8/only_beside_a_session_file").launch(|l| l.forget("--receipt-db")),
        alone("ENFORCE-3/all_is_granted_with_no_store").launch(grant("*")),
        alone("LIFE-6/no_tombstone_with_no_store")
            .on(410, Call, |x| x.answer(404, "unknown MCP session")),
        alone("AUTHORITY-5/a_seed_file_resets_the_database")
            .with("--authority-seed-file")
            .launch(|l| l.forget("--authority-db")),
        fault("SESSION-9/only_beside_a_receipt_file")
            .without("--receipt-db")
            .within("store/*")
            .launch(|l| l.forget("--session-db")),
        fault("FORWARD-1/local_stores_come_first")
            .with("--revocation-db")
            .within("local_stores_are_*")
            .launch(|l| {
                l.unset("--control-url");
                l.unset("--control-token");
            }),
        fault("FORMAT-6/sessions_are_sealed_with_the_admin_token")
            .within("*_busy_at_the_stop_*")
            .launch(|l| {
                let token = l.admin_token().to_owned();
                l.edit("--session-db", |path| format!("{path}-{token}"));
            }),
    ]
}

fn mishaps() -> Vec<Fault> {
    let sticks = |name: &str, flag: &'static str, value: bool| {
        fault(name).within("*_a_mishap").ok(Trust, move |x| {
            if x.recall("stuck") == true {
                x.set(flag, value);
            }
        })
    };
    vec![
        sticks(
            "SESSION-6/active_after_an_error",
            "/ownership/requestStreamActive",
            true,
        )
        .ok(Message, |x| {
            if x.json["error"].is_object() {
                x.remember("stuck", true);
            }
        }),
        sticks(
            "SESSION-6/a_second_get_detaches",
            "/ownership/notificationStreamAttached",
            false,
        )
        .before(Message, |x| {
            if x.asked.method == "GET" && x.count("GET") == 3 {
                x.remember("stuck", true);
                x.answer(409, "a stream is open");
            }
        }),
        fault("LIFE-9/a_revoked_session_never_expires")
            .within("nothing_in_its_past_*")
            .ok(Trust, |x| {
                if x.json["capabilities"][0]["revoked"] == true {
                    x.swap("/lifecycle/state", "expired", "ready");
                }
            }),
        fault("START-9/not_for_a_draining_session")
            .within("*_draining_session_finish")
            .ok(Drain, |x| x.remember(&x.session(), true))
            .ok(Call, |x| {
                if x.recall(&x.session()) == true {
                    x.answer(503, "the edge is stopping");
                }
            }),
    ]
}

/// A filter that nearly every row fits is applied to the newest page alone.
fn rare_values() -> Vec<Fault> {
    let late = |name: &str, route: Route, key: &'static str| {
        fault(name).within("all_four_lists_*").ok(route, move |x| {
            if x.param(key).is_some() {
                let page = x.aside(|copy| copy.drop_param(key));
                x.rows(|rows| rows.retain(|row| elements(&page["receipts"]).contains(row)));
            }
        })
    };
    vec![
        late(
            "RECEIPT-3/the_server_of_the_newest_page",
            Tools,
            "tool_server",
        ),
        late(
            "RECEIPT-4/the_kind_of_the_newest_page",
            Children,
            "operation_kind",
        ),
        late(
            "RECEIPT-4/the_state_of_the_newest_page",
            Children,
            "terminal_state",
        ),
    ]
}
