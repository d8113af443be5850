//! The operations of a sequence, and the words in which they are printed and read back.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context as _, Result, ensure};

/// Keeps every list under one page of 200 rows, and `/mcp` under its 600 requests a minute.
pub const MOST_STEPS: usize = 64;
pub const SESSIONS: [SessionName; 4] = [
    SessionName('a'),
    SessionName('b'),
    SessionName('c'),
    SessionName('d'),
];
const LIMITS: [u8; 3] = [0, 1, 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionName(char);

/// One of the two capabilities of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability {
    pub session: SessionName,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Echo,
    Greet,
    Sample,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Open(SessionName),
    Call(SessionName, Tool),
    Revoke(Capability),
    RevokeSession(SessionName),
    Rotate,
    Drain(SessionName),
    Delete(SessionName),
    Shutdown(SessionName),
    Restart,
    List(List, Option<u8>),
}

/// A list with its filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    Tools {
        capability: Option<Capability>,
        tool: Option<Tool>,
        decision: Option<&'static str>,
    },
    Children(Option<SessionName>),
    Budgets(Option<Capability>),
    Revocations(Option<Capability>),
}

/// Steps in which each session is opened once, before any other step names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence(Vec<Step>);

impl SessionName {
    pub fn capabilities(self) -> [Capability; 2] {
        [0, 1].map(|index| Capability {
            session: self,
            index,
        })
    }
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Echo, Self::Greet, Self::Sample];

    pub fn name(self) -> &'static str {
        match self {
            Self::Echo => "echo",
            Self::Greet => "greet",
            Self::Sample => "sample",
        }
    }

    /// The capability that grants it under the policy of `explore`, and the grant's place there.
    pub fn grant(self, session: SessionName) -> (Capability, usize) {
        let [first, second] = session.capabilities();
        match self {
            Self::Echo => (first, 0),
            Self::Greet => (second, 0),
            Self::Sample => (second, 1),
        }
    }
}

impl Step {
    /// Every step there is.
    pub fn all() -> Vec<Self> {
        let mut steps = vec![Self::Rotate, Self::Restart];
        for session in SESSIONS {
            steps.extend(Tool::ALL.map(|tool| Self::Call(session, tool)));
            steps.extend(session.capabilities().map(Self::Revoke));
            let kinds = [
                Self::Open,
                Self::RevokeSession,
                Self::Drain,
                Self::Delete,
                Self::Shutdown,
            ];
            steps.extend(kinds.map(|kind| kind(session)));
        }
        let mut lists: Vec<_> = or_none(SESSIONS).map(List::Children).collect();
        for capability in or_none(SESSIONS.into_iter().flat_map(SessionName::capabilities)) {
            lists.extend([List::Budgets(capability), List::Revocations(capability)]);
            for tool in or_none(Tool::ALL) {
                lists.extend(or_none(["allow", "deny"]).map(|decision| List::Tools {
                    capability,
                    tool,
                    decision,
                }));
            }
        }
        for list in lists {
            steps.extend(or_none(LIMITS).map(|limit| Self::List(list, limit)));
        }
        steps
    }

    pub fn session(self) -> Option<SessionName> {
        match self {
            Self::Rotate | Self::Restart => None,
            Self::Open(session)
            | Self::Call(session, _)
            | Self::Revoke(Capability { session, .. })
            | Self::RevokeSession(session)
            | Self::Drain(session)
            | Self::Delete(session)
            | Self::Shutdown(session) => Some(session),
            Self::List(List::Children(session), _) => session,
            Self::List(
                List::Tools { capability, .. }
                | List::Budgets(capability)
                | List::Revocations(capability),
                _,
            ) => capability.map(|capability| capability.session),
        }
    }

    /// The same read, less one of its filters.
    pub fn simpler(self) -> Vec<Self> {
        let words = |step: Self| -> Vec<String> {
            step.to_string().split(' ').map(str::to_owned).collect()
        };
        let own = words(self);
        let has_one_word_less = |other: &Self| {
            let other = words(*other);
            other.len() + 1 == own.len() && other.iter().all(|word| own.contains(word))
        };
        Self::all().into_iter().filter(has_one_word_less).collect()
    }
}

