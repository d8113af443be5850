//! The sequence that a seed stands for.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::model::Model;
use super::step::{List, Sequence, Step};

const LENGTHS: std::ops::RangeInclusive<usize> = 12..=36;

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

pub fn sequence(seed: u64) -> Sequence {
    // Unlike `StdRng`, this generator is the same on every platform and in every release.
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut kinds: BTreeMap<_, Vec<Step>> = BTreeMap::new();
    for step in Step::all() {
        kinds.entry(kind(step)).or_default().push(step);
    }
    // Each sequence leans on some kinds and lacks others. An even mix would end most sessions
    // before they had a history.
    let kinds: Vec<_> = kinds
        .into_iter()
        .map(|((name, weight), steps)| {
            let least = u32::from(name == "open");
            (weight * rng.random_range(least..=3), steps)
        })
        .collect();

    let (mut sequence, mut model, mut latest) = (Sequence::default(), Model::default(), None);
    for _ in 0..rng.random_range(LENGTHS) {
        // Mostly it stays with one session, as faults lie in what follows what.
        let focus = latest.filter(|_| rng.random_ratio(2, 3));
        let suits = |step: &Step| {
            let strays = focus.is_some() && step.session().is_some_and(|it| Some(it) != focus);
            (matches!(step, Step::Open(_)) || !strays)
                && sequence.may_go_on_with(*step)
                && model.specifies(*step)
        };
        let possible = kinds.iter().filter_map(|(weight, steps)| {
            let steps: Vec<_> = steps.iter().copied().filter(suits).collect();
            Some((*weight, *steps.choose(&mut rng)?))
        });
        let possible: Vec<_> = possible.collect();
        if let Ok(&(_, step)) = possible.choose_weighted(&mut rng, |(weight, _)| *weight) {
            sequence = Sequence::of(sequence.steps().iter().copied().chain([step]));
            model.apply(step);
            latest = step.session().or(latest);
        }
    }
    sequence
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_gives_one_sequence_that_can_be_read_back() {
        for seed in [0, 1, u64::MAX] {
            let text = sequence(seed).to_string();
            assert_eq!(text.parse::<Sequence>().unwrap(), sequence(seed));
        }
        assert_ne!(sequence(0), sequence(1));
    }

    #[test]
    fn a_run_of_the_default_size_takes_every_step_in_every_state() {
        for first in [0, 1000, 2000] {
            let mut met = BTreeSet::new();
            for seed in first..first + 50 {
                let mut model = Model::default();
                for &step in sequence(seed).steps() {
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
