use serde_json::json;

use super::*;
use crate::mode::Mode;
use crate::observed::SAME_HISTORY;

/// One sample of one play for each reply.
fn samples(replies: &[Value]) -> Observed {
    let mut observed = Observed::default();
    for reply in replies {
        add(
            &mut observed,
            "a/play",
            "a request",
            std::slice::from_ref(reply),
        );
    }
    observed
}

fn add(observed: &mut Observed, scenario: &str, request: &str, replies: &[Value]) {
    let play = PlayName {
        scenario: scenario.to_owned(),
        mode: Mode::PLAIN,
    };
    let replies = replies.iter().map(Value::to_string).collect();
    observed.add_sample(play, 1, [(request.to_owned(), replies)].into());
}

fn health(body: Value) -> Value {
    json!({"route": "GET /admin/health", "status": 200, "body": body})
}

fn uptimes(values: Value) -> Vec<Value> {
    let values = values.as_array().unwrap().iter();
    values.map(|it| health(json!({"uptime": it}))).collect()
}

fn titles(old: &Observed, new: &Observed) -> Vec<String> {
    let changes = between(old, new, &Approvals::default());
    changes.list.iter().map(Change::title).collect()
}

#[test]
fn what_the_old_build_varies_is_held_to_its_type() {
    let old = samples(&uptimes(json!([1, 2])));
    assert_eq!(titles(&old, &samples(&uptimes(json!([3, 3])))), [""; 0]);
    assert_eq!(
        titles(&old, &samples(&uptimes(json!(["3", "3"])))),
        [r#"body/uptime: a number -> a string"#]
    );
    assert_eq!(
        titles(&old, &samples(&[health(json!({}))])),
        ["body/uptime: a number -> absent"]
    );
}

#[test]
fn what_varies_in_one_play_is_still_compared_in_another() {
    let [mut old, mut new] = [json!([1, 2]), json!([3, 3])].map(|it| samples(&uptimes(it)));
    add(&mut old, "b/play", "a request", &uptimes(json!([7])));
    add(&mut new, "b/play", "a request", &uptimes(json!([8])));
    assert_eq!(titles(&old, &new), ["body/uptime: 7 -> 8"]);
    add(&mut old, "survey", SAME_HISTORY, &uptimes(json!([0, 1])));
    assert_eq!(titles(&old, &new), [""; 0]);
}

#[test]
fn a_difference_must_repeat_and_is_settled_by_five_samples() {
    let old = samples(&uptimes(json!([1, 1, 1, 1, 1])));
    assert_eq!(titles(&old, &samples(&uptimes(json!([2, 2, 1])))), [""; 0]);
    for (new, unsettled) in [(json!([2, 2, 2, 2]), 1), (json!([2, 2, 2, 2, 2]), 0)] {
        let new = samples(&uptimes(new));
        assert_eq!(titles(&old, &new), ["body/uptime: 1 -> 2"]);
        assert_eq!(unsettled_plays(&old, &new, 1).len(), unsettled);
    }
}

#[test]
fn a_value_that_begins_to_vary_has_one_id() {
    let old = samples(&uptimes(json!([0, 0])));
    let [one, other] = [json!([1, 2]), json!([3, 4])].map(|new| {
        let mut changes = between(&old, &samples(&uptimes(new)), &Approvals::default());
        changes.list.remove(0)
    });
    assert_eq!(one.title(), "body/uptime: 0 -> a number that varies");
    assert_eq!(one.id, other.id);
}

#[test]
fn one_change_is_told_once_under_any_route_key_or_quotation() {
    let build = |state: &str, word: &str, outcome: &str| {
        let mut observed = Observed::default();
        let replies = [
            json!({"route": "trust", "body": {state: "ready", "reason": format!("it is {word}")}}),
            json!({"route": "list", "body": {"rows": [{state: "closed"}]}}),
            json!({"route": "mcp", "body": {"text": format!("denied: it is {word} now")}}),
            json!({"route": crate::observed::OUTCOMES, "outcome": {"LIFE-1": outcome}}),
        ];
        add(&mut observed, "a/play", "a request", &replies);
        observed
    };
    let (old, new) = (
        build("state", "revoked", "passed"),
        build("phase", "gone", "failed"),
    );
    let changes = between(&old, &new, &Approvals::default()).list;
    assert_eq!(
        Vec::from_iter(changes.iter().map(|it| it.variants.len())),
        [2, 2]
    );
    assert_eq!(changes.iter().flat_map(|it| &it.requirements).count(), 1);
}

#[test]
fn a_count_is_part_of_the_refusal_that_it_follows_from_but_not_of_another_change() {
    let build = |first: Value, count: u8| {
        let mut observed = Observed::default();
        let counted = health(json!({"activeCount": count}));
        add(&mut observed, "a/play", "a request", &[first, counted]);
        observed
    };
    let old = build(json!({"status": 200, "text": "a"}), 1);
    let refused = build(json!({"status": 404, "text": "a"}), 0);
    assert_eq!(titles(&old, &refused), ["status: 200 -> 404"]);
    let reworded = build(json!({"status": 200, "text": "b"}), 0);
    assert_eq!(titles(&old, &reworded).len(), 2);
}
