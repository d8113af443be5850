//! What was sent and what came back, kept as it was. Few exchanges are ever shown, so each is
//! written out only for a finding.

use std::net::SocketAddr;
use std::sync::Arc;

use reqwest::Method;
use reqwest::header::HeaderMap;

use super::{Context, Manner};
use crate::record::Exchange;
use crate::text::{quoted, shorten};

const RECORDED_BODY: usize = 4000;

#[derive(Clone, Debug)]
pub(super) struct Message {
    pub address: SocketAddr,
    pub method: Method,
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<String>,
}

#[derive(Debug)]
pub(super) struct Transcript {
    /// As the scenario meant it.
    pub sent: Arc<Message>,
    pub manner: Manner,
    pub status: Option<u16>,
    pub headers: HeaderMap,
    pub text: String,
}

impl Message {
    pub(super) fn target(&self) -> String {
        let pairs =
            Vec::from_iter((self.query.iter()).map(|(key, value)| format!("{key}={value}")));
        let separator = if pairs.is_empty() { "" } else { "?" };
        let (method, path) = (&self.method, &self.path);
        format!("{method} {path}{separator}{}", pairs.join("&"))
    }

    /// Whether its target or its body holds `text`, which may therefore come back.
    pub(super) fn names(&self, text: &str) -> bool {
        self.target().contains(text) || self.body.as_ref().is_some_and(|it| it.contains(text))
    }

    pub(super) fn with_response(&self, cx: &Context, response: String) -> Exchange {
        self.carried_in(&cx.manner(), cx, response)
    }

    fn carried_in(&self, manner: &Manner, cx: &Context, response: String) -> Exchange {
        let carried = manner.carry(self);
        let mut request = self.target();
        let mut replay = format!("curl -i -X {} {}", self.method, quoted(&carried.url));
        if !manner.is_usual() {
            request += &format!(" (with {manner})");
        }
        for (name, value) in &carried.headers {
            let header = format!("{}: {value}", manner.spelling_of(name));
            request += &format!("\n{header}");
            replay += &format!(" -H {}", quoted(&header));
        }
        if let Some(body) = &carried.body {
            request += &format!("\n\n{body}");
            replay += &format!(" --data-raw {}", quoted(&shorten(body, RECORDED_BODY)));
        }
        Exchange {
            request: shorten(&cx.mask(&request), RECORDED_BODY),
            response,
            replay,
        }
    }
}

impl Transcript {
    /// With every secret masked that is known by now.
    pub(super) fn written_out(&self, cx: &Context) -> Exchange {
        let mut response = (self.status).map_or("no answer".to_owned(), |it| it.to_string());
        for (name, value) in &self.headers {
            if !matches!(name.as_str(), "date" | "content-length") {
                response += &format!("\n{name}: {}", String::from_utf8_lossy(value.as_bytes()));
            }
        }
        if !self.text.is_empty() {
            response += &format!("\n\n{}", self.text);
        }
        let response = shorten(&cx.mask(&response), RECORDED_BODY);
        self.sent.carried_in(&self.manner, cx, response)
    }
}
