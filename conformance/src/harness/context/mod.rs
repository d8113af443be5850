//! One scenario's folder, tokens and mode.

mod alike;
mod findings;
mod launches;
mod parts;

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
use super::{Edge, IdentityProvider, Manner, Session, Settings, Testbed, janitor, lock};
use crate::mode::{Bearer, Mode};
use crate::record::{MASKED, ScenarioReport};
use crate::snapshot::Normaliser;

#[derive(Clone)]
pub(crate) struct Context(Arc<Shared>);

struct Shared {
    testbed: Arc<Testbed>,
    declared: &'static [&'static str],
    /// The mode of this play, and whether the scenario's snapshots belong to it.
    mode: OnceLock<(Mode, bool)>,
    /// How HTTP carries its requests.
    manner: OnceLock<Manner>,
    /// Declared ids that have no claim in this mode.
    left_out: Mutex<Vec<String>>,
    /// The label of the steps that the scenario is at.
    step: Mutex<String>,
    parts: parts::Parts,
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
            manner: OnceLock::new(),
            left_out: Mutex::default(),
            step: Mutex::default(),
            parts: parts::Parts::default(),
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

    pub(crate) fn mode(&self) -> Mode {
        self.0.mode.get().map_or(Mode::PLAIN, |(mode, _)| *mode)
    }

    pub(super) fn declared(&self) -> &'static [&'static str] {
        self.0.declared
    }

    pub(super) fn manner(&self) -> Manner {
        self.0.manner.get().cloned().unwrap_or_default()
    }

    pub(super) fn set_manner(&self, manner: Manner) {
        let _ = self.0.manner.set(manner);
    }

    pub(super) fn takes_snapshots(&self) -> bool {
        self.0.mode.get().is_none_or(|(_, takes)| *takes)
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

    pub(super) fn watch(&self) -> &Watch {
        &self.0.watch
    }

    pub(super) fn has_secret(&self, fits: impl Fn(&str) -> bool) -> bool {
        lock(&self.0.secrets).iter().any(|secret| fits(secret))
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        lock(&self.0.secrets).clone()
    }

    pub(super) fn folder(&self) -> &Path {
        &self.0.folder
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
}
