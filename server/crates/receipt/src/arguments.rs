//! What a receipt keeps of a call's arguments: every small, harmless value. Each other value is
//! replaced by its size and a keyed hash, which shows equal values and cannot be guessed from.

use std::fmt;
use std::sync::{Arc, LazyLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::canonical::{canonical_text, rounds_a_number, sha256};
use chio_types::jsonrpc::RESERVED_KEY;
use chio_types::keys::{HashKey, SecretKey};
use chio_types::secret_names::names_a_secret;

const MAX_KEPT_BYTES: usize = 64 << 10;
/// About the size of a replacement: with less room than this for each member, the container is replaced whole.
const SMALLEST_SHARE: usize = 128;
/// Each level of a large value is read once more, so only the outer ones are taken apart.
const MAX_SPLIT_DEPTH: usize = 6;
const MAX_LISTED: usize = 64;
const MAX_POINTER_BYTES: usize = 256;
/// A reason is cut to this, since a client or a child can choose its text.
const MAX_REASON_BYTES: usize = 4096;
const SECRET: &str = "[secret]";

/// Whether a text holds something that the policy or the edge knows to be a secret.
pub type IsSecret = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// A password in a URL, a credential in a query or a variable, or the value of an HTTP header.
static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = r#"://[^/\s:]*:[^/\s]+@|(?i:token|secret|passw(?:or)?d|api[_-]?key)=[^\s&"'$<{]{6}|(?i:authorization):\s*\w+ \S{6}"#;
    let built = RegexBuilder::new(shapes).unicode(false).build();
    built.expect("the shapes are valid")
});

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Action {
    parameter_hash: String,
    /// Already canonical.
    pub parameters: Box<RawValue>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    Secret,
    TooLarge,
    /// It has no canonical form, or could not be read back.
    Unreadable,
    /// Only in the pending calls of format 1.
    ReservedKey,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Replacement {
    /// A JSON pointer into `parameters`.
    at: String,
    cause: Cause,
    /// Where a replaced URL led, which an auditor needs and which is rarely the secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
}

pub struct KeptArguments {
    pub(super) action: Action,
    pub(super) replaced: Vec<Replacement>,
    pub(super) numbers_rounded: bool,
}

/// The arguments as a receipt would keep them, but under a key that is then forgotten.
pub fn without_secrets(arguments: &RawValue, is_secret: IsSecret) -> Box<RawValue> {
    let mut redactor = Redactor::new(is_secret, SecretKey::generate().hash_key());
    redactor.arguments(Some(arguments)).action.parameters
}

/// Keeps secrets out of one receipt. A secret found in the arguments is also left out of the reason.
pub struct Redactor {
    is_secret: IsSecret,
    key: HashKey,
    found: Vec<String>,
    replaced: Vec<Replacement>,
}

impl Redactor {
    pub fn new(is_secret: IsSecret, key: HashKey) -> Self {
        Self {
            is_secret,
            key,
            found: Vec::new(),
            replaced: Vec::new(),
        }
    }

    pub fn arguments(&mut self, arguments: Option<&RawValue>) -> KeptArguments {
        let given = arguments.map(RawValue::get).filter(|json| *json != "null");
        let given = given.unwrap_or("{}");
        let kept = match canonical_text(given) {
            Ok(json) => self.keep(&json, MAX_KEPT_BYTES, "", false),
            Err(_) => self.replace(given, "", Cause::Unreadable),
        };
        let parameters = RawValue::from_string(kept).unwrap_or_else(|_| {
            let whole = self.replace(given, "", Cause::Unreadable);
            RawValue::from_string(whole).expect("a replacement is plain JSON")
        });
        let action = Action {
            parameter_hash: sha256(parameters.get()),
            parameters,
        };
        KeptArguments {
            action,
            replaced: std::mem::take(&mut self.replaced),
            numbers_rounded: rounds_a_number(given),
        }
    }

    /// A name or a reason, cut to length and without its secrets.
    pub fn text(&self, text: &str) -> String {
        // Cut in two steps, so that no secret escapes by lying across the cut.
        let mut text = text[..text.floor_char_boundary(2 * MAX_REASON_BYTES)].to_owned();
        for secret in &self.found {
            text = text.replace(secret, SECRET);
            text.truncate(text.floor_char_boundary(2 * MAX_REASON_BYTES));
        }
        if self.holds_secret(&text) {
            // What comes before the first colon is the edge's own wording.
            let (start, _) = text.split_once(": ").unwrap_or_default();
            text = match start.is_empty() || self.holds_secret(start) {
                true => SECRET.to_owned(),
                false => format!("{start}: {SECRET}"),
            };
        }
        text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
        text
    }

    /// As [`Self::text`], for an error that names settings: `API_KEY: is not set` only looks like a secret.
    pub(crate) fn clauses(&self, text: &str) -> String {
        let mut text = Vec::from_iter(text.split(": ").map(|it| self.text(it))).join(": ");
        text.truncate(text.floor_char_boundary(MAX_REASON_BYTES));
        text
    }

    fn host_in(&self, json: &str) -> Option<String> {
        let text: String =
            serde_json::from_str(Some(json).filter(|it| it.starts_with("\"http"))?).ok()?;
        let host = url::Url::parse(&text).ok()?.host_str()?.to_owned();
        // The parser folds the case, in which a secret would not be found.
        let is_as_written = text.contains(&host) && host.len() <= MAX_POINTER_BYTES;
        (is_as_written && !self.holds_secret(&host)).then_some(host)
    }

    fn holds_secret(&self, text: &str) -> bool {
        let may_match = text.len() >= 6 && text.contains([':', '=']);
        (self.is_secret)(text) || may_match && CREDENTIAL.is_match(text.as_bytes())
    }

    /// Reduces canonical JSON to about `room` bytes, without its secrets. `at` is its JSON pointer.
    fn keep(&mut self, json: &str, room: usize, at: &str, under_secret_name: bool) -> String {
        let kept = match json.as_bytes() {
            b"true" | b"false" | b"null" | b"\"\"" | b"{}" | b"[]" => return json.to_owned(),
            _ if under_secret_name && json.len() > room => Err(Cause::Secret),
            [b'{' | b'[', ..] if json.len() > room && at.matches('/').count() > MAX_SPLIT_DEPTH => {
                Err(Cause::TooLarge)
            }
            [b'{' | b'[', ..] => self.keep_container(json, room, at, under_secret_name),
            _ if json.len() > room => Err(Cause::TooLarge),
            [b'"', ..] => {
                let text: String = serde_json::from_str(json).unwrap_or_default();
                self.keep_scalar(json, text, under_secret_name)
            }
            _ if under_secret_name => self.keep_scalar(json, json.to_owned(), true),
            _ => Ok(json.to_owned()),
        };
        kept.unwrap_or_else(|cause| self.replace(json, at, cause))
    }

    fn keep_scalar(&mut self, json: &str, text: String, is_secret: bool) -> Result<String, Cause> {
        if !is_secret && !self.holds_secret(&text) {
            return Ok(json.to_owned());
        }
        if self.found.len() < MAX_LISTED && (4..=MAX_REASON_BYTES).contains(&text.len()) {
            self.found.push(text);
        }
        Err(Cause::Secret)
    }

    fn keep_container(
        &mut self,
        json: &str,
        room: usize,
        at: &str,
        under_secret_name: bool,
    ) -> Result<String, Cause> {
        let is_object = json.starts_with('{');
        let members =
            serde_json::Deserializer::from_str(json).deserialize_any(Members { limit: room / 2 });
        let members = members.map_err(|_| match json.len() > room {
            true => Cause::TooLarge,
            false => Cause::Unreadable,
        })?;
        let share = match json.len() > room {
            true => fair_share(&members, room).ok_or(Cause::TooLarge)?,
            false => room,
        };
        // As in `{"name": "Authorization", "value": …}`.
        let labels_a_secret = members.iter().any(|(key, value)| {
            matches!(key.as_deref(), Some("name" | "key")) && names_a_secret(value.get())
        });
        let (listed, mut kept) = (self.replaced.len(), Vec::with_capacity(members.len()));
        let mut reordered = false;
        for (index, (key, value)) in members.into_iter().enumerate() {
            let Some(mut key) = key else {
                let at = pointer(at, &index.to_string());
                kept.push(self.keep(value.get(), share, &at, under_secret_name));
                continue;
            };
            let is_secret =
                under_secret_name || names_a_secret(&key) || labels_a_secret && key == "value";
            if key.starts_with(RESERVED_KEY) || self.holds_secret(&key) {
                key = format!("hmac_sha256:{}", self.key.hash(&key));
                reordered = true;
            }
            let value = self.keep(value.get(), share, &pointer(at, &key), is_secret);
            kept.push(format!("{}:{value}", super::canonical(&key.into())));
        }
        let kept = match is_object {
            true => format!("{{{}}}", kept.join(",")),
            false => format!("[{}]", kept.join(",")),
        };
        if kept.len() > 2 * room {
            self.replaced.truncate(listed);
            return Err(Cause::TooLarge);
        }
        match reordered {
            true => canonical_text(&kept).map_err(|_| Cause::Unreadable),
            false => Ok(kept),
        }
    }

    fn replace(&mut self, json: &str, at: &str, cause: Cause) -> String {
        if self.replaced.len() < MAX_LISTED {
            let at = at.to_owned();
            // Under a name such as `token`, all of the value is the secret.
            let host = self
                .host_in(json)
                .filter(|_| !at.split('/').any(names_a_secret));
            self.replaced.push(Replacement { at, cause, host });
        }
        let (bytes, hash) = (json.len(), self.key.hash(json));
        format!(r#"{{"bytes":{bytes},"hmac_sha256":"{hash}"}}"#)
    }
}

/// An array's members have no key.
type Member<'a> = (Option<String>, &'a RawValue);

/// Reads the members of an object or an array, and gives up on more than could fit.
struct Members {
    limit: usize,
}

impl Members {
    fn collect<'a, E: Error>(
        self,
        next: impl FnMut() -> Option<Result<Member<'a>, E>>,
    ) -> Result<Vec<Member<'a>>, E> {
        let members: Vec<_> = std::iter::from_fn(next)
            .take(self.limit + 1)
            .collect::<Result<_, E>>()?;
        match members.len() > self.limit {
            true => Err(E::custom("too many members")),
            false => Ok(members),
        }
    }
}

impl<'a> Visitor<'a> for Members {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object or an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        self.collect(|| Some(items.next_element().transpose()?.map(|item| (None, item))))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let member = |(key, value)| (Some(key), value);
        self.collect(|| Some(map.next_entry().transpose()?.map(member)))
    }
}

/// The largest size that a member may keep, if the small ones stay whole and all are to fit.
fn fair_share(members: &[Member<'_>], room: usize) -> Option<usize> {
    let keys = members.iter().filter_map(|(key, _)| key.as_ref());
    let overhead = keys.map(|key| key.len() + 3).sum::<usize>() + members.len() + 1;
    let mut room = room.checked_sub(overhead)?;
    let mut sizes = Vec::from_iter(members.iter().map(|(_, value)| value.get().len()));
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index);
        if *size > share {
            return (share >= SMALLEST_SHARE).then_some(share);
        }
        room -= size;
    }
    sizes.last().copied()
}

fn pointer(parent: &str, key: &str) -> String {
    let key = &key[..key.floor_char_boundary(MAX_POINTER_BYTES.saturating_sub(parent.len()))];
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}
