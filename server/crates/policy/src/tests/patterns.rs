//! The three kinds of pattern, held to HushSpec's specification, and the slips made in typing them.

use super::*;

#[test]
fn a_glob_matches_as_hushspec_says() {
    for (pattern, matching, other) in [
        (
            "/srv/app/[tenant]/**",
            "/srv/app/[tenant]/a",
            "/srv/app/t/a",
        ),
        ("/srv/*/[a", "/srv/b/[a", "/srv/b/a"),
        ("/srv/{a}/(b)+", "/srv/{a}/(b)+", "/srv/a/b"),
        ("/srv/{a,b}/**", "/srv/{a,b}/c", "/srv/c/c"),
        ("/srv/caf?", "/srv/café", "/srv/caf"),
        ("/srv/caf?", "/srv/cafe\u{301}", "/srv/cafés"),
        ("/srv/cafe\u{301}/**", "/srv/café/a", "/srv/cafe/a"),
        ("/srv/a?b", "/srv/a😀b", "/srv/a/b"),
        ("/srv/*.log", "/srv/a\nb.log", "/srv/a/b.log"),
        ("/srv/**/key", "/srv/key", "/srv/monkey"),
        ("/srv/**/key", "/srv/a\n/b/key", "/Srv/key"),
        ("/srv/key**", "/srv/keys/a/b", "/srv/ke"),
        ("**.pem", "/srv/a/b.pem", "/srv/a.pem/b"),
        ("**/a/*/c/**", "/srv/a/b/c/d", "/srv/a/c/d"),
        ("/srv/key", "\\srv\\a\\..\\key", "/srv/keys"),
    ] {
        let forbidden = hushspec(&format!("forbidden_paths: {{patterns: ['{pattern}']}}"));
        Folder::new().expect(&forbidden, &[read(matching, FORBIDDEN), read(other, None)]);
        if !matching.contains('\\') {
            let allowed = hushspec(&format!(
                "path_allowlist: {{enabled: true, read: ['{pattern}']}}"
            ));
            Folder::new().expect(&allowed, &[read(matching, None), read(other, NOT_READABLE)]);
        }
    }
}

#[test]
fn a_relative_path_may_start_in_any_folder_above_a_pattern() {
    let guessed = Some("relative path could match");
    Folder::new().expect(
        &hushspec("forbidden_paths: {patterns: [/srv/app/*.key, /*/vault, /opt/**/a]}"),
        &[
            read("a.key", guessed),
            read("app/a.key", guessed),
            read("b/a.key", None),
            read("b/vault", guessed),
            read("b/c/a", guessed),
        ],
    );
}

#[test]
fn braces_are_a_choice_only_where_that_refuses_more() {
    let rules = "forbidden_paths: {patterns: ['*.{pem,key}']}\n  path_allowlist: {enabled: true, read: ['/{a,b}/**']}";
    Folder::new().expect(
        &hushspec(rules),
        &[read("/a/b.key", FORBIDDEN), read("/a/b", NOT_READABLE)],
    );
}

#[test]
fn a_relative_pattern_permits_only_in_the_servers_own_folder() {
    let folder = Folder::new();
    let rules = "secret_patterns: {skip_paths: [tests/**, '*.md']}\n  forbidden_paths: {patterns: [~/notes/**]}";
    let surroundings = Surroundings {
        folders: crate::Folders::new(Some(Path::new("/h")), Path::new("/w/[a]*")),
        protected_files: Vec::new(),
    };
    let file = folder.write("policy.yaml", &hushspec(rules));
    let policy = Policy::load(
        std::slice::from_ref(&file),
        &PolicyOptions::default(),
        &surroundings,
    )
    .unwrap();
    for (path, is_allowed) in [
        ("tests/a", true),
        ("/w/[a]*/tests/a", true),
        ("a.md", true),
        ("/w/[a]b/tests/a", false),
        ("tests", false),
        ("src/tests/a", false),
        ("/etc/tests/a", false),
        ("../a.md", false),
        ("/h/notes/a", false),
    ] {
        let verdict = policy.judge("write_file", &raw(json!({"path": path, "content": KEY})));
        assert_eq!(verdict == Verdict::Allow, is_allowed, "{path}: {verdict:?}");
    }
}

