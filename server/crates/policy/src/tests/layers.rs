//! Lists of policies, tools named by globs, and what a denial says.

use super::*;
use crate::{MeteredCall, Target, VelocityMeter};
use chio_types::clock::UnixMillis;
use chio_types::own_secrets::OwnSecrets;

fn list(folder: &Folder, texts: &[&str]) -> Policy {
    let name = |text: &str| format!("{}.yaml", text.len());
    let files = Vec::from_iter(texts.iter().map(|text| folder.write(&name(text), text)));
    let surroundings = Surroundings::inherited(&[], Vec::new());
    Policy::load(&files, &PolicyOptions::default(), &surroundings).unwrap()
}

/// From 0 for allow to 2 for deny.
fn strictness(policy: &Policy, tool: &str, arguments: &Value) -> u8 {
    let target = Target::Tool(tool.to_owned());
    match policy.decide("s", &target, &raw(arguments.clone()), &Default::default()) {
        Some(Verdict::Allow) => 0,
        Some(Verdict::NeedsConfirmation(_)) => 1,
        Some(Verdict::Deny(_)) | None => 2,
    }
}

const ALL: &str = "hushspec: '0.1.0'\nrules: {}\n";

#[test]
fn adding_a_policy_never_allows_more() {
    let texts = [
        ALL,
        "",
        "hushspec: '0.1.0'\n",
        "kernel: {allow_sampling: true}\ncapabilities: {default: {tools: [{server: '*', tool: 'read_*'}]}}\n",
        "hushspec: '0.1.0'\nrules: {tool_access: {require_confirmation: [read_file]}}\n",
        "guards: {tool_access: {block: ['write_*']}, forbidden_path: {patterns: ['/w/a']}}\n",
        "hushspec: '0.1.0'\nrules: {forbidden_paths: {patterns: ['/w/*'], exceptions: ['/w/a']}}\n",
        "hushspec: '0.1.0'\nrules: {secret_patterns: {skip_paths: ['/w/**']}}\n",
        "guards: {secret_patterns: {enabled: true}}\n",
        "guards: {arguments: [{tools: ['*'], require: \"args.path != '/w/b'\", else: confirm}]}\n",
    ];
    let calls = [
        json!({"path": "/w/a"}),
        json!({"path": "/w/b"}),
        json!({"path": "/w/c", "content": KEY}),
    ];
    let (folder, mut seen) = (Folder::new(), [0; 3]);
    for first in texts {
        let alone = list(&folder, &[first]);
        for second in texts {
            let (both, guards) = (
                list(&folder, &[first, second]),
                list(&folder, &[ALL, second]),
            );
            assert_eq!(both.kernel(), alone.kernel());
            for (tool, arguments) in ["read_file", "write_file"]
                .iter()
                .flat_map(|tool| calls.iter().map(move |it| (tool, it)))
            {
                let [alone, both, guards] =
                    [&alone, &both, &guards].map(|it| strictness(it, tool, arguments));
                assert_eq!(
                    both,
                    alone.max(guards),
                    "{first} with {second} on {tool} {arguments}"
                );
                seen[usize::from(both)] += 1;
            }
        }
    }
    assert!(seen.iter().all(|count| *count > 10), "{seen:?}");
    assert!(
        list(&folder, &[ALL, "# emptied\n"])
            .capabilities()
            .is_empty()
    );
}

#[test]
fn every_layer_masks_its_own_secrets() {
    let guard = |name: &str| {
        hushspec(&format!(
            "secret_patterns: {{patterns: [{{name: n, pattern: '{name}-\\d+', severity: error}}]}}"
        ))
    };
    let policy = list(&Folder::new(), &[ALL, &guard("one"), &guard("three")]);
    let masked = policy.mask_secrets(&raw(json!(["one-1 three-3"])), &OwnSecrets::default());
    assert_eq!(masked.unwrap().count, 2);
    assert!(policy.is_secret("", "three-3") && policy.guards_secrets());
}

