//! Masks ids and times. A placeholder keeps what a client could rely on: the unit of a time, the
//! encoding of a key, and which session or key is meant.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::{Captures, Regex};
use serde_json::Value;

/// An id as short as `1` would also be found in text that has nothing to do with it.
const SHORTEST_ID: usize = 8;
/// A number this close to the present is a time.
const SECONDS_AROUND_NOW: f64 = 400.0 * 86_400.0;
const UNITS: [(&str, f64); 4] = [
    ("seconds", 1.0),
    ("millis", 1e3),
    ("micros", 1e6),
    ("nanos", 1e9),
];
const FRACTION: &str = ", with a fraction";
/// The SHA-256 of `null`, which a receipt holds in place of a result.
const HASH_OF_NULL: &str = "74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b";

/// Learns the ids of one play from its replies, and then masks them wherever they stand.
pub(crate) struct Masker {
    now_seconds: f64,
    placeholders: HashMap<String, String>,
    /// Each edge numbers its own sessions and keys, so two with one history read alike.
    counts: HashMap<(SocketAddr, &'static str), usize>,
}

/// A [`Masker`] that has learned all that it will.
pub(crate) struct Masks {
    now_seconds: f64,
    known: Option<AhoCorasick>,
    placeholders: Vec<String>,
}

impl Masker {
    pub(crate) fn new(now_millis: u64) -> Self {
        let mut masker = Self {
            now_seconds: now_millis as f64 / 1e3,
            placeholders: HashMap::new(),
            counts: HashMap::new(),
        };
        masker.alias(HASH_OF_NULL, "[hash of null]");
        masker
    }

    pub(crate) fn alias(&mut self, text: &str, placeholder: &str) {
        if text.len() >= SHORTEST_ID && !self.placeholders.contains_key(text) {
            (self.placeholders).insert(text.to_owned(), placeholder.to_owned());
        }
    }

    pub(crate) fn learn_session(&mut self, edge: SocketAddr, id: &str) {
        self.number(edge, "session", id);
    }

    /// Only from the places that the contract has, so that a new key changes no other's placeholder.
    pub(crate) fn learn(&mut self, edge: SocketAddr, body: &Value) {
        for key in [&body["publicKey"], &body["authority"]["publicKey"]] {
            self.learn_key(edge, key);
        }
        let listed = ["activeSessions", "terminalSessions"].map(|list| rows(&body[list]));
        for session in listed.into_iter().flatten().chain([body]) {
            for capability in rows(&session["capabilities"]) {
                self.learn_id("capability", &capability["id"]);
                self.learn_id("capability", &capability["capabilityId"]);
            }
        }
        for receipt in rows(&body["receipts"]) {
            self.learn_id("receipt", &receipt["id"]);
            self.learn_id("capability", &receipt["capability_id"]);
            self.learn_id("request", &receipt["parent_request_id"]);
            self.learn_id("child request", &receipt["request_id"]);
            let context = &receipt["metadata"]["receipt_context"];
            self.learn_id("request", &context["request_id"]);
        }
        for usage in rows(&body["usages"]) {
            self.learn_id("capability", &usage["capabilityId"]);
        }
    }

    fn learn_key(&mut self, edge: SocketAddr, key: &Value) {
        let is_hex = |key: &&str| {
            key.bytes()
                .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
        };
        if let Some(key) = key.as_str().filter(is_hex).filter(|key| key.len() == 64) {
            self.number(edge, "key", key);
        }
    }

    fn learn_id(&mut self, kind: &str, id: &Value) {
        if let Some(id) = id.as_str() {
            self.alias(id, &format!("[{kind}{}]", escaping(id)));
        }
    }

    fn number(&mut self, edge: SocketAddr, kind: &'static str, id: &str) {
        if !self.placeholders.contains_key(id) {
            let count = self.counts.entry((edge, kind)).or_default();
            *count += 1;
            let placeholder = format!("[{kind}:{count}{}]", escaping(id));
            self.alias(id, &placeholder);
        }
    }

    pub(crate) fn finish(self) -> Masks {
        let (texts, placeholders): (Vec<_>, _) = self.placeholders.into_iter().unzip();
        let mut known = AhoCorasick::builder();
        known.kind(Some(aho_corasick::AhoCorasickKind::ContiguousNFA));
        Masks {
            now_seconds: self.now_seconds,
            known: known
                .match_kind(MatchKind::LeftmostLongest)
                .build(texts)
                .ok(),
            placeholders,
        }
    }
}

/// An id is opaque, but clients put it into paths and queries as it is.
fn escaping(id: &str) -> &'static str {
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-._~:".contains(&it);
    match id.bytes().all(is_plain) {
        true => "",
        false => ", which a URL must escape",
    }
}

