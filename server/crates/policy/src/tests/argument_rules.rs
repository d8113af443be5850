//! Rules in CEL: what they allow, how they fail closed, and what they may cost.

use serde_json::value::RawValue;

use super::*;
use crate::Target;
use chio_types::caller::CallerFacts;

fn with_rule(require: &str) -> String {
    let rule = json!({"tools": ["pay", "credit_*"], "require": require});
    format!(
        "capabilities: {{default: {{tools: [{{server: '*', tool: '*'}}]}}}}\nguards:\n  arguments:\n    - {rule}\n"
    )
}

fn decide(policy: &Policy, tool: &str, arguments: &str) -> Verdict {
    let caller = CallerFacts {
        name: "ann".to_owned(),
        principal: "static-bearer:ann".to_owned(),
        groups: ["support".to_owned()].into(),
        ..CallerFacts::default()
    };
    let arguments = RawValue::from_string(arguments.to_owned()).unwrap();
    let verdict = policy.decide("shop", &Target::Tool(tool.to_owned()), &arguments, &caller);
    verdict.unwrap()
}

/// Each denied call comes with words of its denial.
#[track_caller]
fn expect(require: &str, allowed: &[&str], denied: &[(&str, &str)]) {
    let policy = Folder::new().load(&with_rule(require)).unwrap();
    for arguments in allowed {
        assert_eq!(
            decide(&policy, "pay", arguments),
            Verdict::Allow,
            "{require} on {arguments:.200}"
        );
    }
    for (arguments, words) in denied {
        let verdict = decide(&policy, "pay", arguments);
        let is_right = matches!(&verdict, Verdict::Deny(it) if it.reason.contains(words));
        assert!(is_right, "{require} on {arguments:.200}: {verdict:?}");
    }
}

const UNMET: &str = "the call does not meet";
const TYPE: &str = "another type";
const CASE: &str = "letter case";
const COST: &str = "limit of";

#[test]
fn a_rule_holds_for_the_tools_that_it_names() {
    let policy = Folder::new().load(&with_rule("false")).unwrap();
    for (tool, is_named) in [
        ("pay", true),
        ("credit_", true),
        ("credit_card", true),
        ("payx", false),
        ("credit", false),
    ] {
        assert_eq!(
            decide(&policy, tool, "{}") != Verdict::Allow,
            is_named,
            "{tool}"
        );
    }
    let reads = "tool == 'pay' && server == 'shop' && caller.name == 'ann' && caller.principal.endsWith(':ann') && 'support' in caller.groups && size(caller.roles) == 0";
    expect(reads, &["{}", "null"], &[]);
}

