//! JUnit XML: a test suite for each section, and a test case for each requirement. A gate adds one for
//! each step and each change.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::gate::Step;
use super::{Finding, Judged, Outcome, Report, Standing, terminal};
use crate::changes::Change;
use crate::text::{one_line, printable};

pub(crate) fn render(report: &Report) -> Result<String> {
    let findings = report.findings();
    let mut junit = quick_junit::Report::new("chio-conformance");
    junit.set_time(Duration::from_millis(report.millis));

    let mut suites = Vec::new();
    if let Some(gate) = &report.gate {
        suites.push(("gate", gate.steps.iter().map(step_case).collect()));
        suites.push((
            "changes",
            gate.changes.list.iter().map(change_case).collect(),
        ));
    }
    for (section, members) in report.sections() {
        let finding = |judged: &Judged| {
            findings
                .iter()
                .find(|finding| finding.judged.id == judged.id)
        };
        suites.push((
            section.name.as_str(),
            members
                .iter()
                .map(|judged| case(judged, finding(judged)))
                .collect(),
        ));
    }
    // Without these, a viewer would show green for a run that did not exit with 0.
    let first_breakdown = report.scenarios.iter().find_map(|it| it.breakdown.clone());
    let is_told = findings.iter().any(|it| it.judged.outcome.falls_short());
    let breakdowns = Vec::from_iter(first_breakdown.filter(|_| !is_told));
    let problems = [
        ("verdict", &report.errors),
        ("breakdown", &breakdowns),
        ("baseline", &report.baseline_problems),
    ];
    let problems = problems
        .into_iter()
        .filter(|(_, problems)| !problems.is_empty())
        .map(|(name, problems)| {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
            status.set_message(problems.join("; "));
            TestCase::new(name, status)
        });
    suites.push(("run", problems.collect::<Vec<_>>()));

    for (name, mut cases) in suites.into_iter().filter(|(_, cases)| !cases.is_empty()) {
        let mut suite = TestSuite::new(name);
        suite.add_properties([
            ("suite_version", report.suite.version.as_str()),
            ("snapshots_digest", &report.suite.snapshots_digest),
            ("selection", &report.selection.to_string()),
            ("strict", &report.strict.to_string()),
        ]);
        for case in &mut cases {
            case.set_classname(name);
        }
        suite.add_test_cases(cases);
        junit.add_test_suite(suite);
    }
    Ok(printable(&junit.to_string()?))
}

fn step_case(step: &Step) -> TestCase {
    let mut status = match step.verdict {
        Standing::Passed => TestCaseStatus::success(),
        Standing::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Standing::None => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status
        .set_message(step.verdict.to_string())
        .set_description(&step.problems);
    TestCase::new(&step.name, status)
}

fn change_case(change: &Change) -> TestCase {
    let name = format!("[{}] {}", change.id, one_line(&change.title()));
    if !change.stops_a_release() {
        let mut case = TestCase::new(name, TestCaseStatus::success());
        case.set_system_out(format!("{}\n{}", change.label(), change.details()));
        return case;
    }
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    status
        .set_message(change.label())
        .set_description(change.details());
    TestCase::new(name, status)
}

fn case(judged: &Judged, finding: Option<&Finding<'_>>) -> TestCase {
    let mut status = match judged.outcome {
        Outcome::Passed | Outcome::Warned => TestCaseStatus::success(),
        Outcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Outcome::Blocked => TestCaseStatus::non_success(NonSuccessKind::Error),
        Outcome::ExpectedFailure | Outcome::NotRun | Outcome::Inner => TestCaseStatus::skipped(),
    };
    let detail = judged
        .reason
        .clone()
        .or_else(|| finding.map(Finding::summary));
    status.set_message(detail.map_or(judged.outcome.to_string(), |detail| {
        format!("{}: {detail}", judged.outcome)
    }));
    let explanation = finding.map(terminal::explain);
    if let Some(explanation) = &explanation {
        status.set_description(explanation);
    }
    let mut case = TestCase::new(&judged.id, status);
    if let (Outcome::Warned, Some(explanation)) = (judged.outcome, explanation) {
        case.set_system_out(format!("warned: {explanation}"));
    }
    case
}
