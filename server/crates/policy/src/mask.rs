//! Hides secrets in a server's messages. The rest stays byte for byte.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::arguments::{Literal, literals};
use crate::blobs::{self, MIN_BINARY_LENGTH};
use crate::guards::{Secrets, built_in_shapes};
use crate::policy::Policy;
use crate::{diff, shapes};
use chio_syntax::rewriter::Rewriter;
use chio_types::masking::{MASK, Places, merged, replaced, replaced_in_text};
use chio_types::own_secrets::OwnSecrets;
use chio_types::secret_names::names_a_secret;

/// The deepest nesting at which `Field::at` looks for one of MCP's own fields.
const TRACKED_DEPTH: usize = 4;

pub struct Masked {
    pub json: Box<RawValue>,
    /// How many pieces of text were hidden.
    pub count: usize,
}

/// A masked string, and how many pieces of it were hidden.
type Hidden = (String, usize);

/// A string's role in MCP, going by its enclosing keys.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    /// A client acts on it or sends it back, so only the edge's own secrets are hidden in it.
    Protocol,
    /// A client refuses it unless it is base64.
    Blob,
    Text,
}

impl Field {
    fn at(keys: &[&str]) -> Self {
        match keys {
            [
                "nextCursor" | "protocolVersion" | "supportedVersions" | "resultType"
                | "cacheScope" | "elicitationId",
            ]
            | ["tools" | "prompts", "name"]
            | ["content" | "contents", "type" | "mimeType"] => Self::Protocol,
            [.., "content", "data"] | [.., "contents" | "resource", "blob"] => Self::Blob,
            _ => Self::Text,
        }
    }
}

pub(crate) struct Masker<'a> {
    /// The secret guard of each layer that has one.
    pub secrets: Vec<&'a Secrets>,
    pub own: &'a OwnSecrets,
    pub is_forbidden: &'a dyn Fn(&str) -> bool,
}

