//! Faults that show only when requests overlap. One request at a time, each of them is right.

use std::thread::sleep;
use std::time::Duration;

use super::prelude::*;
use crate::turns::Turns;

/// Between reading a value and writing it.
const WINDOW: Duration = Duration::from_millis(10);

pub(crate) fn faults() -> Vec<Fault> {
    let racing = |name: &str| fault(name).within("overlap/*");
    vec![
        racing("REVOKE-2/racing_revocations_are_all_new").before(Revoke, |x| {
            let id = x.asked.json()["capability_id"].take();
            let earlier = x.aside(|read| {
                read.divert(Revocations);
                read.set_param("capability_id", text(&id));
            });
            x.resend();
            x.set("/newlyRevoked", earlier["revoked"] == false);
            x.text = x.json.to_string();
        }),
        racing("REVOKE-7/racing_posts_count_the_same_capabilities").before(RevokeTrust, |x| {
            let earlier = x.ask(Trust);
            let capabilities = elements(&earlier["capabilities"]).iter();
            x.resend();
            x.set(
                "/newlyRevokedCount",
                capabilities.filter(|it| it["revoked"] == false).count(),
            );
            x.text = x.json.to_string();
        }),
        noting_overlaps(
            racing("REVOKE-6/a_busy_session_goes_by_an_old_answer"),
            Call,
        )
        .after(Call, |x| {
            if x.recall("overlapped") == true && x.text.contains("revoked") {
                x.answer_call("done", false);
            }
        }),
        noting_overlaps(racing("BUDGET-1/racing_calls_lose_a_count"), Call).ok(Budgets, |x| {
            if x.recall("overlapped") == true {
                x.number("/usages/0/invocationCount", |count| count - 1);
            }
        }),
        noting_overlaps(racing("RECEIPT-1/racing_calls_lose_a_receipt"), Call).ok(Tools, |x| {
            if x.recall("overlapped") == true {
                x.rows(|rows| drop(rows.pop()));
            }
        }),
        noting_overlaps(racing("SESSION-10/racing_opens_lose_a_session"), Initialize).ok(
            Sessions,
            |x| {
                if x.recall("overlapped") == true {
                    x.list("/activeSessions", |rows| drop(rows.pop()));
                    x.number("/activeCount", |count| count - 1);
                }
            },
        ),
        racing("AUTHORITY-11/racing_rotations_on_one_edge_share_a_generation").before(
            Rotate,
            |x| {
                let earlier = x.ask(Authority)["generation"].as_u64().unwrap_or(0);
                x.resend();
                x.set("/generation", earlier + 1);
                x.text = x.json.to_string();
            },
        ),
        racing("LIFE-6/a_racing_drain_undoes_a_shutdown")
            .before(Drain, |x| {
                let earlier = x.state();
                sleep(WINDOW * 5);
                if earlier != "closed" && x.state() == "closed" {
                    x.remember(&x.session(), "revived");
                }
            })
            .before(Shutdown, |_| sleep(WINDOW * 2))
            .ok(Trust, |x| {
                if x.recall(&x.session()) == "revived" {
                    x.set("/lifecycle/state", "draining");
                }
            }),
        one_request_at_a_time(),
        fault("explore/capabilities_in_another_order")
            .ok(Trust, |x| x.list("/capabilities", |it| it.reverse())),
    ]
}

/// Remembers `overlapped` once two requests of a route have been under way together.
fn noting_overlaps(fault: Fault, route: Route) -> Fault {
    fault.before(route, |x| {
        let number = x.count("begun");
        sleep(WINDOW);
        if x.recall("begun") != number {
            x.remember("overlapped", true);
        }
    })
}

/// Right, but slow: a session's requests wait for each other, and admin writes dawdle.
fn one_request_at_a_time() -> Fault {
    let turns = Turns::default();
    let dawdle = |_: &mut Exchange| sleep(Duration::from_millis(rand::random_range(0..30)));
    let writes = [Revoke, RevokeTrust, Rotate, Drain, Shutdown];
    fault("explore/one_request_at_a_time")
        .before([Call, Delete], move |x| {
            turns.take(x.session(), || {
                dawdle(x);
                x.resend();
                dawdle(x);
            });
        })
        .before(writes, dawdle)
        .after(writes, dawdle)
}
