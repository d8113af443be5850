//! LIMIT and BUDGET.

use super::prelude::*;

pub(crate) fn faults() -> Vec<Fault> {
    vec![
        limit("LIMIT-1/one_too_many", Budgets, |asked| asked.or(Some(51))),
        limit("LIMIT-1/one_too_few", Children, |asked| asked.or(Some(49))),
        fault("LIMIT-1/none_when_filtered").before(Tools, |x| {
            if x.limit().is_none() && !x.asked.query.is_empty() {
                x.set_param("limit", 200);
            }
        }),
        limit("LIMIT-2/zero_is_the_default", Revocations, |asked| {
            asked.filter(|limit| *limit > 0)
        }),
        fault("LIMIT-2/zero_is_zero").ok(Tools, |x| {
            if x.limit() == Some(0) {
                x.rows(Vec::clear);
            }
        }),
        limit("LIMIT-3/over_is_the_default", Children, |asked| {
            asked.filter(|limit| *limit <= 200)
        }),
        limit("LIMIT-3/it_wraps_at_32_bits", Budgets, |asked| {
            asked.map(|limit| limit % (1 << 32))
        }),
        fault("LIMIT-3/one_too_many").ok(Revocations, |x| {
            if x.limit() > Some(200) {
                x.rows(|rows| rows.extend(rows.last().cloned()));
            }
        }),
        limit("LIMIT-4/200_is_199", Tools, |asked| {
            asked.map(|limit| if limit == 200 { 199 } else { limit })
        }),
        limit("LIMIT-4/1_is_2", Budgets, |asked| {
            asked.map(|limit| if limit == 1 { 2 } else { limit })
        }),
        fault("LIMIT-4/count_is_the_total").ok(Revocations, |x| {
            x.set(
                "/count",
                x.aside(|copy| copy.set_param("limit", 200))["count"].take(),
            )
        }),
        fault("LIMIT-4/count_is_the_limit").ok(Children, |x| {
            if let Some(limit) = x.limit() {
                x.set("/count", limit.clamp(1, 200));
            }
        }),
        ignored_beside("LIMIT-4/not_beside_the_server", Tools, "tool_server"),
        ignored_beside("LIMIT-4/not_beside_the_tool", Tools, "tool_name"),
        ignored_beside(
            "LIMIT-4/not_beside_the_parent",
            Children,
            "parent_request_id",
        ),
        ignored_beside("LIMIT-2/not_beside_the_state", Children, "terminal_state"),
        ignored_beside(
            "LIMIT-4/not_beside_the_capability",
            Budgets,
            "capability_id",
        ),
        fault("BUDGET-1/the_budget_file_forgets")
            .within("*_budget_file_*")
            .after_a_restart()
            .launch(|l| l.forget("--budget-db")),
        fault("BUDGET-1/the_budget_file_counts_first_calls")
            .within("*_budget_file_*")
            .with("--budget-db")
            .ok(Budgets, |x| x.set("/usages/*/invocationCount", 1)),
        fault("LIMIT-5/offset_works").ok(Budgets, skip_a_row_for("offset")),
        fault("LIMIT-5/cursor_works").ok(Revocations, skip_a_row_for("cursor")),
        fault("BUDGET-1/no_time").ok(Budgets, |x| x.remove("/usages/*/updatedAt")),
        fault("BUDGET-1/it_counts_from_zero").ok(Budgets, |x| {
            x.number("/usages/*/invocationCount", |count| count - 1)
        }),
        fault("BUDGET-1/it_stops_at_one").ok(Budgets, |x| x.set("/usages/*/invocationCount", 1)),
        fault("BUDGET-1/always_the_first_grant").ok(Budgets, |x| x.set("/usages/*/grantIndex", 0)),
        fault("BUDGET-1/grants_count_from_one").ok(Budgets, |x| {
            x.number("/usages/*/grantIndex", |index| index + 1)
        }),
        fault("BUDGET-1/a_refused_call_counts").ok(Budgets, |x| recount(x, "deny", 1)),
        fault("BUDGET-1/a_tool_error_is_free").ok(Budgets, |x| recount(x, "fail", -1)),
        fault("BUDGET-1/a_restart_forgets")
            .after_a_restart()
            .ok(Budgets, |x| x.rows(Vec::clear)),
        fault("BUDGET-2/a_seq").ok(Budgets, |x| x.set("/usages/*/seq", 1)),
        fault("BUDGET-2/a_null_cost").ok(Budgets, |x| {
            x.set("/usages/*/totalExposureCharged", Value::Null)
        }),
        fault("BUDGET-3/ignored").ok(Budgets, |x| {
            let all = x.ask(Budgets);
            x.rows(|rows| *rows = elements(&all["usages"]).to_vec());
        }),
        fault("BUDGET-3/one_grant_only").ok(Budgets, |x| {
            if x.param("capability_id").is_some() {
                x.rows(|rows| rows.truncate(1));
            }
        }),
        fault("BUDGET-3/a_prefix_matches").ok(Budgets, match_a_prefix),
        fault("BUDGET-3/any_case").before(Budgets, lower_the_case),
        fault("BUDGET-3/the_limit_first").ok(Budgets, filter_after_the_limit),
        fault("BUDGET-4/not_with_its_own_flag")
            .with("--budget-db")
            .ok(Budgets, |x| x.status = 409),
        fault("BUDGET-4/only_with_its_own_flag")
            .without("--budget-db")
            .ok(Budgets, |x| x.status = 409),
        fault("BUDGET-4/an_empty_list").on(409, Budgets, |x| {
            x.answer_json(200, json!({"count": 0, "usages": []}))
        }),
        fault("BUDGET-4/the_revocation_store_will_do")
            .with("--revocation-db")
            .on(409, Budgets, |x| x.status = 200),
    ]
}

