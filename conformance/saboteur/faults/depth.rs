//! Rules that hold at first sight, and are broken only in some circumstance.

use super::enforce::{ignores_the_origin, needs_no_bearer};
use super::modes::allow_revoked_calls;
use super::prelude::*;

const BIG_STORE: &str = "limit/*";

pub(crate) fn faults() -> Vec<Fault> {
    let tables = [
        resumed(),
        gone(),
        busy(),
        past_one_page(),
        together(),
        repeated(),
        side_effects(),
    ];
    tables.into_iter().flatten().collect()
}

/// Wrong only for a session that has outlived a restart.
fn resumed() -> Vec<Fault> {
    let faults = [
        fault("REVOKE-6/not_for_a_resumed_session").ok(Call, allow_revoked_calls),
        needs_no_bearer("ENFORCE-1/not_for_a_resumed_session", |x| x.route == Call),
        ignores_the_origin("ENFORCE-2/not_for_a_resumed_session", |_| true),
        fault("ENFORCE-4/a_restart_renews_it").ok(Call, |x| x.answer_call("hi", false)),
        fault("BUDGET-1/a_resumed_session_counts_no_further")
            .ok(Budgets, |x| x.set("/usages/*/invocationCount", 2)),
        fault("LIFE-9/a_resumed_session_never_expires")
            .launch(|l| l.edit_timing("IDLE_EXPIRY", |_| 3_600_000)),
        fault("LIFE-11/a_resumed_session_is_never_seen")
            .ok(Trust, |x| x.freeze("/lifecycle/lastSeenAt")),
        fault("LIFE-6/a_resumed_session_only_drains").before(Shutdown, |x| x.divert(Drain)),
    ];
    faults
        .map(|fault| fault.after_a_restart().within("resumed/*"))
        .into()
}

/// Wrong only once a session is gone.
fn gone() -> Vec<Fault> {
    let keep_known = |x: &mut Exchange, key: &'static str| {
        let known = x.ask(Sessions).to_string();
        x.rows(|rows| rows.retain(|row| known.contains(text(&row[key]))));
    };
    vec![
        fault("BUDGET-1/rows_go_with_the_tombstone")
            .within("counts_outlast_*")
            .ok(Budgets, move |x| keep_known(x, "capabilityId")),
        fault("RECEIPT-8/receipts_go_with_the_tombstone")
            .within("ended_sessions_*")
            .ok(Tools, move |x| keep_known(x, "capability_id")),
        fault("REVOKE-9/not_once_purged")
            .within("a_revocation_outlives_*")
            .before(Revoke, |x| {
                let id = x.asked.json()["capability_id"].take();
                if text(&id).starts_with("cap-") && !x.ask(Sessions).to_string().contains(text(&id))
                {
                    x.answer_json(
                        200,
                        json!({"capabilityId": id, "revoked": true, "newlyRevoked": true}),
                    );
                }
            }),
        fault("HEALTH-9/a_purge_is_not_counted_down")
            .within("every_kind_*")
            .ok(Health, |x| {
                let ever = x.recall("ended").as_i64().unwrap_or(0);
                x.number("/sessions/terminalCount", |count| count.max(ever));
            })
            .ok(Shutdown, |x| x.remember("ended", 1)),
    ]
}

/// Wrong only while a session has a call in flight, or a stream open.
fn busy() -> Vec<Fault> {
    let pretends =
        |name, route: Route, applies: fn(&Exchange) -> bool, claim: &'static [(&str, &str)]| {
            fault(name).before(route, move |x| {
                if applies(x) {
                    let mut reply = x.ask(Trust);
                    claim.iter().for_each(|(key, value)| reply.set(key, *value));
                    x.answer_json(200, reply);
                }
            })
        };
    vec![
        pretends(
            "LIFE-6/not_while_busy",
            Shutdown,
            Exchange::is_busy,
            &[("/lifecycle/state", "closed")],
        )
        .within("delete_and_shutdown_*"),
        pretends(
            "LIFE-1/not_with_an_open_stream",
            Drain,
            Exchange::has_a_stream,
            &[("/lifecycle/state", "draining")],
        )
        .within("*_waits_for_its_deadline"),
        pretends(
            "REVOKE-7/not_while_busy",
            RevokeTrust,
            Exchange::is_busy,
            &[],
        )
        .within("a_session_is_revoked_*"),
        fault("LIFE-5/not_while_busy")
            .within("delete_and_shutdown_*")
            .before(Delete, |x| {
                if x.is_busy() {
                    x.answer(204, "");
                }
            }),
        fault("REVOKE-6/not_with_an_open_stream")
            .within("a_revocation_binds_*")
            .ok(Call, |x| {
                if x.has_a_stream() {
                    allow_revoked_calls(x);
                }
            }),
        fault("HEALTH-9/a_busy_session_is_not_counted").ok(Health, |x| {
            let mut busy = 0;
            x.ask(Sessions)
                .each("/activeSessions/*/ownership/requestStreamActive", |it| {
                    busy += i64::from(*it == true)
                });
            x.number("/sessions/activeCount", |count| count - busy);
        }),
        fault("RECEIPT-1/none_once_the_session_is_closed")
            .within("*_becomes_of_its_session")
            .before(Shutdown, |x| x.remember("cut short", x.is_busy()))
            .ok(Tools, |x| {
                if x.recall("cut short") == true {
                    x.rows(|rows| drop(rows.pop()));
                }
            }),
    ]
}

