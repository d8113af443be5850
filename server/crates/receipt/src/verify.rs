//! Checking one receipt, from the JSON as it was received, so that unknown fields stay signed.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::canonical::{as_declared, canonical_text, sha256};
use super::members::Members;
use super::signed::{Link, Signed, signed_text};
use super::statement::{Checkpoint, OPERATOR_ACTION};
use super::tool::MEDIATED_READ;
use super::{Facet, Kind};
use chio_types::clock::UnixSeconds;
use chio_types::ids::ReceiptId;
use chio_types::keys::PublicKey;

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error("it cannot be read as JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("its `{0}` is missing or malformed")]
    Field(&'static str),
    #[error("its algorithm is not Ed25519")]
    Algorithm,
    #[error("its id is not the hash of its content")]
    Id,
    #[error("its parameter_hash is not the hash of its parameters")]
    Parameters,
    #[error("its signature does not verify")]
    Signature,
}

/// What a receipt or a checkpoint says of its place, before anything is verified.
#[derive(Deserialize)]
pub struct Claims {
    pub id: ReceiptId,
    pub kernel_key: PublicKey,
    metadata: Option<Metadata>,
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Deserialize)]
struct Metadata {
    chain: Option<Link>,
}

impl Claims {
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn link(&self) -> Option<&Link> {
        self.metadata.as_ref()?.chain.as_ref()
    }
}

/// Checks a receipt against the key inside it. The caller must decide whether to trust that key.
pub fn verify(text: &str) -> Result<Signed, VerifyError> {
    let written = serde_json::from_str::<&RawValue>(text)?.get();
    let text = canonical_text(written)?;
    let mut receipt = Members::of(written);
    let kind = match receipt.read::<String>("receipt_kind").as_deref() {
        _ if receipt.get("operation_kind").is_some() => Kind::Child,
        Some(MEDIATED_READ) => Kind::Read,
        Some(OPERATOR_ACTION) => Kind::Operator,
        _ => Kind::Tool,
    };
    // From the text as it was written, where `1.0` is no integer.
    let metadata = receipt.within("metadata");
    let facet = |facet: &Facet| match place(kind, *facet) {
        (None, name) => receipt.read(name),
        (Some("metadata"), name) => metadata.read(name),
        (Some(object), name) => receipt.within(object).read(name),
    };
    let facets = kind.facets().iter().map(facet);
    let signed = Signed {
        kind,
        id: field(&receipt, "id")?,
        timestamp: UnixSeconds(field(&receipt, "timestamp")?),
        signer: field(&receipt, "kernel_key")?,
        chain_number: metadata.within("chain").read("number"),
        facets: facets.map(Option::unwrap_or_default).collect(),
        text: String::new(),
    };
    if text != written {
        // Sorting can move `serde_json`'s reserved key to the front, and a list could not then hold the receipt.
        receipt = Members::of(serde_json::from_str::<&RawValue>(&text)?.get());
    }
    check_signature(receipt, &signed)?;
    Ok(Signed { text, ..signed })
}

/// `receipt` is in canonical form.
fn check_signature(mut receipt: Members<'_>, signed: &Signed) -> Result<(), VerifyError> {
    let signature: String = field(&receipt, "signature")?;
    if receipt
        .get("algorithm")
        .is_some_and(|it| it != r#""ed25519""#)
    {
        return Err(VerifyError::Algorithm);
    }
    receipt.remove("signature");
    receipt.remove("algorithm");
    let message = match signed.kind {
        Kind::Child => as_declared(&receipt),
        _ => message_with_id(receipt, signed.id.as_str())?,
    };
    match signed.signer.verifies(&message, &signature) {
        true => Ok(()),
        false => Err(VerifyError::Signature),
    }
}

fn message_with_id(mut receipt: Members<'_>, id: &str) -> Result<String, VerifyError> {
    receipt.remove("id");
    let body = as_declared(&receipt);
    if sha256(&body) != id {
        return Err(VerifyError::Id);
    }
    let action = receipt.within("action");
    let parameters = action.get("parameters").unwrap_or("null");
    if receipt.get("checkpoint").is_none()
        && action.read("parameter_hash") != Some(sha256(parameters))
    {
        return Err(VerifyError::Parameters);
    }
    Ok(signed_text(id, &body))
}

fn field<'a, T: Deserialize<'a>>(
    receipt: &Members<'a>,
    name: &'static str,
) -> Result<T, VerifyError> {
    receipt.read(name).ok_or(VerifyError::Field(name))
}

/// The object that holds a facet, unless that is the receipt itself, and its key there.
fn place(kind: Kind, facet: Facet) -> (Option<&'static str>, &'static str) {
    match facet {
        Facet::Principal if kind == Kind::Operator => (Some("operator"), "name"),
        Facet::TerminalState if kind == Kind::Operator => (Some("outcome"), "state"),
        Facet::OperationKind if kind == Kind::Operator => (None, "operation"),
        Facet::RequestId => (None, "request_id"),
        Facet::ParentRequestId => (None, "parent_request_id"),
        Facet::CapabilityId => (None, "capability_id"),
        Facet::SessionId if kind == Kind::Child => (None, "session_id"),
        Facet::SessionId => (Some("metadata"), "session_id"),
        Facet::Principal => (Some("metadata"), "principal"),
        Facet::ToolName => (None, "tool_name"),
        Facet::Decision => (Some("decision"), "verdict"),
        Facet::TerminalState => (Some("terminal_state"), "state"),
        Facet::OperationKind => (None, "operation_kind"),
        Facet::ToolServer => (None, "tool_server"),
    }
}
