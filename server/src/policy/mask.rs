//! Hides secrets in what a server answers. The rest stays byte for byte.

use std::borrow::Cow;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::value::RawValue;

use super::arguments::{Literal, literals};
use super::diff;
use super::guards::Secrets;
use super::vocabulary::names_a_credential;
use crate::types::own_secrets::OwnSecrets;

/// The secret guard refuses to write it, since a file saved with it would have lost its secret.
pub(super) const MASK: &str = "[REDACTED by chio]";
/// Longer base64 under `data` or `blob` is an image or the like, in which a shape is chance.
const MIN_BINARY_LENGTH: usize = 256;
/// In a PEM block, the most text between two lines of the key: headers, or a diff's margins.
const PEM_GAP: usize = 160;
const PEM_LINE: usize = 32;

pub(crate) struct Masked {
    pub json: Box<RawValue>,
    /// How many pieces of text were hidden.
    pub count: usize,
}

pub(super) struct Masker<'a> {
    pub secrets: Option<&'a Secrets>,
    pub own: &'a OwnSecrets,
    pub is_forbidden: &'a dyn Fn(&str) -> bool,
}

impl Masker<'_> {
    pub(super) fn json(&self, json: &RawValue) -> Option<Masked> {
        let source = json.get();
        let (mut masked, mut copied, mut count) = (String::new(), 0, 0);
        let mut previous = Cow::Borrowed("");
        for Literal { gap, place, text } in literals(json) {
            let key = if gap.trim() == ":" { &*previous } else { "" };
            if let Some((hidden, pieces)) = self.member(key, &text) {
                masked += &source[copied..place.start];
                masked += &serde_json::Value::String(hidden).to_string();
                (copied, count) = (place.end, count + pieces);
            }
            previous = text;
        }
        (count > 0).then(|| Masked {
            json: RawValue::from_string(masked + &source[copied..])
                .expect("only whole strings were replaced"),
            count,
        })
    }

    fn member(&self, key: &str, text: &str) -> Option<(String, usize)> {
        if matches!(key, "data" | "blob")
            && let Ok(mut bytes) = STANDARD.decode(text)
        {
            // A file server hands out any file as a blob, if it is asked to. Every secret is ASCII.
            let readable = bytes
                .iter()
                .map(|&byte| if byte.is_ascii() { byte } else { b' ' });
            let places = self.places(&String::from_iter(readable.map(char::from)));
            if !places.is_empty() {
                bytes = replaced(&bytes, &places);
                return Some((STANDARD.encode(bytes), places.len()));
            } else if text.len() >= MIN_BINARY_LENGTH {
                return None;
            }
        }
        let places = self.places(text);
        if !places.is_empty() {
            let masked = String::from_utf8_lossy(&replaced(text.as_bytes(), &places)).into_owned();
            return Some((masked, places.len()));
        }
        // Structured content would give away what is hidden in its copy as text.
        let secrets = self.secrets.filter(|_| names_a_credential(key))?;
        let assignment = format!("{key}=\"{text}\" {key}={text}");
        let shape = secrets.shapes_in(&assignment).next();
        shape.map(|_| (MASK.to_owned(), 1))
    }

    /// What is to be hidden, in order, and with none that touch.
    fn places(&self, text: &str) -> Vec<Range<usize>> {
        let mut places = Vec::from_iter(self.own.places_in(text));
        places.extend(diff::hunks_of(text, self.is_forbidden));
        if let Some(secrets) = self.secrets {
            add_shapes(secrets, text, &mut places);
            places.extend(ends_of_keys(text).filter(|_| secrets.is_built_in()));
        }
        places.sort_by_key(|place| place.start);
        places.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            last.end = if touches {
                last.end.max(next.end)
            } else {
                last.end
            };
            touches
        });
        places
    }
}

fn replaced(text: &[u8], places: &[Range<usize>]) -> Vec<u8> {
    let (mut masked, mut copied) = (Vec::with_capacity(text.len()), 0);
    for place in places {
        masked.extend([&text[copied..place.start], MASK.as_bytes()].concat());
        copied = place.end;
    }
    masked.extend(&text[copied..]);
    masked
}

fn add_shapes(secrets: &Secrets, text: &str, places: &mut Vec<Range<usize>>) {
    for shape in secrets.shapes_in(text) {
        let mut start = 0;
        while let Some(found) = shape.find_at(text, start) {
            let end = match &text.as_bytes()[found.clone()] {
                [] => found.end,
                header if header.ends_with(b"-----") || header.ends_with(b"PRIVATE KEY") => {
                    end_of_pem(text.as_bytes(), found.end)
                }
                // A shape may give only the start of a token.
                _ => found.end + run_length(&text.as_bytes()[found.end..], b"_-"),
            };
            match places.last_mut() {
                Some(last) if (last.start..=last.end).contains(&found.start) => {
                    last.end = last.end.max(end)
                }
                _ if found.start < end => places.push(found.start..end),
                _ => {}
            }
            start = end.max(start + 1).max(found.start + 1);
        }
    }
}

/// The last lines of each private key, which `tail` or a diff shows without the first.
fn ends_of_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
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