fn limit(name: &str, list: Route, change: fn(Option<u64>) -> Option<u64>) -> Fault {
    fault(name).before(list, move |x| match change(x.limit()) {
        Some(limit) => x.set_param("limit", limit),
        None => x.drop_param("limit"),
    })
}

fn skip_a_row_for(key: &'static str) -> impl Fn(&mut Exchange) {
    move |x| {
        if x.param(key).is_some() {
            let page = x.aside(|copy| copy.set_param("limit", x.limit().unwrap_or(50) + 1));
            let longer = page.pointer(x.route.rows()).map_or(&[][..], elements);
            x.rows(|rows| *rows = longer.iter().skip(1).cloned().collect());
        }
    }
}

/// Adds `step` to a row for each receipt of its capability that has this verdict or tool.
pub(crate) fn recount(x: &mut Exchange, word: &str, step: i64) {
    for receipt in elements(&x.ask(Tools)["receipts"]) {
        let is_meant = receipt["decision"]["verdict"] == word || receipt["tool_name"] == word;
        x.each("/usages/*", |row| {
            if is_meant && row["capabilityId"] == receipt["capability_id"] {
                row.number("/invocationCount", |count| count + step);
            }
        });
    }
}

pub(crate) fn match_a_prefix(x: &mut Exchange) {
    if let Some(prefix) = x.param("capability_id") {
        let all = x.ask(x.route);
        let all = all.pointer(x.route.rows()).map_or(&[][..], elements);
        let matches = |row: &&Value| text(&row["capabilityId"]).starts_with(&prefix);
        x.rows(|rows| *rows = all.iter().filter(matches).cloned().collect());
    }
}

pub(crate) fn filter_after_the_limit(x: &mut Exchange) {
    let page = x.aside(|copy| copy.drop_param("capability_id"));
    let newest = page.pointer(x.route.rows()).map_or(&[][..], elements);
    x.rows(|rows| rows.retain(|row| newest.contains(row)));
}

pub(crate) fn lower_the_case(x: &mut Exchange) {
    if let Some(id) = x.param("capability_id") {
        x.set_param("capability_id", id.to_lowercase());
    }
}

fn ignored_beside(name: &str, list: Route, filter: &'static str) -> Fault {
    fault(name).within("every_filter_*").before(list, move |x| {
        if x.param(filter).is_some() {
            x.drop_param("limit");
        }
    })
}
