//! Steps in their order, some of them taken by several clients at once.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context as _, Result, ensure};

use super::step::{List, Step, Tool};

/// Keeps every list under one page of 200 rows, and `/mcp` under its 600 requests a minute.
pub(crate) const MOST_STEPS: usize = 64;

/// Turns in which each session is opened once, before any other turn names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(Vec<Turn>);

/// What happens between two audits of the edge.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Turn {
    Alone(Step),
    /// The steps of two or more clients. They begin together, and each takes its own in order.
    Race(Vec<Vec<Step>>),
}

impl Step {
    /// Whether it may join these steps in a race. The requirements leave open what the end of a
    /// session does to a call in flight, and what a rotation does to a session that is opening.
    pub(crate) fn may_race_with<'a>(self, others: impl IntoIterator<Item = &'a Step>) -> bool {
        use Step::*;
        let clashes = |one: Step, other: Step| match (one, other) {
            (Open(_), Rotate) => true,
            (Open(_), _) | (Call(..) | Delete(_), Delete(_) | Shutdown(_)) => {
                one.session() == other.session()
            }
            _ => false,
        };
        let can_race = match self {
            Restart | Call(_, Tool::Sample) => false,
            List(list, limit) => matches!((list, limit), (self::List::Revocations(Some(_)), None)),
            _ => true,
        };
        can_race
            && (others.into_iter()).all(|&other| !clashes(self, other) && !clashes(other, self))
    }
}

impl Turn {
    /// A race of these clients, or single steps if only one client has any.
    pub(crate) fn of(mut clients: Vec<Vec<Step>>) -> Vec<Self> {
        clients.retain(|steps| !steps.is_empty());
        match clients.len() {
            ..2 => clients.concat().into_iter().map(Self::Alone).collect(),
            _ => vec![Self::Race(clients)],
        }
    }

    pub(crate) fn steps(&self) -> Vec<Step> {
        match self {
            Self::Alone(step) => vec![*step],
            Self::Race(clients) => clients.concat(),
        }
    }

    /// With each step changed, or left out.
    pub(crate) fn filter_map(&self, mut change: impl FnMut(Step) -> Option<Step>) -> Vec<Self> {
        let mut client =
            |steps: &[Step]| Vec::from_iter(steps.iter().copied().filter_map(&mut change));
        Self::of(match self {
            Self::Alone(step) => vec![client(&[*step])],
            Self::Race(clients) => clients.iter().map(|steps| client(steps)).collect(),
        })
    }
}

impl Sequence {
    /// Leaves out the steps that name a session which is not open, or open one that is.
    pub(crate) fn of(turns: impl IntoIterator<Item = Turn>) -> Self {
        let mut sequence = Self::default();
        for turn in turns {
            let kept = turn.filter_map(|step| sequence.may_go_on_with(step).then_some(step));
            sequence.0.extend(kept);
        }
        sequence
    }

    pub(crate) fn may_go_on_with(&self, step: Step) -> bool {
        step.session().is_none_or(|session| {
            let open = Step::Open(session);
            let opens = |turn: &Turn| match turn {
                Turn::Alone(step) => *step == open,
                Turn::Race(clients) => clients.iter().any(|steps| steps.contains(&open)),
            };
            self.0.iter().any(opens) != (step == open)
        })
    }

    pub(crate) fn turns(&self) -> &[Turn] {
        &self.0
    }

    pub(crate) fn steps(&self) -> Vec<Step> {
        self.0.iter().flat_map(Turn::steps).collect()
    }

    pub(crate) fn has_a_race(&self) -> bool {
        self.0.iter().any(|turn| matches!(turn, Turn::Race(_)))
    }

    /// With each step, known by its place in [`Self::steps`], changed or left out.
    pub(crate) fn filter_map(&self, change: impl Fn(usize, Step) -> Option<Step>) -> Self {
        let mut places = 0..;
        let mut change = |step| change(places.next()?, step);
        Self::of(Vec::from_iter(
            self.0.iter().flat_map(|turn| turn.filter_map(&mut change)),
        ))
    }
}

impl FromStr for Sequence {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Vec::from_iter(Step::all().into_iter().map(|step| (step.to_string(), step)));
        let mut sequence = Self::default();
        let mut count = 0;
        for turn in text.to_lowercase().split(',') {
            let mut clients: Vec<Vec<Step>> = Vec::new();
            for client in turn.split('|') {
                clients.push(Vec::new());
                for words in client.split(';') {
                    let words = words.split_whitespace().collect::<Vec<_>>().join(" ");
                    let &(_, step) = known.iter().find(|(known, _)| *known == words).with_context(|| {
                        format!("{words:?} is not a step; a sequence reads like 'open a, call a echo | revoke a1, restart'")
                    })?;
                    ensure!(
                        sequence.may_go_on_with(step)
                            && !(step.opens() && clients.concat().contains(&step)),
                        "{words:?} is out of place: a session is opened once, and a comma comes before other steps name it"
                    );
                    ensure!(
                        !turn.contains('|') || step.may_race_with(clients.iter().flatten()),
                        "{words:?} cannot be in this race: the requirements do not say what it would do"
                    );
                    count += 1;
                    ensure!(
                        count <= MOST_STEPS,
                        "a sequence may have {MOST_STEPS} steps"
                    );
                    clients
                        .last_mut()
                        .into_iter()
                        .for_each(|steps| steps.push(step));
                }
            }
            sequence.0.extend(Turn::of(clients));
        }
        Ok(sequence)
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&joined(&self.0, ", "))
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Alone(step) => step.fmt(f),
            Self::Race(clients) => {
                f.write_str(&joined(clients.iter().map(|it| joined(it, "; ")), " | "))
            }
        }
    }
}

pub(crate) fn joined(parts: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    Vec::from_iter(parts.into_iter().map(|part| part.to_string())).join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_is_read_back_whatever_its_spacing() {
        let typed = " Open  b,revoke b2;drain b|call b echo ,\r\nlist tools capability=b1 limit=0";
        assert_eq!(
            typed.parse::<Sequence>().unwrap().to_string(),
            "open b, revoke b2; drain b | call b echo, list tools capability=b1 limit=0"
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
            ("open a | open a", "\"open a\" is out of place"),
            ("open a | drain a", "\"drain a\" is out of place"),
            ("rotate | restart", "\"restart\" cannot be in this race"),
            (
                "open a, delete a | call a echo",
                "\"call a echo\" cannot be",
            ),
            (&too_long, "a sequence may have 64 steps"),
        ] {
            let error = text.parse::<Sequence>().unwrap_err().to_string();
            assert!(error.starts_with(cause), "{error}");
        }
    }
}
