//! The input is a line of flags, a file for `--pins`, a line `%%`, and an export. In the export,
//! `edge N` stands for receipt N of a genuine chain of three. `other N` and `pruned N` are a
//! receipt and a checkpoint with that number, signed by a stranger.
//!
//! With its key and its head pinned, a file verifies if and only if it holds just that chain: in
//! order, or under `--appended` in any order. With any flags and pins, no output can drive a terminal.
#![no_main]

use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use chio_export::ExportFile;
use chio_export::verify::{CheckedLine, Expected, Origin, Pins, Verifier};
use chio_receipt::{
    ActionOutcome, ChainHead, Checkpoint, Draft, IsSecret, Kind, Link, OperatorAction,
    OperatorDraft, Redactor, Signed,
};
use chio_types::clock::UnixSeconds;
use chio_types::keys::SecretKey;

const NOW: UnixSeconds = UnixSeconds(1_800_000_000);

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().expect("a file"));
static STRANGER: LazyLock<SecretKey> = LazyLock::new(|| SecretKey::from_seed(&[2; 32]));
static CHAIN: LazyLock<Vec<Signed>> = LazyLock::new(|| {
    let (key, mut chain) = (SecretKey::from_seed(&[1; 32]), Vec::<Signed>::new());
    for number in 1..=3 {
        let previous = chain.last().map(|it| it.id.clone());
        chain.push(receipt(&key, &Link { number, previous }));
    }
    chain
});

libfuzzer_sys::fuzz_target!(|input: &str| check(input));

fn check(input: &str) {
    let (head, export) = input.split_once("\n%%\n").unwrap_or((input, ""));
    let (flags, pins_text) = head.split_once('\n').unwrap_or((head, ""));
    let lines = Vec::from_iter(export.lines().take(16).map(expanded));

    let mut pins = Pins::default();
    let _ = pins.read(written(pins_text));
    let file = written(&lines.join("\n"));
    let (Ok(output) | Err(output)) = verify(file, expected(flags), pins);
    assert!(!output.contains(|it: char| it.is_control() && it != '\n'));

    let appended = flags.contains('a');
    let pins = Pins {
        keys: [CHAIN[0].signer].into(),
        heads: [(CHAIN[2].id.clone(), Origin::Named)].into(),
    };
    let verdict = verify(file, expected(if appended { "a" } else { "" }), pins);
    let lines = lines.iter().map(|it| it.trim_start_matches('\u{feff}').trim());
    let mut numbers = Vec::from_iter(lines.filter(|it| !it.is_empty()).map(number_in_the_chain));
    if appended {
        numbers.sort();
    }
    let is_whole = numbers == [Some(1), Some(2), Some(3)];
    assert_eq!(verdict.is_ok(), is_whole, "{verdict:?}");
}

fn expected(flags: &str) -> Expected {
    Expected {
        any_key: flags.contains('k'),
        appended: flags.contains('a'),
        continued: flags.contains('c'),
        after: flags.matches('+').count() as u64,
        allow_gaps: flags.contains('g'),
        allow_late: flags.contains('l'),
    }
}

fn verify(file: &Path, expected: Expected, pins: Pins) -> Result<String, String> {
    let mut file = ExportFile::open(file).expect("the file is there");
    let mut verifier = Verifier::new(expected, pins);
    while let Some((_, line)) = file.next_line().map_err(|it| it.to_string())? {
        verifier.take(CheckedLine::of(&line)).map_err(|it| it.to_string())?;
    }
    Ok(verifier.finish().map_err(|it| it.to_string())?.join("\n"))
}

/// Whatever the line's spelling. An `algorithm` that names the only one is not signed.
fn number_in_the_chain(line: &str) -> Option<u64> {
    let mut value: Value = serde_json::from_str(line).ok()?;
    let members = value.as_object_mut()?;
    members.retain(|key, value| key != "algorithm" || value != "ed25519");
    let text = chio_receipt::canonical(&value);
    CHAIN.iter().find(|it| it.text == text)?.chain_number
}

fn expanded(line: &str) -> String {
    let (word, number) = line.split_once(' ').unwrap_or_default();
    match (word, number.parse()) {
        ("edge", Ok(number @ 1..=3)) => CHAIN[number as usize - 1].text.clone(),
        ("other", Ok(number)) => {
            let previous = None;
            receipt(&STRANGER, &Link { number, previous }).text
        }
        ("pruned", Ok(number)) => {
            let heads = [CHAIN[0].signer, STRANGER.public()].map(|signer| ChainHead {
                id: CHAIN[0].id.clone(),
                number,
                signer,
            });
            let checkpoint = Checkpoint {
                chains: heads.into(),
                kind: Kind::Operator,
                pruned_before: NOW,
            };
            checkpoint.sign(&STRANGER, NOW).text
        }
        _ => line.to_owned(),
    }
}

fn receipt(key: &SecretKey, link: &Link) -> Signed {
    let is_secret: IsSecret = Arc::new(|_| false);
    let action = OperatorAction {
        operator: "olga",
        role: "admin",
        operation: "revoke",
        parameters: json!({"id": "a"}),
        is_secret: &is_secret,
    };
    let redactor = Redactor::new(is_secret.clone(), key.hash_key());
    let draft = OperatorDraft::new(&action, ActionOutcome::Done, redactor);
    Draft::Operator(draft).sign(key, link, NOW)
}

fn written(text: &str) -> &'static Path {
    std::fs::write(FILE.path(), text).expect("room for the file");
    FILE.path()
}