impl Masker<'_> {
    pub(crate) fn json(&self, json: &RawValue) -> Option<Masked> {
        let source = json.get();
        let (mut masked, mut count) = (Rewriter::new(source), 0);
        let (mut previous, mut end) = (Cow::Borrowed(""), 0);
        // The latest key of each object that is open.
        let (mut keys, mut depth) = (<[Cow<'_, str>; TRACKED_DEPTH]>::default(), 0);
        for Literal { gap, place, text } in literals(json) {
            count += self.zero_numbers(&mut masked, end..place.start);
            end = place.end;
            depth = depth + gap.matches('{').count() - gap.matches('}').count();
            let key = if gap.trim() == ":" { &*previous } else { "" };
            let is_key = source[place.end..].trim_start().starts_with(':');
            let field = match keys.each_ref().map(|key| &**key).get(..depth) {
                Some(keys) if !is_key => Field::at(keys),
                _ => Field::Text,
            };
            if let Some((hidden, pieces)) = self.member(field, key, &text) {
                masked.replace(place, &serde_json::Value::String(hidden).to_string());
                count += pieces;
            }
            if is_key && depth <= TRACKED_DEPTH {
                keys[depth - 1] = text.clone();
            }
            previous = text;
        }
        count += self.zero_numbers(&mut masked, end..source.len());
        (count > 0).then(|| Masked {
            json: RawValue::from_string(masked.finish()).expect("only whole values were replaced"),
            count,
        })
    }

    /// Replaces each number that holds a secret by 0, which keeps its type. Returns how many.
    fn zero_numbers(&self, masked: &mut Rewriter<'_>, gap: Range<usize>) -> usize {
        let is_in_number = |sign: char| sign.is_ascii_digit() || "+-.eE".contains(sign);
        let (source, mut count) = (masked.source, 0);
        for found in self.own.places_in(source[gap.clone()].as_bytes()) {
            let (start, end) = (gap.start + found.start, gap.start + found.end);
            if start >= masked.copied && source[start..end].chars().all(is_in_number) {
                let start = source[..start].trim_end_matches(is_in_number).len();
                let end = source.len() - source[end..].trim_start_matches(is_in_number).len();
                masked.replace(start..end, "0");
                count += 1;
            }
        }
        count
    }

    fn member(&self, field: Field, key: &str, text: &str) -> Option<Hidden> {
        let bytes = match field {
            Field::Protocol => {
                return hidden(text, &Vec::from_iter(self.own.places_in(text.as_bytes())));
            }
            // Some encoders break their lines.
            Field::Blob => {
                blobs::decode(text).or_else(|| blobs::decode(&text.replace(['\r', '\n'], "")))
            }
            Field::Text => matches!(key, "data" | "blob")
                .then(|| blobs::decode(text))
                .flatten(),
        };
        if let Some(bytes) = bytes {
            let is_blob = field == Field::Blob || text.len() >= MIN_BINARY_LENGTH;
            if is_blob && self.is_itself_a_secret(text) {
                return Some((blobs::encode(MASK.as_bytes()), 1));
            }
            let hidden = self.file(&bytes);
            if is_blob || hidden.is_some() {
                return hidden;
            }
        }
        self.text(key, text).or_else(|| {
            // Mask `{"password": "x"}` wherever its copy as text, `password="x"`, would be masked.
            if self.secrets.is_empty() || !names_a_secret(key) {
                return None;
            }
            let assignment = format!("{key}=\"{text}\" {key}={text}");
            let mut shapes = (self.secrets.iter()).flat_map(|it| it.shapes_in(key, &assignment));
            let shape = shapes.find(|shape| shape.is_in(&assignment, &[]));
            shape.map(|_| (MASK.to_owned(), 1))
        })
    }

    /// Checks the encoded text too, since many API keys happen to be valid base64.
    fn is_itself_a_secret(&self, base64: &str) -> bool {
        let whole = 0..base64.len();
        match base64.len() < MIN_BINARY_LENGTH {
            true => !self.places("", base64, &[whole]).is_empty(),
            false => self.own.are_in(base64),
        }
    }

    fn text(&self, key: &str, text: &str) -> Option<Hidden> {
        let files = blobs::in_data_uris(text);
        let outside = hidden(text, &self.places(key, text, &files));
        if files.is_empty() {
            return outside;
        }
        let (text, mut count) = outside.unwrap_or_else(|| (text.to_owned(), 0));
        let mut masked = Rewriter::new(&text);
        for place in blobs::in_data_uris(&text) {
            let bytes = blobs::decode(&text[place.clone()]);
            if let Some((file, pieces)) = bytes.and_then(|bytes| self.file(&bytes)) {
                masked.replace(place, &file);
                count += pieces;
            }
        }
        (count > 0).then(|| (masked.finish(), count))
    }

    /// Masks a decoded file, since a file server can return any file as base64. Patterns are ASCII.
    fn file(&self, bytes: &[u8]) -> Option<Hidden> {
        let readable = |&byte: &u8| {
            if byte.is_ascii() {
                char::from(byte)
            } else {
                ' '
            }
        };
        let mut places = self.places("", &String::from_iter(bytes.iter().map(readable)), &[]);
        places.extend(self.own.places_in(bytes));
        let places = merged(places);
        (!places.is_empty()).then(|| (blobs::encode(&replaced(bytes, &places)), places.len()))
    }

    /// The ranges to hide, with overlapping ones merged.
    fn places(&self, key: &str, text: &str, blobs: &[Range<usize>]) -> Places {
        let mut places = Vec::from_iter(self.own.places_in(text.as_bytes()));
        places.extend(diff::hunks_of(text, self.is_forbidden));
        for secrets in &self.secrets {
            let shapes = secrets.shapes_in(key, text);
            places.extend(shapes.flat_map(|shape| shape.places(text, blobs)));
            places.extend(shapes::ends_of_keys(text).filter(|_| secrets.has_built_ins));
        }
        merged(places)
    }
}

fn hidden(text: &str, places: &[Range<usize>]) -> Option<Hidden> {
    (!places.is_empty()).then(|| (replaced_in_text(text, places), places.len()))
}

/// All callers share the log, so it hides the built-in shapes and those of every policy.
pub fn secrets_in_log(text: &str, own: &OwnSecrets, policies: &[Arc<Policy>]) -> Places {
    let guards = policies.iter().flat_map(|it| it.secret_guards());
    let shapes = built_in_shapes(text).chain(guards.flat_map(|it| it.own_shapes_in(text)));
    (shapes.flat_map(|shape| shapes::places(shape, text, &[])))
        .chain(shapes::ends_of_keys(text))
        .chain(shapes::is_line_of_a_key(text).then_some(0..text.len()))
        .chain(own.places_in(text.as_bytes()))
        .collect()
}
