//! What a scenario has found: its checks, failures and blockages, up to its report.

use std::sync::Arc;

use super::Context;
use crate::harness::transcript::Transcript;
use crate::harness::{TRIAL, lock, trouble};
use crate::record::{Blockage, Exchange, Failure, NoteKind, ScenarioReport};

const KEPT_EXCHANGES: usize = 4;

impl Context {
    /// Labels the steps from here on. A failure or a blockage among them begins with the label.
    pub(crate) fn step(&self, label: impl Into<String>) {
        *lock(&self.0.step) = label.into();
    }

    pub(in crate::harness) fn at_this_step(&self, text: &str) -> String {
        let step = lock(&self.0.step);
        let labels = [self.visited().unwrap_or_default(), &step];
        Vec::from_iter(labels.into_iter().filter(|it| !it.is_empty()).chain([text])).join(": ")
    }

    /// Says in the report that a check was weakened: what the scenario had to do without.
    pub(crate) fn note(&self, note: String) {
        self.note_as(NoteKind::Weakened, &note);
    }

    pub(in crate::harness) fn note_as(&self, kind: NoteKind, note: &str) {
        let note = self.readable(note);
        self.with_report(|report| report.add_note(kind, &note));
    }

    /// Says that a declared requirement may go without a check in this mode.
    pub(crate) fn leave_out(&self, id: impl AsRef<str>) {
        lock(&self.0.left_out).push(id.as_ref().to_owned());
    }

    /// Records that one requirement could not be judged, while the scenario goes on.
    pub(crate) fn block(&self, id: impl AsRef<str>, reason: impl AsRef<str>) {
        let id = id.as_ref();
        let blockage = Blockage {
            requirement: id.to_owned(),
            reason: self.readable(&self.at_this_step(reason.as_ref())),
            exchanges: Vec::from_iter(self.recent_exchanges().pop()),
        };
        self.confirm_declared(id);
        self.with_report(|report| report.add_blockage(blockage));
        self.after_a_problem();
    }

    /// Records a crash, or a request without a reply. The first one blocks all that is declared.
    pub(crate) fn record_breakdown(&self, reason: String) {
        let _ = self.0.watch.breakdown.set(reason);
    }

    pub(crate) fn record_hang(&self, reason: String) {
        self.with_report(|report| report.stalled = true);
        self.record_breakdown(reason);
    }

    /// Records what kept the suite from working. Nothing that this scenario found then counts.
    pub(crate) fn record_trouble(&self, trouble: Option<String>) {
        let _ = trouble.map(|trouble| self.0.watch.trouble.set(trouble));
    }

    fn after_a_problem(&self) {
        let _ = (self.0.watch.launches_at_first_problem).set(lock(&self.0.processes).len());
        self.record_trouble(trouble::in_folder(self.testbed().folder()));
        // What a trial finds is in no report.
        let is_a_trial = self.with_report(|report| report.name == TRIAL);
        if let Some(hook) = self.testbed().on_problem.get().filter(|_| !is_a_trial) {
            hook(self, self.with_report(|report| report.clone()));
        }
    }

    /// The requirement of each failure so far, the earliest first.
    pub(crate) fn missed(&self) -> Vec<String> {
        let requirement = |failure: &Failure| failure.requirement.clone();
        self.with_report(|report| report.failures.iter().map(requirement).collect())
    }

    pub(crate) fn has_missed(&self, id: impl AsRef<str>) -> bool {
        self.with_report(|report| report.failures_of(id.as_ref()).next().is_some())
    }

    /// Records a mistake of the suite's own, which leaves the run without a verdict.
    pub(crate) fn suite_fault(&self, fault: String) {
        self.with_report(|report| {
            let fault = format!("a fault of the suite in {}: {fault}", report.name);
            report.suite_faults.push(fault);
        });
    }

