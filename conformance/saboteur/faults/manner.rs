//! ROUTE-4 and ROUTE-5: how a request is carried, and where to.

use super::prelude::*;

pub(crate) fn faults() -> Vec<Fault> {
    let is_chunked = |x: &Exchange| x.header("transfer-encoding").is_some();
    vec![
        fault("ROUTE-4/chunks_are_refused").before([&PAIRS[..], &MCP].concat(), move |x| {
            if is_chunked(x) {
                x.answer(411, "length required");
            }
        }),
        fault("ROUTE-4/a_chunked_revoke_is_read_as_empty").before(Revoke, move |x| {
            if is_chunked(x) {
                x.sent.body.clear();
            }
        }),
        fault("ROUTE-4/a_drain_takes_no_body").before(Drain, |x| {
            if !x.asked.body.is_empty() {
                x.answer(400, "unexpected body");
            }
        }),
        fault("ROUTE-4/an_empty_body_is_bad_json").before(Rotate, |x| {
            if x.header("content-type").is_some() && x.asked.body.is_empty() {
                x.answer(400, "the body is empty");
            }
        }),
        fault("ROUTE-4/a_body_filters_a_list").before(Tools, |x| {
            if let Some(tool) = x.asked.json()["tool_name"].as_str() {
                x.set_param("tool_name", tool);
            }
        }),
        fault("ROUTE-4/a_used_connection_needs_no_token").before(PAIRS, |x| {
            if x.asked.earlier_on_its_connection > 1 && x.bearer().is_none() {
                x.authorize();
            }
        }),
        fault("ROUTE-4/a_capitalised_origin_is_missed").before(Budgets, |x| {
            if x.asked.has_capitalised_names {
                x.sent.headers.remove("origin");
            }
        }),
        fault("ROUTE-4/a_lower_case_bearer_is_missed").before(PAIRS, |x| {
            if !x.asked.has_capitalised_names {
                x.sent.headers.remove("authorization");
            }
        }),
        fault("ROUTE-4/keys_are_not_decoded").before(Children, |x| {
            let pairs = x.asked.query.split('&').filter(|it| !it.starts_with('%'));
            x.sent.query = Vec::from_iter(pairs).join("&");
        }),
        fault("ROUTE-4/an_encoded_space_stays").before(Revocations, |x| {
            x.sent.query = x.asked.query.replace("%20", "%2520")
        }),
        serves("ROUTE-5/any_letter_case", |path| path.to_lowercase()),
        serves("ROUTE-5/a_further_segment", |path| {
            path.replace("health/x", "health")
        }),
        serves("ROUTE-5/receipts_are_the_tools", |path| match path {
            "/admin/receipts" => Tools.path(""),
            _ => path.to_owned(),
        }),
        fault("ROUTE-5/a_404_that_shuts_down").on(404, Other, |x| {
            if x.asked.path.ends_with("/shutdownx") {
                x.ask(Shutdown);
            }
        }),
    ]
}

fn serves(name: &str, read_as: fn(&str) -> String) -> Fault {
    fault(name).before(Other, move |x| x.sent.path = read_as(&x.asked.path))
}
