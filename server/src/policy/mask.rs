//! Hides the secret guard's shapes in what a server answers. The rest stays byte for byte.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::value::RawValue;

use super::arguments::{Literal, literals};
use super::guards::Secrets;
use super::vocabulary::names_a_credential;

const MASK: &str = "[REDACTED]";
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

pub(crate) fn mask_json(secrets: &Secrets, json: &RawValue) -> Option<Masked> {
    let source = json.get();
    let (mut masked, mut copied, mut count) = (String::new(), 0, 0);
    let mut previous = Cow::Borrowed("");
    for Literal { gap, place, text } in literals(json) {
        let key = if gap.trim() == ":" { &*previous } else { "" };
        if let Some((hidden, pieces)) = mask_member(secrets, key, &text) {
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

fn mask_member(secrets: &Secrets, key: &str, text: &str) -> Option<(String, usize)> {
    if matches!(key, "data" | "blob")
        && let Ok(bytes) = STANDARD.decode(text)
    {
        // A file server hands out any file as a blob, if it is asked to.
        let masked = str::from_utf8(&bytes)
            .ok()
            .and_then(|text| mask_text(secrets, text));
        if masked.is_some() || text.len() >= MIN_BINARY_LENGTH {
            return masked.map(|(text, count)| (STANDARD.encode(text), count));
        }
    }
    mask_text(secrets, text).or_else(|| {
        // Structured content would give away what is hidden in its copy as text.
        let assignment =
            names_a_credential(key).then(|| format!("{key}=\"{text}\" {key}={text}"))?;
        secrets
            .shapes_in(&assignment)
            .next()
            .map(|_| (MASK.to_owned(), 1))
    })
}

fn mask_text(secrets: &Secrets, text: &str) -> Option<(String, usize)> {
    let mut is_hidden = Vec::new();
    for shape in secrets.shapes_in(text) {
        is_hidden.resize(text.len(), false);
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
            is_hidden[found.start..end].fill(true);
            start = end.max(start + 1).max(found.start + 1);
        }
    }
    if !is_hidden.contains(&true) {
        return None;
    }
    let (mut masked, mut count) = (String::with_capacity(text.len()), 0);
    for (index, letter) in text.char_indices() {
        if !is_hidden[index] {
            masked.push(letter);
        } else if index == 0 || !is_hidden[index - 1] {
            masked += MASK;
            count += 1;
        }
    }
    Some((masked, count))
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
