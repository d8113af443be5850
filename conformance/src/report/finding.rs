//! One unmet requirement with its evidence: what every kind of report shows of it.

use super::{Blockage, Failure, Judged, Outcome, Report, ScenarioReport};
use crate::requirements;

pub struct Finding<'a> {
    pub judged: &'a Judged,
    pub text: &'static str,
    pub failures: Vec<(&'a ScenarioReport, &'a Failure)>,
    pub blockages: Vec<(&'a ScenarioReport, &'a Blockage)>,
    /// The command that repeats just this.
    pub rerun: String,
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
