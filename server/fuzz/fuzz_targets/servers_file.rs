//! The input is a servers file, a line `%%`, and the file `vars.env` beside it.
//!
//! A refusal is one line that names the file. What the edge accepts, `policy check` accepts, and
//! it reads the same with CRLF and a byte order mark. No launch depends on a `CHIO_` variable, and
//! no rule lets a call to a child name the servers file.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use serde_json::json;
use tempfile::TempDir;

use chio_policy::{PolicyOptions, Verdict};
use chio_servers::{ServersError, ServersFile, Transport};
use chio_types::jsonrpc;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().expect("a folder");
    write(&folder.path().join("a.yaml"), "hushspec: '0.1.0'\nrules: {}\n");
    folder
});

libfuzzer_sys::fuzz_target!(|input: &str| check(input));

fn check(input: &str) {
    let (yaml, variables) = input.split_once("\n%%\n").unwrap_or((input, ""));
    if may_leave_the_folder(yaml) {
        return;
    }
    let file = FOLDER.path().join("servers.yaml");
    write(&FOLDER.path().join("vars.env"), variables);
    let loaded = match load(&file, yaml, "one token") {
        Ok(loaded) => loaded,
        Err(error) => {
            let message = error.to_string();
            assert!(message.contains(&*file.to_string_lossy()), "{message}");
            return assert!(!message.contains(char::is_control), "{message:?}");
        }
    };
    assert!(ServersFile::is_one(&file));
    ServersFile::check(&file, &PolicyOptions::default(), &environment("one token"))
        .expect("a check accepts what the edge accepts");

    let arguments = jsonrpc::json(&json!({"path": file}));
    // A remote server has none of the edge's files.
    let children = (loaded.servers.values()).filter(|it| matches!(it.launch.transport, Transport::Child(_)));
    for rule in children.flat_map(|server| &server.access) {
        assert_ne!(rule.policy.judge("read_file", &arguments), Verdict::Allow);
    }

    let saved = match yaml.contains(['\r', '\u{feff}']) {
        true => yaml.to_owned(),
        false => format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
    };
    let again = load(&file, &saved, "another token").expect("it loads as Windows saves it");
    assert!(again.servers.keys().eq(loaded.servers.keys()));
    for (again, loaded) in again.servers.values().zip(loaded.servers.values()) {
        assert!(again.launch == loaded.launch);
        assert_eq!(again.access.len(), loaded.access.len());
    }
}

/// Such a file could have the edge read whatever file the fuzzer thinks of.
fn may_leave_the_folder(yaml: &str) -> bool {
    let yaml = yaml.replace("https://", "").replace("http://", "");
    let follows_a_name = |at: usize| yaml[..at].ends_with(|it: char| it.is_ascii_alphanumeric());
    let signs = ["..", "\\", "!!", "pathSeparator"];
    signs.iter().any(|sign| yaml.contains(sign))
        || yaml.match_indices('/').any(|(at, _)| !follows_a_name(at))
}

fn environment(token: &str) -> impl Fn(&str) -> Option<String> {
    move |name| match name {
        "HOME" => FOLDER.path().to_str().map(str::to_owned),
        "API_KEY" => Some("k-0123456789".to_owned()),
        _ => name.starts_with("CHIO_").then(|| token.to_owned()),
    }
}

fn load(file: &Path, yaml: &str, token: &str) -> Result<ServersFile, ServersError> {
    write(file, yaml);
    ServersFile::load(file, &PolicyOptions::default(), &[], &environment(token))
}

fn write(file: &Path, text: &str) {
    std::fs::write(file, text).expect("room for the file");
}
