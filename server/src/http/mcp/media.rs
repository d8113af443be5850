//! Content negotiation, request bodies, and the two forms of a reply.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;

use super::McpError;
use crate::app::config::Limits;
use crate::jsonrpc::{Message, nests_deeper_than};
use crate::session::{Accepts, Answer, COMMENT};
use crate::types::backlog;
use crate::types::offload::offload;

const JSON: &str = "application/json";
const EVENT_STREAM: &str = "text/event-stream";
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// `None` when `Accept` allows neither type.
pub fn accepts(headers: &HeaderMap) -> Option<Accepts> {
    let json = allows(headers, [JSON, "application/*", "*/*"]);
    let stream = allows(headers, [EVENT_STREAM, "text/*", "*/*"]);
    match (json, stream) {
        (true, true) => Some(Accepts::Both),
        (true, false) => Some(Accepts::Json),
        (false, true) => Some(Accepts::Stream),
        (false, false) => None,
    }
}

/// The most specific of `ranges` that is listed decides, and `q=0` forbids.
fn allows(headers: &HeaderMap, ranges: [&str; 3]) -> bool {
    let verdict = |range: &str| {
        let values = headers.get_all(ACCEPT).into_iter();
        let mut items = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
        let item = items.find(|item| essence(item).eq_ignore_ascii_case(range))?;
        let quality = item
            .split(';')
            .find_map(|part| part.trim().strip_prefix("q="));
        Some(quality.is_none_or(|quality| quality.parse() != Ok(0.0)))
    };
    let listed = ranges.into_iter().find_map(verdict);
    listed.unwrap_or_else(|| headers.get(ACCEPT).is_none_or(HeaderValue::is_empty))
}

fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

pub async fn read_message(
    headers: &HeaderMap,
    body: Body,
    limits: &Limits,
) -> Result<Message, McpError> {
    let content_type = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    if !content_type.is_some_and(|value| essence(value).eq_ignore_ascii_case(JSON)) {
        return Err(McpError::ContentType);
    }
    let limit = limits.max_request_bytes;
    if body.size_hint().lower() > limit as u64 {
        return Err(McpError::TooLarge(limit));
    }
    let bytes = match timeout(limits.request_timeout, Limited::new(body, limit).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(McpError::TooLarge(limit)),
        Ok(Err(_)) => return Err(McpError::InvalidRequest("the request body was cut short")),
        Err(_) => return Err(McpError::SlowBody),
    };
    let depth = limits.max_json_depth;
    let parse = offload(bytes.len(), move || {
        match nests_deeper_than(&bytes, depth) {
            true => Err(McpError::TooDeep(depth)),
            false => Ok(Message::parse(&bytes)?),
        }
    });
    parse.await
}

pub fn reply(answer: Answer) -> Response {
    match answer {
        Answer::Json(body) => {
            let content_type = [(CONTENT_TYPE, HeaderValue::from_static(JSON))];
            (content_type, Body::from(body)).into_response()
        }
        Answer::Stream(frames) => event_stream(with_keep_alive(frames, KEEP_ALIVE)),
    }
}

pub fn event_stream(body: Body) -> Response {
    let headers = [
        (CONTENT_TYPE, EVENT_STREAM),
        (CACHE_CONTROL, "no-cache"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, body).into_response()
}

fn with_keep_alive(frames: backlog::Receiver, period: Duration) -> Body {
    Body::from_stream(futures_util::stream::unfold(
        frames,
        move |mut frames| async move {
            let frame = timeout(period, frames.next()).await;
            let frame = frame.unwrap_or(Some(Bytes::from_static(COMMENT)))?;
            Some((Ok::<_, Infallible>(frame), frames))
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_quiet_stream_gets_comments_and_loses_no_frame() {
        let (sender, frames) = backlog::channel(1);
        let mut body = with_keep_alive(frames, Duration::from_millis(1));
        let mut next = async || body.frame().await.unwrap().unwrap().into_data().unwrap();
        assert_eq!([next().await, next().await], [COMMENT, COMMENT]);
        sender.send("data: 1\n\n".into()).unwrap();
        assert_eq!(next().await, "data: 1\n\n");
    }
}
