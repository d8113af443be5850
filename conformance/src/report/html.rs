//! One self-contained page: no script, and nothing to fetch.

use anyhow::Result;
use askama::Template;
use similar::{ChangeTag, TextDiff};

use super::{Finding, Judged, Outcome, Report, tally};
use crate::requirements::{self, Section};
use crate::snapshot;
use crate::text::{printable, shorten};

/// Further failures of a requirement get one row each.
const FAILURES_IN_FULL: usize = 2;
const DIFF_LINES: usize = 120;

#[derive(Template)]
#[template(path = "page.html", config = "conformance/askama.toml")]
struct Page<'a> {
    report: &'a Report,
    tally: String,
    sections: Vec<(&'static Section, Vec<&'a Judged>)>,
    findings: Vec<Finding<'a>>,
}

pub(crate) fn render(report: &Report) -> Result<String> {
    let page = Page {
        report,
        tally: tally(&report.requirements),
        sections: report.sections(),
        findings: report.findings(),
    };
    Ok(printable(&page.render()?))
}

impl Page<'_> {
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
