//! The verdict of a release gate, which each of its reports carries.

use std::fmt::{self, Write};

use console::style;
use serde::{Deserialize, Serialize};

use super::{Report, Verdict};
use crate::changes::{Change, Changes, Kind};
use crate::text::{counted, one_line, shorten};

/// Further variants of a change are counted, and left to the JSON report.
const VARIANTS_SHOWN: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Gate {
    pub verdict: Standing,
    pub old: String,
    pub new: String,
    pub steps: Vec<Step>,
    pub changes: Changes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Step {
    pub name: String,
    pub verdict: Standing,
    /// Empty after a pass.
    pub problems: String,
}

/// Ordered as their exit codes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    Passed,
    Failed,
    None,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::None => "no verdict",
        })
    }
}

impl Gate {
    pub(crate) fn add_step(&mut self, name: &str, verdict: Standing, problems: String) {
        self.verdict = self.verdict.max(verdict);
        self.steps.push(Step {
            name: name.to_owned(),
            verdict,
            problems,
        });
    }

    /// Such as `FAILED (changes upgrade)`.
    pub(crate) fn headline(&self) -> String {
        let deciding = self.steps.iter().filter(|it| it.verdict == self.verdict);
        let names = Vec::from_iter(deciding.map(|it| it.name.as_str()));
        match self.verdict {
            Standing::Passed => self.verdict.to_string(),
            _ => format!("{} ({})", self.verdict, names.join(" ")),
        }
    }
}

impl Report {
    /// A program that reads only `verdict` must not take a failed gate for a pass.
    pub(crate) fn take_part_in(&mut self, gate: Gate) {
        match gate.verdict {
            Standing::Passed => {}
            Standing::Failed => self.verdict = Verdict::FallsShort,
            Standing::None => self.verdict = Verdict::None,
        }
        self.gate = Some(gate);
    }
}

impl Change {
    pub(crate) fn label(&self) -> String {
        match (self.kind, &self.approval) {
            (Kind::Leak, _) => "LEAK".to_owned(),
            (Kind::Additive, _) => "additive".to_owned(),
            (Kind::Breaking, Some(reason)) => format!("breaking, approved ({})", one_line(reason)),
            (Kind::Breaking, None) => "BREAKING".to_owned(),
        }
    }

    /// Where it shows, one line for each route or other value, and then an example.
    pub(crate) fn details(&self) -> String {
        let (title, mut lines) = (self.title(), Vec::new());
        let (alike, others): (Vec<_>, Vec<_>) =
            (self.variants.iter()).partition(|it| it.to_string() == title);
        let routes = alike.iter().map(|it| it.route.as_str());
        let routes = Vec::from_iter(routes.take(VARIANTS_SHOWN)).join(", ");
        lines.push(format!("on {routes}"));
        let shown = others.iter().take(VARIANTS_SHOWN);
        lines.extend(shown.map(|it| format!("also on {}, {it}", it.route)));
        let hidden = [&alike, &others].map(|it| it.len().saturating_sub(VARIANTS_SHOWN));
        if let hidden @ 1.. = hidden[0] + hidden[1] {
            lines.push(format!("and {hidden} more, which the JSON report lists"));
        }
        if !self.requirements.is_empty() {
            let ids = Vec::from_iter(self.requirements.iter().map(String::as_str));
            lines.push(format!("no longer met: {}", ids.join(", ")));
        }
        let example = &self.example;
        lines.push(format!(
            "in {}, such as {}, mode {}: {}",
            counted(self.plays, "case"),
            example.play.scenario,
            example.play.mode,
            shorten(&example.request, 200)
        ));
        Vec::from_iter(lines.iter().map(|line| one_line(line))).join("\n")
    }
}

impl Changes {
    /// Such as `1 additive, 2 breaking, 1 not approved`.
    pub(crate) fn tally(&self) -> String {
        if self.list.is_empty() {
            return "No outcome and no reply changed.".to_owned();
        }
        let count = |kind| self.list.iter().filter(|it| it.kind == kind).count();
        let leaks = match count(Kind::Leak) {
            0 => "",
            _ => "\nThe new build shows a token or a seed, which nothing can approve.",
        };
        format!(
            "{} additive, {} breaking, {} not approved{leaks}",
            count(Kind::Additive),
            count(Kind::Breaking),
            self.unapproved().count()
        )
    }

    fn unapproved(&self) -> impl Iterator<Item = &Change> {
        let breaks = self.list.iter().filter(|it| it.kind == Kind::Breaking);
        breaks.filter(|it| it.approval.is_none())
    }

    /// The file for `--accept`, with the reasons left to fill in. Empty if none is needed.
    pub(crate) fn approval_form(&self) -> String {
        let entry = |change: &Change| {
            let title = one_line(&change.title());
            format!(
                "  - change: \"{}\" # {title}\n    reason: \"\"\n",
                change.id
            )
        };
        match self.unapproved().map(entry).collect::<String>() {
            entries if entries.is_empty() => entries,
            entries => format!("version: 1\naccepted:\n{entries}"),
        }
    }

    pub(crate) fn for_the_terminal(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        for change in &self.list {
            let label = match change.kind {
                _ if change.stops_a_release() => style(change.label()).red().bold(),
                Kind::Additive => style(change.label()).green(),
                _ => style(change.label()).yellow(),
            };
            writeln!(
                text,
                "{label} [{}] {}",
                change.id,
                one_line(&change.title())
            )?;
            for line in change.details().lines() {
                writeln!(text, "    {line}")?;
            }
        }
        for note in &self.notes {
            writeln!(text, "note: {}", one_line(note))?;
        }
        let gap = if text.is_empty() { "" } else { "\n" };
        writeln!(text, "{gap}{}", self.tally())?;
        let form = self.approval_form();
        if !form.is_empty() {
            write!(
                text,
                "hint: to approve them, give each a reason in a file for --accept:\n\n{form}"
            )?;
        }
        Ok(text)
    }
}
