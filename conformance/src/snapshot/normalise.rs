//! Replaces what differs from run to run, and only where it has the right shape. A value of
//! another shape stays as it is, and so fails the comparison.
//!
//! | Placeholder | Stands for |
//! | --- | --- |
//! | `[key:N]`, `[subject:N]` | 64 lower-case hex digits; the same number is the same key |
//! | `[session:N]`, `[capability:N]` | An id; the same number is the same id |
//! | `[seconds]`, `[millis]` | A Unix time in that unit |
//! | `[hex:64]`, `[hex:128]` | That many lower-case hex digits |
//! | `[text]`, `[count]` | Any string that is not empty; any whole number |
//! | `[any]` | Whatever an implementation chooses, the key's absence included |
//!
//! Nothing that is free may decide which value is numbered first. So keys are visited in sorted
//! order, lists whose order is free are sorted, and keys that the snapshot lacks are left to the end.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub(crate) const ANY: &str = "[any]";

#[derive(Clone, Default)]
pub(crate) struct Normaliser {
    /// Each known text with its placeholder, in the order in which they were met.
    known: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
enum Rule {
    Key(&'static str),
    Id(&'static str),
    Hex(usize),
    Seconds,
    Millis,
    Text,
    Count,
}

fn rule_for(parent: &str, key: &str) -> Option<Rule> {
    Some(match (parent, key) {
        ("filters" | "parameters", _) => return None,
        ("sharedHostedOwnerStats", _) => Rule::Count,
        (_, "publicKey" | "issuerPublicKey" | "trustedPublicKeys") => Rule::Key("key"),
        (_, "subjectPublicKey") => Rule::Key("subject"),
        ("enterpriseIdentity", "subjectKey") => Rule::Text,
        (_, "sessionId") => Rule::Id("session"),
        (_, "capabilityId" | "capability_id") | ("capabilities", "id") => Rule::Id("capability"),
        (_, "rotatedAt" | "revokedAt" | "updatedAt") | ("receipts", "timestamp") => Rule::Seconds,
        ("lifecycle", "createdAt" | "lastSeenAt" | "idleExpiresAt" | "drainDeadlineAt") => {
            Rule::Millis
        }
        ("receipts", "id" | "session_id" | "request_id" | "parent_request_id") => Rule::Text,
        ("receipts", "content_hash" | "outcome_hash" | "policy_hash" | "kernel_key")
        | ("action", "parameter_hash") => Rule::Hex(64),
        ("receipts", "signature") => Rule::Hex(128),
        _ => return None,
    })
}

/// The keys of this object that an implementation may fill as it likes, or leave out.
fn free_keys(name: &str, object: &Map<String, Value>) -> &'static [&'static str] {
    match name {
        "server" => &["serverVersion"],
        "lifecycle" => &["protocolVersion"],
        "receipts" if object.contains_key("decision") => &["metadata", "evidence"],
        "receipts" => &["metadata"],
        "decision"
            if object
                .get("verdict")
                .is_some_and(|verdict| verdict != "allow") =>
        {
            &["guard", "reason"]
        }
        _ => &[],
    }
}

/// A tombstone may keep the stream flags that its session had when it ended.
fn free_tombstone_flags(session: &mut Map<String, Value>) {
    let state = session
        .get("lifecycle")
        .and_then(|lifecycle| lifecycle["state"].as_str());
    if matches!(state, Some("deleted" | "expired" | "closed"))
        && let Some(Value::Object(ownership)) = session.get_mut("ownership")
    {
        for flag in [
            "requestStreamActive",
            "notificationStreamAttached",
            "notificationDelivery",
        ] {
            ownership.insert(flag.to_owned(), ANY.into());
        }
    }
}

/// Drops each key that none of `models` has at that place. Any row may stand for any other.
fn keep_common_keys(value: &mut Value, models: &[&Value]) {
    match value {
        Value::Array(rows) => {
            let models: Vec<_> = models
                .iter()
                .filter_map(|it| it.as_array())
                .flatten()
                .collect();
            rows.iter_mut()
                .for_each(|row| keep_common_keys(row, &models));
        }
        Value::Object(object) => object.retain(|key, value| {
            let models: Vec<_> = models.iter().filter_map(|it| it.get(key)).collect();
            keep_common_keys(value, &models);
            !models.is_empty()
        }),
        _ => {}
    }
}

impl Normaliser {
    pub(crate) fn for_mcp_token(token: &str) -> Self {
        let fingerprint = hex::encode(Sha256::digest(token));
        let mut normaliser = Self::default();
        normaliser.alias(&fingerprint, "[sha256 of the MCP token]");
        normaliser.alias(&fingerprint[..16], "[its first 16 digits]");
        normaliser
    }

