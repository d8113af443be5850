//! Cuts a failing sequence down to a shortest one that still fails.

use std::collections::BTreeSet;

use super::sequence::{Sequence, Turn};

/// Up to this length, every way to leave steps out is tried.
const EXHAUSTIVE: usize = 6;

/// `fails` is asked at most once about each candidate, and the last one that it accepts is the
/// result. Its error ends the search.
pub(crate) fn shrink<E>(
    failing: &Sequence,
    mut fails: impl FnMut(&Sequence) -> Result<bool, E>,
) -> Result<Sequence, E> {
    let mut tried = BTreeSet::from([Sequence::default()]);
    let mut shortest = failing.clone();
    'search: loop {
        for candidate in candidates(&shortest) {
            if tried.insert(candidate.clone()) && fails(&candidate)? {
                shortest = candidate;
                continue 'search;
            }
        }
        return Ok(shortest);
    }
}

/// The shortest first: they are the quickest to play, and the most to gain.
fn candidates(sequence: &Sequence) -> Vec<Sequence> {
    let steps = sequence.steps();
    let keeping = |keep: &dyn Fn(usize) -> bool| {
        sequence.filter_map(|index, step| keep(index).then_some(step))
    };
    let mut candidates = Vec::new();
    if steps.len() <= EXHAUSTIVE {
        let subsets = 0..(1_u32 << steps.len()) - 1;
        candidates.extend(subsets.map(|subset| keeping(&|index| subset >> index & 1 == 1)));
    } else {
        for size in (0..=steps.len().ilog2()).map(|power| 1 << power) {
            let chunks = 0..steps.len().div_ceil(size);
            candidates.extend(chunks.map(|chunk| keeping(&|index| index / size != chunk)));
        }
    }
    for (index, step) in steps.iter().enumerate() {
        for simpler in step.simpler() {
            candidates.push(
                sequence.filter_map(|at, step| Some(if at == index { simpler } else { step })),
            );
        }
    }
    // A fault that needs no race is shown without one.
    let alone = sequence
        .has_a_race()
        .then(|| Sequence::of(steps.iter().copied().map(Turn::Alone)));
    candidates.sort_by_key(|candidate| candidate.steps().len());
    alone.into_iter().chain(candidates).collect()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    fn shrunk(failing: &str, fails: impl Fn(&str) -> bool) -> String {
        assert!(fails(failing));
        let fails = |candidate: &Sequence| Ok::<_, Infallible>(fails(&candidate.to_string()));
        let Ok(shortest) = shrink(&failing.parse().unwrap(), fails);
        shortest.to_string()
    }

    #[test]
    fn only_the_steps_that_matter_are_left() {
        let failing = "open a, rotate, open b, call b echo, drain b, restart, open c, drain a, \
                       list budgets, shutdown c, revoke b1, rotate";
        let fails = |text: &str| text.contains("drain b") && text.contains("revoke b1");
        assert_eq!(shrunk(failing, fails), "open b, drain b, revoke b1");
    }

    #[test]
    fn a_race_is_kept_only_as_far_as_it_matters() {
        let failing =
            "open a | open b, rotate; revoke a1 | drain b | revoke a1; call a echo, restart";
        let both = |text: &str| text.matches("revoke a1").count() == 2;
        assert_eq!(shrunk(failing, both), "open a, revoke a1, revoke a1");
        let racing = |text: &str| text.split(',').any(|turn| turn.contains('|') && both(turn));
        assert_eq!(shrunk(failing, racing), "open a, revoke a1 | revoke a1");
    }

    #[test]
    fn steps_that_can_only_go_together_do() {
        let fails = |text: &str| {
            text.contains("restart") && text.contains("rotate") == text.contains("list")
        };
        assert_eq!(shrunk("rotate, restart, list budgets", fails), "restart");
    }

    #[test]
    fn a_filter_that_does_not_matter_goes_and_its_session_with_it() {
        let failing = "open a, list tools capability=a1 tool=echo decision=deny limit=2";
        let fails = |text: &str| text.contains("tool=echo");
        assert_eq!(shrunk(failing, fails), "list tools tool=echo");
    }
}
