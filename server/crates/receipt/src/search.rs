//! Finding a text in receipts, as a person typed it.

use std::ops::Range;

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::canonical::canonical;

/// What is searched, in every kind of receipt: a name for people, and a JSON pointer.
const FIELDS: &[(&str, &str)] = &[
    ("arguments", "/action/parameters"),
    ("principal", "/metadata/principal"),
    ("caller", "/metadata/caller/name"),
    ("operator", "/operator/name"),
    ("session", "/metadata/session_id"),
    ("tool", "/tool_name"),
    ("operation", "/operation"),
    ("operation", "/operation_kind"),
    ("server", "/tool_server"),
    ("reason", "/decision/reason"),
    ("reason", "/outcome/reason"),
    ("reason", "/terminal_state/reason"),
    ("trial", "/metadata/trial/reason"),
    ("approval", "/metadata/approval"),
    ("client", "/metadata/client"),
    ("trace", "/metadata/trace_id"),
    ("address", "/metadata/address"),
    ("session", "/session_id"),
];
/// These are found only by their start, since a short text is somewhere in any hash.
const IDS: &[(&str, &str)] = &[
    ("policy", "/policy_hash"),
    ("id", "/id"),
    ("capability", "/capability_id"),
    ("request", "/metadata/receipt_context/request_id"),
    ("request", "/request_id"),
    ("parent", "/parent_request_id"),
];
const SHORTEST_ID: usize = 8;

/// A text to find, in any letter case.
pub struct TextSearch {
    typed: Regex,
    /// The text as a receipt's JSON spells it.
    escaped: Regex,
    /// The text read as `key: value`, which is how a row shows an argument.
    argument: Option<(String, Box<Self>)>,
    /// The tool, if the text is read as `server__tool`, which is how a client at `/mcp` names it.
    prefixed: Option<Box<Self>>,
}

pub struct Found {
    /// The field. Within the arguments, the nearest key.
    pub place: String,
    pub text: String,
    pub range: Range<usize>,
}

impl TextSearch {
    pub fn new(text: &str) -> Self {
        let argument = text.split_once(": ").filter(|(_, value)| !value.is_empty());
        Self {
            argument: argument
                .map(|(key, value)| (key.to_lowercase(), Self::literal(value).into())),
            prefixed: (text
                .split_once("__")
                .filter(|(server, _)| !server.is_empty()))
            .map(|(_, tool)| Self::literal(tool).into()),
            ..Self::literal(text)
        }
    }

    fn literal(text: &str) -> Self {
        let caseless = |text: &str| {
            let mut builder = RegexBuilder::new(&regex::escape(text));
            let built = builder
                .case_insensitive(true)
                .size_limit(usize::MAX)
                .build();
            built.expect("an escaped text is a valid regex")
        };
        let quoted = canonical(&text.into());
        Self {
            typed: caseless(text),
            escaped: caseless(&quoted[1..quoted.len() - 1]),
            argument: None,
            prefixed: None,
        }
    }

    /// A cheap test of a receipt's JSON. If it is false, [`Self::find`] finds nothing.
    pub fn may_be_in(&self, receipt: &str) -> bool {
        let value = self.argument.as_ref().map(|it| &it.1);
        let part = value.or(self.prefixed.as_ref()).map_or(self, |it| it);
        part.escaped.is_match(receipt)
    }

    pub fn find(&self, receipt: &Value) -> Option<Found> {
        let find = |(name, pointer): &(&str, &str)| self.find_in(name, receipt.pointer(pointer)?);
        let is_a_start = |it: &Found| it.range.start == 0 && it.range.end >= SHORTEST_ID;
        (FIELDS.iter().find_map(find))
            .or_else(|| IDS.iter().filter_map(find).find(is_a_start))
            .or_else(|| self.find_argument(&receipt["action"]["parameters"]))
            .or_else(|| self.find_prefixed(receipt))
    }

    /// At any depth, since a match is shown under its nearest key.
    fn find_argument(&self, arguments: &Value) -> Option<Found> {
        let (key, value) = self.argument.as_ref()?;
        match arguments {
            Value::Array(items) => items.iter().find_map(|it| self.find_argument(it)),
            Value::Object(members) if !members.contains_key("hmac_sha256") => members
                .iter()
                .find_map(|(name, it)| match name.to_lowercase() == *key {
                    true => value.find_in(name, it),
                    false => self.find_argument(it),
                }),
            _ => None,
        }
    }

    fn find_prefixed(&self, receipt: &Value) -> Option<Found> {
        self.prefixed.as_ref()?;
        let (server, tool) = (
            receipt["tool_server"].as_str()?,
            receipt["tool_name"].as_str()?,
        );
        self.find_in("tool", &format!("{server}__{tool}").into())
    }

    fn find_in(&self, place: &str, value: &Value) -> Option<Found> {
        let text = match value {
            Value::Array(items) => return items.iter().find_map(|it| self.find_in(place, it)),
            // The size and hash of a value that was left out.
            Value::Object(members) if members.contains_key("hmac_sha256") => return None,
            Value::Object(members) => {
                return members.iter().find_map(|(key, it)| self.find_in(key, it));
            }
            Value::String(text) => text.clone(),
            scalar => canonical(scalar),
        };
        let range = self.typed.find(&text)?.range();
        let place = place.to_owned();
        Some(Found { place, text, range })
    }
}
