use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::*;

fn masked(policy: &Policy, json: &str) -> Option<(String, usize)> {
    let masked = policy.mask_secrets(&RawValue::from_string(json.into()).unwrap())?;
    Some((masked.json.get().to_owned(), masked.count))
}

fn guarded() -> Policy {
    Folder::new().load("guards: {secret_patterns: {}}").unwrap()
}

#[test]
fn only_the_strings_with_a_secret_are_rewritten() {
    let policy = guarded();
    let escaped = KEY.replacen('A', "\\u0041", 2);
    let json = format!(
        r#"{{ "n": 1e999, "\u00e9": [[{{"a": "\"{KEY}\" é {escaped}"}}]], "{KEY}": "\ud800 {KEY}" }}"#
    );
    let expected = r#"{ "n": 1e999, "\u00e9": [[{"a": "\"[REDACTED]\" é [REDACTED]"}]], "[REDACTED]": "��� [REDACTED]" }"#;
    assert_eq!(masked(&policy, &json), Some((expected.to_owned(), 4)));
    assert_eq!(masked(&policy, r#"{"text": "nothing to hide here"}"#), None);
    assert_eq!(masked(&Folder::new().load("{}").unwrap(), &json), None);
}

#[test]
fn a_secret_is_hidden_whole() {
    let (line, tail) = ("QUJD".repeat(16), "a1B2".repeat(20));
    let begin = concat!("-----BEGIN RSA ", "PRIVATE KEY-----");
    let own = r"secret_patterns: {patterns: [{name: a, pattern: 'BEGIN RSA PRIVATE KEY', severity: warn}, {name: b, pattern: 'z*', severity: error}]}";
    let (built_in, own) = (guarded(), Folder::new().load(&hushspec(own)).unwrap());
    for (policy, text, expected) in [
        (
            &built_in,
            format!("a sk-ant-{tail}-{tail}."),
            "a [REDACTED].",
        ),
        (
            &built_in,
            format!("password = 'a!{tail}'\n"),
            "password = '[REDACTED]'\n",
        ),
        (
            &built_in,
            format!("postgres://app:{tail}@db.acme.test/a"),
            "postgres://app:[REDACTED]@db.acme.test/a",
        ),
        (
            &built_in,
            format!("+{begin}\n+{line}\n+{line}\n+QQ==\n+-----END RSA PRIVATE KEY-----\n+a"),
            "+[REDACTED]\n+a",
        ),
        (
            &built_in,
            format!("{begin}\n{line}\n{line}\n(cut)"),
            "[REDACTED]\n(cut)",
        ),
        (&own, format!("{begin}\n{line}\né"), "-----[REDACTED]\né"),
    ] {
        let (json, _) = masked(policy, &json!(text).to_string()).unwrap();
        assert_eq!(json, json!(expected).to_string());
    }
}

#[test]
fn structured_content_and_blobs_give_nothing_away() {
    let policy = guarded();
    let result = |password, file: &str| {
        json!({"blob": STANDARD.encode(file), "db_password": password}).to_string()
    };
    assert_eq!(
        masked(&policy, &result("a1B2c3D4e5", KEY)),
        Some((result("[REDACTED]", "[REDACTED]"), 2))
    );
    let image = json!({"data": format!("{}{KEY}", "////".repeat(100))});
    assert_eq!(masked(&policy, &image.to_string()), None);
}

#[test]
fn a_pattern_that_looks_far_ahead_takes_linear_time() {
    let rules = "secret_patterns: {patterns: [{name: a, pattern: '.*!|#', severity: error}]}";
    let policy = Folder::new().load(&hushspec(rules)).unwrap();
    let text = json!(format!("{:200}", "#").repeat(2000)).to_string();
    assert_eq!(masked(&policy, &text).unwrap().1, 2000);
}

#[test]
fn a_receipt_keeps_no_credential() {
    let policy = Folder::new().load("{}").unwrap();
    for (arguments, is_secret) in [
        (json!({"token": "a"}), true),
        (json!({"github_token": ["a"]}), true),
        (json!({"headers": {"Cookie": "a"}}), true),
        (json!({"url": "https://ann:b@localhost/"}), true),
        (json!({"url": "https://a.example/?access_token=b"}), true),
        (
            json!({"command": "curl -H 'Authorization: Basic YTpi' a.example"}),
            true,
        ),
        (
            json!({"pageToken": "a", "max_tokens": "9", "url": "https://a.example:8/@b"}),
            false,
        ),
    ] {
        assert_eq!(
            policy.holds_secret(&raw(arguments.clone())),
            is_secret,
            "{arguments}"
        );
    }
}
