//! The JSON-RPC envelope. Ids, params, results and errors stay as the bytes that were sent.

mod normal_form;
mod object;
mod strict;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde_json::value::RawValue;

pub use normal_form::normal_form;
pub use object::{AmbiguousKey, Json, Object, RESERVED_KEY, folded_key, json};
pub use strict::{nests_deeper_than, refuse_repeated_keys, unambiguous_value};

use crate::masking;

const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;
/// MCP's code for a missing resource, and the edge's for whatever it withholds.
pub const REFUSED: i32 = -32002;
pub const CANCELLED: i32 = -32800;
pub const HEADER_MISMATCH: i32 = -32020;
pub const MISSING_CAPABILITY: i32 = -32021;
pub const UNSUPPORTED_VERSION: i32 = -32022;
/// An error that asks the user to open a URL.
pub const ELICITATION_REQUIRED: i32 = -32042;
/// In place of `REFUSED` and `ELICITATION_REQUIRED`, which the sessionless era bans.
pub const SESSIONLESS_REFUSED: i32 = -31002;

#[derive(Debug)]
pub enum Message {
    Request(Request),
    Notification(Notification),
    Response(Response),
}

#[derive(Debug)]
pub struct Request {
    pub id: Json,
    pub method: String,
    pub params: Option<Json>,
}

#[derive(Debug)]
pub struct Notification {
    pub method: String,
    pub params: Option<Json>,
}

impl Notification {
    /// Empty unless the params are an object.
    pub fn fields(&self) -> Object {
        let params = self.params.as_deref().and_then(Object::from_json);
        params.unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct Response {
    pub id: Json,
    pub outcome: Outcome,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Result(Json),
    Error(Json),
}

#[derive(Debug, thiserror::Error)]
pub enum EnvelopeError {
    #[error("invalid JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("JSON-RPC batches are not supported")]
    Batch,
    #[error("invalid jsonrpc envelope")]
    Invalid,
    #[error("invalid jsonrpc envelope: {0}")]
    Ambiguous(#[from] AmbiguousKey),
}

impl EnvelopeError {
    pub fn code(&self) -> i32 {
        match self {
            Self::NotJson(_) => PARSE_ERROR,
            _ => INVALID_REQUEST,
        }
    }
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Self, EnvelopeError> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Ok(mut envelope) = serde_json::from_slice::<Object>(bytes) else {
            return Err(match serde_json::from_slice::<&RawValue>(bytes) {
                Err(error) => EnvelopeError::NotJson(error),
                Ok(value) if value.get().starts_with('[') => EnvelopeError::Batch,
                Ok(_) => EnvelopeError::Invalid,
            });
        };
        envelope.refuse_ambiguous(&["jsonrpc", "id", "method", "params", "result", "error"])?;
        if envelope.text("jsonrpc").as_deref() != Some("2.0") {
            return Err(EnvelopeError::Invalid);
        }
        let id = envelope.take("id");
        if id.as_deref().is_some_and(|id| !is_id(id)) {
            return Err(EnvelopeError::Invalid);
        }
        if envelope.has("method") {
            let method = envelope.text("method").ok_or(EnvelopeError::Invalid)?;
            let params = envelope.take("params").filter(|json| json.get() != "null");
            return Ok(match id {
                Some(id) => Self::Request(Request { id, method, params }),
                None => Self::Notification(Notification { method, params }),
            });
        }
        let outcome = match envelope.has("error") {
            true => envelope.take("error").map(Outcome::Error),
            false => envelope.take("result").map(Outcome::Result),
        };
        let (id, outcome) = id.zip(outcome).ok_or(EnvelopeError::Invalid)?;
        Ok(Self::Response(Response { id, outcome }))
    }
}

/// MCP allows a string or a number, and never null.
fn is_id(json: &RawValue) -> bool {
    matches!(json.get().as_bytes(), [b'"' | b'-' | b'0'..=b'9', ..])
}

impl Outcome {
    pub fn empty() -> Self {
        Self::Result(Object::default().to_json())
    }

    pub fn error(code: i32, message: &str) -> Self {
        Self::Error(json(&ErrorObject { code, message }))
    }

    pub fn method_not_found() -> Self {
        Self::error(METHOD_NOT_FOUND, "method not found")
    }

    pub fn error_with(code: i32, message: &str, data: &impl Serialize) -> Self {
        let error = serde_json::json!({"code": code, "message": message, "data": data});
        Self::Error(json(&error))
    }

    /// The result, or the error.
    pub fn json(&self) -> &RawValue {
        let (Self::Result(json) | Self::Error(json)) = self;
        json
    }

    pub fn error_code(&self) -> Option<i32> {
        match self {
            Self::Result(_) => None,
            Self::Error(error) => error_code(error),
        }
    }
}

#[derive(Serialize)]
pub struct ErrorObject<'a> {
    pub code: i32,
    pub message: &'a str,
}

/// JavaScript reads `-32042.0` as `-32042`, so the edge does too.
pub fn error_code(error: &RawValue) -> Option<i32> {
    let code: f64 = Object::from_json(error)?.parsed("code")?;
    Some(code as i32)
}

/// The `message` of an error that a peer sent, with its code, cut to a length fit for a receipt.
pub fn describe_error(error: &RawValue) -> String {
    let error = Object::from_json(error).unwrap_or_default();
    let code = error.get("code").map_or("?", RawValue::get);
    let message = error.text("message").unwrap_or_default();
    shortened(format!("({code}): {message}"))
}

/// A peer's free text, cut to 1 KiB. It is masked before the cut, since no later mask would know half a secret.
pub fn shortened(text: String) -> String {
    const MAX_BYTES: usize = 1024;
    if text.len() <= MAX_BYTES {
        return text;
    }
    let mut text = masking::excerpt(&text, MAX_BYTES);
    text.truncate(text.floor_char_boundary(MAX_BYTES));
    text
}

#[derive(Default, Serialize)]
struct Envelope<'a> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a RawValue>,
}

/// One message with no line break inside it, fit for a pipe, an event or a body.
#[derive(Clone, Debug)]
pub struct Line(String);

impl Line {
    pub fn request(id: &RawValue, method: &str, params: Option<&RawValue>) -> Self {
        Self::of(Envelope {
            id: Some(id),
            method: Some(method),
            params,
            ..Envelope::default()
        })
    }

    pub fn notification(method: &str, params: Option<&RawValue>) -> Self {
        Self::of(Envelope {
            method: Some(method),
            params,
            ..Envelope::default()
        })
    }

    pub fn response(id: &RawValue, outcome: &Outcome) -> Self {
        let (result, error) = match outcome {
            Outcome::Result(result) => (Some(&**result), None),
            Outcome::Error(error) => (None, Some(&**error)),
        };
        Self::of(Envelope {
            id: Some(id),
            result,
            error,
            ..Envelope::default()
        })
    }

    fn of(mut envelope: Envelope<'_>) -> Self {
        envelope.jsonrpc = "2.0";
        let mut text = String::from(Box::<str>::from(json(&envelope)));
        // In valid JSON, CR and LF are only ever white space, and the two separators only ever
        // stand in strings. Some readers split lines at all four.
        for (mark, harmless) in [
            ('\n', " "),
            ('\r', " "),
            ('\u{2028}', "\\u2028"),
            ('\u{2029}', "\\u2029"),
        ] {
            if text.contains(mark) {
                text = text.replace(mark, harmless);
            }
        }
        Self(text)
    }

    pub fn into_string(self) -> String {
        self.0
    }
}
