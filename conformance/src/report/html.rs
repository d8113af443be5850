//! One self-contained page: no script, and nothing to fetch.

use anyhow::Result;
use askama::Template;
use similar::{ChangeTag, DiffOp, DiffTag, TextDiff};

use super::{Finding, Judged, Outcome, Report, Standing, tally};
use crate::changes::Change;
use crate::requirements::{self, Section};
use crate::snapshot;
use crate::text::{printable, shorten};

/// Further failures of a requirement get one row each.
const FAILURES_IN_FULL: usize = 2;
const DIFF_LINES: usize = 120;
const CONTEXT_LINES: usize = 6;

#[derive(Template)]
#[template(path = "page.html", config = "conformance/askama.toml")]
struct Page<'a> {
    report: &'a Report,
    tally: String,
    notes: Vec<String>,
    sections: Vec<(&'static Section, Vec<&'a Judged>)>,
    findings: Vec<Finding<'a>>,
}

/// One line of each build's reply.
struct Row {
    old: String,
    new: String,
    differs: bool,
}

pub(crate) fn render(report: &Report) -> Result<String> {
    let page = Page {
        report,
        tally: tally(&report.requirements),
        notes: super::terminal::notes(report),
        sections: report.sections(),
        findings: report.findings(),
    };
    Ok(printable(&page.render()?))
}

impl Page<'_> {
    fn is_green(&self) -> bool {
        match &self.report.gate {
            Some(gate) => gate.verdict == Standing::Passed,
            None => self.report.verdict.exit_code() == 0,
        }
    }

    fn colour(&self, is_green: bool) -> &'static str {
        if is_green { "passed" } else { "failed" }
    }

    fn side_by_side(&self, change: &Change) -> Vec<Row> {
        let [old, new] = [&change.example.old, &change.example.new].map(|it| format!("{it:#}"));
        // A comma that follows from a new last key is no difference.
        let [old, new] =
            [&old, &new].map(|it| Vec::from_iter(it.lines().map(|it| it.trim_end_matches(','))));
        let line = |lines: &[&str], at| {
            lines
                .get(at)
                .map_or(String::new(), |it: &&str| shorten(it, 400))
        };
        let mut rows = Vec::new();
        for hunk in TextDiff::from_slices(&old, &new).grouped_ops(CONTEXT_LINES) {
            if !rows.is_empty() {
                rows.push(Row {
                    old: "…".to_owned(),
                    new: "…".to_owned(),
                    differs: false,
                });
            }
            for (tag, left, right) in hunk.iter().map(DiffOp::as_tag_tuple) {
                let (left, right) = (&old[left], &new[right]);
                rows.extend((0..left.len().max(right.len())).map(|at| Row {
                    old: line(left, at),
                    new: line(right, at),
                    differs: tag != DiffTag::Equal,
                }));
            }
        }
        rows.truncate(DIFF_LINES);
        rows
    }

    fn class(&self, judged: &Judged) -> String {
        judged.outcome.to_string().replace(' ', "-")
    }

    /// A requirement with a finding links to that, any other to its row in the last table.
    fn anchor(&self, judged: &Judged) -> String {
        let prefix = if judged.outcome < Outcome::Passed {
            ""
        } else {
            "all-"
        };
        format!("#{prefix}{}", judged.id)
    }

    fn number<'j>(&self, judged: &'j Judged) -> &'j str {
        judged.id.rsplit('-').next().unwrap_or_default()
    }

    fn text(&self, judged: &Judged) -> &'static str {
        requirements::find(&judged.id).map_or("", |(_, requirement)| &requirement.text)
    }

    /// The parts of a requirement's text, each with whether it stood between backticks.
    fn spans<'t>(&self, text: &'t str) -> Vec<(bool, &'t str)> {
        [false, true]
            .into_iter()
            .cycle()
            .zip(text.split('`'))
            .collect()
    }

    /// With its body laid out, if that is JSON and whole.
    fn laid_out(&self, message: &str) -> String {
        let (head, body) = message.split_once("\n\n").unwrap_or_default();
        let json = serde_json::from_str::<serde_json::Value>(body);
        let laid_out = json.map(|json| format!("{head}\n\n{json:#}")).ok();
        // Deep nesting would make it many times as long.
        (laid_out.filter(|it| it.len() < 4 * message.len())).unwrap_or_else(|| message.to_owned())
    }

    fn checks(&self, judged: &Judged) -> usize {
        self.report
            .scenarios
            .iter()
            .filter_map(|scenario| scenario.checks.get(&judged.id))
            .sum()
    }

    /// The first snapshot that differed, against the body, as lines with their classes.
    fn diff(&self, finding: &Finding<'_>) -> Vec<(&'static str, String)> {
        let both = finding.failures.iter().find_map(|(play, failure)| {
            let name = failure.snapshot.as_ref()?;
            snapshot::stored(&play.name, name).zip(play.bodies.get(name))
        });
        let Some((expected, actual)) = both else {
            return Vec::new();
        };
        let (expected, actual) = (
            format!("{:#}\n", expected["body"]),
            format!("{:#}\n", actual["body"]),
        );
        let diff = TextDiff::from_lines(&expected, &actual);
        let mut lines = Vec::new();
        for hunk in diff.unified_diff().iter_hunks() {
            lines.push(("hunk", format!("{}\n", hunk.header())));
            lines.extend(hunk.iter_changes().map(|change| {
                let class = match change.tag() {
                    ChangeTag::Delete => "expected",
                    ChangeTag::Insert => "actual",
                    ChangeTag::Equal => "same",
                };
                (
                    class,
                    format!(
                        "{}{}\n",
                        change.tag(),
                        shorten(change.value().trim_end(), 200)
                    ),
                )
            }));
        }
        lines.truncate(DIFF_LINES);
        lines
    }
}
