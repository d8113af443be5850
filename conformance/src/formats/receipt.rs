//! Verifies a receipt from its JSON, as it was received.

use ed25519_dalek::{Signature, VerifyingKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("its id is {given}, and the hash of its body is {hash}")]
    Id { given: Value, hash: String },
    #[error("its parameter_hash is {given}, and the hash of its parameters is {hash}")]
    ParameterHash { given: Value, hash: String },
    #[error("its kernel_key {0} is not an Ed25519 key in hex")]
    Key(Value),
    #[error("its signature {given} does not verify under its kernel_key {key}")]
    Signature { given: Value, key: Value },
}

pub(crate) fn verify_tool(receipt: &Value) -> Result<(), Flaw> {
    let action = &receipt["action"];
    if let Some((given, hash)) = mismatch(&action["parameter_hash"], &action["parameters"]) {
        return Err(Flaw::ParameterHash { given, hash });
    }
    let body = without(receipt, &["id", "signature", "algorithm"]);
    if let Some((given, hash)) = mismatch(&receipt["id"], &body) {
        return Err(Flaw::Id { given, hash });
    }
    verify_signature(receipt, &json!({"id": receipt["id"], "body": body}))
}

pub(crate) fn verify_child(receipt: &Value) -> Result<(), Flaw> {
    verify_signature(receipt, &without(receipt, &["signature", "algorithm"]))
}

fn verify_signature(receipt: &Value, signed: &Value) -> Result<(), Flaw> {
    let key = bytes(&receipt["kernel_key"]).and_then(|key| VerifyingKey::from_bytes(&key).ok());
    let signature = bytes(&receipt["signature"]).map(|bytes| Signature::from_bytes(&bytes));
    let key = key.ok_or_else(|| Flaw::Key(receipt["kernel_key"].clone()))?;
    let verifies = |it: &Signature| key.verify_strict(canonical(signed).as_bytes(), it).is_ok();
    signature
        .filter(verifies)
        .map(drop)
        .ok_or_else(|| Flaw::Signature {
            given: receipt["signature"].clone(),
            key: receipt["kernel_key"].clone(),
        })
}

/// The given hash and the true one, if they differ.
fn mismatch(given: &Value, hashed: &Value) -> Option<(Value, String)> {
    let hash = hash(hashed);
    (*given != hash).then(|| (given.clone(), hash))
}

fn bytes<const N: usize>(hex: &Value) -> Option<[u8; N]> {
    hex::decode(hex.as_str()?).ok()?.try_into().ok()
}

fn without(receipt: &Value, keys: &[&str]) -> Value {
    let entries = receipt.as_object().into_iter().flatten();
    let kept = entries.filter(|(key, _)| !keys.contains(&key.as_str()));
    kept.map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

pub(crate) fn hash(value: &Value) -> String {
    hex::encode(Sha256::digest(canonical(value)))
}

/// RFC 8785, but that U+007F to U+009F are escaped and 64-bit integers keep all their digits.
pub(crate) fn canonical(value: &Value) -> String {
    match value {
        Value::Number(number) => match number.as_f64() {
            Some(float) if number.is_f64() => ryu_js::Buffer::new().format(float).to_owned(),
            _ => number.to_string(),
        },
        Value::String(_) => {
            let escape = |character| match character {
                '\u{7f}'..='\u{9f}' => format!("\\u{:04x}", u32::from(character)),
                _ => character.to_string(),
            };
            value.to_string().chars().map(escape).collect()
        }
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(canonical).collect::<Vec<_>>().join(",")
        ),
        Value::Object(object) => {
            let mut entries: Vec<_> = object.iter().collect();
            entries.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
            let entry = |(key, value): (&String, &Value)| {
                format!("{}:{}", canonical(&json!(key)), canonical(value))
            };
            format!(
                "{{{}}}",
                entries.into_iter().map(entry).collect::<Vec<_>>().join(",")
            )
        }
        Value::Null | Value::Bool(_) => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Receipts that Chio 0.1.2 signed.
    fn recorded() -> Vec<Value> {
        serde_json::from_str(include_str!("../../../fixtures/chio-0.1.2/receipts.json")).unwrap()
    }

    fn verify(receipt: &Value) -> Result<(), Flaw> {
        if receipt["decision"].is_object() {
            verify_tool(receipt)
        } else {
            verify_child(receipt)
        }
    }

    #[test]
    fn recorded_receipts_verify_until_any_field_changes() {
        for receipt in recorded() {
            assert_eq!(verify(&receipt), Ok(()), "{receipt}");
            for key in receipt.as_object().unwrap().keys() {
                let mut changed = receipt.clone();
                changed[key] = json!({"changed": true});
                assert!(verify(&changed).is_err(), "{key}");
            }
        }
    }
}