    /// Writes `placeholder` wherever `text` appears in a string.
    pub(crate) fn alias(&mut self, text: &str, placeholder: &str) {
        self.known.push((text.to_owned(), placeholder.to_owned()));
    }

    pub(crate) fn name_session(&mut self, id: &str) {
        self.numbered("session", id);
    }

    /// Numbers those that are new, and sorts all by their numbers.
    pub(crate) fn name_capabilities(&mut self, ids: &mut [String]) {
        for id in ids.iter() {
            self.numbered("capability", id);
        }
        ids.sort_by_key(|id| self.place_of(&id.as_str().into()));
    }

    /// What is not known yet comes last.
    fn place_of(&self, value: &Value) -> usize {
        let place = self.known.iter().position(|(known, _)| value == known);
        place.unwrap_or(usize::MAX)
    }

    pub(crate) fn forget_sessions(&mut self) {
        self.known
            .retain(|(_, placeholder)| !placeholder.starts_with("[session:"));
    }

    pub(crate) fn replace_known(&self, text: &str) -> String {
        // An id as short as `1` would also be found in text that has nothing to do with it.
        let applies = |known: &str| known.len() >= 8 || known == text;
        let known = self.known.iter().filter(|(known, _)| applies(known));
        known.fold(text.to_owned(), |text, (known, placeholder)| {
            text.replace(known, placeholder)
        })
    }

    pub(crate) fn normalise(&mut self, mut body: Value) -> Value {
        self.visit("", None, &mut body);
        body
    }

    /// The same, but that only the keys which `snapshot` has too give out lasting numbers.
    pub(crate) fn normalise_beside(&mut self, body: Value, snapshot: &Value) -> Value {
        let mut common = body.clone();
        keep_common_keys(&mut common, &[snapshot]);
        self.normalise(common);
        self.clone().normalise(body)
    }

    /// Puts a list whose order is free into the order of what is already known of its rows.
    fn sort_if_free(&self, key: &str, rows: &mut [Value]) {
        match key {
            "activeSessions" | "terminalSessions" => {
                rows.sort_by_key(|row| self.place_of(&row["sessionId"]))
            }
            "trustedPublicKeys" => rows.sort_by_key(|key| self.place_of(key)),
            "capabilities" | "revocations" | "usages" => rows.sort_by_key(|row| {
                let id = row.get("capabilityId").unwrap_or(&row["id"]);
                (
                    self.place_of(id),
                    row["grantIndex"].as_u64(),
                    row["revoked"].as_bool(),
                )
            }),
            "terminalStates" | "scopes" | "groups" | "roles" => rows.sort_by_key(Value::to_string),
            _ => {}
        }
    }

    /// The elements of an array go by the array's own key and rule.
    // Do not hand `key` down as a `parent` argument: the optimiser of Rust 1.95 takes an argument
    // that moves to an earlier place in a recursive call for the constant of the first call.
    fn visit(&mut self, key: &str, rule: Option<Rule>, value: &mut Value) {
        match value {
            Value::Array(rows) => {
                self.sort_if_free(key, rows);
                rows.iter_mut().for_each(|row| self.visit(key, rule, row));
            }
            Value::Object(object) => {
                for free in free_keys(key, object) {
                    object.insert((*free).to_owned(), ANY.into());
                }
                free_tombstone_flags(object);
                object.sort_keys();
                for (inner, value) in object {
                    self.visit(inner, rule_for(key, inner), value);
                }
            }
            _ => {
                let placeholder = rule.and_then(|rule| self.apply(rule, value));
                if let Some(text) =
                    placeholder.or_else(|| Some(self.replace_known(value.as_str()?)))
                {
                    *value = text.into();
                }
            }
        }
    }

