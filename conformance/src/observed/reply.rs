//! One reply as a JSON value that holds what a client can tell, and not how it was framed.

use std::collections::BTreeMap;

use futures_util::{FutureExt, StreamExt, stream};
use reqwest::header::HeaderMap;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use sse_stream::SseByteStream;

use crate::formats::{media_type, prometheus};
use crate::text::shorten;

/// Of a longer list, the length is kept too.
const KEPT_ROWS: usize = 24;
const LONGEST_TEXT: usize = 4096;
/// These frame a reply, or name the software.
const MEANINGLESS_HEADERS: [&str; 6] = [
    "connection",
    "content-length",
    "date",
    "keep-alive",
    "server",
    "transfer-encoding",
];
/// A client works whatever these say, so only their presence counts.
const HINT_HEADERS: [&str; 7] = [
    "access-control-max-age",
    "age",
    "etag",
    "expires",
    "last-modified",
    "server-timing",
    "strict-transport-security",
];
const LIST_HEADERS: [&str; 7] = [
    "access-control-allow-headers",
    "access-control-allow-methods",
    "access-control-expose-headers",
    "allow",
    "cache-control",
    "vary",
    "accept",
];

pub(crate) struct Received {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Received {
    /// With `status` and `header`; then `body`, `text` or `metrics`; and `event` for a stream.
    pub(crate) fn to_value(&self, route: &str) -> Value {
        let mut reply = json!({"route": route, "status": self.status, "header": self.header()});
        if reply["header"]["content-type"]["type"] == "text/event-stream" {
            let (events, response) = events(&self.body);
            reply["event"] = events.into();
            if let Some(response) = response {
                reply["body"] = response;
            }
        } else if let Ok(json @ (Value::Object(_) | Value::Array(_))) =
            serde_json::from_str(&self.body)
        {
            reply["body"] = json;
        } else if self.body.lines().any(|line| line.starts_with("# TYPE ")) {
            reply["metrics"] = metrics(&self.body).into();
        } else {
            reply["text"] = self.body.as_str().into();
        }
        reply
    }

    fn header(&self) -> Map<String, Value> {
        let mut headers = Map::new();
        for name in self.headers.keys() {
            let values = self.headers.get_all(name).iter();
            let text = Vec::from_iter(values.map(|it| String::from_utf8_lossy(it.as_bytes())));
            let (name, text) = (name.as_str(), text.join(", "));
            let value = match name {
                _ if MEANINGLESS_HEADERS.contains(&name) => continue,
                _ if HINT_HEADERS.contains(&name) => "[a hint]".into(),
                _ if LIST_HEADERS.contains(&name) => members(&text),
                "content-type" => content_type(&text),
                // It counts down to the end of the minute.
                "retry-after" if matches!(text.parse(), Ok(0..=61_u32)) => {
                    "[up to a minute]".into()
                }
                _ => text.into(),
            };
            headers.insert(name.to_owned(), value);
        }
        headers
    }
}

fn members(list: &str) -> Value {
    let members = list.split(',').map(|it| it.trim().to_lowercase());
    members.map(|member| (member, "listed")).collect()
}

fn content_type(text: &str) -> Value {
    let parameters = media_type::parameters(text).map(|(name, value)| (name, value.to_lowercase()));
    parameters
        .chain([("type".to_owned(), media_type::essence(text))])
        .collect()
}

/// The first event of each kind, and the response apart: it is the body, however it is carried.
fn events(text: &str) -> (Map<String, Value>, Option<Value>) {
    let bytes = bytes::Bytes::from(text.to_owned());
    let parsed = SseByteStream::new(stream::iter([Ok::<_, std::io::Error>(bytes)]));
    let parsed = parsed.collect::<Vec<_>>().now_or_never();
    let (mut events, mut response) = (Map::new(), None);
    for event in parsed.into_iter().flatten().flatten() {
        let data = event.data.unwrap_or_default();
        let mut message = serde_json::from_str(&data).unwrap_or_else(|_| json!(data));
        let mut shown = json!({"type": event.event.as_deref().unwrap_or("message")});
        if event.id.is_some() {
            shown["id"] = "[id]".into();
        }
        if let Some(retry) = event.retry {
            shown["retry"] = retry.into();
        }
        let kind = match message.get("method").and_then(Value::as_str) {
            Some(method) => method.replace('/', " "),
            None if message.is_object() => "response".to_owned(),
            None if data.trim().is_empty() => "priming".to_owned(),
            None => "other".to_owned(),
        };
        if kind == "response" {
            response.get_or_insert(message);
        } else {
            // A client only hands back the id of the edge's own request.
            if let Some(id) = message.get_mut("id") {
                *id = if id.is_string() { "[id]" } else { "[number]" }.into();
            }
            shown["data"] = message;
        }
        events.entry(kind).or_insert(shown);
    }
    (events, response)
}

/// Each family's type, the names of its labels, and its series.
fn metrics(text: &str) -> Map<String, Value> {
    let exposition = prometheus::parse(text);
    let mut families: BTreeMap<&str, Value> = (exposition.types.iter())
        .map(|(name, kind)| (name.as_str(), json!({"type": kind})))
        .collect();
    for ((name, labels), value) in &exposition.samples {
        let (family, part) = ["_bucket", "_sum", "_count"]
            .into_iter()
            .filter_map(|part| Some((name.strip_suffix(part)?, part)))
            .find(|(family, _)| exposition.types.contains_key(*family))
            .unwrap_or((name, ""));
        let entry = families.entry(family).or_insert_with(|| json!({}));
        let mut labels = labels.clone();
        // Each release has another.
        (labels.entry("version".to_owned())).and_modify(|it| *it = "[version]".to_owned());
        // What falls into a bucket, and the sum, are timings. The bounds are what a query names.
        if let Some(bound) = labels.remove("le").or_else(|| labels.remove("quantile")) {
            let bound = bound.parse().map_or(bound, |it: f64| it.to_string());
            entry["bounds"][bound] = "listed".into();
        } else if part != "_sum" {
            let pairs = Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}")));
            entry["labels"] = Vec::from_iter(labels.into_keys()).join(",").into();
            // A gauge may be read before or after what a reply has set off.
            entry["series"][format!("{{{}}}", pairs.join(","))] = match entry["type"] == "gauge" {
                true => "[number]".into(),
                false => json!(value),
            };
        }
    }
    let named = families.into_iter();
    named.map(|(name, it)| (name.to_owned(), it)).collect()
}

