//! The edge's own tokens, which no receipt keeps and no result shows.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};

use super::secret::Secret;

/// A shorter token would be found in ordinary words.
const SHORTEST_WITHIN_TEXT: usize = 8;

#[derive(Default)]
pub(crate) struct OwnSecrets {
    short: Vec<Secret>,
    long: Option<AhoCorasick>,
}

impl OwnSecrets {
    pub(crate) fn new(secrets: Vec<Secret>) -> Self {
        let is_short = |secret: &Secret| secret.expose().len() < SHORTEST_WITHIN_TEXT;
        let (short, long): (Vec<_>, Vec<_>) = secrets.into_iter().partition(is_short);
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(long.iter().map(Secret::expose));
        Self {
            short,
            long: Some(finder.expect("token files are far below the library's limits")),
        }
    }

    pub(crate) fn places_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let found = self.long.iter().flat_map(move |long| long.find_iter(text));
        found.map(|it| it.range())
    }

    pub(crate) fn are_in(&self, text: &str) -> bool {
        self.places_in(text).next().is_some() || self.short.iter().any(|it| is_in(it, text))
    }
}

pub(crate) fn is_in(token: &Secret, text: &str) -> bool {
    let token = token.expose();
    token == text || (token.len() >= SHORTEST_WITHIN_TEXT && text.contains(token))
}