#[test]
fn a_wildcard_permits_no_address_and_no_empty_label() {
    let fetch = |host: &str, expected| fetch(&format!("https://{host}/"), expected);
    let unlisted = Some("not on the egress allow list");
    Folder::new().expect(
        &hushspec("egress: {allow: ['203.0.*.*', 'api-*.example.com', 198.51.100.7], block: ['192.0.2.*']}"),
        &[
            fetch("203.0.113.1", unlisted),
            fetch("api-.example.com", unlisted),
            fetch("api-1.example.com", None),
            fetch("198.51.100.7", None),
            fetch("192.0.2.1", Some("blocked pattern")),
        ],
    );
}

#[test]
fn the_classes_of_a_regex_know_only_ascii() {
    Folder::new().expect(
        &hushspec(r"shell_commands: {forbidden_patterns: ['\bhalt\b', 'x\Wy', 'n[\d_]', 'p\S+q', 'a.b$', 'rm ']}"),
        &[
            bash("éhalt", FORBIDDEN),
            bash("halted", None),
            bash("xéy", FORBIDDEN),
            bash("n7", FORBIDDEN),
            bash("n٧", None),
            bash("p\u{a0}q", FORBIDDEN),
            bash("aéb", FORBIDDEN),
            bash("aéb\n", None),
            bash("rm a", FORBIDDEN),
        ],
    );
}

#[test]
fn tool_names_are_compared_in_their_composed_form() {
    Folder::new().expect(
        &hushspec("tool_access: {block: [café]}"),
        &[("cafe\u{301}", json!({}), Some("block"))],
    );
}

#[test]
fn the_gravest_secret_pattern_decides() {
    let rules = "secret_patterns: {patterns: [{name: low, pattern: a1, severity: warn}, {name: high, pattern: b2, severity: error}]}";
    let policy = Folder::new().load(&hushspec(rules)).unwrap();
    let send = |texts| policy.judge("reply", &raw(json!({"texts": texts})));
    assert!(matches!(send(json!(["a1"])), Verdict::NeedsConfirmation(_)));
    for texts in [json!("a1 b2"), json!(["a1", "b2"])] {
        assert!(matches!(send(texts), Verdict::Deny(denial) if denial.reason.contains("`high`")));
    }
    assert!(policy.check_secrets(&raw(json!([{"a": "b2"}]))).is_err());
    assert!(policy.check_secrets(&raw(json!([{"a": "b"}]))).is_ok());
}

