//! One scenario's folder, tokens and findings.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::http::EVENTUALLY;
use super::process::Process;
use super::{Edge, Session, Settings, Testbed, janitor, lock};
use crate::mode::Mode;
use crate::report::{Blockage, Exchange, Failure, ScenarioReport};
use crate::snapshot::Normaliser;

const KEPT_EXCHANGES: usize = 4;
const KEPT_LOG_LINES: usize = 10;
/// Later failures of a requirement carry only their own exchange.
const FAILURES_WITH_HISTORY: usize = 3;

#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    testbed: Arc<Testbed>,
    declared: &'static [&'static str],
    /// The mode of this play, and whether the scenario's snapshots belong to it.
    mode: OnceLock<(Mode, bool)>,
    /// Declared ids that have no claim in this mode.
    left_out: Mutex<Vec<String>>,
    folder: PathBuf,
    paths_given: AtomicUsize,
    admin_token: String,
    mcp_token: String,
    secrets: Mutex<Vec<String>>,
    exchanges: Mutex<VecDeque<Exchange>>,
    processes: Mutex<Vec<Arc<Process>>>,
    edges: Mutex<Vec<Edge>>,
    normaliser: Mutex<Normaliser>,
    report: Mutex<ScenarioReport>,
}

impl Context {
    /// `declared` holds the requirement ids that the scenario may, and must, check.
    pub fn new(testbed: &Arc<Testbed>, name: &str, declared: &'static [&'static str]) -> Self {
        let random = || hex::encode(rand::random::<[u8; 12]>());
        let (admin_secret, mcp_secret) = (random(), random());
        // Only the middle is masked, so a report still shows how a wrong token differs.
        let admin_token = format!("Admin-{admin_secret}-Token");
        let mcp_token = format!("Mcp-{mcp_secret}-Token");
        let mut normaliser = Normaliser::for_mcp_token(&mcp_token);
        normaliser.alias(super::UNKNOWN_SESSION, "[unknown]");
        let context = Self(Arc::new(Shared {
            testbed: testbed.clone(),
            declared,
            mode: OnceLock::new(),
            left_out: Mutex::default(),
            folder: testbed.folder().join(&random()[..12]),
            paths_given: AtomicUsize::new(0),
            admin_token,
            mcp_token,
            secrets: Mutex::default(),
            exchanges: Mutex::default(),
            processes: Mutex::default(),
            edges: Mutex::default(),
            normaliser: Mutex::new(normaliser),
            report: Mutex::new(ScenarioReport::new(name, declared)),
        }));
        context.keep_secret(&admin_secret);
        context.keep_secret(&mcp_secret);
        context
    }

    /// Has every launch follow `mode`. It comes before the first launch; without it, all is plain.
    pub async fn enter(&self, mode: Mode, takes_snapshots: bool) -> Result<()> {
        let _ = self.0.mode.set((mode, takes_snapshots));
        Ok(())
    }

    #[allow(dead_code)]
    pub fn mode(&self) -> Mode {
        self.0.mode.get().map_or(Mode::PLAIN, |(mode, _)| *mode)
    }

    pub(super) fn takes_snapshots(&self) -> bool {
        self.0.mode.get().is_none_or(|(_, takes)| *takes)
    }

    /// Says that a declared requirement may go without a check in this mode.
    pub fn leave_out(&self, id: impl AsRef<str>) {
        lock(&self.0.left_out).push(id.as_ref().to_owned());
    }

    pub fn admin_token(&self) -> &str {
        &self.0.admin_token
    }

    pub fn mcp_token(&self) -> &str {
        &self.0.mcp_token
    }

    /// Masks this text in everything that is reported.
    pub fn keep_secret(&self, secret: &str) {
        lock(&self.0.secrets).extend([secret.to_owned(), secret.to_uppercase()]);
    }

    /// A deadline, stretched by `--patience`.
    pub fn scaled(&self, deadline: Duration) -> Duration {
        deadline.mul_f64(self.settings().patience)
    }

    /// Whether the condition came true in time.
    pub async fn eventually(&self, condition: impl Fn() -> bool) -> bool {
        let deadline = Instant::now() + self.scaled(EVENTUALLY);
        while !condition() {
            if Instant::now() > deadline {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        true
    }

    /// Records that one requirement could not be judged, while the scenario goes on.
    pub fn block(&self, id: impl AsRef<str>, reason: impl AsRef<str>) {
        let id = id.as_ref();
        let blockage = Blockage {
            requirement: id.to_owned(),
            reason: self.readable(reason.as_ref()),
            exchanges: Vec::from_iter(lock(&self.0.exchanges).back().cloned()),
        };
        self.confirm_declared(id);
        self.with_report(|report| {
            let is_same =
                |each: &Blockage| each.requirement == id && each.reason == blockage.reason;
            if !report.blocked.iter().any(is_same) {
                report.blocked.push(blockage);
            }
        });
    }

    /// The requirement of each failure so far, the earliest first.
    pub fn missed(&self) -> Vec<String> {
        let requirement = |failure: &Failure| failure.requirement.clone();
        self.with_report(|report| report.failures.iter().map(requirement).collect())
    }

    /// Records a mistake of the suite's own, which leaves the run without a verdict.
    pub fn suite_fault(&self, fault: String) {
        self.with_report(|report| report.suite_faults.push(fault));
    }

    /// Fails if an edge that the scenario left running no longer answers.
    pub async fn confirm_edges_alive(&self) -> Result<()> {
        let edges = lock(&self.0.edges).clone();
        for edge in edges {
            edge.confirm_alive().await?;
        }
        Ok(())
    }

    /// Ends every process, removes the folder, and hands over the findings. `stopped` is why the
    /// scenario did not reach its end; that blocks all it declared.
    pub async fn finish(self, stopped: Option<String>) -> ScenarioReport {
        lock(&self.0.edges).clear();
        let log = self.last_log_lines();
        let processes = std::mem::take(&mut *lock(&self.0.processes));
        futures_util::future::join_all(processes.iter().map(|process| process.kill())).await;
        let folder = self.0.folder.clone();
        let _ = tokio::task::spawn_blocking(move || {
            janitor::end_processes(&folder);
            std::fs::remove_dir_all(folder)
        })
        .await;

        if let Some(reason) = &stopped {
            self.0.declared.iter().for_each(|id| self.block(id, reason));
        }
        let mut report = std::mem::take(&mut *lock(&self.0.report));
        let left_out = std::mem::take(&mut *lock(&self.0.left_out));
        (report.checks).retain(|id, checks| *checks > 0 || !left_out.contains(id));
        for (id, checks) in &report.checks {
            if *checks == 0
                && !report
                    .blocked
                    .iter()
                    .any(|blockage| blockage.requirement == *id)
            {
                report
                    .suite_faults
                    .push(format!("{id} is declared and never checked"));
            }
        }

        if !report.blocked.is_empty() || !report.failures.is_empty() {
            report.log = log;
        }
        report
    }

    pub fn last_log_lines(&self) -> Vec<String> {
        if let Some((_, log)) = self.0.testbed.unstartable.get() {
            return log.clone();
        }
        let processes = lock(&self.0.processes);
        let mut log = Vec::new();
        for (process, number) in processes.iter().zip(1..) {
            let prefix = if processes.len() > 1 {
                format!("[launch {number}] ")
            } else {
                String::new()
            };
            let output = process.output();
            let last = &output[output.len().saturating_sub(KEPT_LOG_LINES)..];
            log.extend(
                last.iter()
                    .map(|line| format!("{prefix}{}", self.mask(line))),
            );
        }
        log
    }

    pub(super) fn testbed(&self) -> &Testbed {
        &self.0.testbed
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.0.testbed.settings
    }

    /// A path inside the scenario's folder that was not given out before.
    pub(super) fn new_path(&self, kind: &str) -> PathBuf {
        let number = self.0.paths_given.fetch_add(1, Ordering::Relaxed) + 1;
        self.0.folder.join(format!("{kind}-{number}"))
    }

    pub(super) fn adopt_process(&self, process: Arc<Process>) {
        lock(&self.0.processes).push(process);
    }

    pub(super) fn adopt_edge(&self, edge: Edge) {
        lock(&self.0.edges).push(edge);
    }

    /// Numbers sessions in the order in which they were opened.
    pub(super) fn name_session(&self, id: &str) {
        self.with_normaliser(|normaliser| normaliser.name_session(id));
    }

    /// Forgets all other sessions, and numbers these from 1.
    pub fn renumber_sessions(&self, sessions: &[Session]) {
        self.with_normaliser(Normaliser::forget_sessions);
        sessions
            .iter()
            .for_each(|session| self.name_session(session.id()));
    }

    pub(super) fn with_normaliser<T>(&self, act: impl FnOnce(&mut Normaliser) -> T) -> T {
        act(&mut lock(&self.0.normaliser))
    }

    pub(super) fn with_report<T>(&self, act: impl FnOnce(&mut ScenarioReport) -> T) -> T {
        act(&mut lock(&self.0.report))
    }

    pub(super) fn mask(&self, text: &str) -> String {
        let secrets = lock(&self.0.secrets);
        secrets.iter().fold(text.to_owned(), |text, secret| {
            text.replace(secret, "[masked]")
        })
    }

    /// Text for a message: no secrets, and short names for known ids.
    pub fn readable(&self, text: &str) -> String {
        let text = self
            .mask(text)
            .replace(&*self.0.folder.to_string_lossy(), "[folder]");
        self.with_normaliser(|normaliser| normaliser.replace_known(&text))
    }

    pub(super) fn record_exchange(&self, exchange: Exchange) {
        let mut exchanges = lock(&self.0.exchanges);
        if exchanges.len() == KEPT_EXCHANGES {
            exchanges.pop_front();
        }
        exchanges.push_back(exchange);
    }

    pub(super) fn count_check(&self, id: &str) {
        self.confirm_declared(id);
        self.with_report(|report| report.checks.get_mut(id).map(|count| *count += 1));
    }

    /// `failure.exchanges` holds the exchange at fault, if there is one.
    pub(super) fn record_failure(&self, mut failure: Failure) {
        self.count_check(&failure.requirement);
        for text in [
            &mut failure.subject,
            &mut failure.claim,
            &mut failure.expected,
            &mut failure.actual,
        ] {
            *text = self.readable(text);
        }
        let recent: Vec<_> = lock(&self.0.exchanges).iter().cloned().collect();
        self.with_report(|report| {
            let earlier = report
                .failures
                .iter()
                .filter(|each| each.requirement == failure.requirement);
            let position = recent
                .iter()
                .rposition(|each| failure.exchanges.contains(each));
            if let (true, Some(last)) = (earlier.count() < FAILURES_WITH_HISTORY, position) {
                failure.exchanges = recent[..=last].to_vec();
            }
            report.failures.push(failure);
        });
    }

    fn confirm_declared(&self, id: &str) {
        if !self.0.declared.contains(&id) {
            self.suite_fault(format!("{id} is checked and not declared"));
        }
    }
}
