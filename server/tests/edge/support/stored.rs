//! Reading an edge's files and checking its receipts, with none of the server's own code.

use std::path::Path;

use ed25519_dalek::{Signature, VerifyingKey};
use hex::FromHex;
use rusqlite::Connection;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The first column of each row.
pub(crate) fn query(file: &Path, sql: &str) -> Vec<String> {
    let connection = Connection::open(file).unwrap();
    let mut statement = connection.prepare(sql).unwrap();
    let rows = statement.query_map([], |row| row.get(0)).unwrap();
    rows.map(Result::unwrap).collect()
}

/// The `tool` or `child` receipts of a file, oldest first, once they are shown to be one chain
/// signed by one key. They must be ASCII without floats, so that plain sorted JSON is canonical.
pub(crate) fn chain(file: &Path, kind: &str) -> Vec<Value> {
    let texts = query(
        file,
        &format!("SELECT receipt FROM {kind}_receipts ORDER BY number"),
    );
    let receipts: Vec<Value> = texts.iter().map(|text| text.parse().unwrap()).collect();
    let mut previous = &Value::Null;
    for (number, receipt) in (1..).zip(&receipts) {
        assert_eq!(
            receipt["metadata"]["chain"],
            json!({"number": number, "previous": previous})
        );
        assert_eq!(receipt["kernel_key"], receipts[0]["kernel_key"]);
        assert_signed(receipt, kind);
        previous = &receipt["id"];
    }
    receipts
}

fn assert_signed(receipt: &Value, kind: &str) {
    let mut signed = receipt.clone();
    let mut take = |key| signed.as_object_mut().unwrap().remove(key).unwrap();
    let signature = FromHex::from_hex(take("signature").as_str().unwrap()).unwrap();
    if kind == "tool" {
        let id = take("id");
        assert_eq!(id, hex::encode(Sha256::digest(signed.to_string())));
        signed = json!({"id": id, "body": signed});
    }
    let key = FromHex::from_hex(receipt["kernel_key"].as_str().unwrap()).unwrap();
    let key = VerifyingKey::from_bytes(&key).unwrap();
    key.verify_strict(
        signed.to_string().as_bytes(),
        &Signature::from_bytes(&signature),
    )
    .unwrap();
}

pub(crate) fn verdicts(receipts: &[Value]) -> Vec<&str> {
    receipts
        .iter()
        .map(|receipt| receipt["decision"]["verdict"].as_str().unwrap())
        .collect()
}
