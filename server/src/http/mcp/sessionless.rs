//! A request of MCP 2026-07-28, whose headers must match its body.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::error::McpError;
use super::headers::only;
use super::media;
use chio_gateway::session::{Accepts, Delivery};
use chio_gateway::{Caller, Gateway, Request};
use chio_types::jsonrpc::{self, Line, Outcome};
use chio_types::metrics::Metrics;
use chio_types::protocol::{Era, ProtocolVersion};
use chio_types::quota::Claim;

pub(crate) async fn serve(
    gateway: &Arc<Gateway>,
    metrics: &Metrics,
    caller: Caller,
    headers: &HeaderMap,
    mut request: Request,
    accepts: Accepts,
    memory: Claim,
) -> Result<Response, McpError> {
    if let Err((status, error)) = check(headers, &mut request) {
        metrics.refused("malformed");
        let body = Line::response(&request.id, &error).into_string();
        return Ok((status, media::whole(body.into())).into_response());
    }
    let answer = gateway
        .submit(caller, None, request, accepts, memory)
        .await?;
    let status = match answer {
        Delivery::Whole {
            error_code: Some(jsonrpc::METHOD_NOT_FOUND),
            ..
        } => StatusCode::NOT_FOUND,
        Delivery::Whole {
            error_code: Some(jsonrpc::HEADER_MISMATCH | jsonrpc::MISSING_CAPABILITY),
            ..
        } => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    Ok((status, media::reply(answer)).into_response())
}

/// Checks the headers against the body, in the order that the specification's own suite expects.
fn check(headers: &HeaderMap, request: &mut Request) -> Result<(), (StatusCode, Outcome)> {
    let bad = |code, message: &str| (StatusCode::BAD_REQUEST, Outcome::error(code, message));
    let mismatch = |name: &str| {
        bad(
            jsonrpc::HEADER_MISMATCH,
            &format!("the header {name} is absent, or does not say what the body does"),
        )
    };
    let version = request
        .sessionless_version()
        .map_err(|flaw| bad(jsonrpc::INVALID_PARAMS, &flaw))?;
    for (name, expected) in [
        ("MCP-Protocol-Version", &version),
        ("Mcp-Method", &request.method_name),
    ] {
        if only(headers, name).is_none_or(|value| value != expected) {
            return Err(mismatch(name));
        }
    }
    if ProtocolVersion::parse(&version) != Some(ProtocolVersion::SESSIONLESS) {
        let data =
            serde_json::json!({"supported": [ProtocolVersion::SESSIONLESS], "requested": version});
        let error = Outcome::error_with(
            jsonrpc::UNSUPPORTED_VERSION,
            "unsupported protocol version",
            &data,
        );
        return Err((StatusCode::BAD_REQUEST, error));
    }
    if !request.is_known_in(Era::Sessionless) {
        return Err((StatusCode::NOT_FOUND, Outcome::method_not_found()));
    }
    if request.name().is_some()
        && only(headers, "Mcp-Name").and_then(decoded).as_deref() != request.name()
    {
        return Err(mismatch("Mcp-Name"));
    }
    for name in headers.keys().map(|name| name.as_str()) {
        if let Some(argument) = name.strip_prefix("mcp-param-") {
            let value = only(headers, name)
                .and_then(decoded)
                .ok_or_else(|| mismatch(name))?;
            request.mirrored.insert(argument.to_owned(), value);
        }
    }
    Ok(())
}

fn decoded(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    match text
        .strip_prefix("=?base64?")
        .and_then(|rest| rest.strip_suffix("?="))
    {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.to_owned()),
    }
}
