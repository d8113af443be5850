//! The operations of a sequence, and the words in which they are printed and read back.

use std::fmt;

pub(crate) const SESSIONS: [SessionName; 4] = [
    SessionName('a'),
    SessionName('b'),
    SessionName('c'),
    SessionName('d'),
];
const LIMITS: [u8; 3] = [0, 1, 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SessionName(char);

/// One of the two capabilities of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Capability {
    pub session: SessionName,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Tool {
    Echo,
    Greet,
    Sample,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Step {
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum List {
    Tools {
        capability: Option<Capability>,
        tool: Option<Tool>,
        decision: Option<&'static str>,
    },
    Children(Option<SessionName>),
    Budgets(Option<Capability>),
    Revocations(Option<Capability>),
}

impl SessionName {
    pub(crate) fn capabilities(self) -> [Capability; 2] {
        [0, 1].map(|index| Capability {
            session: self,
            index,
        })
    }
}

impl Tool {
    pub(crate) const ALL: [Self; 3] = [Self::Echo, Self::Greet, Self::Sample];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Echo => "echo",
            Self::Greet => "greet",
            Self::Sample => "sample",
        }
    }

    /// The capability that grants it under the policy of `explore`, and the grant's place there.
    pub(crate) fn grant(self, session: SessionName) -> (Capability, usize) {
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
    pub(crate) fn all() -> Vec<Self> {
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

    pub(crate) fn opens(self) -> bool {
        matches!(self, Self::Open(_))
    }

    pub(crate) fn session(self) -> Option<SessionName> {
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
    pub(crate) fn simpler(self) -> Vec<Self> {
        let words = |step: Self| -> Vec<String> {
            step.to_string().split(' ').map(str::to_owned).collect()
        };
        let own = words(self);
        if !matches!(self, Self::List(..)) {
            return Vec::new();
        }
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
}
