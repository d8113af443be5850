//! Extends the match of a secret pattern (a "shape") to the whole secret, to mask all of it.

mod stand_ins;

use std::ops::Range;

use crate::blobs;
use crate::built_in::{API_KEY_ASSIGNMENT, PASSWORD_ASSIGNMENT, PRIVATE_KEY, URL_PASSWORD};
use crate::patterns::Pattern;

/// In a PEM block, the most text between two lines of the key: headers, or a diff's margins.
const PEM_GAP: usize = 160;
const PEM_LINE: usize = 32;
const LONGEST_STAND_IN: usize = 128;

/// A pattern of the secret guard, and the values that it lets pass. Receipts and the log use the
/// bare pattern, since hiding too much costs little there.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    pub pattern: &'a Pattern,
    is_harmless: Option<fn(&str) -> bool>,
}

impl<'a> Shape<'a> {
    /// A policy's own pattern means all that it matches.
    pub(crate) fn own(pattern: &'a Pattern) -> Self {
        Self {
            pattern,
            is_harmless: None,
        }
    }

    pub(crate) fn built_in(pattern: &'a Pattern) -> Self {
        let is_harmless = match pattern.name.as_str() {
            PASSWORD_ASSIGNMENT | API_KEY_ASSIGNMENT => stand_ins::is_ordinary,
            // Beside a user and a real host, even a plain word is a password.
            URL_PASSWORD => stand_ins::is_stand_in,
            PRIVATE_KEY => stand_ins::is_empty_pem,
            _ => return Self::own(pattern),
        };
        Self {
            pattern,
            is_harmless: Some(is_harmless),
        }
    }

    /// Whether a text that the pattern matches holds a secret.
    pub(crate) fn is_in(self, text: &str, blobs: &[Range<usize>]) -> bool {
        self.is_harmless.is_none() && blobs.is_empty() || !self.places(text, blobs).is_empty()
    }

    pub(crate) fn places(self, text: &str, blobs: &[Range<usize>]) -> Vec<Range<usize>> {
        let mut places = places(self.pattern, text, blobs);
        if let Some(is_harmless) = self.is_harmless {
            let value = |place: &Range<usize>| {
                text.get(place.clone())
                    .filter(|it| it.len() <= LONGEST_STAND_IN)
            };
            places.retain(|place| !value(place).is_some_and(is_harmless));
        }
        places
    }
}

/// The range of each secret of this shape, except for coincidental matches inside `blobs`.
pub(crate) fn places(shape: &Pattern, text: &str, blobs: &[Range<usize>]) -> Vec<Range<usize>> {
    let (mut places, mut start) = (Vec::<Range<usize>>::new(), 0);
    while let Some(found) = shape.find_at(text, start) {
        let end = match &text.as_bytes()[found.clone()] {
            [] => found.end,
            header if header.ends_with(b"-----") || header.ends_with(b"PRIVATE KEY") => {
                end_of_pem(text.as_bytes(), found.end)
            }
            // A shape may give only the start of a token.
            _ => found.end + run_length(&text.as_bytes()[found.end..], b"_-"),
        };
        let place = found.start..end;
        match places.last_mut() {
            _ if place.is_empty() || blobs::is_coincidence(&place, blobs) => {}
            Some(last) if place.start <= last.end => last.end = last.end.max(end),
            _ => places.push(place),
        }
        start = end.max(start + 1).max(found.start + 1);
    }
    places
}

/// Whether a line could be part of a private key. The log sees one line at a time.
pub(crate) fn is_line_of_a_key(line: &str) -> bool {
    let has = |is_of_a_kind: fn(&u8) -> bool| line.as_bytes().iter().any(is_of_a_kind);
    line.len() >= PEM_LINE
        && run_length(line.as_bytes(), b"+/=") == line.len()
        && has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase)
}

/// The last lines of each private key, which `tail` or a diff shows without the first.
pub(crate) fn ends_of_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    let last_lines = text.match_indices("-----END ").filter(|(end, _)| {
        let label = &text[end + "-----END ".len()..];
        label[..run_length(label.as_bytes(), b" ")].contains("PRIVATE KEY")
    });
    last_lines.filter_map(|(end, _)| {
        let is_base64 = |line: &&str| {
            let line = line.trim().trim_start_matches('-');
            run_length(line.as_bytes(), b"+/=") == line.len()
        };
        let lines = text[..end]
            .split_inclusive('\n')
            .rev()
            .take_while(is_base64);
        let length: usize = lines.map(str::len).sum();
        (length >= PEM_LINE).then(|| end - length..end)
    })
}

/// How many letters, digits and `signs` a text starts with.
fn run_length(text: &[u8], signs: &[u8]) -> usize {
    text.iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || signs.contains(byte))
        .count()
}

/// A shape matches only the first line of a PEM block. The key follows, perhaps cut short.
fn end_of_pem(text: &[u8], mut end: usize) -> usize {
    const LAST_LINE: &[u8] = b"-----END";
    let mut next = end;
    while next < text.len().min(end + PEM_GAP) {
        if let Some(rest) = text[next..].strip_prefix(LAST_LINE) {
            let label = run_length(rest, b" ");
            return next
                + LAST_LINE.len()
                + label
                + rest[label..]
                    .iter()
                    .take(5)
                    .take_while(|byte| **byte == b'-')
                    .count();
        }
        let run = run_length(&text[next..], b"+/=");
        next += run.max(1);
        if run >= PEM_LINE {
            end = next;
        }
    }
    end
}
