//! Every file that some server could take a string to mean is judged.

use super::*;

#[test]
fn a_uri_is_judged_as_a_plain_path_too() {
    Folder::new().expect(
        "{}",
        &[
            read("file:/../state/receipts.db", OWN),
            read("file:state/receipts.db", OWN),
            read("file://state/receipts.db", OWN),
            read("file:///a/../../state/receipts.db", OWN),
            read("file://host$DIR/state/receipts.db?a#b", OWN),
            read("'file://$DIR/state/receipts.db'", OWN),
            read("note:/../state/receipts.db", OWN),
            read("$DIR/state/receipts%2Edb", OWN),
            read("$DIR\\state\\receipts.db", OWN),
            read("~/../state/receipts.db", OWN),
            read("file:///w/a%00", Some("NUL")),
            fetch("https://a.example/../../state/receipts.db", OWN),
            fetch("view-source:fi\tle://$DIR/state/receipts.db", OWN),
            ("query", json!({"uri": "sqlite:///state/receipts.db"}), OWN),
            bash("usql sqlite://$DIR/state/receipts.db", OWN),
            ("upload", json!({"source": "state/receipts.db"}), OWN),
            fetch("https://a.example/a/../state/receipts.db", None),
            ("get", json!({"uri": "system://proc/1"}), None),
        ],
    );
}

#[test]
fn an_allowlist_must_cover_the_likely_readings_only() {
    Folder::new().expect(
        &hushspec("path_allowlist: {enabled: true, read: [/w/**, '/my work/**', ~/w/**]}"),
        &[
            read("file:///w/a", None),
            read("file:///w/a/../b", None),
            read("file:///my%20work/a", None),
            read("/w/100%25", None),
            read("~/w/a", None),
            read("$HOME/w/a", None),
            read("/w/routes/$id.tsx", None),
            read("file:/../w/a", NOT_READABLE),
            read("/w/%2e%2e/a", NOT_READABLE),
            read("/w/..\\a", NOT_READABLE),
            read("/my%20work/a", NOT_READABLE),
        ],
    );
}

#[test]
fn a_link_is_followed_in_each_unicode_form() {
    let folder = Folder::new();
    folder.link("cafe\u{301}", "state");
    folder.expect("{}", &[read("$DIR/café/receipts.db", OWN)]);
}

#[test]
fn git_names_files_in_revisions_and_diffs() {
    let show = |revision: &str, expected| {
        (
            "git_show",
            json!({"repo_path": "/w", "revision": revision}),
            expected,
        )
    };
    let apply = |diff: &str| {
        (
            "git_apply",
            json!({"repo_path": "/w", "patch": diff}),
            FORBIDDEN,
        )
    };
    Folder::new().expect(
        &hushspec("forbidden_paths: {patterns: ['**/.env', /w/vault/**]}"),
        &[
            show("HEAD:.env", FORBIDDEN),
            show(":0:./.env", FORBIDDEN),
            show("main@{2024-01-01 10:00:00}:vault/key", FORBIDDEN),
            show("HEAD~2:src/main.rs", None),
            show("origin/main", None),
            (
                "git_diff",
                json!({"repo_path": "/w", "target": ".env"}),
                FORBIDDEN,
            ),
            (
                "git_diff",
                json!({"repo_path": "/w", "target": "--output=vault/key"}),
                FORBIDDEN,
            ),
            (
                "git_add",
                json!({"repo_path": "/w", "files": [":(top).env"]}),
                FORBIDDEN,
            ),
            (
                "git_commit",
                json!({"repo_path": "/w", "message": "fix:.env"}),
                None,
            ),
            show("--output=/tmp/a", Some("as an option")),
            (
                "git_checkout",
                json!({"repo_path": "/w", "branch_name": "-f"}),
                Some("as an option"),
            ),
            (
                "git_checkout",
                json!({"repo_path": "/w", "branch_name": "fix/a-b"}),
                None,
            ),
            (
                "git_commit",
                json!({"repo_path": "/w", "message": "--help works"}),
                None,
            ),
            bash("git show HEAD:.env", FORBIDDEN),
            apply("+++ \"b/\\056env\"\n+a"),
            apply("+++ new/vault/key\n+a"),
        ],
    );
}

#[test]
fn a_prompt_and_a_web_resource_meet_the_guards_of_a_call() {
    let rules =
        "guards: {egress_allowlist: {allowed_domains: [docs.rs]}, tool_access: {allow: [other]}}";
    let policy = Folder::new().load(rules).unwrap();
    for (url, is_allowed) in [
        ("https://docs.rs/a", true),
        ("https://example.com/a", false),
        ("http://127.0.0.1/", false),
    ] {
        assert_eq!(
            policy
                .check_prompt("fetch", &raw(json!({"url": url})))
                .is_ok(),
            is_allowed,
            "{url}"
        );
        assert_eq!(policy.check_resource(url).is_ok(), is_allowed, "{url}");
    }
}
