//! The edge's own tokens and the secrets that it hands to servers, which no receipt keeps and no
//! result or log shows.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::literals::{Literals, START_BYTES};
use super::masking::merged;
use super::secret::Secret;

/// A shorter token would be found in ordinary words.
const SHORTEST_WITHIN_TEXT: usize = START_BYTES;
const TOKENS_IN_A_BATCH: usize = 256;
const MAX_BATCHES: usize = 64;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Default)]
pub struct OwnSecrets {
    short: Vec<Secret>,
    long: Option<Literals>,
    has_handed: bool,
    presented: Option<Arc<PresentedTokens>>,
}

/// Tokens that the edge knew only by their hash, until a request carried them.
#[derive(Default)]
pub struct PresentedTokens {
    /// Newest first. In batches, so that a new token rebuilds only a small finder.
    batches: RwLock<VecDeque<(Vec<Secret>, OwnSecrets)>>,
}

impl PresentedTokens {
    pub fn add(&self, token: &str) {
        if self.are_in(token) {
            return;
        }
        let mut batches = self.batches.write();
        let unfilled = batches.pop_front_if(|(tokens, _)| tokens.len() < TOKENS_IN_A_BATCH);
        let (mut tokens, _) = unfilled.unwrap_or_default();
        tokens.push(Secret::new(token));
        let finder = OwnSecrets::new(&tokens, &[]);
        batches.push_front((tokens, finder));
        batches.truncate(MAX_BATCHES);
    }

    fn are_in(&self, text: &str) -> bool {
        (self.batches.read().iter()).any(|(_, finder)| finder.are_in(text))
    }

    fn places_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let batches = self.batches.read();
        Vec::from_iter(
            batches
                .iter()
                .flat_map(|(_, finder)| finder.places_in(text)),
        )
    }
}

impl OwnSecrets {
    pub fn new(tokens: &[Secret], handed: &[Secret]) -> Self {
        let is_short = |secret: &&Secret| secret.expose().len() < SHORTEST_WITHIN_TEXT;
        let (short, long): (Vec<_>, Vec<_>) = tokens.iter().chain(handed).partition(is_short);
        let long = long.into_iter().flat_map(|it| spellings(it.expose()));
        Self {
            short: short.into_iter().cloned().collect(),
            long: Some(Literals::new(long)),
            has_handed: !handed.is_empty(),
            presented: None,
        }
    }

    /// Also finds these, whenever they are added.
    pub fn with(mut self, presented: Arc<PresentedTokens>) -> Self {
        self.presented = Some(presented);
        self
    }

    /// Whether any server was given a secret, and so may repeat it.
    pub fn has_handed(&self) -> bool {
        self.has_handed
    }

    /// In order, and none overlaps another.
    pub fn places_in(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let found = self.long.iter().flat_map(move |long| long.places_in(text));
        let mut places = self
            .presented
            .as_ref()
            .map(|it| it.places_in(text))
            .unwrap_or_default();
        let mut found = found.fuse();
        if !places.is_empty() {
            places.extend(&mut found);
        }
        merged(places).into_iter().chain(found)
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.places_in(text.as_bytes()).next().is_some()
            || self.short.iter().any(|it| is_in(it, text))
            || self.presented.iter().any(|it| it.are_in(text))
    }
}

pub fn is_in(token: &Secret, text: &str) -> bool {
    let token = token.expose();
    token == text || (token.len() >= SHORTEST_WITHIN_TEXT && text.contains(token))
}

/// The forms in which a secret may appear: plain, URL-encoded, and quoted once or twice.
fn spellings(secret: &str) -> BTreeSet<String> {
    let in_url = Cow::from(utf8_percent_encode(secret, RESERVED_IN_URLS));
    let mut all = BTreeSet::from([secret.to_owned()]);
    if in_url != secret {
        let once = quotations(secret);
        all.extend(once.iter().flat_map(|it| quotations(it)));
        all.extend(once);
        // Some encoders leave a `/`, and forms have a `+` for a space.
        all.extend([
            in_url.replace("%2F", "/"),
            in_url.replace("%20", "+"),
            in_url.into_owned(),
        ]);
    }
    all
}

/// What stands between the quotes: in JSON as several languages write it, and in a debug print.
fn quotations(text: &str) -> [String; 6] {
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let json = unquoted(serde_json::Value::from(text).to_string());
    let escaping = |is_escaped: fn(char) -> bool| -> String {
        let spell = |unit| match char::from_u32(u32::from(unit)) {
            Some(sign) if !is_escaped(sign) => sign.to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        json.encode_utf16().map(spell).collect()
    };
    [
        escaping(|sign| !sign.is_ascii()),
        escaping(|sign| "<>&".contains(sign)),
        json.replace('/', "\\/"),
        json.replace("\\\"", "\""),
        unquoted(format!("{text:?}")),
        json,
    ]
}
