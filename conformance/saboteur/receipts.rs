//! Signs a changed receipt again, so that only the intended thing is wrong with it.
//!
//! serde_json's compact, sorted form is canonical for what the suite's calls hold.

use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::json::Edit;

pub fn hash(value: &Value) -> String {
    hex::encode(Sha256::digest(value.to_string()))
}

pub fn sign_tool_receipt(receipt: &mut Value) {
    sign_tool_receipt_with_id(receipt, hash);
}

pub fn sign_tool_receipt_with_id(receipt: &mut Value, id_of: impl Fn(&Value) -> String) {
    let key = take_over(receipt);
    receipt.remove("/id");
    let id = id_of(receipt);
    receipt["signature"] = signature(&key, &json!({"id": id, "body": receipt}));
    receipt["id"] = id.into();
}

pub fn sign_child_receipt(receipt: &mut Value) {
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
    hex::encode(key.sign(signed.to_string().as_bytes()).to_bytes()).into()
}