/// Wrong only with more rows than a page holds.
fn past_one_page() -> Vec<Fault> {
    let sees_one_page = |name, list: Route| {
        fault(name).within(BIG_STORE).ok(list, move |x| {
            if x.asked.params().any(|(key, _)| key != "limit") {
                let page = x.aside(|copy| copy.sent.query = "limit=200".into());
                let newest = page.pointer(list.rows()).map_or(&[][..], elements);
                // Only a search for few rows, so that the sizes of full pages stay right.
                if x.json["count"].as_u64() < Some(10) {
                    x.rows(|rows| rows.retain(|row| newest.contains(row)));
                }
            }
        })
    };
    vec![
        sees_one_page("RECEIPT-3/only_the_newest_200", Tools),
        sees_one_page("RECEIPT-4/only_the_newest_200", Children),
        sees_one_page("BUDGET-3/only_the_newest_200", Budgets),
        sees_one_page("REVOKE-3/only_the_newest_200", Revocations),
        fault("SESSION-4/the_flags_come_from_one_page")
            .within(BIG_STORE)
            .ok(Trust, |x| {
                let page = x.aside(|copy| {
                    copy.divert(Revocations);
                    copy.set_param("limit", 200);
                });
                let page = page.to_string();
                x.each("/capabilities/*", |it| {
                    it["revoked"] = page.contains(text(&it["capabilityId"])).into()
                });
            }),
        fault("HEALTH-9/at_most_200")
            .within("*_no_page_size")
            .ok(Health, |x| {
                x.number("/sessions/terminalCount", |count| count.min(200))
            }),
    ]
}

/// Wrong only when two things come together.
fn together() -> Vec<Fault> {
    vec![
        fault("LIMIT-4/not_beside_a_filter")
            .within(BIG_STORE)
            .before(Tools, |x| {
                if x.param("decision").is_some() && x.limit() < Some(200) {
                    x.drop_param("limit");
                }
            }),
        fault("RECEIPT-3/deny_means_all_but_allow").ok(Tools, |x| {
            if x.param("decision").as_deref() == Some("deny") {
                let mut all =
                    elements(&x.aside(|copy| copy.drop_param("decision"))["receipts"]).to_vec();
                all.retain(|row| row["decision"]["verdict"] != "allow");
                x.rows(|rows| rows.clone_from(&all));
            }
        }),
        fault("RECEIPT-3/cancelled_and_incomplete_are_one").before(Tools, |x| {
            if x.param("decision").as_deref() == Some("incomplete") {
                x.set_param("decision", "cancelled");
            }
        }),
        fault("HEALTH-11/the_retention_is_at_least_the_idle_expiry")
            .within("all_timings_*")
            .ok(Health, |x| {
                let idle_expiry = x.launch().timing("IDLE_EXPIRY").unwrap_or(0);
                x.number("/sessions/tombstoneRetentionMillis", |it| {
                    it.max(idle_expiry)
                });
            }),
    ]
}

/// Right on the route that a rule names, and stale on another that repeats it.
fn repeated() -> Vec<Fault> {
    vec![
        fault("LIFE-1/the_list_lacks_the_deadline")
            .within("*_waits_for_its_deadline")
            .ok(Sessions, |x| {
                x.set("/*/*/lifecycle/drainDeadlineAt", Value::Null)
            }),
        fault("LIFE-6/the_list_says_deleted").ok(Sessions, |x| {
            x.swap("/*/*/lifecycle/state", "closed", "deleted")
        }),
        fault("HEALTH-12/stale_after_another_nodes_rotation")
            .within("rotation_on_one_node_*")
            .ok([Authority, Rotate], |x| {
                x.remember("authority", x.json.clone())
            })
            .ok(Health, |x| {
                x.set("/authority", x.recall("authority"));
                x.remove("/authority/rotated");
            }),
        fault("SESSION-6/the_drain_shows_no_call")
            .ok(Drain, |x| x.set("/ownership/requestStreamActive", false)),
    ]
}

/// Right for what was named, but it changes something else too.
fn side_effects() -> Vec<Fault> {
    let hides = |name, write: Route, list: Route| {
        fault(name)
            .ok(write, |x| x.remember("written", true))
            .ok(list, |x| {
                if x.recall("written") == true {
                    x.rows(Vec::clear);
                }
            })
    };
    vec![
        hides("AUTHORITY-8/a_rotation_resets_the_budgets", Rotate, Budgets),
        hides(
            "AUTHORITY-8/a_rotation_forgets_revocations",
            Rotate,
            Revocations,
        ),
        fault("REVOKE-7/it_drains_the_session_too").ok(RevokeTrust, |x| drop(x.ask(Drain))),
        fault("REVOKE-1/the_sibling_is_revoked_too").ok(Revoke, |x| {
            for session in elements(&x.ask(Sessions)["activeSessions"]) {
                if session.to_string().contains(text(&x.json["capabilityId"])) {
                    x.ask_about(RevokeTrust, text(&session["sessionId"]));
                }
            }
        }),
        fault("SESSION-8/a_shutdown_renews_the_tombstone")
            .ok(Shutdown, |x| x.remember(&x.session(), now_millis()))
            .ok(Trust, |x| {
                if let Some(renewed) = x.recall(&x.session()).as_i64() {
                    x.set("/lifecycle/lastSeenAt", renewed);
                }
            }),
    ]
}
