//! The secret guard, and what a denial may quote.

use super::*;
use chio_types::masking::MASK;

#[test]
fn secrets_may_not_be_written_or_sent() {
    let leak = Some("secret pattern `aws_access_key`");
    let folder = Folder::new();
    folder.expect(
        &hushspec("secret_patterns: {skip_paths: ['**/fixtures/**']}"),
        &[
            write("/w/a", KEY, leak),
            write("/w/fixtures/a", KEY, None),
            write("/w/fixtures/../a", KEY, leak),
            edit("a", KEY, leak),
            edit(KEY, "a", None),
            patch_file("/w/a", &format!("-a\n+{KEY}"), leak),
            patch_file("/w/a", &format!("-{KEY}\n+a"), None),
            fetch(&format!("https://example.com/?k={KEY}"), leak),
            bash(&format!("echo {KEY}"), leak),
            ("create_issue", json!({"body": KEY}), leak),
            ("search_issues", json!({"query": KEY}), leak),
            ("get_anything", json!({"a": [KEY]}), leak),
        ],
    );
    let own = hushspec(
        "secret_patterns: {patterns: [{name: ticket, pattern: 'T-\\d{4}', severity: warn}]}",
    );
    folder.expect(
        &own,
        &[
            write("/w/a", "T-1234", Some("`ticket`")),
            write("/w/a", KEY, leak),
        ],
    );
    let policy = folder.load(&own).unwrap();
    assert!(
        policy.holds_secret(&raw(json!(["T-1234"]))) && policy.holds_secret(&raw(json!([KEY])))
    );
}

#[test]
fn secret_shapes_are_told_from_code() {
    let policy = Folder::new().load("{}").unwrap();
    let tail = "a1B2".repeat(10);
    let starts = [
        "ghp_",
        "github_pat_",
        "glpat-",
        "xoxb-12345678",
        "sk_live_",
        "npm_",
        "sk-",
        "sk-ant-",
        "hf_",
        "AIza",
        "AccountKey=",
        "API_KEY=",
        "api_key: ",
        "DB_PASSWORD=",
        "aws_secret_access_key = ",
    ];
    for start in starts {
        assert!(
            policy.holds_secret(&raw(json!({"a": [{"b": format!("see {start}{tail}")}]}))),
            "{start}"
        );
    }
    for secret in [
        json!("-----BEGIN OPENSSH PRIVATE KEY-----"),
        json!("password = 'hunter2hunter2'"),
        json!({"dbPassword": "a"}),
        json!({KEY: 1}),
    ] {
        assert!(policy.holds_secret(&raw(secret.clone())), "{secret}");
    }
    for code in [
        "password = read_password()",
        "connect(password=user_password)",
        "PASSWORD=${DB_PASSWORD}",
        "password: PasswordField",
        "api_key = os.environ['API_KEY']",
        "task-force-on-a-very-long-hyphenated-name-indeed",
        "-----BEGIN PUBLIC KEY-----",
        &tail,
    ] {
        assert!(
            !policy.holds_secret(&raw(json!({"text": code, "max_tokens": "9"}))),
            "{code}"
        );
    }
}

#[test]
fn a_denial_quotes_no_secret_and_no_control_character() {
    let policy = Folder::new().load("guards: {forbidden_path: {}}").unwrap();
    let reason = |path: String| {
        policy
            .judge("read_file", &raw(json!({"path": path})))
            .without_approvals()
            .unwrap_err()
            .reason
    };
    let rule = "guard \"forbidden-path\" denied the request: the path matches the forbidden pattern `**/.env`";
    let place = "(policy policy.yaml, line 1)";
    assert_eq!(reason(format!("/{KEY}/.env")), format!("{rule} {place}"));
    assert_eq!(
        reason("/\u{1b}\n/.env".into()),
        format!("{rule}: \"/\\u{{1b}}\\n/.env\" {place}")
    );
}

#[test]
fn a_mere_word_is_shown_to_the_client_but_kept_from_receipts() {
    let policy = Folder::new().load("guards: {secret_patterns: {}}").unwrap();
    let result = |password: &str| {
        raw(
            json!({"text": format!("password = 'incorrect'; password = '{password}'"), "password": password}),
        )
    };
    let masked = |password| policy.mask_secrets(&result(password), &Default::default());
    assert!(masked("wrong-password").is_none());
    assert_eq!(
        masked("hunter2hunter2").unwrap().json.get(),
        result(MASK).get()
    );
    assert!(policy.is_secret("text", "password = 'incorrect'"));
}

#[test]
fn a_policys_own_pattern_refuses_a_mere_word_too() {
    let own = "secret_patterns: {patterns: [{name: password_assignment, pattern: incorrect, severity: error}]}";
    Folder::new().expect(
        &hushspec(own),
        &[write("/w/a", "incorrect", Some("secret-leak"))],
    );
}

#[test]
fn a_file_keeps_the_lines_in_which_it_quotes_the_mask() {
    let (folder, quote, lost) = (
        Folder::new(),
        format!("It shows {MASK}.\n"),
        Some("would be lost"),
    );
    folder.write("manual", &quote);
    folder.expect(
        "{}",
        &[
            write("$DIR/manual", &format!("More.\n{quote}"), None),
            write("$DIR/manual", &quote.repeat(2), lost),
            write("$DIR/manual", &format!("{quote}key = {MASK}"), lost),
            write("$DIR/other", &quote, lost),
        ],
    );
}