    /// Ends every process, removes the folder, and hands over the findings. `stopped` is why the
    /// scenario did not reach its end; that blocks all it declared.
    pub(crate) async fn finish(self, stopped: Option<String>) -> ScenarioReport {
        if let Some(status) = lock(&self.0.processes).iter().find_map(|it| it.crash()) {
            self.record_breakdown(format!("the edge crashed ({status})"));
        }
        let breakdown = self.0.watch.breakdown.get().map(|it| self.readable(it));
        if let Some(reason) = breakdown.as_ref().or(stopped.as_ref()) {
            let unsettled = self.0.declared.iter().filter(|id| !self.is_settled(id));
            unsettled.for_each(|id| self.block(id, reason));
        }
        lock(&self.0.edges).clear();
        lock(&self.0.provider).take();
        let (launches, log) = (self.launches(), self.last_log_lines());
        let processes = std::mem::take(&mut *lock(&self.0.processes));
        futures_util::future::join_all(processes.iter().map(|process| process.kill())).await;
        self.end_processes_of(&self.0.folder).await;
        let _ = std::fs::remove_dir_all(&self.0.folder);

        let mut report = std::mem::take(&mut *lock(&self.0.report));
        report.replies = self.take_replies();
        if let Some(trouble) = self.0.watch.trouble.get() {
            return ScenarioReport {
                suite_faults: vec![trouble.clone()],
                ..ScenarioReport::new(&report.name, &[])
            };
        }
        report.breakdown = breakdown;
        let left_out = std::mem::take(&mut *lock(&self.0.left_out));
        (report.checks).retain(|id, checks| *checks > 0 || !left_out.contains(id));
        for (id, checks) in &report.checks {
            if *checks == 0
                && !report
                    .blocked
                    .iter()
                    .any(|blockage| blockage.requirement == *id)
            {
                let fault = format!(
                    "a fault of the suite in {}: {id} is declared and never checked",
                    report.name
                );
                report.suite_faults.push(fault);
            }
        }

        if report.has_problems() {
            (report.launches, report.log) = (launches, log);
        }
        report
    }

    pub(in crate::harness) fn with_report<T>(
        &self,
        act: impl FnOnce(&mut ScenarioReport) -> T,
    ) -> T {
        act(&mut lock(&self.0.report))
    }

    pub(in crate::harness) fn record_exchange(&self, exchange: Arc<Transcript>) {
        let mut exchanges = lock(&self.0.exchanges);
        if exchanges.len() == KEPT_EXCHANGES {
            exchanges.pop_front();
        }
        exchanges.push_back(exchange);
    }

    fn recent_exchanges(&self) -> Vec<Exchange> {
        let recent = lock(&self.0.exchanges).clone();
        recent.iter().map(|it| it.written_out(self)).collect()
    }

    pub(in crate::harness) fn count_check(&self, id: &str) {
        self.confirm_declared(id);
        self.with_report(|report| *report.checks.entry(id.to_owned()).or_default() += 1);
    }

    /// `failure.exchanges` holds the exchange at fault, if there is one.
    pub(in crate::harness) fn record_failure(&self, mut failure: Failure) {
        self.count_check(&failure.requirement);
        if self.with_report(|report| report.leaves_out_a_failure_of(&failure.requirement)) {
            return;
        }
        failure.subject = self.at_this_step(&failure.subject);
        let numbering = self.with_normaliser(|known| super::alike::numbering_for(&failure, known));
        for text in [
            &mut failure.subject,
            &mut failure.claim,
            &mut failure.expected,
            &mut failure.actual,
        ]
        .into_iter()
        .chain(&mut failure.pointer)
        {
            *text = numbering.replace_known(&self.readable(text));
        }
        let recent = self.recent_exchanges();
        if let Some(last) = recent.iter().rposition(|it| failure.exchanges.contains(it)) {
            failure.exchanges = recent[..=last].to_vec();
        }
        for exchange in &mut failure.exchanges {
            exchange.request = numbering.replace_known(&exchange.request);
            exchange.response = numbering.replace_known(&exchange.response);
        }
        self.with_report(|report| report.add_failure(failure));
        self.after_a_problem();
    }

    fn confirm_declared(&self, id: &str) {
        if !self.0.declared.contains(&id) && self.needs_declaring(id) {
            self.suite_fault(format!("{id} is checked and not declared"));
        }
    }
}
