//! One unmet requirement with its evidence: what every kind of report shows of it.

use super::terminal::one_line;
use super::{Blockage, Failure, Judged, Outcome, Report, ScenarioReport, shorten};
use crate::requirements;

pub struct Finding<'a> {
    pub judged: &'a Judged,
    pub text: &'static str,
    pub failures: Vec<(&'a ScenarioReport, &'a Failure)>,
    pub blockages: Vec<(&'a ScenarioReport, &'a Blockage)>,
    /// The command that repeats just this.
    pub rerun: String,
}

impl Finding<'_> {
    /// Its first failure or blockage, in one line.
    pub fn summary(&self) -> String {
        let failed = self.failures.first().map(|(_, failure)| {
            format!(
                "{}: {}: expected {}, got {}",
                failure.subject,
                failure.about(),
                failure.expected,
                failure.actual
            )
        });
        let line = failed.or_else(|| Some(self.blockages.first()?.1.reason.clone()));
        shorten(&one_line(&line.unwrap_or_default()), 200)
    }
}

impl Report {
    /// The worst first.
    pub fn findings(&self) -> Vec<Finding<'_>> {
        let unmet = self
            .requirements
            .iter()
            .filter(|judged| judged.outcome < Outcome::Passed);
        let mut findings: Vec<_> = unmet.map(|judged| self.finding(judged)).collect();
        findings.sort_by_key(|finding| finding.judged.outcome);
        findings
    }

    fn finding<'a>(&'a self, judged: &'a Judged) -> Finding<'a> {
        let (mut failures, mut blockages) = (Vec::new(), Vec::new());
        for scenario in &self.scenarios {
            let failed = scenario
                .failures
                .iter()
                .filter(|each| each.requirement == judged.id);
            failures.extend(failed.map(|failure| (scenario, failure)));
            let blocked = scenario
                .blocked
                .iter()
                .filter(|each| each.requirement == judged.id);
            blockages.extend(blocked.map(|blockage| (scenario, blockage)));
        }
        let first = failures
            .first()
            .map(|(scenario, _)| scenario)
            .or(blockages.first().map(|(scenario, _)| scenario));
        let scenario = first.map_or(String::new(), |scenario| {
            format!(" --scenario {}", scenario.name)
        });
        Finding {
            text: requirements::find(&judged.id).map_or("", |(_, requirement)| &requirement.text),
            rerun: format!("{} --requirement {}{scenario}", self.command, judged.id),
            judged,
            failures,
            blockages,
        }
    }
}
