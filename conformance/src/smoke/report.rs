//! The lines of a smoke check, as JSON and as JUnit XML.

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;

use super::{Checked, Line};
use crate::text::printable;

const VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Report {
    version: u32,
    suite_version: &'static str,
    /// `None` if `--url` was refused, as it may then hold a password.
    url: Option<String>,
    verdict: Verdict,
    /// Why there is no verdict.
    errors: Vec<String>,
    checks: Vec<Line>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Passed,
    FallsShort,
    None,
}

impl Report {
    pub(crate) fn new(url: Option<String>, checks: Vec<Line>, error: Option<String>) -> Self {
        let verdict = match (&error, checks.iter().any(Line::has_failed)) {
            (Some(_), _) => Verdict::None,
            (None, true) => Verdict::FallsShort,
            (None, false) => Verdict::Passed,
        };
        Self {
            version: VERSION,
            suite_version: env!("CARGO_PKG_VERSION"),
            url,
            verdict,
            errors: Vec::from_iter(error),
            checks,
        }
    }

    pub(crate) fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub(crate) fn junit(&self) -> Result<String> {
        let errors = self.errors.iter().map(|error| {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
            status.set_message(error);
            TestCase::new("verdict", status)
        });
        let mut suite = TestSuite::new("smoke");
        suite.add_property(("suite_version", self.suite_version));
        suite.add_properties(self.url.as_deref().map(|url| ("url", url)));
        for mut case in self.checks.iter().map(case).chain(errors) {
            case.set_classname("smoke");
            suite.add_test_case(case);
        }
        let mut junit = quick_junit::Report::new("chio-conformance smoke");
        junit.add_test_suite(suite);
        Ok(printable(&junit.to_string()?))
    }
}

fn case(Line { subject, result }: &Line) -> TestCase {
    let (mut status, why) = match result {
        Checked::Passed | Checked::Warned(_) => (TestCaseStatus::success(), ""),
        Checked::Skipped(why) => (TestCaseStatus::skipped(), *why),
        Checked::Failed(why) => (
            TestCaseStatus::non_success(NonSuccessKind::Failure),
            why.as_str(),
        ),
    };
    status.set_message(why);
    let mut case = TestCase::new(subject, status);
    if let Checked::Warned(why) = result {
        case.set_system_out(format!("warned: {why}"));
    }
    case
}
