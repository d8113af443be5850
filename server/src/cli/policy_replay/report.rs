//! The sums of a replay, in bounded memory, as text and as JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::compare::Finding;
use super::decision::{Cause, Verdict};
use crate::cli::terminal::{columns, counted};
use chio_export::Call;

/// For each kind of change: the most tools, rules and principals that are counted one by one.
const MAX_GROUPS: usize = 1000;
const MAX_PRINTED_GROUPS: usize = 20;
const MAX_TEXT_BYTES: usize = 400;
const MAX_PRINTED_ARGUMENT_BYTES: usize = 100;

#[derive(Clone, Serialize)]
struct Example {
    line: u64,
    receipt_id: String,
    server: String,
    tool: String,
    principal: String,
    /// JSON as text, since it may be cut short.
    arguments: String,
    reason: String,
}

impl Example {
    fn of(call: &Call, reason: &str) -> Self {
        let text = |text: &str| cut(text, MAX_TEXT_BYTES);
        Self {
            line: call.line,
            receipt_id: text(&call.id),
            server: text(&call.server),
            tool: text(&call.name),
            principal: text(&call.caller.principal),
            arguments: text(call.parameters.get()),
            reason: text(reason),
        }
    }

    fn call(&self) -> String {
        let arguments = cut(&self.arguments, MAX_PRINTED_ARGUMENT_BYTES);
        format!("line {}: {} {arguments}", self.line, self.tool)
    }

    fn with_reason(&self) -> String {
        match self.reason.as_str() {
            "" => self.call(),
            reason => format!("line {}: {reason}", self.line),
        }
    }
}

fn cut(text: &str, bytes: usize) -> String {
    let start = &text[..text.floor_char_boundary(bytes)];
    format!("{start}{}", if start.len() < text.len() { "…" } else { "" })
}

#[derive(Serialize)]
struct Group {
    name: String,
    calls: u64,
    example: Example,
}

#[derive(Default, Serialize)]
struct Groups {
    #[serde(skip)]
    places: BTreeMap<String, usize>,
    groups: Vec<Group>,
    /// The calls of the groups past `MAX_GROUPS`.
    ungrouped_calls: u64,
}

impl Groups {
    fn add(&mut self, name: &str, call: &Call, reason: &str) {
        let name = cut(name, MAX_TEXT_BYTES);
        match self.places.get(&name) {
            Some(&place) => self.groups[place].calls += 1,
            None if self.groups.len() >= MAX_GROUPS => self.ungrouped_calls += 1,
            None => {
                self.places.insert(name.clone(), self.groups.len());
                self.groups.push(Group {
                    name,
                    calls: 1,
                    example: Example::of(call, reason),
                });
            }
        }
    }

    fn rows(&self, noun: &str, example: fn(&Example) -> String) -> Vec<[String; 3]> {
        let (shown, rest) = (self.groups).split_at(self.groups.len().min(MAX_PRINTED_GROUPS));
        let row =
            |name: &str, calls: u64, note| [format!("  {noun} {name}"), calls.to_string(), note];
        let shown = shown.iter();
        let mut rows =
            Vec::from_iter(shown.map(|it| row(&it.name, it.calls, example(&it.example))));
        if !rest.is_empty() {
            let (name, calls) = (
                format!("({} more)", rest.len()),
                rest.iter().map(|it| it.calls),
            );
            rows.push(row(&name, calls.sum(), "--json lists them".to_owned()));
        }
        if self.ungrouped_calls > 0 {
            let note = format!("only the first {MAX_GROUPS} are counted one by one");
            rows.push(row("(all others)", self.ungrouped_calls, note));
        }
        rows
    }
}

#[derive(Serialize)]
struct Change {
    from: Verdict,
    to: Verdict,
    calls: u64,
    by_tool: Groups,
    by_rule: Groups,
    by_principal: Groups,
}

#[derive(Serialize)]
struct NotJudged {
    cause: Cause,
    explanation: &'static str,
    calls: u64,
    example: Example,
}

#[derive(Default, Serialize)]
pub(super) struct Report {
    pub calls: u64,
    unchanged: u64,
    changed: u64,
    /// The calls that were allowed or approved, and that the draft denies.
    pub newly_denied: u64,
    not_judged: u64,
    /// Checkpoints, receipts of other kinds, and the calls of other servers.
    other_lines: u64,
    changes: Vec<Change>,
    not_judged_by_cause: Vec<NotJudged>,
}

/// The item for which `is_it` holds, made first if there is none.
fn entry<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
    let place = list.iter().position(is_it).unwrap_or_else(|| {
        list.push(new());
        list.len() - 1
    });
    &mut list[place]
}

impl Report {
    pub(super) fn add(&mut self, call: &Call, finding: Finding) {
        self.calls += 1;
        match finding {
            Finding::Unchanged => self.unchanged += 1,
            Finding::NotJudged(cause) => {
                self.not_judged += 1;
                let new = || NotJudged {
                    cause,
                    explanation: cause.explanation(),
                    calls: 0,
                    example: Example::of(call, &call.reason),
                };
                entry(&mut self.not_judged_by_cause, |it| it.cause == cause, new).calls += 1;
            }
            Finding::Changed(from, decision) => {
                let (to, reason) = (decision.verdict, &decision.reason);
                self.changed += 1;
                self.newly_denied += u64::from(to == Verdict::Deny && call.outcome.has_passed());
                let new = || Change {
                    from,
                    to,
                    calls: 0,
                    by_tool: Groups::default(),
                    by_rule: Groups::default(),
                    by_principal: Groups::default(),
                };
                let change = entry(&mut self.changes, |it| (it.from, it.to) == (from, to), new);
                change.calls += 1;
                let tool = format!("{} on {}", call.name, call.server);
                change.by_tool.add(&tool, call, reason);
                change.by_rule.add(&decision.rule, call, reason);
                (change.by_principal).add(&call.caller.principal, call, reason);
            }
        }
    }

    /// Puts new denials first, and the largest groups.
    pub(super) fn finish(mut self, other_lines: u64) -> Self {
        self.other_lines = other_lines;
        self.changes.sort_by_key(|it| (Reverse(it.to), it.from));
        self.not_judged_by_cause.sort_by_key(|it| it.cause);
        for it in &mut self.changes {
            for list in [&mut it.by_tool, &mut it.by_rule, &mut it.by_principal] {
                list.groups.sort_by_key(|group| Reverse(group.calls));
            }
        }
        self
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let calls = |count| counted(count, "call");
        let mut lines = vec![format!(
            "{}: {} unchanged, {} changed, {} not judged",
            calls(self.calls),
            self.unchanged,
            self.changed,
            self.not_judged
        )];
        if self.other_lines > 0 {
            let others = counted(self.other_lines, "line");
            lines.push(format!("skipped: {others} of another kind or server"));
        }
        for change in &self.changes {
            let (from, to) = (change.from.name(), change.to.name());
            lines.extend([
                String::new(),
                format!("{from} to {to}: {}", calls(change.calls)),
            ]);
            let rows = [
                change.by_tool.rows("tool", Example::call),
                change.by_rule.rows("rule", Example::with_reason),
                change.by_principal.rows("principal", Example::call),
            ];
            lines.extend(columns(rows.concat()));
        }
        if self.not_judged > 0 {
            lines.extend([
                String::new(),
                format!("not judged: {}", calls(self.not_judged)),
            ]);
        }
        lines.extend(columns(self.not_judged_by_cause.iter().map(|it| {
            let example = it.example.with_reason();
            [
                format!("  {}", it.explanation),
                it.calls.to_string(),
                example,
            ]
        })));
        lines
    }
}
