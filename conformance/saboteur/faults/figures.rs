//! Times and records that are well formed, and not true.

use super::prelude::*;

pub(crate) fn faults() -> Vec<Fault> {
    vec![
        fault("AUTHORITY-12/the_time_of_the_read")
            .ok(Authority, |x| x.set("/rotatedAt", now_seconds())),
        fault("AUTHORITY-12/the_time_of_the_first_key")
            .ok([Authority, Rotate], |x| x.freeze("/rotatedAt")),
        fault("AUTHORITY-12/an_hour_off").ok([Authority, Rotate], |x| {
            x.number("/rotatedAt", |it| it + 3600)
        }),
        since_the_start(
            "AUTHORITY-12/the_time_of_the_start",
            Authority,
            "/rotatedAt",
        ),
        fault("AUTHORITY-12/health_keeps_the_first")
            .ok(Health, |x| x.freeze("/authority/rotatedAt")),
        fault("RECEIPT-10/no_receipt")
            .ok(Tools, |x| x.rows(|rows| rows.retain(|row| !is_denial(row)))),
        fault("RECEIPT-10/only_the_first_refusal").ok(Tools, |x| {
            x.rows(|rows| rows.dedup_by(|a, b| is_denial(a) && is_denial(b)))
        }),
        fault("RECEIPT-10/another_verdict").ok(Tools, |x| {
            x.swap("/receipts/*/decision/verdict", "deny", "cancelled")
        }),
        fault("RECEIPT-10/a_refused_call_counts")
            .ok(Budgets, |x| super::limit::recount(x, "deny", 1)),
        fault("RECEIPT-11/the_childs_own_id").ok(Children, |x| {
            x.each("/receipts/*", |row| {
                row["parent_request_id"] = row["request_id"].clone()
            })
        }),
        fault("RECEIPT-11/the_first_call_is_every_parent").ok(Children, |x| {
            let first = elements(&x.json["receipts"])
                .last()
                .map(|row| row["parent_request_id"].clone());
            x.set("/receipts/*/parent_request_id", first);
        }),
        fault("RECEIPT-11/no_context")
            .ok(Tools, |x| x.remove("/receipts/*/metadata/receipt_context")),
        fault("BUDGET-5/the_time_of_the_read")
            .ok(Budgets, |x| x.set("/usages/*/updatedAt", now_seconds())),
        fault("BUDGET-5/the_first_use").ok(Budgets, |x| {
            let oldest = elements(&x.ask(Budgets)["usages"])
                .last()
                .map(|row| row["updatedAt"].clone());
            x.set("/usages/*/updatedAt", oldest);
        }),
        ordered_by("BUDGET-5/oldest_first", Budgets, "updatedAt"),
        ordered_by("BUDGET-5/by_id", Budgets, "capabilityId"),
        since_the_start(
            "BUDGET-5/the_time_of_the_start",
            Budgets,
            "/usages/*/updatedAt",
        ),
        fault("REVOKE-11/a_repeat_moves_it")
            .ok(Revoke, |x| {
                x.remember(text(&x.json["capabilityId"]), now_seconds())
            })
            .ok(Revocations, |x| {
                let mut body = x.json.clone();
                body.each("/revocations/*", |row| {
                    if let Some(latest) = x.recall(text(&row["capabilityId"])).as_i64() {
                        row.set("/revokedAt", latest);
                    }
                });
                x.json = body;
            }),
        fault("REVOKE-11/the_time_of_the_read").ok(Revocations, |x| {
            x.set("/revocations/*/revokedAt", now_seconds())
        }),
        ordered_by("REVOKE-11/oldest_first", Revocations, "revokedAt"),
        ordered_by("REVOKE-11/by_id", Revocations, "capabilityId"),
        since_the_start(
            "REVOKE-11/the_time_of_the_start",
            Revocations,
            "/revocations/*/revokedAt",
        ),
        fault("LIFE-11/the_expiry_stays").ok(Trust, |x| x.freeze("/lifecycle/idleExpiresAt")),
        fault("LIFE-11/the_list_shows_the_opening").ok(Sessions, |x| {
            x.each("/activeSessions/*/lifecycle", |it| {
                it["lastSeenAt"] = it["createdAt"].clone()
            })
        }),
        fault("LIFE-11/a_ping_is_no_activity").before(Message, |x| {
            if x.asked.json()["method"] == "ping" {
                x.answer_json(
                    200,
                    json!({"jsonrpc": "2.0", "id": x.asked.json()["id"], "result": {}}),
                );
            }
        }),
        fault("LIFE-11/the_trust_read_is_activity")
            .within("an_admin_read_*")
            .ok(Trust, |x| {
                x.aside(|copy| {
                    copy.divert(Message);
                    copy.set_bearer(x.launch().mcp_token().unwrap_or_default());
                    copy.sent.set_header("mcp-session-id", &x.session());
                    copy.sent
                        .set_header("accept", "application/json, text/event-stream");
                    copy.sent.set_header("content-type", "application/json");
                    copy.sent.body = r#"{"jsonrpc":"2.0","id":"p","method":"ping"}"#.into();
                });
            }),
    ]
}

fn now_seconds() -> i64 {
    now_millis() / 1000
}

fn is_denial(receipt: &Value) -> bool {
    receipt["decision"]["verdict"] == "deny"
}

fn ordered_by(name: &str, list: Route, key: &'static str) -> Fault {
    fault(name).ok(list, move |x| {
        x.rows(|rows| rows.sort_by_key(|row| row[key].to_string()))
    })
}

/// After a restart, no time lies before it.
fn since_the_start(name: &str, route: Route, time: &'static str) -> Fault {
    let start = now_seconds();
    fault(name)
        .after_a_restart()
        .ok(route, move |x| x.number(time, |it| it.max(start)))
}
