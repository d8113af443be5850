//! The sequence that a seed stands for.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::model::Model;
use super::sequence::{MOST_STEPS, Sequence, Turn};
use super::step::{List, SESSIONS, Step, Tool};

const TURNS: std::ops::RangeInclusive<usize> = 12..=36;
const MOST_STEPS_OF_A_CLIENT: usize = 3;

/// The kind of a step, and how common that kind is.
fn kind(step: Step) -> (&'static str, u32) {
    match step {
        Step::Open(_) => ("open", 4),
        Step::Call(..) => ("call", 9),
        Step::Revoke(_) => ("revoke", 3),
        Step::RevokeSession(_) => ("revoke-session", 3),
        Step::Rotate => ("rotate", 2),
        Step::Drain(_) => ("drain", 3),
        Step::Delete(_) => ("delete", 2),
        Step::Shutdown(_) => ("shutdown", 2),
        Step::Restart => ("restart", 2),
        Step::List(List::Tools { .. }, _) => ("tools", 3),
        Step::List(List::Children(_), _) => ("children", 1),
        Step::List(List::Budgets(_), _) => ("budgets", 1),
        Step::List(List::Revocations(_), _) => ("revocations", 1),
    }
}

/// Single steps and, with more than one client, races of up to so many.
pub(crate) fn sequence(seed: u64, clients: usize) -> Sequence {
    // Each sequence leans on some kinds and lacks others. An even mix would end most sessions
    // before they had a history.
    let mut generator = Generator::new(seed, |rng, name| {
        rng.random_range(u32::from(name == "open")..=3)
    });
    for _ in 0..generator.rng.random_range(TURNS) {
        if clients > 1 && generator.rng.random_ratio(1, 5) {
            let clients = generator.rng.random_range(2..=clients);
            generator.add_race(clients);
        } else {
            generator.add_step();
        }
    }
    generator.sequence
}

/// One session with a call, three that open at once, and then nothing but races of the named kinds of step.
pub(crate) fn races(seed: u64, clients: usize, kinds: &[&str]) -> Sequence {
    let mut generator = Generator::new(seed, |_, name| kinds.contains(&name).into());
    generator.kinds.retain(|(weight, _)| *weight > 0);
    // Whether the very first sessions can open at once is a rule of its own.
    let [first, others @ ..] = SESSIONS;
    generator.add(vec![Turn::Alone(Step::Open(first))]);
    generator.add(vec![Turn::Alone(Step::Call(first, Tool::Echo))]);
    generator.add(Turn::of(others.map(|name| vec![Step::Open(name)]).into()));
    for session in SESSIONS.into_iter().cycle().take(*TURNS.end()) {
        generator.latest = Some(Step::Open(session));
        generator.add_race(clients);
    }
    generator.sequence
}

struct Generator {
    rng: Xoshiro256PlusPlus,
    /// The steps of each kind, with its weight.
    kinds: Vec<(u32, Vec<Step>)>,
    sequence: Sequence,
    model: Model,
    /// The last step that named a session.
    latest: Option<Step>,
}

impl Generator {
    fn new(seed: u64, factor: impl Fn(&mut Xoshiro256PlusPlus, &str) -> u32) -> Self {
        // Unlike `StdRng`, this generator is the same on every platform and in every release.
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut kinds: BTreeMap<_, Vec<Step>> = BTreeMap::new();
        for step in Step::all() {
            kinds.entry(kind(step)).or_default().push(step);
        }
        let weighted = |((name, weight), steps)| (weight * factor(&mut rng, name), steps);
        let kinds: Vec<_> = kinds.into_iter().map(weighted).collect();
        Self {
            rng,
            kinds,
            sequence: Sequence::default(),
            model: Model::default(),
            latest: None,
        }
    }

