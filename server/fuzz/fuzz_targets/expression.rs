//! The input is a rule in CEL, a line `%%`, and a call's arguments.
//!
//! A rule and its negation never agree. Its result depends neither on how the JSON is spelled, nor
//! on an argument outside `paths()`, which is all that a replay checks. No failure quotes a value.
#![no_main]

use serde_json::Value;
use serde_json::value::RawValue;

use chio_syntax::expression::{Expression, Failure, Variables};
use chio_types::caller::CallerFacts;
use chio_types::jsonrpc::{json, unambiguous_value};

const SECRET: &str = "S3CRET";

libfuzzer_sys::fuzz_target!(|input: &str| check(input));

fn check(input: &str) {
    let (text, arguments) = input.split_once("\n%%\n").unwrap_or((input, "{}"));
    let Ok(rule) = Expression::try_from(text.to_owned()) else {
        return;
    };
    let Ok(arguments) = serde_json::from_str::<&RawValue>(arguments) else {
        return;
    };
    let ada = CallerFacts {
        principal: "oidc:ada".to_owned(),
        name: "ada".to_owned(),
        groups: ["finance".to_owned()].into(),
        ..CallerFacts::default()
    };
    let holds = match rule.holds(&call(arguments, &ada)) {
        Ok(holds) => holds,
        Err(failure) => return check_failure(text, &failure),
    };
    let agrees = |other: Result<bool, Failure>, expected: bool| match other {
        Ok(other) => assert_eq!(other, expected),
        Err(failure) => assert!(matches!(failure, Failure::TooCostly), "{failure}"),
    };

    if let Ok(negation) = Expression::try_from(format!("!({text}\n)")) {
        agrees(negation.holds(&call(arguments, &ada)), !holds);
    }
    if rule.is_decided_by_the_principal(&call(arguments, &ada)) {
        let renamed = CallerFacts {
            principal: ada.principal.clone(),
            ..CallerFacts::default()
        };
        agrees(rule.holds(&call(arguments, &renamed)), holds);
    }
    // Reading a fraction or a long number into a `Value` would round it.
    if let Ok(value @ Value::Object(_)) = unambiguous_value(arguments)
        && !has_a_double(&value)
    {
        let paths = rule.paths();
        let paths = Vec::from_iter(paths.iter().map(Vec::as_slice));
        let read = json(&only(&value, &paths));
        agrees(rule.holds(&call(&read, &ada)), holds);
    }
}

fn check_failure(rule: &str, failure: &Failure) {
    let message = failure.to_string();
    assert!(rule.contains(SECRET) || !message.contains(SECRET), "{message}");
}

fn call<'a>(args: &'a RawValue, caller: &'a CallerFacts) -> Variables<'a> {
    Variables {
        args,
        tool: "refund",
        server: "shop",
        caller,
    }
}

fn has_a_double(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_a_double),
        Value::Object(members) => members.values().any(has_a_double),
        _ => value.is_f64(),
    }
}

/// The value without the members that none of the paths leads to.
fn only(value: &Value, paths: &[&[String]]) -> Value {
    match value {
        Value::Object(members) if !paths.iter().any(|path| path.is_empty()) => {
            let kept = members.iter().filter_map(|(key, member)| {
                let below = paths.iter().filter(|path| path[0] == *key);
                let below = Vec::from_iter(below.map(|path| &path[1..]));
                (!below.is_empty()).then(|| (key.clone(), only(member, &below)))
            });
            Value::Object(kept.collect())
        }
        _ => value.clone(),
    }
}