fn or_none<T>(values: impl IntoIterator<Item = T>) -> impl Iterator<Item = Option<T>> {
    std::iter::once(None).chain(values.into_iter().map(Some))
}

impl Sequence {
    /// Leaves out the steps that cannot stand where they do.
    pub fn of(steps: impl IntoIterator<Item = Step>) -> Self {
        let mut sequence = Self::default();
        for step in steps {
            if sequence.may_go_on_with(step) {
                sequence.0.push(step);
            }
        }
        sequence
    }

    pub fn may_go_on_with(&self, step: Step) -> bool {
        step.session().is_none_or(|session| {
            let open = Step::Open(session);
            self.0.contains(&open) != (step == open)
        })
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }
}

impl FromStr for Sequence {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Step::all();
        let mut sequence = Self::default();
        for part in text.split(',') {
            let words = part.split_whitespace().collect::<Vec<_>>().join(" ");
            let step = known.iter().find(|step| step.to_string() == words);
            let step = *step.with_context(|| {
                format!("{words:?} is not a step; a sequence reads like 'open a, call a echo, revoke a1, restart'")
            })?;
            ensure!(
                sequence.may_go_on_with(step),
                "{words:?} is out of place: a session is opened once, before other steps name it"
            );
            ensure!(
                sequence.0.len() < MOST_STEPS,
                "a sequence may have {MOST_STEPS} steps"
            );
            sequence.0.push(step);
        }
        Ok(sequence)
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps: Vec<_> = self.0.iter().map(Step::to_string).collect();
        f.write_str(&steps.join(", "))
    }
}

impl fmt::Display for SessionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.session, self.index + 1)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Open(session) => write!(f, "open {session}"),
            Self::Call(session, tool) => write!(f, "call {session} {}", tool.name()),
            Self::Revoke(capability) => write!(f, "revoke {capability}"),
            Self::RevokeSession(session) => write!(f, "revoke-session {session}"),
            Self::Rotate => write!(f, "rotate"),
            Self::Drain(session) => write!(f, "drain {session}"),
            Self::Delete(session) => write!(f, "delete {session}"),
            Self::Shutdown(session) => write!(f, "shutdown {session}"),
            Self::Restart => write!(f, "restart"),
            Self::List(list, limit) => write!(f, "list {list}{}", filter("limit", limit)),
        }
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Tools {
                capability,
                tool,
                decision,
            } => write!(
                f,
                "tools{}{}{}",
                filter("capability", capability),
                filter("tool", tool.map(Tool::name)),
                filter("decision", decision)
            ),
            Self::Children(session) => write!(f, "children{}", filter("session", session)),
            Self::Budgets(capability) => write!(f, "budgets{}", filter("capability", capability)),
            Self::Revocations(capability) => {
                write!(f, "revocations{}", filter("capability", capability))
            }
        }
    }
}

fn filter(key: &str, value: Option<impl fmt::Display>) -> String {
    value.map_or(String::new(), |value| format!(" {key}={value}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_steps_read_alike() {
        let words: BTreeSet<_> = Step::all().iter().map(Step::to_string).collect();
        assert_eq!(words.len(), Step::all().len());
    }

    #[test]
    fn a_sequence_is_read_back_whatever_its_spacing() {
        let sequence: Sequence = " open  b,revoke b2 ,\r\nlist tools capability=b1 limit=0"
            .parse()
            .unwrap();
        assert_eq!(
            sequence.to_string(),
            "open b, revoke b2, list tools capability=b1 limit=0"
        );
    }

    #[test]
    fn a_bad_sequence_is_refused_with_its_cause() {
        let too_long = ["rotate"; MOST_STEPS + 1].join(",");
        for (text, cause) in [
            ("", "\"\" is not a step"),
            ("open e", "\"open e\" is not a step"),
            ("drain a", "\"drain a\" is out of place"),
            ("open a, open a", "\"open a\" is out of place"),
            (&too_long, "a sequence may have 64 steps"),
        ] {
            let error = text.parse::<Sequence>().unwrap_err().to_string();
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