#[test]
fn a_slip_is_refused_with_its_line() {
    let tools = |list: &str| format!("tool_access:\n    block: {list}");
    let paths = |list: &str| format!("forbidden_paths:\n    patterns: {list}");
    let hosts = |list: &str| format!("egress:\n    block: {list}");
    let regexes = |list: &str| format!("shell_commands:\n    forbidden_patterns: {list}");
    let cases = [
        (tools("[“rm”]"), 4, "curly quotes"),
        (tools("[rm halt]"), 4, "missing comma"),
        (tools("\n      - rm halt"), 5, "missing comma"),
        (tools("\n      - rm,"), 5, "ends with a comma"),
        (tools("\n      - rm,halt"), 5, "two entries"),
        (tools("\n      - rm\n        halt"), 5, "several lines"),
        (tools("\n      - rm\n        - halt"), 5, "several lines"),
        (tools("['rm ']"), 4, "space"),
        (tools("[r\u{200b}m]"), 4, "U+200B"),
        (tools("\n      - rm\""), 5, "stray quote"),
        (tools("\n      -"), 5, "no value"),
        (paths("[‘.env’]"), 4, "curly quotes"),
        (paths("[.env .npmrc]"), 4, "missing comma"),
        (paths("\n      - .env, .npmrc"), 5, "two entries"),
        (paths("['**/.env **/.npmrc']"), 4, "two entries"),
        (paths("[\"/a\\tb\"]"), 4, "tab"),
        (paths("['/srv/a\u{a0}']"), 4, "U+00A0"),
        (paths(r"['.*\.pem']"), 4, "backslash"),
        (paths("['!.env']"), 4, "no `!`"),
        (paths("['key[0-9]']"), 4, "brackets"),
        (paths("[$PROJECT/key]"), 4, "expanded"),
        (paths("\n      - |\n        .env"), 6, "line break"),
        (hosts("\n      - a.example,"), 5, "comma"),
        (hosts("['a.example,b.example']"), 4, "not a host"),
        (hosts("[“a.example”]"), 4, "curly quotes"),
        (regexes(r#"["\bsudo\b"]"#), 4, "backspace"),
        (regexes(r"['\\bsudo\\b']"), 4, "real backslash"),
        (regexes(r"['rm\\s+-rf']"), 4, "real backslash"),
        (regexes("[“sudo”]"), 4, "curly quotes"),
        (regexes(r"['/AKIA[0-9A-Z]{16}/']"), 4, "slashes"),
        (regexes(r"['/rm -rf \//']"), 4, "slashes"),
        (regexes("['/sudo/i']"), 4, "slashes"),
        (regexes("['/^sudo/']"), 4, "slashes"),
        (regexes("['/sk-[a-z0-9]+/']"), 4, "slashes"),
        (regexes("['rm –rf']"), 4, "dash"),
        (regexes("\n      - sudo,"), 5, "comma"),
        (regexes("[\n      sudo\n      halt]"), 5, "several lines"),
        (regexes("['[;&&|]']"), 4, "ambiguous"),
        (regexes(r"['\>a']"), 4, "ambiguous"),
        (
            "path_allowlist: {read: [/a]}".into(),
            3,
            "path_allowlist.enabled: HushSpec leaves",
        ),
        (
            "code_execution: {module_denylist: [os]}".into(),
            3,
            "code_execution.enabled",
        ),
        (
            "path_allowlist:\n    enabled: n".into(),
            4,
            "path_allowlist.enabled: expected `true`",
        ),
        (
            "egress:\n    enabled: off".into(),
            4,
            "egress.enabled: expected `true`",
        ),
        ("tool_access:\n    max_args_size:".into(), 4, "no value"),
        (String::new(), 2, "rules: no value"),
    ];
    let wrong: Vec<String> = cases
        .into_iter()
        .filter_map(|(rules, line, words)| {
            let error = load_error(&hushspec(&rules));
            (!error.contains(&format!("line {line}:")) || !error.contains(words))
                .then(|| format!("{rules}: {error:?}"))
        })
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));

    for rules in [
        tools("['my tool', é, \"é b\"]"),
        paths("\n      # é\n      - /My Documents/a, b/**\n      - $HOME/a\n      - '**/$id.tsx'"),
        regexes(
            "\n      - rm -rf\n      - \"a\\tb\"\n      - 'C:\\\\bin'\n      - >-\n        a\n        b",
        ),
        regexes(r"['/etc/', '/home/[^/]+/', '/dev/sd[a-z]', '/(etc|root)/', '/s?bin/su']"),
        regexes(r"['/\.ssh/', '/tmp/img', '/Program Files/', '[/]user[0-9]+/']"),
    ] {
        Folder::new().load(&hushspec(&rules)).map(drop).unwrap();
    }
}

#[test]
fn a_relative_pattern_that_begins_with_a_wildcard_permits_nothing_elsewhere() {
    for pattern in ["./**", "./", "*/**", "./**/*.md", "a/../**"] {
        let rules = format!("path_allowlist: {{enabled: true, read: ['{pattern}']}}");
        let inside = std::env::current_dir().unwrap().join("docs/a.md");
        Folder::new().expect(
            &hushspec(&rules),
            &[
                read("docs/a.md", None),
                read(inside.to_str().unwrap(), None),
                read("/srv/docs/a.md", NOT_READABLE),
                read("../docs/a.md", NOT_READABLE),
            ],
        );
    }
}
