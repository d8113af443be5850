//! How a tool's definition differs from the accepted one, in lines that a person can read.

use std::time::Duration;

use serde_json::value::RawValue;
use similar::TextDiff;

use chio_types::api::tools::{ToolChange, Unaccepted};

const CONTEXT_LINES: usize = 3;
const LONG_LINE_BYTES: usize = 160;
/// After this the diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(50);
/// Indentation can make deeply nested JSON many times larger. Such a definition keeps its one line.
const MAX_INDENTED_BYTES: usize = 512 << 10;

pub(super) fn describe(change: Unaccepted) -> ToolChange {
    let before = change.before.as_deref().map(readable).unwrap_or_default();
    let after = readable(&change.definition.text);
    let lines = TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(&before, &after);
    let mut diff = Vec::new();
    for group in lines.grouped_ops(CONTEXT_LINES) {
        diff.extend((!diff.is_empty()).then(|| "@".to_owned()));
        let changes = group.iter().flat_map(|it| lines.iter_changes(it));
        diff.extend(changes.map(|it| format!("{}{}", it.tag(), it.value().trim_end_matches('\n'))));
    }
    ToolChange {
        diff,
        hash: change.definition.hash,
        is_new: change.before.is_none(),
        seen_at: change.seen_at,
        tool: change.definition.tool,
    }
}

/// Indented JSON, with a string going on in a new line after each `\n` in it.
fn readable(text: &str) -> String {
    let json = serde_json::from_str::<&RawValue>(text).and_then(chio_receipt::parse);
    let indented = json.map(|value| format!("{value:#}")).ok();
    let indented = indented.filter(|it| it.len() <= MAX_INDENTED_BYTES);
    let text = indented
        .as_deref()
        .unwrap_or(text)
        .replace("\\n", "\\n\n        ");
    String::from_iter(text.lines().map(in_sentences))
}

/// A long line goes on in a new one after each sentence, so that a changed word stands in a short line.
fn in_sentences(line: &str) -> String {
    match line.len() > LONG_LINE_BYTES {
        true => line.replace(". ", ". \n        ") + "\n",
        false => format!("{line}\n"),
    }
}
