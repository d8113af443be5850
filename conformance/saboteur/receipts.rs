//! Signs a changed receipt again, so that only the intended thing is wrong with it.

use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::json::Edit;

pub(crate) fn hash(value: &Value) -> String {
    hex::encode(Sha256::digest(canonical(value)))
}

pub(crate) fn sign_tool_receipt(receipt: &mut Value) {
    sign_tool_receipt_with_id(receipt, hash);
}

pub(crate) fn sign_tool_receipt_with_id(receipt: &mut Value, id_of: impl Fn(&Value) -> String) {
    let key = take_over(receipt);
    receipt.remove("/id");
    let id = id_of(receipt);
    receipt["signature"] = signature(&key, &json!({"id": id, "body": receipt}));
    receipt["id"] = id.into();
}

pub(crate) fn sign_child_receipt(receipt: &mut Value) {
    let key = take_over(receipt);
    receipt["signature"] = signature(&key, receipt);
}

fn take_over(receipt: &mut Value) -> SigningKey {
    let key = SigningKey::from_bytes(&[7; 32]);
    receipt.remove("/signature");
    receipt["kernel_key"] = hex::encode(key.verifying_key()).into();
    key
}

fn signature(key: &SigningKey, signed: &Value) -> Value {
    hex::encode(key.sign(canonical(signed).as_bytes()).to_bytes()).into()
}

/// RFC 8785.
fn canonical(value: &Value) -> String {
    match value {
        Value::Array(list) => {
            let elements: Vec<_> = list.iter().map(canonical).collect();
            format!("[{}]", elements.join(","))
        }
        Value::Object(object) => {
            let mut members: Vec<_> = object.iter().collect();
            members.sort_by_key(|(key, _)| key.encode_utf16().collect::<Vec<_>>());
            let member = |(key, value)| format!("{}:{}", json!(key), canonical(value));
            let members: Vec<_> = members.into_iter().map(member).collect();
            format!("{{{}}}", members.join(","))
        }
        scalar => match scalar.as_f64() {
            Some(number) => ryu_js::Buffer::new().format(number).to_owned(),
            None => scalar.to_string(),
        },
    }
}
