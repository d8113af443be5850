//! Replaces ids, times and ports in a transcript. A value of another shape stays, and so shows.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::{Captures, Regex};

const HOUR: i64 = 3600;
/// The longest that a capability lasts by default, and a day.
const FURTHEST_AHEAD: i64 = 8 * 24 * HOUR;

static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
          (?<hash_of_paths> parameter_hash":\ ?"[0-9a-f]{64}",\s*"parameters":\ ?\{\s*"changes" )
        | (?<hash_of_fixed_input> (?: (?:_hash|_fingerprint)":\ ?" | sha256\x20 ) [0-9a-f]{64} )
        | (?<port> 127\.0\.0\.1:[1-9][0-9]{3,4}\b )
        | \b(?<hex128> [0-9a-f]{128} )\b
        | \b(?<hex64> [0-9a-f]{64} )\b
        | \b(?<hex32> [0-9a-f]{32} )\b
        | \b(?<uuid> [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12} )\b
        | \b(?<date> [0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(?<fraction>\.[0-9]+)?Z )
        | \((?<left> 3[0-5][0-9]{2}|3600 )\ s\ left\)
        | \b(?<number> [0-9]{10,13} )\b"#;
    Regex::new(pattern).unwrap()
});

/// The same number is the same id. `ports` are those that the test was given.
pub(super) fn masked(text: &str, ports: &[u16]) -> String {
    let mut seen = Vec::<(&str, String)>::new();
    let mut numbered = |kind: &'static str, id: &str| {
        if !seen.iter().any(|(_, known)| known == id) {
            seen.push((kind, id.to_owned()));
        }
        let of_its_kind = seen.iter().filter(|(other, _)| *other == kind);
        let earlier = of_its_kind.take_while(|(_, known)| known != id).count();
        format!("[{kind}:{}]", earlier + 1)
    };
    let mask = |found: &Captures<'_>| {
        let (value, is) = (&found[0], |group| found.name(group).is_some());
        let is_timely = value
            .parse()
            .is_ok_and(|it: Timestamp| is_now(it.as_second()));
        let number = value.parse::<i64>().ok();
        if is("port") && ports.iter().any(|it| value.ends_with(&format!(":{it}"))) {
            "127.0.0.1:[port]".to_owned()
        } else if is("hash_of_paths") {
            // A start names the server's command, whose path is the checkout's.
            let hash = value.split('"').nth(2).unwrap();
            value.replace(hash, "[hash of the paths below]")
        } else if is("hex128") {
            "[hex128]".to_owned()
        } else if is("hex64") {
            numbered("hex64", value)
        } else if is("hex32") {
            numbered("hex32", value)
        } else if is("uuid") {
            numbered("uuid", value)
        } else if is("date") && is_timely {
            // As wide as a date, so that tables stay in line.
            let fraction = found.name("fraction").map_or("", |_| ".f");
            format!("YYYY-MM-DDThh:mm:ss{fraction}Z")
        } else if is("left") {
            "([about 3600] s left)".to_owned()
        } else if value.len() == 10 && number.is_some_and(is_now) {
            "[seconds]".to_owned()
        } else if value.len() == 13 && number.is_some_and(|it| is_now(it / 1000)) {
            "[millis]".to_owned()
        } else {
            value.to_owned()
        }
    };
    VARYING.replace_all(text, mask).into_owned()
}

fn is_now(seconds: i64) -> bool {
    (-2 * HOUR..FURTHEST_AHEAD).contains(&(seconds - Timestamp::now().as_second()))
}

#[test]
fn only_a_value_of_the_right_shape_is_masked() {
    let (now, a, b) = (Timestamp::now(), "a".repeat(64), "b".repeat(64));
    let (seconds, millis) = (now.as_second(), now.as_millisecond());
    assert_eq!(
        masked(
            &format!("{a} {b} {a} {seconds} {millis} 127.0.0.1:4000"),
            &[4000]
        ),
        "[hex64:1] [hex64:2] [hex64:1] [seconds] [millis] 127.0.0.1:[port]"
    );
    let kept = format!(
        r#"{a}0 {} {millis}000 1000000000 1970-01-01T00:00:00Z 127.0.0.1:8931 "policy_hash": "{a}""#,
        a.to_uppercase()
    );
    assert_eq!(masked(&kept, &[4000]), kept);
}