#[test]
fn a_missing_key_or_another_type_never_allows() {
    expect(
        "args.amount <= 100",
        &[r#"{"amount": 100}"#],
        &[
            (r#"{"amount": 101}"#, UNMET),
            ("{}", "needs the key `amount`"),
            ("null", "needs the key `amount`"),
            (r#"{"amount": "5"}"#, TYPE),
            (r#"{"amount": null}"#, TYPE),
            (r#"{"amount": [1]}"#, TYPE),
            (r#"{"amount": true}"#, TYPE),
        ],
    );
    // In plain CEL, values of two types are merely unequal.
    let others = [
        r#"{"branch": ["main"]}"#,
        r#"{"branch": null}"#,
        r#"{"branch": 1}"#,
        r#"{"branch": {"name": "main"}}"#,
    ];
    for require in [
        "args.branch != 'main'",
        "!(args.branch == 'main')",
        "!(args.branch in ['main', 'prod'])",
        "!(args.branch in {'main': 1})",
        "[args.branch] != ['main']",
        "args.?branch.orValue('') != 'main'",
    ] {
        expect(
            require,
            &[r#"{"branch": "dev"}"#],
            &others.map(|it| (it, TYPE)),
        );
    }
    expect(
        "!('admin' in args.roles)",
        &[r#"{"roles": []}"#],
        &[
            (r#"{"roles": [["admin"]]}"#, TYPE),
            (r#"{"roles": "admin"}"#, TYPE),
        ],
    );
    expect(
        "args.id == null || args.id == 1",
        &[r#"{"id": null}"#, r#"{"id": 1}"#],
        &[(r#"{"id": "1"}"#, TYPE)],
    );
    expect(
        "args.id in [1, 'a', null]",
        &[r#"{"id": "a"}"#, r#"{"id": null}"#],
        &[(r#"{"id": 2}"#, TYPE)],
    );
    expect(
        "!has(args.options.force)",
        &[r#"{"options": {}}"#],
        &[
            (r#"{"options": "{\"force\": true}"}"#, TYPE),
            (r#"{"options": [{"force": true}]}"#, TYPE),
        ],
    );
    expect(
        "!(double(args.amount) > 100)",
        &[r#"{"amount": "5"}"#],
        &[(r#"{"amount": "NaN"}"#, "not a number")],
    );
    expect(
        "args.flag",
        &[r#"{"flag": true}"#],
        &[(r#"{"flag": 1}"#, "neither true nor false")],
    );
    expect(
        "10 / args.n > 1",
        &[r#"{"n": 2}"#],
        &[(r#"{"n": 0}"#, "fails")],
    );
}

#[test]
fn a_key_that_a_server_could_read_otherwise_never_allows() {
    expect(
        "args.amount <= 100",
        &[
            r#"{"amount": 1, "env": {"a": 1, "A": 2}}"#,
            r#"{"\u0061mount": 1}"#,
        ],
        &[
            (r#"{"amount": 1, "Amount": 500}"#, CASE),
            (r#"{"amount": 500, "amount": 1}"#, "repeated"),
            (r#"{"amount": 1, "\u0061mount": 500}"#, "repeated"),
        ],
    );
    for require in [
        "!has(args.skip)",
        "!('skip' in args)",
        "args.all(key, key != 'skip')",
        "!args.?skip.orValue(false)",
        "!args[?'skip'].hasValue()",
        "!has(args.skip) || true",
    ] {
        expect(
            require,
            &["{}"],
            &[
                (r#"{"Skip": true}"#, CASE),
                ("{\"\u{17f}\u{212a}ip\": true}", CASE),
            ],
        );
    }
    expect(
        "args.items.all(it, !has(it.force))",
        &[r#"{"items": [{}]}"#],
        &[(r#"{"items": [{}, {"FORCE": 1}]}"#, CASE)],
    );
    expect(
        "args.limits[args.which] < 5",
        &[],
        &[(r#"{"which": "a", "limits": {"a": 1, "A": 9}}"#, CASE)],
    );
}

#[test]
fn numbers_keep_their_value() {
    let amounts = |list: &[&str]| Vec::from_iter(list.iter().map(|it| format!(r#"{{"n": {it}}}"#)));
    let check = |require, allowed: &[&str], denied: &[&str]| {
        let (allowed, denied) = (amounts(allowed), amounts(denied));
        let denied = Vec::from_iter(denied.iter().map(|it| (it.as_str(), "")));
        expect(
            require,
            &Vec::from_iter(allowed.iter().map(String::as_str)),
            &denied,
        );
    };
    check(
        "args.n <= 100",
        &[
            "100",
            "100.0",
            "1e2",
            "99.99",
            "-0",
            "0.10000000000000001",
            "-1e30",
        ],
        &[
            "100.01",
            "100.00000000000000001",
            "1e3",
            "18446744073709551615",
            "18446744073709551617",
        ],
    );
    check(
        "args.n == 9007199254740993",
        &[
            "9007199254740993",
            "9007199254740993.0",
            "9.007199254740993e15",
        ],
        &[
            "9007199254740992",
            "9007199254740992.0",
            "9007199254740993.5",
        ],
    );
    check(
        "args.n <= 9007199254740992",
        &["9007199254740992.0"],
        &[
            "9007199254740993",
            "9007199254740993.0",
            "9007199254740992.5",
        ],
    );
    check(
        "args.n <= 9007199254740992.0",
        &["9007199254740992"],
        &["9007199254740993"],
    );
    check(
        "args.n in [18446744073709551615u]",
        &["18446744073709551615"],
        &["18446744073709551614", "18446744073709551616"],
    );
    check(
        "args.n > 100",
        &["18446744073709551617", "1e300"],
        &["-9223372036854775809"],
    );
    check("args.n >= 0", &["0", "0.0", "0e5"], &["-1e-999"]);
    check("args.n == 0.1", &["0.1", "1e-1", "0.100"], &["0.11"]);
    check(
        "args.n / 2 <= 3 && type(args.n) == int",
        &["6", "6.0"],
        &["7", "7.0"],
    );
    check(
        "args.n * 3 <= 100",
        &["33", "33.3"],
        &["34", "33.4", "9223372036854775807"],
    );
    check(
        "args.n + 0.5 < 10 && -args.n < 0",
        &["9", "9.25"],
        &["10", "0"],
    );
}

#[test]
fn texts_can_be_matched_and_taken_apart() {
    expect(
        r"args.repo.lowerAscii().matches('^acme/\\w+$')",
        &[r#"{"repo": "Acme/site"}"#],
        &[
            (r#"{"repo": "acme/site\nx"}"#, UNMET),
            (r#"{"repo": "acme/é"}"#, UNMET),
            (r#"{"repo": 1}"#, TYPE),
        ],
    );
    expect(
        "args.to.split(',').all(it, it.trim().endsWith('@acme.example'))",
        &[r#"{"to": "a@acme.example, b@acme.example"}"#],
        &[(r#"{"to": "x@else.example,a@acme.example"}"#, UNMET)],
    );
    expect(
        "args.items.filter(it, it.n > 1).map(it, it.n).exists_one(n, n == 2) && matches(args.s, 'a')",
        &[r#"{"s": "a", "items": [{"n": 1}, {"n": 2}, {"n": 3}]}"#],
        &[],
    );
}

#[test]
fn the_cost_is_bounded_whatever_the_arguments() {
    let list = |count: usize| {
        json!({"list": Vec::from_iter(0..count), "text": "a".repeat(4 << 20)}).to_string()
    };
    expect(
        "args.list.all(n, n >= 0)",
        &[&list(10_000)],
        &[(&list(200_000), COST)],
    );
    expect(
        "args.list.all(a, args.list.all(b, true)) || true",
        &[&list(100)],
        &[(&list(5000), COST)],
    );
    expect(
        "args.list.all(a, !args.text.contains('b'))",
        &[&list(3)],
        &[(&list(1000), COST)],
    );
    expect("size(args.text.split('')) > 0", &[], &[(&list(0), COST)]);
    expect(
        "size(args.list.map(n, args.text)) > 0",
        &[&list(2)],
        &[(&list(1000), COST)],
    );
    // What a rule does not read costs next to nothing.
    expect("size(args.text) > 0", &[&list(500_000)], &[]);
    let deep = format!("{{\"a\": {}1{}}}", "[".repeat(110), "]".repeat(110));
    expect("args.a == args.a", &[&deep], &[]);
    expect(
        &format!("args.n{} > 0", " + 1".repeat(20)),
        &[r#"{"n": 1}"#],
        &[],
    );
}

#[test]
fn a_denial_beats_a_confirmation_and_a_failure_is_never_confirmed() {
    let text = "
capabilities: {default: {tools: [{server: '*', tool: '*'}]}}
guards:
  arguments:
    - {tools: [pay], require: args.n <= 100, else: confirm, reason: Ask finance.}
    - {tools: ['*'], require: args.n <= 1000}
";
    let policy = Folder::new().load(text).unwrap();
    let Verdict::NeedsConfirmation(asked) = decide(&policy, "pay", r#"{"n": 101}"#) else {
        panic!("not held")
    };
    assert_eq!(
        asked.reason,
        "guard \"arguments\" denied the request: Ask finance. (policy policy.yaml, line 5)"
    );
    for (arguments, line) in [(r#"{"n": 1001}"#, 6), (r#"{"n": "101"}"#, 5)] {
        let Verdict::Deny(denial) = decide(&policy, "pay", arguments) else {
            panic!("{arguments}")
        };
        assert_eq!(denial.rule.unwrap(), format!("policy.yaml, line {line}"));
    }
    // A user's answer to a question is not the tool's arguments.
    assert_eq!(
        policy.judge("pay", &raw(json!({"sure": true}))),
        Verdict::Allow
    );
}

#[test]
fn a_mistake_is_refused_at_load_with_its_line() {
    let too_deep = format!("{}true{}", "(".repeat(200), ")".repeat(200));
    let too_long = format!("args.a == '{}'", "a".repeat(20_000));
    for (require, words) in [
        ("args.amount <=", "column"),
        ("args.amount = 5", "column"),
        ("", "column"),
        ("arg.amount < 5", "`arg` is unknown"),
        ("args.repo == acme", "`acme` is unknown"),
        ("'a' in caller.group", "`caller.group` is unknown"),
        ("args.a.startswith('x')", "`startswith`"),
        ("args.a.matches('(')", "invalid regex"),
        ("args.a.matches(args.b)", "in quotes"),
        ("args.amount + 1", "true or false"),
        ("'args.amount <= 100'", "true or false"),
        ("args.a == “x”", "column"),
        (&too_deep, "column"),
        (&too_long, "at most"),
    ] {
        let error = load_error(&with_rule(require));
        assert!(
            error.contains("line 4: guards.arguments[0].require: ") && error.contains(words),
            "{require:.50}: {error}"
        );
    }
    for (rule, words) in [
        (
            "- tools: []\n      require: 'true'",
            "line 3: guards.arguments[0].tools: the list is empty",
        ),
        ("- require: 'true'", "tools"),
        ("- tools: [a]", "require"),
        (
            "- tools: [a]\n      require: 'true'\n      else: allow",
            "line 5",
        ),
        ("- tools: [a]\n      require: !has(args.a)", "line 4"),
        ("- tools: [a]\n      require: !has(args.a)", "require: >-"),
        (
            "- tools: [a]\n      require: \"a\" in caller.groups",
            "require: >-",
        ),
        (
            "- tools: [a]\n      require: args.a ? true : false",
            "require: >-",
        ),
        (
            "- tools: [a]\n      require: args.a && ! args.b #x\n      else:",
            "no value",
        ),
        ("- tools: [a]\n      require: ! args.a", "require: >-"),
        ("- tools: [a b]\n      require: 'true'", "space"),
        ("", "`[]`"),
    ] {
        let error = load_error(&format!("guards:\n  arguments:\n    {rule}\n"));
        assert!(error.contains(words), "{rule}: {error}");
    }
}

#[test]
fn the_shipped_example_does_what_its_comments_say() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../policies/support-desk.yaml");
    let policy = load(&file, &[]).unwrap();
    let verdict = |tool, arguments: Value| match decide(&policy, tool, &arguments.to_string()) {
        Verdict::Allow => "allow",
        Verdict::NeedsConfirmation(_) => "confirm",
        Verdict::Deny(_) => "deny",
    };
    for (amount, expected) in [
        (100.0, "allow"),
        (100.5, "confirm"),
        (-5.0, "deny"),
        (10_001.0, "deny"),
    ] {
        assert_eq!(verdict("refund", json!({"amount": amount})), expected);
    }
    assert_eq!(
        verdict("issue_create", json!({"owner": "acme", "repo": "support"})),
        "allow"
    );
    assert_eq!(
        verdict("issue_create", json!({"owner": "acme", "repo": "payroll"})),
        "deny"
    );
    assert_eq!(
        verdict("send_email", json!({"to": ["a@acme.example"]})),
        "allow"
    );
    assert_eq!(
        verdict(
            "send_email",
            json!({"to": ["a@acme.example"], "bcc": ["b@else.example"]})
        ),
        "confirm"
    );
    assert_eq!(
        verdict(
            "send_email",
            json!({"to": ["b@else.example, a@acme.example"]})
        ),
        "confirm"
    );
}

#[test]
fn a_loop_takes_the_keys_of_a_map_in_order() {
    let arguments = r#"{"e": 1, "b": 1, "f": 1, "a": 1, "d": 1, "c": 1}"#;
    let require = "args.map(key, key) == ['a', 'b', 'c', 'd', 'e', 'f']";
    expect(require, &[arguments], &[]);
}

#[test]
fn a_map_does_not_pass_for_a_list() {
    let (map, empty) = (r#"{"to": {"a": "b"}}"#, r#"{"to": {}}"#);
    expect(
        "args.to.all(it, it == 'a')",
        &[r#"{"to": ["a"]}"#],
        &[(map, "type(X) == map"), (empty, "type(X) == map")],
    );
    for require in [
        "type(args.to) == map && args.to.all(key, key == 'a')",
        "args.to.all(key, args.to[key] == 'b')",
        "'a' in args.to && !('c' in args.to)",
        "args.all(key, key == 'to')",
    ] {
        expect(require, &[map], &[]);
    }
    expect("!('b' in args.to)", &[empty], &[(map, TYPE)]);
}

#[test]
fn a_failure_says_what_to_correct() {
    expect(
        "args.amount <= 100",
        &[],
        &[(r#"{"amount": "5"}"#, "(string and int); it reads `amount`")],
    );
    assert!(load_error(&with_rule("args.a\u{a0}== 1")).contains("U+00A0"));
    assert!(
        load_error("guards:\n  arguments:\n    - tools: [a]\n      require:\u{a0}args.a\n")
            .contains("U+00A0")
    );
}

#[test]
fn a_rule_for_no_granted_tool_gets_a_warning() {
    let warnings = |tools: &str| {
        let text = format!(
            "guards:\n  tool_access: {{allow: [refund, 'get_*']}}\n  arguments: [{{tools: {tools}, require: 'true'}}]\n"
        );
        Folder::new().load(&text).unwrap().warnings().join("\n")
    };
    assert!(
        warnings("[refunds, shop__refund, 'set_*']")
            .contains("line 3: the rule names no tool that the policy grants")
    );
    for tools in [
        "[refund, other]",
        "['ref*']",
        "[get_order]",
        "['*']",
        "['get_o*']",
    ] {
        assert_eq!(warnings(tools), "", "{tools}");
    }
}
