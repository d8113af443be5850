//! The run as text: progress on stderr, findings and verdicts on stdout.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::{Mutex, PoisonError};

use console::{Style, style};
use indicatif::{ProgressBar, ProgressStyle};

use super::{Finding, Outcome, Report, Verdict, tally, worst};
use crate::record::{Exchange, Failure, ScenarioReport};
use crate::selection::Selection;
use crate::text::{one_line, printable, shorten};

/// Further failures of a requirement are counted, and left to the report files.
const FAILURES_SHOWN: usize = 6;
const MOST_NOTES: usize = 10;
const EXCHANGE_BYTES_SHOWN: usize = 900;

/// Writes a line to stderr. If nobody reads that any more, the work goes on.
pub(crate) fn remark(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// A bar on a terminal, and a line in a log for each play anywhere else.
pub(crate) struct Progress {
    bar: ProgressBar,
    log: fn(&str),
    /// Held while a line is written, so that the lines come in order.
    finished: Mutex<usize>,
}

impl Progress {
    pub(crate) fn new(scenarios: usize, log: fn(&str)) -> Self {
        let look = ProgressStyle::with_template("{bar:30.cyan/dim} {pos}/{len} {wide_msg}");
        Self {
            bar: ProgressBar::new(scenarios as u64)
                .with_style(look.expect("the template is valid")),
            log,
            finished: Mutex::default(),
        }
    }

    pub(crate) fn finished(&self, scenario: &ScenarioReport, selection: &Selection) {
        self.bar.set_message(scenario.name.clone());
        self.bar.inc(1);
        let mut finished = self.finished.lock().unwrap_or_else(PoisonError::into_inner);
        *finished += 1;
        if self.bar.is_hidden() {
            let missed = scenario
                .failures
                .iter()
                .any(|each| selection.judges(&each.requirement));
            let blocked = scenario
                .blocked
                .iter()
                .any(|each| selection.judges(&each.requirement));
            let word = match (missed, blocked) {
                (true, _) => "unmet",
                (false, true) => "blocked",
                (false, false) if scenario.interrupted => "stopped",
                (false, false) => "ok",
            };
            (self.log)(&format!(
                "[{finished}/{}] {word:<8}{} ({} ms)",
                self.bar.length().unwrap_or_default(),
                scenario.place(),
                scenario.millis
            ));
        }
    }

    pub(crate) fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

pub(crate) fn render(report: &Report) -> String {
    let findings = report.findings();
    let having = |outcome| {
        findings
            .iter()
            .filter(move |finding| finding.judged.outcome == outcome)
    };
    let mut blocks: Vec<String> = Vec::new();
    // One fault often fails several requirements in the same play.
    let mut plays_shown = BTreeSet::new();
    for finding in having(Outcome::Failed).chain(having(Outcome::Warned)) {
        let (judged, colour) = (finding.judged, colour(finding.judged.outcome));
        let heading = format!(
            "{} {} ({})",
            judged.outcome.to_string().to_uppercase(),
            judged.id,
            judged.level
        );
        let is_new =
            (finding.failures.first()).is_none_or(|(play, _)| plays_shown.insert(play.place()));
        blocks.push(format!(
            "{}\n{}",
            colour.apply_to(heading),
            indent(&explanation(finding, is_new))
        ));
    }
    blocks.extend(blocked_by_reason(having(Outcome::Blocked)));

    let mut remarks = Vec::new();
    for finding in having(Outcome::ExpectedFailure) {
        remarks.push((
            finding.judged.reason.clone().unwrap_or_default(),
            finding.judged.id.as_str(),
        ));
    }
    let expected = grouped(remarks).map(|(reason, ids)| {
        format!(
            "expected to fail ({}): {}",
            one_line(&reason),
            ids.join(", ")
        )
    });
    blocks.push(expected.collect::<Vec<_>>().join("\n"));
    blocks.push(Vec::from_iter(notes(report).iter().map(|it| format!("note: {it}"))).join("\n"));

    let mut sections = report.sections();
    sections
        .retain(|(_, members)| !report.selection.is_filtered() || worst(members) < Outcome::NotRun);
    let sections = sections.into_iter().map(|(section, members)| {
        let outcome = worst(&members);
        format!(
            "{:<10} {} {}",
            section.name,
            colour(outcome).apply_to(format!("{outcome:<17}")),
            tally(members)
        )
    });
    blocks.push(sections.collect::<Vec<_>>().join("\n"));
    blocks.push(closing(report));
    blocks.retain(|block| !block.is_empty());
    format!("\n{}\n", blocks.join("\n\n"))
}

/// What does not decide the verdict, but qualifies it.
pub(crate) fn notes(report: &Report) -> Vec<String> {
    let weakened = report.scenarios.iter().flat_map(|play| {
        let notes = play.weakened.iter();
        notes.map(|note| (one_line(note), play.place()))
    });
    let weakened = grouped(weakened.collect()).map(|(note, plays)| {
        let others = match plays.len() - 1 {
            0 => String::new(),
            more => format!(", and {more} more"),
        };
        format!("a check was weakened: {note} (in {}{others})", plays[0])
    });
    let mut notes = Vec::from_iter(weakened.take(MOST_NOTES));
    if report.scenarios.iter().any(|it| !it.notes.is_empty()) {
        let extra = "bodies hold keys that their snapshots lack; --strict lists them, as failures";
        notes.push(extra.to_owned());
    }
    notes
}

fn closing(report: &Report) -> String {
    let mut lines = Vec::new();
    for (label, problems) in [
        ("baseline:", &report.baseline_problems),
        ("error:", &report.errors),
    ] {
        lines.extend(
            problems
                .iter()
                .map(|problem| format!("{} {}", style(label).red().bold(), one_line(problem))),
        );
    }
    let colour = colour(match report.verdict {
        Verdict::Conforms | Verdict::Passed => Outcome::Passed,
        Verdict::FallsShort | Verdict::None => Outcome::Failed,
    });
    lines.push(format!(
        "{}: {}",
        colour.apply_to(report.title()),
        tally(&report.requirements)
    ));
    lines.push(format!("{}; {}", report.effort(), report.provenance()));
    lines.join("\n")
}

/// The requirement, its first failure in full, the others in brief, and how to see it again.
pub(crate) fn explain(finding: &Finding<'_>) -> String {
    explanation(finding, true)
}

fn explanation(finding: &Finding<'_>, with_launch_and_log: bool) -> String {
    let mut parts = vec![finding.text.to_owned()];
    if let Some((play, failure)) = finding.failures.first() {
        parts.push(format!("in {}\n{}", play.place(), describe(failure)));
        parts.push(evidence(
            &failure.exchanges,
            with_launch_and_log.then_some(play),
        ));
    } else if let Some((play, blockage)) = finding.blockages.first() {
        parts.push(format!(
            "in {}\nblocked: {}",
            play.place(),
            one_line(&blockage.reason)
        ));
        parts.push(evidence(&blockage.exchanges, Some(play)));
    }
    // What merely repeats in another mode is told by the line on modes.
    let mut seen = BTreeSet::new();
    let distinct =
        (finding.failures.iter()).filter(|(_, it)| seen.insert((&it.subject, it.about())));
    let mut further = Vec::new();
    for (play, failure) in distinct.take(FAILURES_SHOWN).skip(1) {
        let brief = |text: &str| shorten(&one_line(text), 100);
        let mode = match finding.failures[0].0.mode == play.mode {
            true => String::new(),
            false => format!("in mode {}, ", play.mode),
        };
        further.push(format!(
            "also {mode}{}: {}: expected {}, got {}",
            brief(&failure.subject),
            brief(&failure.about()),
            brief(&failure.expected),
            brief(&failure.actual)
        ));
    }
    if let Some(hidden @ 1..) =
        (finding.failures.len() + finding.left_out).checked_sub(further.len() + 1)
    {
        further.push(format!("and {hidden} more; see --html or --json"));
    }
    let modes = finding.modes();
    further.extend((!modes.is_empty()).then(|| format!("modes: {modes}")));
    parts.push(further.join("\n"));
    parts.push(format!("rerun: {}", finding.rerun));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// One block for each cause, as a single missing feature blocks many requirements.
fn blocked_by_reason<'a>(findings: impl Iterator<Item = &'a Finding<'a>>) -> Vec<String> {
    let causes =
        findings.filter_map(|finding| Some((finding.blockages.first()?.1.reason.clone(), finding)));
    let blocks = grouped(causes.collect()).map(|(reason, findings)| {
        let ids: Vec<_> = findings
            .iter()
            .map(|finding| finding.judged.id.as_str())
            .collect();
        let (scenario, blockage) = findings[0].blockages[0];
        let mut parts = vec![
            format!("in {}\nby: {}", scenario.place(), one_line(&reason)),
            evidence(&blockage.exchanges, Some(scenario)),
            format!("rerun: {}", findings[0].rerun),
        ];
        parts.retain(|part| !part.is_empty());
        let heading = colour(Outcome::Blocked).apply_to(format!("BLOCKED {}", ids.join(", ")));
        format!("{heading}\n{}", indent(&parts.join("\n\n")))
    });
    blocks.collect()
}

/// Everything that went wrong in one scenario, for a test's output.
pub(crate) fn scenario_problems(scenario: &ScenarioReport) -> String {
    let mut parts = scenario.suite_faults.clone();
    for failure in scenario.failures.iter().take(FAILURES_SHOWN) {
        let last = &failure.exchanges[failure.exchanges.len().saturating_sub(1)..];
        parts.push(format!(
            "{}: {}\n{}",
            failure.requirement,
            describe(failure),
            evidence(last, None)
        ));
    }
    let blocked = scenario
        .blocked
        .iter()
        .map(|each| (each.reason.clone(), each.requirement.as_str()));
    parts.extend(
        grouped(blocked.collect())
            .map(|(reason, ids)| format!("{} blocked: {reason}", ids.join(", "))),
    );
    if !parts.is_empty() {
        let exchanges = scenario
            .blocked
            .last()
            .map_or(&[][..], |blockage| &blockage.exchanges);
        parts.push(evidence(exchanges, Some(scenario)));
    }
    parts.join("\n")
}

fn describe(failure: &Failure) -> String {
    let [subject, about, expected, actual] = [
        &failure.subject,
        &failure.about(),
        &failure.expected,
        &failure.actual,
    ]
    .map(|text| one_line(text));
    format!("{subject}: {about}\n  expected: {expected}\n  actual:   {actual}")
}

fn evidence(exchanges: &[Exchange], play: Option<&ScenarioReport>) -> String {
    let mut lines = Vec::new();
    if let Some((exchange, earlier)) = exchanges.split_last() {
        let first_line = |text: &str| one_line(text.lines().next().unwrap_or_default());
        lines.extend(earlier.iter().map(|each| {
            format!(
                "before it: {} -> {}",
                first_line(&each.request),
                first_line(&each.response)
            )
        }));
        for (mark, text) in [('>', &exchange.request), ('<', &exchange.response)] {
            let text = printable(&shorten(text, EXCHANGE_BYTES_SHOWN));
            lines.extend(
                text.lines()
                    .filter(|line| !line.is_empty())
                    .map(|line| format!("{mark} {line}")),
            );
        }
    }
    for launch in play.iter().flat_map(|it| &it.launches) {
        lines.push(format!("launched as: {}", one_line(launch)));
    }
    if let Some(play) = play.filter(|it| !it.log.is_empty()) {
        lines.push("the server's last lines:".to_owned());
        lines.extend(play.log.iter().map(|line| format!("| {}", one_line(line))));
    }
    lines.join("\n")
}

fn grouped<T>(pairs: Vec<(String, T)>) -> impl Iterator<Item = (String, Vec<T>)> {
    let mut groups: BTreeMap<String, Vec<T>> = BTreeMap::new();
    for (key, member) in pairs {
        groups.entry(key).or_default().push(member);
    }
    groups.into_iter()
}

fn indent(text: &str) -> String {
    let lines: Vec<_> = text
        .lines()
        .map(|line| format!("  {line}").trim_end().to_owned())
        .collect();
    lines.join("\n")
}

fn colour(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Failed => Style::new().red().bold(),
        Outcome::Blocked => Style::new().magenta().bold(),
        Outcome::ExpectedFailure | Outcome::Warned => Style::new().yellow().bold(),
        Outcome::Passed => Style::new().green().bold(),
        Outcome::NotRun | Outcome::Inner => Style::new().dim(),
    }
}
