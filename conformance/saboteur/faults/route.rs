//! ROUTE and METRICS.

use super::prelude::*;

pub(crate) fn faults() -> Vec<Fault> {
    vec![
        fault("ROUTE-1/no_child_receipts_route").before(Children, |x| x.answer(404, "")),
        fault("ROUTE-1/no_trust_post_while_draining").before(RevokeTrust, |x| {
            if x.state() == "draining" {
                x.answer(409, "the session is draining");
            }
        }),
        fault("ROUTE-1/drain_is_202").ok(Drain, |x| x.status = 202),
        fault("ROUTE-1/revoke_is_201").ok(Revoke, |x| x.status = 201),
        fault("ROUTE-1/rotation_needs_a_body").before(Rotate, |x| {
            if x.asked.body.is_empty() {
                x.answer(415, "");
            }
        }),
        wrong_method("ROUTE-2/post_reads_metrics", "POST", "/metrics", |x| {
            x.divert(Metrics);
            x.resend();
        }),
        wrong_method("ROUTE-2/put_is_404", "PUT", "/trust", |x| x.status = 404),
        wrong_method("ROUTE-2/get_drains", "GET", "/drain", acts_as(Drain)),
        wrong_method("ROUTE-2/put_rotates", "PUT", "/authority", acts_as(Rotate)),
        wrong_method(
            "ROUTE-2/delete_revokes",
            "DELETE",
            "/trust",
            acts_as(RevokeTrust),
        ),
        wrong_method(
            "ROUTE-2/put_shuts_down",
            "PUT",
            "/shutdown",
            acts_as(Shutdown),
        ),
        wrong_method(
            "ROUTE-2/put_revokes",
            "PUT",
            "/revocations",
            acts_as(Revoke),
        ),
        fault("ROUTE-3/a_401_in_an_envelope").on(401, Budgets, envelope),
        fault("ROUTE-3/a_403_in_an_envelope").on(403, Shutdown, envelope),
        fault("ROUTE-3/a_404_in_an_envelope").on(404, RevokeTrust, envelope),
        fault("ROUTE-3/a_409_in_an_envelope").on(409, Children, envelope),
        fault("ROUTE-3/a_trust_409_in_an_envelope").on(409, RevokeTrust, envelope),
        fault("ROUTE-3/a_409_with_a_code").on(409, Rotate, |x| {
            x.text = format!("error [urn:chio:error:cli:other]: {}", x.text)
        }),
        fault("ROUTE-3/json_as_plain_text").on(409, Budgets, |x| {
            x.text = json!({"error": x.text}).to_string()
        }),
        fault("ROUTE-3/a_500_in_an_envelope")
            .within("a_local_failure_*")
            .on(500, Authority, envelope),
        fault("ROUTE-3/an_empty_409").on(409, Revoke, |x| x.text.clear()),
        fault("ROUTE-3/a_403_as_html").on(403, Metrics, |x| {
            x.set_reply_header("content-type", "text/html")
        }),
        fault("ROUTE-3/the_wrong_token_401_has_no_type").on(401, Trust, |x| {
            if x.text.contains("admin") {
                x.reply_headers.remove("content-type");
            }
        }),
        fault("METRICS-1/no_version").ok(Metrics, |x| {
            x.set_reply_header("content-type", "text/plain; charset=utf-8")
        }),
        fault("METRICS-1/another_version").ok(Metrics, |x| {
            x.set_reply_header("content-type", "text/plain; version=0.0.40")
        }),
        fault("METRICS-1/no_final_newline").ok(Metrics, |x| x.text += "up 1"),
        fault("METRICS-1/a_bare_label_value").ok(Metrics, |x| x.text += "up{job=edge} 1\n"),
        fault("METRICS-1/a_word_for_a_value").ok(Metrics, |x| x.text += "up true\n"),
        fault("METRICS-1/a_type_twice").ok(Metrics, |x| x.text += &"# TYPE up gauge\n".repeat(2)),
        fault("METRICS-1/broken_once_used")
            .ok(Call, |x| x.remember("used", true))
            .ok(Metrics, |x| {
                if x.recall("used") == true {
                    x.text += "tool-calls 1\n";
                }
            }),
        counts(
            "METRICS-2/calls_are_counted_for_live_sessions",
            &["activeCount"],
        ),
        counts(
            "METRICS-2/calls_go_with_the_tombstone",
            &["activeCount", "terminalCount"],
        ),
        fault("METRICS-2/a_rotation_drops_the_series")
            .within("no_counter_falls")
            .ok(Rotate, |x| x.remember("rotated", true))
            .ok(Metrics, |x| {
                if x.recall("rotated") == true {
                    let comments = x.text.lines().filter(|line| line.starts_with('#'));
                    x.text = comments.map(|line| format!("{line}\n")).collect();
                }
            }),
        fault("METRICS-2/a_session_label").ok(Metrics, |x| x.text += "up{session=\"1\"} 1\n"),
        fault("METRICS-2/a_camel_case_label").ok(Metrics, |x| x.text += "up{sessionId=\"1\"} 1\n"),
        fault("METRICS-2/a_live_id_as_a_value").ok(Metrics, ids_of("activeSessions")),
        fault("METRICS-2/an_ended_id_as_a_value").ok(Metrics, ids_of("terminalSessions")),
    ]
}

fn wrong_method(
    name: &str,
    method: &'static str,
    path_end: &'static str,
    hook: impl Fn(&mut Exchange) + Send + Sync + 'static,
) -> Fault {
    fault(name).on(405, Other, move |x| {
        if x.asked.method == method && x.asked.path.ends_with(path_end) {
            hook(x);
        }
    })
}

fn acts_as(route: Route) -> impl Fn(&mut Exchange) {
    move |x| drop(x.ask(route))
}

fn envelope(x: &mut Exchange) {
    x.answer_json(x.status, json!({"error": x.text}));
}

fn ids_of(list: &'static str) -> impl Fn(&mut Exchange) {
    move |x| {
        for session in elements(&x.ask(Sessions)[list]) {
            x.text += &format!("calls{{peer={}}} 1\n", session["sessionId"]);
        }
    }
}

/// A counter that is summed over the sessions which are still known.
fn counts(name: &str, keys: &'static [&str]) -> Fault {
    fault(name)
        .within("no_counter_falls")
        .ok(Metrics, move |x| {
            let list = x.ask(Sessions);
            let sum: u64 = keys.iter().filter_map(|key| list[key].as_u64()).sum();
            x.text += &format!("# TYPE calls_total counter\ncalls_total {sum}\n");
        })
}
