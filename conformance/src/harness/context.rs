//! One scenario's folder, tokens and findings.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::http::EVENTUALLY;
use super::process::Process;
use super::transcript::Transcript;
use super::watch::Watch;
use super::{Edge, IdentityProvider, Session, Settings, Testbed, janitor, lock, trouble};
use crate::mode::{Bearer, Mode};
use crate::record::{Blockage, Exchange, Failure, MASKED, ScenarioReport};
use crate::snapshot::Normaliser;
use crate::text::shorten;

const KEPT_EXCHANGES: usize = 4;
const KEPT_LOG_LINES: usize = 10;
const KEPT_LAUNCHES: usize = 2;

#[derive(Clone)]
pub(crate) struct Context(Arc<Shared>);

struct Shared {
    testbed: Arc<Testbed>,
    declared: &'static [&'static str],
    /// The mode of this play, and whether the scenario's snapshots belong to it.
    mode: OnceLock<(Mode, bool)>,
    /// Declared ids that have no claim in this mode.
    left_out: Mutex<Vec<String>>,
    /// The label of the steps that the scenario is at.
    step: Mutex<String>,
    /// In a mode with an OAuth bearer: the provider, and the token that clients bear.
    provider: Mutex<Option<Arc<IdentityProvider>>>,
    oauth_token: OnceLock<String>,
    folder: PathBuf,
    paths_given: AtomicUsize,
    admin_token: String,
    mcp_token: String,
    secrets: Mutex<Vec<String>>,
    exchanges: Mutex<VecDeque<Arc<Transcript>>>,
    processes: Mutex<Vec<Arc<Process>>>,
    edges: Mutex<Vec<Edge>>,
    normaliser: Mutex<Normaliser>,
    report: Mutex<ScenarioReport>,
    watch: Watch,
    bystanders: janitor::Bystanders,
}

