//! What the requirements say an edge holds after some steps, and which of them says so.
//!
//! It has no clock: every timing of the edge is set longer than any sequence.

use std::collections::{BTreeMap, BTreeSet};

use super::step::{Capability, SessionName, Step, Tool};

#[derive(Clone, Default)]
pub struct Model {
    pub sessions: BTreeMap<SessionName, Standing>,
    pub revoked: BTreeSet<Capability>,
    /// The oldest first.
    pub allowed_calls: Vec<(SessionName, Tool)>,
    pub rotations: u64,
}

#[derive(Clone, Copy)]
pub struct Standing {
    pub state: State,
    /// The requirement that puts it, or keeps it, in this state.
    pub rule: &'static str,
    restarted: bool,
    rotations_before: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Draining,
    Deleted,
    Closed,
    /// It was draining at a restart. It may be ended or unknown, and only its calls are specified.
    Interrupted,
    /// The edge missed FORMAT-7, a SHOULD, so nothing more is asked about it.
    Lost,
}

/// What a tool call must get.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Allowed,
    Revoked,
    Refused(&'static [u16]),
}

impl State {
    /// Its `lifecycle.state`, where the requirements give one.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Ready => Some("ready"),
            Self::Draining => Some("draining"),
            Self::Deleted => Some("deleted"),
            Self::Closed => Some("closed"),
            Self::Interrupted | Self::Lost => None,
        }
    }

    pub fn is_active(self) -> bool {
        matches!(self, Self::Ready | Self::Draining)
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Deleted | Self::Closed)
    }
}

impl Model {
    /// Whether the requirements say what this step does here. If not, it is left out.
    pub fn specifies(&self, step: Step) -> bool {
        let state = |name| self.sessions[&name].state;
        match step {
            Step::Call(name, _) => state(name) != State::Lost,
            Step::Delete(name) => state(name).is_active(),
            Step::RevokeSession(name) | Step::Drain(name) | Step::Shutdown(name) => {
                state(name).name().is_some()
            }
            Step::Open(_) | Step::Revoke(_) | Step::Rotate | Step::Restart | Step::List(..) => true,
        }
    }

    /// With the answer comes the requirement that demands it.
    pub fn answer(&self, name: SessionName, tool: Tool) -> (Answer, &'static str) {
        let session = self.sessions[&name];
        match session.state {
            State::Draining => (Answer::Refused(&[409]), "LIFE-2"),
            State::Interrupted | State::Lost => (Answer::Refused(&[404, 410]), "LIFE-4"),
            State::Deleted | State::Closed if session.restarted => {
                (Answer::Refused(&[404, 410]), "SESSION-9")
            }
            State::Deleted => (Answer::Refused(&[410]), "LIFE-5"),
            State::Closed => (Answer::Refused(&[410]), "LIFE-6"),
            State::Ready if self.revoked.contains(&tool.grant(name).0) => {
                (Answer::Revoked, "REVOKE-6")
            }
            State::Ready if session.restarted => (Answer::Allowed, session.rule),
            State::Ready if session.rotations_before < self.rotations => {
                (Answer::Allowed, "AUTHORITY-8")
            }
            State::Ready if !self.revoked.is_empty() => (Answer::Allowed, "REVOKE-6"),
            State::Ready => (Answer::Allowed, "RECEIPT-1"),
        }
    }

    /// The requirement that this step, taken next, must meet.
    pub fn rule(&self, step: Step) -> &'static str {
        let has_ended = |name| self.sessions[&name].state.has_ended();
        match step {
            Step::Open(_) => "SESSION-10",
            Step::Call(name, tool) => self.answer(name, tool).1,
            Step::Revoke(Capability { session: name, .. }) | Step::RevokeSession(name)
                if has_ended(name) =>
            {
                "REVOKE-9"
            }
            Step::Revoke(_) => "REVOKE-2",
            Step::RevokeSession(_) => "REVOKE-7",
            Step::Rotate => "AUTHORITY-5",
            Step::Drain(name) | Step::Shutdown(name) if has_ended(name) => "SESSION-8",
            Step::Drain(_) => "LIFE-1",
            Step::Delete(_) => "LIFE-5",
            Step::Shutdown(_) => "LIFE-6",
            Step::Restart => "START-1",
            Step::List(..) => "ROUTE-1",
        }
    }

    pub fn apply(&mut self, step: Step) {
        match step {
            Step::Open(name) => {
                let opened = Standing {
                    state: State::Ready,
                    rule: "SESSION-10",
                    restarted: false,
                    rotations_before: self.rotations,
                };
                self.sessions.insert(name, opened);
            }
            Step::Call(name, tool) if self.answer(name, tool).0 == Answer::Allowed => {
                self.allowed_calls.push((name, tool));
            }
            Step::Revoke(capability) => self.revoked.extend([capability]),
            Step::RevokeSession(name) => self.revoked.extend(name.capabilities()),
            Step::Rotate => self.rotations += 1,
            Step::Drain(name) => self.move_on(name, State::Draining, "LIFE-2"),
            Step::Delete(name) => self.move_on(name, State::Deleted, "LIFE-5"),
            Step::Shutdown(name) => self.move_on(name, State::Closed, "LIFE-6"),
            Step::Restart => self.restart(),
            Step::Call(..) | Step::List(..) => {}
        }
    }

    pub fn lose(&mut self, name: SessionName) {
        self.move_on(name, State::Lost, "FORMAT-7");
    }

    fn move_on(&mut self, name: SessionName, state: State, rule: &'static str) {
        self.sessions.entry(name).and_modify(|session| {
            if session.state.has_ended() {
                session.rule = "SESSION-8";
            } else {
                (session.state, session.rule, session.restarted) = (state, rule, false);
            }
        });
    }

    fn restart(&mut self) {
        for session in self.sessions.values_mut() {
            session.restarted = true;
            match session.state {
                State::Ready if self.rotations > 0 => session.rule = "FORMAT-7",
                State::Ready => session.rule = "FORMAT-6",
                State::Draining => session.state = State::Interrupted,
                State::Deleted | State::Closed => session.rule = "SESSION-9",
                State::Interrupted | State::Lost => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::step::{SESSIONS, Sequence};

    #[test]
    fn a_call_is_judged_by_the_requirement_that_its_history_calls_for() {
        use Answer::{Allowed, Refused, Revoked};
        for (history, answer, rule) in [
            ("open a", Allowed, "RECEIPT-1"),
            ("open a, revoke a1", Revoked, "REVOKE-6"),
            ("open a, revoke a2", Allowed, "REVOKE-6"),
            ("open a, rotate", Allowed, "AUTHORITY-8"),
            ("open a, restart, rotate", Allowed, "FORMAT-6"),
            ("open a, rotate, restart", Allowed, "FORMAT-7"),
            ("open a, revoke a1, drain a", Refused(&[409]), "LIFE-2"),
            ("open a, drain a, restart", Refused(&[404, 410]), "LIFE-4"),
            ("open a, restart, delete a", Refused(&[410]), "LIFE-5"),
            ("open a, shutdown a, drain a", Refused(&[410]), "LIFE-6"),
        ] {
            let mut model = Model::default();
            for step in history.parse::<Sequence>().unwrap().steps() {
                model.apply(*step);
            }
            let actual = model.answer(SESSIONS[0], Tool::Echo);
            assert_eq!(actual, (answer, rule), "{history}");
        }
    }
}
