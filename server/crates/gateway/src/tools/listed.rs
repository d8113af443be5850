//! A tool as its server lists it: the hash that identifies its definition, and the text that is kept.

use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};

use chio_policy::Policy;
use chio_receipt::{canonical, parse};
use chio_types::api::tools::{Definition, DefinitionHash};
use chio_types::jsonrpc::{Json, Object};
use chio_types::masking::{Places, merged, replaced_in_text};
use chio_types::own_secrets::OwnSecrets;

const MAX_NAME_BYTES: usize = 256;
/// The hash covers the rest too.
const MAX_TEXT_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub(super) struct Listed {
    pub name: String,
    pub hash: DefinitionHash,
    pub json: Json,
}

impl Listed {
    /// `None` for an item with no name, which no client is shown.
    ///
    /// The hash leaves out the edge's own secrets, which no client sees, so a caller's own key in a
    /// description is no change. It covers all else, since some policy may let a client see it.
    pub(super) fn new(json: Json, own: &OwnSecrets) -> Option<Self> {
        let name = Object::from_json(&json)?.text("name")?;
        let text = masked_text(&json, &|text| own.places_in(text.as_bytes()).collect());
        let hash = DefinitionHash(hex::encode(Sha256::digest(text)));
        Some(Self { name, hash, json })
    }

    /// Masked only as far as it is for every client: an operator must see all that any client may get.
    pub(super) fn into_definition(self, own: &OwnSecrets, policies: &[Arc<Policy>]) -> Definition {
        let mut views = policies
            .iter()
            .map(|it| it.mask_secrets(&self.json, own).map(|it| it.json));
        let first = views.next().flatten();
        let common =
            first.filter(|first| views.all(|it| it.is_some_and(|it| it.get() == first.get())));
        let json = common.unwrap_or(self.json);
        let mut text = masked_text(&json, &|text| own.places_in(text.as_bytes()).collect());
        let kept = text.floor_char_boundary(MAX_TEXT_BYTES);
        if kept < text.len() {
            text = format!(
                "{}\n[{} more bytes are not kept]",
                &text[..kept],
                text.len() - kept
            );
        }
        Definition {
            hash: self.hash,
            text,
            tool: stored_name(&self.name, own),
        }
    }
}

pub(super) fn stored_name(name: &str, own: &OwnSecrets) -> String {
    let mut name = masked(name, &|text| own.places_in(text.as_bytes()).collect());
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    name
}

type FindSecrets<'a> = &'a dyn Fn(&str) -> Places;

/// Canonical JSON. What has no such form, as with a repeated key, is taken as it was written.
fn masked_text(json: &Json, find: FindSecrets<'_>) -> String {
    match parse(json) {
        Ok(value) => canonical(&masked_value(value, find)),
        Err(_) => masked(json.get(), find),
    }
}

fn masked_value(value: Value, find: FindSecrets<'_>) -> Value {
    match value {
        Value::String(text) => masked(&text, find).into(),
        Value::Array(items) => items.into_iter().map(|it| masked_value(it, find)).collect(),
        Value::Object(members) => (members.into_iter())
            .map(|(key, value)| (masked(&key, find), masked_value(value, find)))
            .collect(),
        scalar => scalar,
    }
}

fn masked(text: &str, find: FindSecrets<'_>) -> String {
    replaced_in_text(text, &merged(find(text)))
}