/// Brings a masked reply into the form that is stored.
pub(crate) fn settle(reply: &mut Value) {
    // Their order turns on the second in which each row was written. The survey shows it apart.
    for list in ["/body/usages", "/body/revocations"] {
        if let Some(Value::Array(rows)) = reply.pointer_mut(list) {
            rows.sort_by_cached_key(Value::to_string);
        }
    }
    cut(reply);
}

fn cut(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > LONGEST_TEXT => {
            let digest = hex::encode(&Sha256::digest(&*text)[..4]);
            *text = format!("{} #{digest}", shorten(text, LONGEST_TEXT));
        }
        Value::Object(object) => object.values_mut().for_each(cut),
        Value::Array(rows) => {
            if rows.len() > KEPT_ROWS {
                let rest = format!("[{} more]", rows.len() - KEPT_ROWS);
                rows.splice(KEPT_ROWS.., [rest.into()]);
            }
            rows.iter_mut().for_each(cut);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(headers: &[(&'static str, &str)], body: &str) -> Value {
        let header =
            |(name, value): &(&'static str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let received = Received {
            status: 200,
            headers: headers.iter().map(header).collect(),
            body: body.to_owned(),
        };
        received.to_value("GET /")
    }

    #[test]
    fn spelling_and_framing_do_not_show() {
        assert_eq!(
            seen(
                &[
                    ("content-type", "Text/Plain;Version=\"0.0.4\""),
                    ("allow", "GET,HEAD"),
                    ("content-length", "13"),
                    ("access-control-max-age", "600")
                ],
                r#"{"a":1,"b":2}"#
            ),
            seen(
                &[
                    ("access-control-max-age", "1200"),
                    ("allow", "HEAD"),
                    ("allow", "GET"),
                    ("content-type", "text/plain; version=0.0.4")
                ],
                "{ \"b\": 2,\n\"a\": 1 }\n"
            )
        );
    }

    #[test]
    fn the_response_on_a_stream_is_its_body() {
        let stream = ": hi\n\nid: 7\nretry: 5\ndata:\n\n\
                      data: {\"id\":\"x\",\"method\":\"a/b\"}\n\nevent: last\ndata: {\"id\":1}\n\n";
        let reply = seen(&[("content-type", "text/event-stream")], stream);
        assert_eq!(reply["body"], json!({"id": 1}));
        assert_eq!(
            reply["event"],
            json!({
                "priming": {"type": "message", "id": "[id]", "retry": 5, "data": ""},
                "a b": {"type": "message", "data": {"id": "[id]", "method": "a/b"}},
                "response": {"type": "last"},
            })
        );
    }

    #[test]
    fn metrics_keep_all_but_help_and_timings() {
        let text = "# HELP c Words.\n# TYPE c counter\nc{b=\"2\",a=\"1\"} 3\n# TYPE h histogram\n\
                    h_bucket{le=\"1.0\"} 1\nh_bucket{le=\"+Inf\"} 2\nh_sum 0.3\nh_count 2\n";
        assert_eq!(
            seen(&[], text)["metrics"],
            json!({
                "c": {"type": "counter", "labels": "a,b", "series": {"{a=1,b=2}": 3.0}},
                "h": {
                    "type": "histogram", "labels": "", "series": {"{}": 2.0},
                    "bounds": {"1": "listed", "inf": "listed"},
                },
            })
        );
    }
}
