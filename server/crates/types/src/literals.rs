//! Finding any of very many long texts. An automaton for the whole of 100,000 tokens would have
//! millions of states, so one knows only how they start, and the rest is looked up.

use std::ops::Range;

use aho_corasick::{AhoCorasick, Input};

/// No text may be shorter.
pub(crate) const START_BYTES: usize = 8;

pub(crate) struct Literals {
    sorted: Vec<Box<[u8]>>,
    starts: AhoCorasick,
}

impl Literals {
    pub(crate) fn new(texts: impl Iterator<Item = String>) -> Self {
        let mut sorted: Vec<Box<[u8]>> = texts.map(|it| it.into_bytes().into()).collect();
        sorted.sort_unstable();
        sorted.dedup();
        let mut starts = Vec::from_iter(sorted.iter().flat_map(|it| it.get(..START_BYTES)));
        starts.dedup();
        let starts =
            AhoCorasick::new(starts).expect("token files are far below the library's limits");
        Self { sorted, starts }
    }

    /// From left to right, the longest at each place. None overlaps another.
    pub(crate) fn places_in(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let mut from = 0;
        std::iter::from_fn(move || {
            loop {
                let start = self.starts.find(Input::new(text).range(from..))?.start();
                let length = self.longest_at(&text[start..]);
                from = start + length.unwrap_or(1);
                if length.is_some() {
                    return Some(start..from);
                }
            }
        })
    }

    /// The length of the longest that `text` begins with.
    fn longest_at(&self, mut text: &[u8]) -> Option<usize> {
        while text.len() >= START_BYTES {
            let up_to_text = self.sorted.partition_point(|it| **it <= *text);
            let nearest = self.sorted[..up_to_text].last()?;
            let common = nearest.iter().zip(text).take_while(|(a, b)| a == b).count();
            if common == nearest.len() {
                return Some(common);
            }
            // Any that `text` begins with sorts before `nearest`, which so begins with it too.
            text = &text[..common];
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use aho_corasick::MatchKind;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_finds_what_an_automaton_for_the_whole_texts_finds(
            texts in prop::collection::vec("(aaaaaaa|ababbaa)[abé]{1,4}", 0..24),
            text in "(aaaaaaa|ababbaa|a|b|é){0,60}",
        ) {
            let whole = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&texts);
            let expected = Vec::from_iter(whole.unwrap().find_iter(&text).map(|it| it.range()));
            let literals = Literals::new(texts.into_iter());
            prop_assert_eq!(Vec::from_iter(literals.places_in(text.as_bytes())), expected);
        }
    }
}