#[test]
fn a_call_that_one_velocity_refuses_costs_no_other_and_a_new_layer_refills_nothing() {
    let limit = |key: &str, calls: u32| hushspec(&format!("velocity: {{{key}: {calls}}}"));
    let (agent, session) = (
        limit("max_requests_per_agent", 3),
        limit("max_requests_per_session", 2),
    );
    let (folder, meter) = (Folder::new(), VelocityMeter::default());
    let admits = |policy: &Policy, session: &str| {
        let call = MeteredCall {
            principal: &"ann".into(),
            session: Some(&session.into()),
            grant: policy.tool_grant("s", "t").unwrap(),
        };
        policy.check_velocity(&meter, &call, UnixMillis(0)).is_ok()
    };
    let policy = list(&folder, &[ALL, &agent, &session, &agent]);
    assert_eq!(
        ["a", "a", "a", "a", "b", "b"].map(|it| admits(&policy, it)),
        [true, true, false, false, true, false]
    );
    let longer = list(
        &folder,
        &[ALL, &limit("max_invocations_per_window", 9), &agent],
    );
    assert!(!admits(&longer, "c"));
}

#[test]
fn the_native_format_names_tools_by_globs() {
    let text = "
capabilities:
  default:
    tools:
      - {server: '*', tool: '*', max_invocations: 1}
      - {server: '*', tool: 'git_*', max_invocations: 2}
      - {server: '*', tool: git_log, max_invocations: 3}
guards:
  tool_access: {block: ['*_force'], require_confirmation: ['git_p?sh']}
";
    let policy = Folder::new().load(text).unwrap();
    let limit = |tool| {
        policy
            .tool_grant("s", tool)
            .unwrap()
            .max_invocations
            .unwrap()
    };
    assert_eq!(["ls", "git_add", "git_log"].map(limit), [1, 2, 3]);
    assert_eq!(
        ["git_add", "git_push", "git_push_force"].map(|it| strictness(&policy, it, &json!({}))),
        [0, 1, 2]
    );

    let policy = Folder::new()
        .load("guards: {tool_access: {allow: ['a_*'], block: ['a_?']}}\n")
        .unwrap();
    assert_eq!(
        ["a_bc", "a_b", "b"].map(|it| strictness(&policy, it, &json!({}))),
        [0, 2, 2]
    );
    assert!(load_error(&hushspec("tool_access: {block: ['git_*']}")).contains("native format"));
    assert!(load_error("guards: {tool_access: {block: ['git_.*']}}\n").contains("regex"));
}

#[test]
fn a_denial_names_the_tool_the_policy_and_the_rule() {
    let folder = Folder::new();
    let policy = folder
        .load(&hushspec("tool_access:\n    allow: [a]"))
        .unwrap();
    assert_eq!(
        policy.not_granted("files", &Target::Tool("b".to_owned())),
        "tool is not authorized by the active capability set: \"b\" on the server \"files\": the tool is not listed in tool_access.allow (policy policy.yaml, line 3)"
    );
    folder.write(
        "base.yaml",
        &hushspec("egress: {}\n  forbidden_paths: {patterns: [/a]}"),
    );
    let extending = "hushspec: '0.1.0'\nextends: base.yaml\n";
    folder.expect(
        extending,
        &[read("/a", Some("\"/a\" (policy base.yaml, line 4)"))],
    );
}

#[test]
fn an_error_suggests_no_key_that_is_then_refused() {
    let mut tried = 0;
    let mut open = vec![
        ("", Vec::<String>::new()),
        ("hushspec: '0.1.0'\n", Vec::new()),
    ];
    while let Some((start, keys)) = open.pop() {
        let with = |key: &str, value: Value| {
            let path = keys.iter().map(String::as_str).chain([key]).rev();
            let nested = path.fold(value, |inner, key| json!({key: inner}));
            let (key, value) = nested.as_object().unwrap().iter().next().unwrap();
            load_error(&format!("{start}{key}: {value}\n"))
        };
        let error = with("mistake", json!(1));
        let suggested = error
            .split_once("expected ")
            .filter(|_| error.contains("unknown field"));
        let suggested = suggested.map_or("", |it| it.1.trim_start_matches("one of "));
        for key in suggested
            .split([',', ' '])
            .filter(|it| it.starts_with('`'))
            .map(|it| it.trim_matches('`'))
            .filter(|it| !it.is_empty())
        {
            for value in [
                json!({"enabled": true}),
                json!({"a": {}}),
                json!(true),
                json!(1),
            ] {
                assert!(
                    !with(key, value).contains("cannot enforce"),
                    "{keys:?} suggests {key}"
                );
            }
            open.push((start, [&keys[..], &[key.to_owned()]].concat()));
            tried += 1;
        }
    }
    assert!(tried > 80, "{tried}");
}