pub(crate) fn is_a_masked_number(text: &str) -> bool {
    let inside = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let unit = inside.map(|it| it.trim_end_matches(FRACTION));
    unit.is_some_and(|unit| unit == "number" || UNITS.iter().any(|(name, _)| *name == unit))
}

fn rows(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Masks {
    pub(crate) fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(rows) => rows.iter_mut().for_each(|row| self.value(row)),
            Value::Object(object) => {
                if object
                    .keys()
                    .any(|key| key.bytes().any(|it| it.is_ascii_digit()))
                {
                    let members = std::mem::take(object).into_iter();
                    *object = members.map(|(key, it)| (self.text(&key), it)).collect();
                }
                for (key, value) in object {
                    // The same policy has the same hash in every run, and auditors search by it.
                    if key != "policy_hash" {
                        self.value(value);
                    }
                }
            }
            Value::Number(number) => {
                if let Some(unit) = number.as_f64().and_then(|it| self.unit_of(it)) {
                    let fraction = if number.is_f64() { FRACTION } else { "" };
                    *value = format!("[{unit}{fraction}]").into();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub(crate) fn text(&self, text: &str) -> String {
        static RANDOM: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?x-u)
                (?<date> [0-9]{4}-[0-9]{2}-[0-9]{2}[T\ ][0-9]{2}:[0-9]{2}:[0-9]{2} ) (?:\.[0-9]+)?
                | (?<uuid> [0-9a-fA-F]{7,8} (?:-[0-9a-fA-F]{4}){3} -[0-9a-fA-F]{11,12} )
                | (?<jwt> eyJ[\w-]+\.[\w-]+\.[\w-]* )
                | (?<port> 127\.0\.0\.1:[0-9]{5} )
                | [0-9a-fA-F]{10,}";
            Regex::new(pattern).expect("the pattern is valid")
        });
        if text.len() < SHORTEST_ID {
            return text.to_owned();
        }
        let text = match &self.known {
            Some(known) => &known.replace_all(text, &self.placeholders),
            None => text,
        };
        if !RANDOM.is_match(text) {
            return text.to_owned();
        }
        let placeholder = |found: &Captures| {
            let named = [
                ("date", "[date and time]"),
                ("uuid", "[uuid]"),
                ("jwt", "[a JWT]"),
                ("port", "127.0.0.1:[port]"),
            ];
            match named.iter().find(|(name, _)| found.name(name).is_some()) {
                Some((_, placeholder)) => (*placeholder).to_owned(),
                None => self.digits(&found[0]),
            }
        };
        RANDOM.replace_all(text, placeholder).into_owned()
    }

    fn digits(&self, run: &str) -> String {
        let number = run.parse::<u64>().ok();
        match number.and_then(|it| self.unit_of(it as f64)) {
            Some(unit) => format!("[{unit}, as text]"),
            // Sixteen hex digits may all be decimal by chance.
            None if number.is_some() && run.len() != 16 => run.to_owned(),
            None if run.bytes().any(|it| it.is_ascii_uppercase()) => format!("[HEX:{}]", run.len()),
            None => format!("[hex:{}]", run.len()),
        }
    }

    fn unit_of(&self, number: f64) -> Option<&'static str> {
        let fits =
            |(_, scale): &&(_, f64)| (number / scale - self.now_seconds).abs() < SECONDS_AROUND_NOW;
        UNITS.iter().find(fits).map(|(unit, _)| *unit)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOW: u64 = 1_798_219_630_322;

    fn masked(mut body: Value) -> Value {
        let (mut masker, edge) = (Masker::new(NOW), ([127, 0, 0, 1], 1).into());
        masker.learn_session(edge, "Zk3_q9xWm");
        masker.learn(edge, &body);
        masker.finish().value(&mut body);
        body
    }

    #[test]
    fn a_time_keeps_its_unit_and_its_type() {
        assert_eq!(
            masked(json!([
                NOW,
                NOW / 1000,
                NOW as f64 / 1e3,
                NOW.to_string(),
                900_000,
                u64::MAX
            ])),
            json!([
                "[millis]",
                "[seconds]",
                "[seconds, with a fraction]",
                "[millis, as text]",
                900_000,
                u64::MAX
            ])
        );
    }

    #[test]
    fn an_id_of_any_form_is_masked_wherever_it_stands() {
        let body = json!({
            "capabilities": [{"id": "grant_OpaqueText"}, {"id": "with/a+slash"}],
            "message": "grant_OpaqueText of Zk3_q9xWm is revoked",
            "other": ["ab".repeat(32), "AB".repeat(32), "r-01a2aed5-8300-70c1-967d-a02f656520e2"],
        });
        assert_eq!(
            masked(body),
            json!({
                "capabilities": [{"id": "[capability]"}, {"id": "[capability, which a URL must escape]"}],
                "message": "[capability] of [session:1] is revoked",
                "other": ["[hex:64]", "[HEX:64]", "r-[uuid]"],
            })
        );
    }
}
