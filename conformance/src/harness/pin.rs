//! Claims that a reply is that of its snapshot.
//!
//! A snapshot belongs to its scenario's first mode. In the others, the body is held to it as far as
//! the mode has no say in it.

use serde_json::{Value, json};

use super::check::{Check, show};
use super::pinned_headers::{self, PinnedHeader};
use super::{Context, Reply};
use crate::mode::{Bearer, Child, Mode, State};
use crate::record::{Failure, NoteKind};
use crate::requirements::ids::{FORMAT_1, Id};
use crate::snapshot::{self, Snapshot};

/// The status of a snapshot that sums up several replies.
const SEVERAL: &str = "[several]";

impl Context {
    /// Pins what several replies said, told as one value.
    pub(crate) fn snapshot_summary(&self, id: Id, name: &str, subject: &str, summary: Value) {
        let reply = Reply {
            label: subject.to_owned(),
            ..Reply::default()
        };
        self.check(id, &reply).pin(name, json!(SEVERAL), summary);
    }

    /// Pins a success body. The scenario declares FORMAT-1.
    pub(crate) fn snapshot(&self, name: &str, reply: &Reply) {
        self.check(FORMAT_1, reply).snapshot(name);
    }
}

impl Check<'_> {
    /// Pins the status and the body.
    pub(crate) fn snapshot(self, name: &str) -> Self {
        let body = match &self.reply.json {
            Value::Object(_) => self.reply.json.clone(),
            _ => json!(self.reply.text),
        };
        self.snapshot_of(name, body)
    }

    /// Pins a refusal whose wording is free.
    pub(crate) fn snapshot_status(self, name: &str) -> Self {
        self.snapshot_of(name, json!(snapshot::ANY))
    }

    /// Pins a refusal that may be any 4xx, with any wording.
    pub(crate) fn snapshot_client_error(self, name: &str) -> Self {
        let status = match self.reply.status {
            Some(400..500) => json!("[4xx]"),
            other => json!(other),
        };
        self.pin(name, status, json!(snapshot::ANY))
    }

    /// Pins the status, and something worked out from the body in its place.
    pub(crate) fn snapshot_of(self, name: &str, body: Value) -> Self {
        let status = json!(self.reply.status);
        self.pin(name, status, body)
    }

    fn pin(self, name: &str, status: Value, body: Value) -> Self {
        let cx = self.cx;
        let scenario = cx.with_report(|report| report.name.clone());
        let scenario = cx.visited().map_or(scenario, str::to_owned);
        let compares = cx.settings().compare_snapshots;
        let stored = snapshot::stored(&scenario, name).filter(|_| compares);
        let actual = cx.with_normaliser(|normaliser| {
            let body = match stored {
                Some(stored) => normaliser.normalise_beside(body, &stored["body"]),
                None => normaliser.normalise(body),
            };
            json!({"body": body, "request": normaliser.replace_known(&self.reply.label), "status": status})
        });
        let actual: Value = serde_json::from_str(&cx.mask(&actual.to_string())).unwrap_or(actual);

        if !cx.takes_snapshots() {
            match stored.filter(|stored| holds_in(cx.mode(), stored)) {
                Some(stored) => self.compare(name, stored, &actual),
                None => cx.leave_out(self.id),
            }
            return self;
        }
        if !cx.with_report(|report| report.add_body(name, &actual)) {
            cx.suite_fault(format!("two snapshots are named {name}"));
        }
        match stored {
            Some(stored) => self.compare(name, stored, &actual),
            None if compares => cx.suite_fault(format!("the snapshot {name} is missing")),
            None => {
                cx.count_check(self.id);
                let taken = self.take(actual);
                cx.with_report(|report| report.snapshots.insert(name.to_owned(), taken));
            }
        }
        self
    }

    fn take(&self, mut actual: Value) -> Snapshot {
        let headers = self.pinned_headers(&actual["status"]);
        let mut requirements = vec![self.id];
        let demanding = headers.iter().map(|header| header.demanded_by.name());
        requirements.extend(demanding.filter(|id| *id != self.id));
        let sent = self.reply.transcript.as_ref().map(|it| &it.sent);
        Snapshot {
            requirements: requirements.join(", "),
            illustrates: self.cx.declared().join(", "),
            launch: self.cx.launch_at(sent.map(|it| it.address)),
            request: actual["request"].as_str().unwrap_or_default().to_owned(),
            status: actual["status"].take(),
            headers: (headers.into_iter())
                .map(|header| (header.name.to_owned(), header.value))
                .collect(),
            body: actual["body"].take(),
        }
    }

    /// Where the status is free, the headers are too.
    fn pinned_headers(&self, status: &Value) -> Vec<PinnedHeader> {
        match status.is_number() {
            true => pinned_headers::of(self.reply, self.cx.declared()),
            false => Vec::new(),
        }
    }

    fn compare_headers(&self, claim: &str, expected: &Value) {
        for header in self.pinned_headers(&expected["status"]) {
            let (pinned, actual) = (&expected["headers"][header.name], json!(header.value));
            if pinned.is_null() {
                continue;
            }
            let check = Check {
                id: header.charged_to.name(),
                ..*self
            };
            let claim = format!("{claim}, header {}", header.name);
            check.record(&claim, None, *pinned == actual, &show(Some(pinned)), || {
                show(Some(&actual))
            });
        }
    }

    fn compare(&self, name: &str, expected: &Value, actual: &Value) {
        let (cx, claim) = (self.cx, format!("snapshot {name}"));
        cx.count_check(self.id);
        if expected["status"] != actual["status"] {
            let status = expected["status"].to_string();
            return self.record(&claim, None, false, &status, || self.reply.summary());
        }
        self.compare_headers(&claim, expected);
        let is_own_mode = cx.takes_snapshots();
        for difference in snapshot::differences(&expected["body"], &actual["body"]) {
            if !is_own_mode
                && (difference.is_addition() || is_set_by(cx.mode(), &difference.pointer))
            {
                continue;
            }
            if difference.is_addition() && !cx.settings().strict {
                let note = format!("{claim}: extra key {}", difference.pointer);
                cx.note_as(NoteKind::ExtraKey, &note);
            } else if !self.wrong_status {
                let (old, new) = (show(difference.old.as_ref()), show(difference.new.as_ref()));
                cx.record_failure(Failure {
                    snapshot: is_own_mode.then(|| name.to_owned()),
                    ..self.failure(&claim, Some(&difference.pointer), &old, &new)
                });
            }
        }
    }
}

/// A forwarding edge makes only its refusals and its session views itself.
fn holds_in(mode: Mode, stored: &Value) -> bool {
    let body = &stored["body"];
    let is_local = !body.is_object()
        || ["sessionId", "activeSessions"]
            .iter()
            .any(|key| body.get(key).is_some());
    stored["status"] != SEVERAL && (mode.state != State::Forwarded || is_local)
}

/// Whether the value at `pointer` tells of the mode's bearer or child.
fn is_set_by(mode: Mode, pointer: &str) -> bool {
    pointer.split('/').any(|key| match key {
        "method" | "auth" | "oauth" => mode.bearer != Bearer::Static,
        "hostedIsolation"
        | "hostedIdentityProfile"
        | "sharedHostedOwner"
        | "sharedHostedOwnerStats" => mode.child == Child::Shared,
        _ => false,
    })
}
