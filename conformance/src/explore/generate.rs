//! The sequence that a seed stands for.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::step::{List, Sequence, Step};

const LENGTHS: std::ops::RangeInclusive<usize> = 12..=36;

/// The kind of a step, and how common that kind is.
fn kind(step: Step) -> (&'static str, u32) {
    match step {
        Step::Open(_) => ("open", 4),
        Step::Call(..) => ("call", 12),
        Step::Revoke(_) => ("revoke", 3),
        Step::RevokeSession(_) => ("revoke-session", 2),
        Step::Rotate => ("rotate", 2),
        Step::Drain(_) => ("drain", 2),
        Step::Delete(_) => ("delete", 1),
        Step::Shutdown(_) => ("shutdown", 1),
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

    let mut sequence = Sequence::default();
    for _ in 0..rng.random_range(LENGTHS) {
        let possible = kinds.iter().filter_map(|(weight, steps)| {
            let mut steps = steps.clone();
            steps.retain(|step| sequence.may_go_on_with(*step));
            Some((*weight, *steps.choose(&mut rng)?))
        });
        let possible: Vec<_> = possible.collect();
        let chosen = possible.choose_weighted(&mut rng, |(weight, _)| *weight);
        let chosen = chosen.map(|(_, step)| step);
        sequence = Sequence::of(sequence.steps().iter().chain(chosen).copied());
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
    fn ten_sequences_hold_every_kind_of_step() {
        let drawn = (0..10).flat_map(|seed| sequence(seed).steps().to_vec());
        assert_eq!(
            drawn.map(kind).collect::<BTreeSet<_>>(),
            Step::all().into_iter().map(kind).collect()
        );
    }
}