    /// Mostly it stays with one session, as faults lie in what follows what.
    fn choose(&mut self, race: Option<&[Step]>) -> Option<Step> {
        let (stays, of) = if race.is_some() { (5, 6) } else { (2, 3) };
        let focus = self
            .latest
            .and_then(Step::session)
            .filter(|_| self.rng.random_ratio(stays, of));
        let suits = |step: &Step| {
            let is_elsewhere =
                focus.is_some() && step.session().is_some_and(|it| Some(it) != focus);
            (step.opens() || !is_elsewhere)
                && race.is_none_or(|others| step.may_race_with(others))
                && self.sequence.may_go_on_with(*step)
                && match race {
                    Some(_) => self.model.specifies_in_a_race(*step),
                    None => self.model.specifies(*step),
                }
        };
        let possible = self.kinds.iter().filter_map(|(weight, steps)| {
            let steps: Vec<_> = steps.iter().copied().filter(suits).collect();
            Some((*weight, *steps.choose(&mut self.rng)?))
        });
        let possible: Vec<_> = possible.collect();
        Some(
            possible
                .choose_weighted(&mut self.rng, |(weight, _)| *weight)
                .ok()?
                .1,
        )
    }

    fn add_step(&mut self) {
        let step = self.choose(None);
        self.add(Vec::from_iter(step.map(Turn::Alone)));
    }

    /// Most clients begin with the same step, as that is what races collide on.
    fn add_race(&mut self, count: usize) {
        let mut clients: Vec<Vec<Step>> = Vec::new();
        for _ in 0..count {
            let (mut all, mut own) = (clients.concat(), Vec::new());
            for _ in 0..self.rng.random_range(0..=MOST_STEPS_OF_A_CLIENT).max(1) {
                let same = all
                    .first()
                    .copied()
                    .filter(|it| own.is_empty() && it.may_race_with(&all));
                let same = same.filter(|_| self.rng.random_ratio(2, 3));
                let step = same.or_else(|| self.choose(Some(&all)));
                all.extend(step);
                own.extend(step);
            }
            clients.push(own);
        }
        self.add(Turn::of(clients));
    }

    fn add(&mut self, turns: Vec<Turn>) {
        let steps: Vec<_> = turns.iter().flat_map(Turn::steps).collect();
        // Playing it may put in one call for each session.
        if self.sequence.steps().len() + steps.len() <= MOST_STEPS - SESSIONS.len() {
            self.sequence = Sequence::of(self.sequence.turns().iter().cloned().chain(turns));
            steps.iter().for_each(|step| self.model.apply(*step));
            self.latest = steps
                .into_iter()
                .rfind(|it| it.session().is_some())
                .or(self.latest);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_gives_one_sequence_that_can_be_read_back() {
        for seed in [0, 1, u64::MAX] {
            for made in [
                sequence(seed, 1),
                sequence(seed, 4),
                races(seed, 4, &["call", "delete"]),
            ] {
                assert_eq!(made.to_string().parse::<Sequence>().unwrap(), made);
            }
            assert_eq!(sequence(seed, 4), sequence(seed, 4));
            assert!(!sequence(seed, 1).has_a_race());
        }
        assert_ne!(sequence(0, 1), sequence(1, 1));
    }

    #[test]
    fn a_run_of_the_default_size_takes_every_step_in_every_state() {
        for first in [0, 1000, 2000] {
            let mut met = BTreeSet::new();
            for seed in first..first + 80 {
                let mut model = Model::default();
                for step in sequence(seed, 4).steps() {
                    for (name, session) in &model.sessions {
                        if step.session().is_none_or(|named| named == *name) {
                            met.insert((kind(step).0, session.state.name()));
                        }
                    }
                    model.apply(step);
                }
            }
            for (kind, _) in Step::all().into_iter().map(kind) {
                let states: &[_] = match kind {
                    "open" => &[],
                    "delete" => &["ready", "draining"],
                    _ => &["ready", "draining", "deleted", "closed"],
                };
                for state in states {
                    let is_met = met.contains(&(kind, Some(*state)));
                    assert!(is_met, "no {kind} when {state}, from seed {first}");
                }
            }
        }
    }
}
