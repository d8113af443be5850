use super::*;

/// Each capability's lifetime and grants, as in `300: echo other | 600: *`.
fn grants(policy: &Policy) -> String {
    let capabilities = policy.capabilities().iter().map(|capability| {
        let scope = &capability.scope;
        let tools = scope.grants.iter().map(|grant| grant.tool_name.as_str());
        let resources = scope
            .resource_grants
            .iter()
            .map(|grant| grant.uri_pattern.as_str());
        let prompts = scope
            .prompt_grants
            .iter()
            .map(|grant| grant.prompt_name.as_str());
        let names: Vec<&str> = tools.chain(resources).chain(prompts).collect();
        format!("{}: {}", capability.ttl_seconds, names.join(" "))
    });
    capabilities.collect::<Vec<_>>().join(" | ")
}

#[test]
fn policies_become_capabilities() {
    let cases = [
        (String::new(), ""),
        ("# nothing yet\n".into(), ""),
        ("{}".into(), ""),
        (
            "capabilities: {default: {tools: [{server: s, tool: a, ttl: 900}, {server: s, tool: b}, {server: s, tool: c, ttl: 900}], resources: [{uri: 'r:*'}], prompts: [{prompt: p, ttl: 5}]}}".into(),
            "5: p | 300: b r:* | 900: a c",
        ),
        ("guards: {tool_access: {allow: [a, b], block: [b]}}".into(), "3600: a"),
        ("guards: {tool_access: {block: [b]}}".into(), "3600: *"),
        ("guards: {tool_access: {default_action: block}}".into(), ""),
        ("guards: {tool_access: {enabled: false}, sql_query: {enabled: false, x: 1}}".into(), ""),
        ("hushspec: 0.1.0".into(), ""),
        ("hushspec: 0.1.0\nrules: {}".into(), "777: *"),
        ("hushspec: '1.0.7'\nrules: {}".into(), "777: *"),
        (r#"{"name": "one line", "metadata": {"a": [1]}, "hushspec": "0.1.0", "rules": {}}"#.into(), "777: *"),
        (hushspec("tool_access: {block: [b]}"), "777: *"),
        (hushspec("tool_access: {default: block}"), ""),
        (hushspec("tool_access: {default: block, enabled: false}"), "777: *"),
        (hushspec("tool_access: {allow: [b, a, b, c], block: [c], require_confirmation: [d]}"), "777: b a d"),
        ("\u{feff}hushspec: '0.1.0'\r\n\r\nrules:\r\n  tool_access:\r\n    allow: [a]\r\n".into(), "777: a"),
    ];
    for (text, expected) in cases {
        let policy = Folder::new()
            .load(&text)
            .unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(grants(&policy), expected, "{text}");
    }
}

#[test]
fn a_native_policy_sets_the_kernel_and_a_call_limit() {
    let text = "kernel: {allow_sampling: true, durable_admission_mode: off, allow_ephemeral_receipt_log: false, checkpoint_batch_size: 9}\n\
                capabilities: {default: {tools: [{server: s, tool: a, max_invocations: 3}]}}";
    let policy = Folder::new().load(text).unwrap();
    let expected = crate::Kernel {
        allow_sampling: true,
        admission_off: true,
        allow_ephemeral_receipt_log: Some(false),
        ..Default::default()
    };
    assert_eq!(policy.kernel(), &expected);
    assert_eq!(
        policy.capabilities()[0].scope.grants[0].max_invocations,
        Some(3)
    );
}

#[test]
fn a_mistake_is_named_by_file_line_and_key() {
    let tools = "capabilities:\n  default:\n    tools:\n      - {server: s, tool: a}\n      - ";
    let many = format!(
        "shell_commands:\n    forbidden_patterns: [{}]",
        "a, ".repeat(65)
    );
    let cases = [
        (
            "kernel:\n  allow_sampling: true\n  allow_all: true".into(),
            "line 3: kernel.allow_all: unknown field",
        ),
        ("\nkernal: {}".into(), "line 2: kernal: unknown field"),
        (
            "kernel:\n  allow_sampling: perhaps".into(),
            "line 2: kernel.allow_sampling: ",
        ),
        (
            "kernel:\n  max_capability_ttl: '60'".into(),
            "line 2: kernel.max_capability_ttl: expected a whole number",
        ),
        ("kernel: {}\nkernel: {}".into(), "line 2: duplicate"),
        (
            hushspec("tool_access:\n    allow:\n    # - a"),
            "line 4: rules.tool_access.allow: no value",
        ),
        ("kernel: {}\nguards: [".into(), "line 2: "),
        ("kernel: {}\n---\nguards: {}".into(), "document"),
        (
            "kernel:\n  require_web3_evidence: true".into(),
            "line 2: kernel.require_web3_evidence: this server cannot",
        ),
        (
            format!("{tools}{{server: s}}"),
            "line 5: capabilities.default.tools[1]: missing field `tool`",
        ),
        (
            format!("{tools}{{server: pre_*, tool: t}}"),
            "line 5: capabilities.default.tools[1].server: `pre_*` would match nothing",
        ),
        (
            format!("{tools}{{server: s, tool: b, ttl: 0}}"),
            "line 5: capabilities.default.tools[1].ttl: a capability must",
        ),
        (
            format!("{tools}{{server: s, tool: b, ttl: 9999}}"),
            "tools[1].ttl: default capability TTL 9999 exceeds kernel max_capability_ttl 3600",
        ),
        (
            format!("{tools}{{server: s, tool: b, max_invocations: -1}}"),
            "line 5: capabilities.default.tools[1].max_invocations: ",
        ),
        (
            "guards:\n  sql_query:\n    dialect: x".into(),
            "line 2: guards.sql_query: this server cannot",
        ),
        (
            "guards:\n  forbidden_path:\n".into(),
            "line 2: guards.forbidden_path: the block is empty",
        ),
        (
            "hushspec: '0.3.0'".into(),
            "line 1: hushspec: the supported versions",
        ),
        (
            "hushspec: '0.1.0'\nextensions:\n  posture:\n    initial: a".into(),
            "line 3: extensions.posture: this server cannot",
        ),
        (
            "hushspec: '0.1.0'\nextends: builtin:default".into(),
            "line 2: extends: failed to read",
        ),
        (
            "hushspec: '0.1.0'\nextends: gone.yaml".into(),
            "line 2: extends: failed to read",
        ),
        (
            "hushspec: '0.1.0'\nextends: ./policy.yaml".into(),
            "line 2: extends: `./policy.yaml` leads back",
        ),
        (
            hushspec("human_in_loop: {approve_above: 5}"),
            "line 3: rules.human_in_loop: this server cannot",
        ),
        (
            hushspec("computer_use: {enabled: true}"),
            "line 3: rules.computer_use: this server cannot",
        ),
        (
            hushspec("velocity:\n    max_spend_per_window: 5"),
            "line 4: rules.velocity.max_spend_per_window: this server cannot",
        ),
        (
            hushspec("velocity: {window_secs: 0}"),
            "line 3: rules.velocity.window_secs: ",
        ),
        (
            hushspec("velocity: {window_secs: 60}"),
            "line 3: rules.velocity: it limits nothing",
        ),
        (
            hushspec("velocity: {burst_factor: 0}"),
            "line 3: rules.velocity.burst_factor: ",
        ),
        (
            hushspec("tool_access:\n    require_workload_identity: {scheme: spiffe}"),
            "line 4: rules.tool_access.require_workload_identity: this server cannot",
        ),
        (
            hushspec("shell_commands:\n    forbidden_patterns:\n      - a\n      - '('"),
            "line 6: rules.shell_commands.forbidden_patterns[1]: invalid regex: unclosed group",
        ),
        (
            hushspec(&many),
            "line 4: rules.shell_commands.forbidden_patterns: the list may hold at most 64",
        ),
        (
            hushspec("egress: {block: ['https://example.com']}"),
            "block[0]: `https://example.com` is not a host",
        ),
        (
            hushspec("egress: {block: ['10.0.0.0/8']}"),
            "block[0]: `10.0.0.0/8` is not a host",
        ),
        (
            hushspec(
                "secret_patterns:\n    patterns:\n      - {name: a, pattern: a, severity: warn}\n      - {name: a, pattern: b, severity: warn}",
            ),
            "line 6: rules.secret_patterns.patterns[1].name: another pattern",
        ),
        ("#".repeat((1 << 20) + 1), "at most 1 MiB"),
    ];
    let wrong: Vec<String> = cases
        .into_iter()
        .filter_map(|(text, expected)| {
            let error = load_error(&text);
            (!error.contains("policy.yaml") || !error.contains(expected))
                .then(|| format!("{expected:?} is not in {error:?}"))
        })
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn a_block_that_does_nothing_is_pointed_out() {
    let text = hushspec("shell_commands: {enabled: true}");
    let warnings = Folder::new().load(&text).unwrap().warnings().join("\n");
    assert!(
        warnings.contains("line 3: rules.shell_commands: no forbidden_patterns"),
        "{warnings}"
    );
}

#[test]
fn a_block_replaces_its_parents_and_the_rest_is_inherited() {
    let folder = Folder::new();
    folder.write(
        "base/root.yaml",
        &hushspec("shell_commands: {forbidden_patterns: [halt]}\n  egress: {}"),
    );
    folder.write(
        "base/team.yaml",
        &(hushspec("tool_access: {block: [a]}") + "extends: root.yaml"),
    );
    let child = hushspec("tool_access: {block: [b]}\n  egress: {enabled: false}")
        + "extends: base/team.yaml\n";
    folder.expect(
        &child,
        &[
            ("a", json!({}), Some("tool_access.block")),
            ("b", json!({}), Some("tool_access.block")),
            bash("halt", Some("`halt`")),
            fetch("https://example.com", None),
            on_path(
                "write_file",
                "$DIR/base/root.yaml",
                Some("the edge's own files"),
            ),
        ],
    );
    folder.expect(
        &format!("{child}merge_strategy: replace"),
        &[bash("halt", None)],
    );

    let before = folder.load(&child).unwrap().hash().to_owned();
    folder.write("base/root.yaml", &hushspec("egress: {}"));
    assert_ne!(folder.load(&child).unwrap().hash(), before);

    folder.write("base/root.yaml", &hushspec("egres: {}"));
    let error = folder.load(&child).err().unwrap().to_string();
    assert!(error.contains("root.yaml, line 3: rules.egres"), "{error}");
}

#[test]
fn the_hash_is_that_of_the_file() {
    let expected = "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a";
    assert_eq!(Folder::new().load("{}").unwrap().hash(), expected);
}

#[test]
fn a_built_in_name_is_looked_up_in_the_library() {
    let folder = Folder::new();
    folder.write(
        "library/strict.yaml",
        &hushspec("tool_access: {allow: [a]}"),
    );
    folder.write(
        "library/team/base.yaml",
        "hushspec: '0.1.0'\nextends: builtin:strict",
    );
    let extending = |name: &str| format!("hushspec: '0.1.0'\nextends: '{name}'");
    for name in ["builtin:strict", "strict", "builtin:team/base"] {
        assert_eq!(grants(&folder.load(&extending(name)).unwrap()), "777: a");
    }
    assert!(
        folder
            .load(&extending("builtin:../library/strict"))
            .is_err()
    );

    let file = folder.write("policy.yaml", &extending("builtin:strict"));
    let error = Policy::load(
        std::slice::from_ref(&file),
        &PolicyOptions::default(),
        &Surroundings::inherited(&[], Vec::new()),
    );
    assert!(
        error
            .err()
            .unwrap()
            .to_string()
            .contains("--policy-library")
    );
}

#[test]
fn a_file_in_another_encoding_is_read_or_named() {
    let folder = Folder::new();
    let text = hushspec("tool_access: {allow: [é]}");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let load = |bytes: Vec<u8>| {
        std::fs::write(folder.path("policy.yaml"), bytes).unwrap();
        load(&folder.path("policy.yaml"), &[])
            .map_or_else(|error| error.to_string(), |policy| grants(&policy))
    };
    assert_eq!(load([&[0xff, 0xfe], &*utf16].concat()), "777: é");
    assert!(load(utf16).contains("not UTF-8"));
    let latin1 = load(text.chars().map(|letter| letter as u8).collect());
    assert!(latin1.contains("line 3: the file is not UTF-8"), "{latin1}");
}