impl Context {
    /// `declared` holds the requirement ids that the scenario may, and must, check.
    pub(crate) fn new(
        testbed: &Arc<Testbed>,
        name: &str,
        declared: &'static [&'static str],
    ) -> Self {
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
            step: Mutex::default(),
            provider: Mutex::default(),
            oauth_token: OnceLock::new(),
            folder: testbed.folder().join(&random()[..12]),
            paths_given: AtomicUsize::new(0),
            admin_token,
            mcp_token,
            secrets: Mutex::default(),
            exchanges: Mutex::default(),
            processes: Mutex::default(),
            edges: Mutex::default(),
            normaliser: Mutex::new(normaliser),
            watch: Watch::default(),
            bystanders: janitor::Bystanders::now(),
            report: Mutex::new(ScenarioReport::new(name, declared)),
        }));
        context.keep_secret(&admin_secret);
        context.keep_secret(&mcp_secret);
        context
    }

    /// Has every launch follow `mode`. It comes before the first launch; without it, all is plain.
    pub(crate) async fn enter(&self, mode: Mode, takes_snapshots: bool) -> Result<()> {
        let _ = self.0.mode.set((mode, takes_snapshots));
        if mode.bearer != Bearer::Static {
            let provider = IdentityProvider::start(self).await?;
            let _ = self.0.oauth_token.set(provider.token("alice", json!({})));
            *lock(&self.0.provider) = Some(Arc::new(provider));
        }
        Ok(())
    }

    pub(crate) fn provider(&self) -> Result<Arc<IdentityProvider>> {
        let provider = lock(&self.0.provider).clone();
        provider.context("a static bearer has no identity provider")
    }

    /// Labels the steps from here on. A failure or a blockage among them begins with the label.
    pub(crate) fn step(&self, label: impl Into<String>) {
        *lock(&self.0.step) = label.into();
    }

    fn at_this_step(&self, text: &str) -> String {
        match lock(&self.0.step).as_str() {
            "" => text.to_owned(),
            label => format!("{label}: {text}"),
        }
    }

    /// Says in the report what a scenario had to do without.
    pub(crate) fn note(&self, note: String) {
        let note = self.readable(&note);
        self.with_report(|report| report.add_note(&note));
    }

    pub(crate) fn mode(&self) -> Mode {
        self.0.mode.get().map_or(Mode::PLAIN, |(mode, _)| *mode)
    }

    pub(super) fn takes_snapshots(&self) -> bool {
        self.0.mode.get().is_none_or(|(_, takes)| *takes)
    }

    /// Says that a declared requirement may go without a check in this mode.
    pub(crate) fn leave_out(&self, id: impl AsRef<str>) {
        lock(&self.0.left_out).push(id.as_ref().to_owned());
    }

    pub(crate) fn admin_token(&self) -> &str {
        &self.0.admin_token
    }

    /// The bearer that opens `/mcp` in this mode. An OAuth token is alice's.
    pub(crate) fn mcp_token(&self) -> &str {
        self.0.oauth_token.get().unwrap_or(&self.0.mcp_token)
    }

    /// Masks this text in everything that is reported.
    pub(crate) fn keep_secret(&self, secret: &str) {
        lock(&self.0.secrets).extend([secret.to_owned(), secret.to_uppercase()]);
    }

    pub(crate) fn holds_a_secret(&self, text: &str) -> bool {
        self.mask(text) != text
    }

    /// A deadline, stretched by `--patience`.
    pub(crate) fn scaled(&self, deadline: Duration) -> Duration {
        deadline.mul_f64(self.settings().patience)
    }

    /// Whether the condition came true in time.
    pub(crate) async fn eventually(&self, condition: impl Fn() -> bool) -> bool {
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
        if let Some(hook) = self.testbed().on_problem.get() {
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

    /// Fails if an edge that the scenario left running no longer answers.
    pub(crate) async fn confirm_edges_alive(&self) -> Result<()> {
        let edges = lock(&self.0.edges).clone();
        for edge in edges {
            edge.confirm_alive().await?;
        }
        Ok(())
    }

    /// Ends every process, removes the folder, and hands over the findings. `stopped` is why the
    /// scenario did not reach its end; that blocks all it declared.
    pub(crate) async fn finish(self, stopped: Option<String>) -> ScenarioReport {
        if let Some(status) = lock(&self.0.processes).iter().find_map(|it| it.crash()) {
            self.record_breakdown(format!("the edge crashed ({status})"));
        }
        let breakdown = self.0.watch.breakdown.get().map(|it| self.readable(it));
        if let Some(reason) = breakdown.as_ref().or(stopped.as_ref()) {
            self.0.declared.iter().for_each(|id| self.block(id, reason));
        }
        lock(&self.0.edges).clear();
        lock(&self.0.provider).take();
        let (launches, log) = (self.launches(), self.last_log_lines());
        let processes = std::mem::take(&mut *lock(&self.0.processes));
        futures_util::future::join_all(processes.iter().map(|process| process.kill())).await;
        self.end_processes_of(&self.0.folder).await;
        let _ = std::fs::remove_dir_all(&self.0.folder);

        let mut report = std::mem::take(&mut *lock(&self.0.report));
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

    /// Ends what a launch has left outside its process group.
    pub(super) async fn end_processes_of(&self, path: &Path) {
        let (cx, path) = (self.clone(), path.to_owned());
        let end = move || {
            cx.testbed()
                .janitor
                .census
                .end_processes(&path, &cx.0.bystanders)
        };
        let _ = tokio::task::spawn_blocking(end).await;
    }

    /// The command lines of the last launches, each said once.
    pub(crate) fn launches(&self) -> Vec<String> {
        if let Some((_, launches, _)) = self.0.testbed.unstartable.get() {
            return launches.clone();
        }
        let mut launches: Vec<_> = (self.last_processes().iter())
            .map(|(_, process)| shorten(&self.readable(process.command_line()), 2000))
            .collect();
        launches.dedup();
        launches
    }

    pub(crate) fn last_log_lines(&self) -> Vec<String> {
        if let Some((.., log)) = self.0.testbed.unstartable.get() {
            return log.clone();
        }
        let (processes, mut log) = (self.last_processes(), Vec::new());
        for (number, process) in &processes {
            let prefix = match processes.len() {
                1 => String::new(),
                _ => format!("[launch {number}] "),
            };
            let output = process.output();
            let last = &output[output.len().saturating_sub(KEPT_LOG_LINES)..];
            log.extend(
                last.iter()
                    .map(|line| format!("{prefix}{}", shorten(&self.mask(line), 300))),
            );
        }
        log
    }

    fn last_processes(&self) -> Vec<(usize, Arc<Process>)> {
        let mut numbered: Vec<_> = (1..).zip(lock(&self.0.processes).iter().cloned()).collect();
        // Later launches have nothing to do with it, unless one of them crashed or hung.
        if let (Some(count), None) = (
            self.0.watch.launches_at_first_problem.get(),
            self.0.watch.breakdown.get(),
        ) {
            numbered.truncate(*count);
        }
        numbered.split_off(numbered.len().saturating_sub(KEPT_LAUNCHES))
    }

    /// What a person needs to reach the edges and to start them again, with nothing masked.
    pub(crate) fn ways_in(&self) -> Vec<(&'static str, String)> {
        let mut ways = Vec::new();
        for edge in lock(&self.0.edges)
            .iter()
            .filter(|it| !it.was_told_to_stop())
        {
            ways.push(("the edge", format!("http://{}", edge.address())));
        }
        ways.push(("admin token", self.admin_token().to_owned()));
        ways.push(("MCP token", self.mcp_token().to_owned()));
        ways.push(("its files", self.0.folder.display().to_string()));
        let processes = self.last_processes().into_iter();
        ways.extend(processes.map(|(_, it)| ("launched as", it.command_line().to_owned())));
        ways
    }

    pub(super) fn watch(&self) -> &Watch {
        &self.0.watch
    }

    pub(super) fn has_secret(&self, fits: impl Fn(&str) -> bool) -> bool {
        lock(&self.0.secrets).iter().any(|secret| fits(secret))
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

    /// Numbers an authority key now, so that a list of keys may come in any order.
    pub(crate) fn name_key(&self, key: &Value) {
        self.with_normaliser(|normaliser| normaliser.normalise(json!({"publicKey": key})));
    }

    /// Forgets all other sessions, and numbers these from 1.
    pub(crate) fn renumber_sessions(&self, sessions: &[Session]) {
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
        let present = secrets.iter().filter(|secret| text.contains(*secret));
        present.fold(text.to_owned(), |text, secret| text.replace(secret, MASKED))
    }

    /// Text for a message: no secrets, and short names for known ids.
    pub(crate) fn readable(&self, text: &str) -> String {
        let text = self
            .mask(text)
            .replace(&*self.0.folder.to_string_lossy(), "[folder]");
        self.with_normaliser(|normaliser| normaliser.replace_known(&text))
    }

    pub(super) fn record_exchange(&self, exchange: Arc<Transcript>) {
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

    pub(super) fn count_check(&self, id: &str) {
        self.confirm_declared(id);
        self.with_report(|report| *report.checks.entry(id.to_owned()).or_default() += 1);
    }

    /// `failure.exchanges` holds the exchange at fault, if there is one.
    pub(super) fn record_failure(&self, mut failure: Failure) {
        self.count_check(&failure.requirement);
        if self.with_report(|report| report.leaves_out_a_failure_of(&failure.requirement)) {
            return;
        }
        failure.subject = self.at_this_step(&failure.subject);
        for text in [
            &mut failure.subject,
            &mut failure.claim,
            &mut failure.expected,
            &mut failure.actual,
        ]
        .into_iter()
        .chain(&mut failure.pointer)
        {
            *text = self.readable(text);
        }
        let recent = self.recent_exchanges();
        if let Some(last) = recent.iter().rposition(|it| failure.exchanges.contains(it)) {
            failure.exchanges = recent[..=last].to_vec();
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
