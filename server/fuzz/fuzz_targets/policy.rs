//! The input is a policy, a line `%%`, a tool's name on a line, and the call's arguments.
//!
//! A refusal is one line that names the file. A policy reads the same with CRLF and a byte order
//! mark. No policy, tool name or further argument lets a call name the policy's own file.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::NamedTempFile;

use chio_policy::{Policy, PolicyError, PolicyOptions, Surroundings, Verdict};
use chio_types::jsonrpc::json;

libfuzzer_sys::fuzz_target!(|input: &str| check(input));

fn check(input: &str) {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().expect("a file"));
    let (yaml, call) = input.split_once("\n%%\n").unwrap_or((input, ""));
    // That would read whatever file the fuzzer thinks of.
    if yaml.contains("extends") {
        return;
    }
    let policy = match load(FILE.path(), yaml) {
        Ok(policy) => policy,
        Err(error) => {
            let message = error.to_string();
            assert!(
                message.contains(&*FILE.path().to_string_lossy()),
                "{message}"
            );
            return assert!(!message.contains(char::is_control), "{message:?}");
        }
    };
    if !yaml.contains(['\r', '\u{feff}']) {
        let saved = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
        let same = load(FILE.path(), &saved).expect("it loads as Windows saves it");
        assert_eq!(same.capabilities(), policy.capabilities());
        assert_eq!(same.guard_names(), policy.guard_names());
    }

    let (tool, arguments) = call.split_once('\n').unwrap_or((call, "{}"));
    if let Ok(mut arguments @ Value::Object(_)) = serde_json::from_str(arguments) {
        let verdict = policy.judge(tool, &json(&arguments));
        if let Verdict::Deny(denial) | Verdict::NeedsConfirmation(denial) = verdict {
            assert!(denial.reason.contains(denial.guard.as_str()));
        }
        arguments["path"] = FILE.path().to_string_lossy().into();
        assert_ne!(policy.judge(tool, &json(&arguments)), Verdict::Allow);
    }
}

fn load(file: &Path, yaml: &str) -> Result<Policy, PolicyError> {
    std::fs::write(file, yaml).expect("room for the policy");
    Policy::load(
        &[file.to_owned()],
        &PolicyOptions::default(),
        &Surroundings::inherited(&[], Vec::new()),
    )
}