    fn apply(&mut self, rule: Rule, value: &Value) -> Option<String> {
        let text = value.as_str().filter(|text| !text.is_empty());
        let hex = |digits: usize| {
            let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            text.filter(|text| text.len() == digits && text.bytes().all(is_digit))
        };
        let has_digits = |digits: u32| {
            value
                .as_u64()
                .filter(|n| n.checked_ilog10() == Some(digits - 1))
        };
        match rule {
            Rule::Key(kind) => hex(64).map(|key| self.numbered(kind, key)),
            Rule::Id(kind) => text.map(|id| self.numbered(kind, id)),
            Rule::Hex(digits) => hex(digits).map(|_| format!("[hex:{digits}]")),
            Rule::Seconds => has_digits(10).map(|_| "[seconds]".to_owned()),
            Rule::Millis => has_digits(13).map(|_| "[millis]".to_owned()),
            Rule::Text => text.map(|_| "[text]".to_owned()),
            Rule::Count => value.as_u64().map(|_| "[count]".to_owned()),
        }
    }

    fn numbered(&mut self, kind: &str, text: &str) -> String {
        if let Some((_, placeholder)) = self.known.iter().find(|(known, _)| known == text) {
            return placeholder.clone();
        }
        let prefix = format!("[{kind}:");
        let earlier = self
            .known
            .iter()
            .filter(|(_, each)| each.starts_with(&prefix))
            .count();
        let placeholder = format!("{prefix}{}]", earlier + 1);
        self.alias(text, &placeholder);
        placeholder
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_keeps_its_number_from_body_to_body() {
        let (old, new) = ("a".repeat(64), "b".repeat(64));
        let mut normaliser = Normaliser::default();
        normaliser.normalise(json!({"issuerPublicKey": old}));
        assert_eq!(
            normaliser.normalise(json!({"publicKey": new, "trustedPublicKeys": [old, new]})),
            json!({"publicKey": "[key:2]", "trustedPublicKeys": ["[key:1]", "[key:2]"]})
        );
    }

    #[test]
    fn a_value_of_the_wrong_shape_is_left_to_fail() {
        let wrong = json!({
            "publicKey": "A".repeat(64), "subjectPublicKey": "a".repeat(63), "sessionId": "",
            "rotatedAt": 1_798_219_630_322_u64, "revokedAt": "1798219630", "capabilityId": 7,
        });
        assert_eq!(Normaliser::default().normalise(wrong.clone()), wrong);
    }

    #[test]
    fn sessions_are_listed_in_the_order_of_opening() {
        let mut normaliser = Normaliser::default();
        normaliser.name_session("z");
        normaliser.name_session("a");
        assert_eq!(
            normaliser
                .normalise(json!({"activeSessions": [{"sessionId": "a"}, {"sessionId": "z"}]})),
            json!({"activeSessions": [{"sessionId": "[session:1]"}, {"sessionId": "[session:2]"}]})
        );
    }

    #[test]
    fn no_free_order_and_no_further_key_changes_a_number() {
        let [old, new, other] = ["a", "b", "c"].map(|digit| digit.repeat(64));
        let rows = [
            json!({"capabilityId": "x", "revoked": true}),
            json!({"capabilityId": "y", "revoked": false}),
        ];
        let snapshot = Normaliser::default().normalise(
            json!({"capabilities": rows, "publicKey": new, "trustedPublicKeys": [old, new]}),
        );

        let mut body = Normaliser::default().normalise_beside(
            json!({
                "capabilities": [rows[1], rows[0]], "publicKey": new, "trustedPublicKeys": [new, old],
                "another": {"publicKey": other, "capabilityId": "z"},
            }),
            &snapshot,
        );
        body.as_object_mut().unwrap().remove("another").unwrap();
        assert_eq!(body, snapshot);
    }

    #[test]
    fn only_a_tombstone_has_free_stream_flags() {
        let flag = |state: &str| {
            let session =
                json!({"lifecycle": {"state": state}, "ownership": {"requestStreamActive": true}});
            Normaliser::default().normalise(session)["ownership"]["requestStreamActive"].take()
        };
        assert_eq!(flag("closed"), ANY);
        assert_eq!(flag("draining"), true);
    }
}
