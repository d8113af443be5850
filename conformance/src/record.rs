//! What one scenario found in one mode. Each part has a bound, whatever the server does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::mode::Mode;
use crate::observed::Replies;
use crate::steady;
use crate::text::shorten;

/// For each requirement. Further ones are only counted.
const MOST_FAILURES: usize = 200;
/// Later failures of a requirement carry no exchanges.
const FAILURES_WITH_EXCHANGES: usize = 2;
const MOST_NOTES: usize = 50;
const LONGEST_TEXT: usize = 600;
/// Several times the largest snapshot.
const LARGEST_BODY: usize = 32 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ScenarioReport {
    pub name: String,
    #[serde(default)]
    pub mode: Mode,
    /// Whether it left out the steps that need a further start.
    #[serde(default)]
    pub brief: bool,
    /// How HTTP carried its requests, unless that was the usual manner.
    #[serde(default)]
    pub manner: Option<String>,
    pub millis: u64,
    /// How often it executed the implementation.
    #[serde(default)]
    pub starts: usize,
    /// How many claims were checked, for each requirement.
    pub checks: BTreeMap<String, usize>,
    pub failures: Vec<Failure>,
    /// How many more there were, for each requirement.
    #[serde(default)]
    pub failures_left_out: BTreeMap<String, usize>,
    pub blocked: Vec<Blockage>,
    /// A crash, or a request without a reply. It fails the run, whatever was being checked.
    #[serde(default)]
    pub breakdown: Option<String>,
    /// Whether a signal cut it short. What it had found wrong by then stands.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// Keys that a snapshot lacks, which fail only under `--strict`.
    pub notes: Vec<String>,
    /// What a check had to do without.
    #[serde(default)]
    pub weakened: Vec<String>,
    pub suite_faults: Vec<String>,
    /// The normalised bodies, by the names of their snapshots.
    pub bodies: BTreeMap<String, Value>,
    /// The same with all that their files hold, while snapshots are taken and not compared.
    #[serde(skip)]
    pub snapshots: BTreeMap<String, crate::snapshot::Snapshot>,
    /// The command line of each launch, kept only when something went wrong.
    #[serde(default)]
    pub launches: Vec<String>,
    /// The server's last lines, likewise.
    pub log: Vec<String>,
    /// Every reply that it got, if the run keeps them. The report holds them under `observed`.
    #[serde(skip)]
    pub replies: Replies,
    /// Whether it waited out a whole deadline.
    #[serde(skip)]
    pub stalled: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub requirement: String,
    /// The request, or the launch, that was judged.
    pub subject: String,
    pub claim: String,
    pub pointer: Option<String>,
    pub expected: String,
    pub actual: String,
    pub snapshot: Option<String>,
    /// The exchange at fault comes last.
    pub exchanges: Vec<Exchange>,
    /// Its line in a baseline.
    #[serde(default)]
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blockage {
    pub requirement: String,
    pub reason: String,
    /// The last one before it, if there was any.
    pub exchanges: Vec<Exchange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Exchange {
    pub request: String,
    pub response: String,
    /// The request as a `curl` command. It holds the tokens, so no report does.
    #[serde(skip)]
    pub replay: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoteKind {
    ExtraKey,
    Weakened,
}

impl ScenarioReport {
    pub(crate) fn new(name: &str, declared: &[&str]) -> Self {
        let checks = declared.iter().map(|id| ((*id).to_owned(), 0)).collect();
        Self {
            name: name.to_owned(),
            checks,
            ..Self::default()
        }
    }

    /// Such as `gate/no_token_is_401, mode plain`.
    pub(crate) fn place(&self) -> String {
        let manner = self.manner.iter().map(|it| format!(", with {it}"));
        format!(
            "{}, mode {}{}",
            self.name,
            self.mode,
            String::from_iter(manner)
        )
    }

    pub(crate) fn has_problems(&self) -> bool {
        !self.failures.is_empty() || !self.blocked.is_empty() || self.breakdown.is_some()
    }

    pub(crate) fn failures_of<'a>(&'a self, id: &str) -> impl Iterator<Item = &'a Failure> {
        self.failures
            .iter()
            .filter(move |each| each.requirement == id)
    }

    pub(crate) fn blockages_of<'a>(&'a self, id: &str) -> impl Iterator<Item = &'a Blockage> {
        self.blocked
            .iter()
            .filter(move |each| each.requirement == id)
    }

    /// Counts a failure that there is no room for. If there is room, it counts nothing.
    pub(crate) fn leaves_out_a_failure_of(&mut self, id: &str) -> bool {
        let is_full = self.failures_left_out.contains_key(id)
            || self.failures_of(id).count() >= MOST_FAILURES;
        if is_full {
            *self.failures_left_out.entry(id.to_owned()).or_default() += 1;
        }
        is_full
    }

    pub(crate) fn add_failure(&mut self, mut failure: Failure) {
        if self.failures_of(&failure.requirement).count() >= FAILURES_WITH_EXCHANGES {
            failure.exchanges = Vec::new();
        }
        let actual = steady::value(&failure.actual);
        let texts = [
            &mut failure.subject,
            &mut failure.claim,
            &mut failure.expected,
            &mut failure.actual,
        ];
        for text in texts.into_iter().chain(&mut failure.pointer) {
            *text = shorten(text, LONGEST_TEXT);
        }
        let (subject, about) = (
            steady::text(&failure.subject),
            steady::text(&failure.about()),
        );
        failure.signature = format!("{subject}: {about}: got {actual}");
        self.failures.push(failure);
    }

    pub(crate) fn add_blockage(&mut self, mut blockage: Blockage) {
        blockage.reason = shorten(&blockage.reason, LONGEST_TEXT);
        if !(self.blockages_of(&blockage.requirement)).any(|each| each.reason == blockage.reason) {
            self.blocked.push(blockage);
        }
    }

    pub(crate) fn add_note(&mut self, kind: NoteKind, note: &str) {
        let notes = match kind {
            NoteKind::ExtraKey => &mut self.notes,
            NoteKind::Weakened => &mut self.weakened,
        };
        let note = shorten(note, 200);
        if notes.len() < MOST_NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Returns false if the name was taken. A digest stands for a body that is too large.
    pub(crate) fn add_body(&mut self, name: &str, reply: &Value) -> bool {
        let (mut reply, text) = (reply.clone(), reply["body"].to_string());
        if text.len() > LARGEST_BODY {
            let digest = hex::encode(&Sha256::digest(&text)[..8]);
            let masked = if text.contains(MASKED) { MASKED } else { "" };
            reply["body"] = format!("[too large to keep: #{digest}]{masked}").into();
        }
        self.bodies.insert(name.to_owned(), reply).is_none()
    }

    /// Keeps at most `room` failures of a requirement.
    pub(crate) fn trim(&mut self, id: &str, room: usize, keeps_exchanges: bool) {
        let mut seen = 0;
        self.failures.retain(|failure| {
            seen += usize::from(failure.requirement == id);
            failure.requirement != id || seen <= room
        });
        if seen > room {
            *self.failures_left_out.entry(id.to_owned()).or_default() += seen - room;
        }
        let failures = (self.failures.iter_mut()).map(|it| (&it.requirement, &mut it.exchanges));
        let blockages = (self.blocked.iter_mut()).map(|it| (&it.requirement, &mut it.exchanges));
        let own = failures.chain(blockages).filter(|(each, _)| *each == id);
        own.skip(if keeps_exchanges { 2 } else { 0 })
            .for_each(|(_, it)| it.clear());
    }

    pub(crate) fn keep_only(&mut self, is_selected: impl Fn(&str) -> bool) {
        self.checks.retain(|id, _| is_selected(id));
        self.failures.retain(|each| is_selected(&each.requirement));
        self.failures_left_out.retain(|id, _| is_selected(id));
        self.blocked.retain(|each| is_selected(&each.requirement));
    }
}

/// Stands in a report for a token.
pub(crate) const MASKED: &str = "[masked]";

impl Failure {
    /// The claim, with its place in the body.
    pub(crate) fn about(&self) -> String {
        match &self.pointer {
            Some(pointer) => format!("{} at {pointer}", self.claim),
            None => self.claim.clone(),
        }
    }
}
