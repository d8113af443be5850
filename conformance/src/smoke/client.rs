//! Requests to an edge that is in use. They follow no redirect, and keep the tokens out of all output.

use std::cell::Cell;
use std::env::{self, VarError};
use std::io;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use serde_json::Value;
use sse_stream::SseByteStream;
use url::{Host, Url};

use crate::harness::Endpoint;
use crate::record::MASKED;
use crate::text::{one_line, shorten};

pub(crate) const TOKEN_VARIABLE: &str = "CHIO_ADMIN_TOKEN";
pub(crate) const MCP_TOKEN_VARIABLE: &str = "CHIO_AUTH_TOKEN";
/// A shorter token could be a word that any reply holds.
const SHORTEST_TELLING_TOKEN: usize = 12;
/// Above the session list of an edge with tens of thousands of tombstones.
const LARGEST_BODY: usize = 128 << 20;

/// Where an edge is: the URL to which `/admin/…` is added.
pub(crate) struct Address(Url);

pub(crate) struct Token(String);

/// Where sessions are opened, and with what.
pub(crate) struct Mcp {
    pub url: Address,
    pub token: Token,
}

pub(crate) struct Client {
    http: reqwest::Client,
    address: Address,
    token: Token,
    mcp: Option<Box<Client>>,
    deadline: Duration,
    has_seen_a_token: Cell<bool>,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Bearer {
    #[default]
    Admin,
    /// Shares nothing with the admin token, as a refused token may be logged.
    Wrong,
    /// The request goes to the MCP URL, with the MCP token.
    Mcp,
    None,
}

#[derive(Clone, Default)]
pub(crate) struct Call {
    pub method: Method,
    pub path: String,
    pub bearer: Bearer,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<Value>,
}

impl Call {
    pub(crate) fn about_session(endpoint: Endpoint, id: &str) -> Self {
        Self {
            method: endpoint.method(),
            path: endpoint.path(&encoded(id)),
            ..Self::default()
        }
    }
}

/// An id is the edge's own text, and must stay one segment of a path or one value of a query.
pub(crate) fn encoded(id: &str) -> String {
    let encoded: String = url::form_urlencoded::byte_serialize(id.as_bytes()).collect();
    encoded.replace('+', "%20")
}

pub(crate) struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// The parsed body, or null.
    pub json: Value,
}

impl Address {
    /// The edge's own URL, given with or without `/mcp`.
    pub(crate) fn of_edge(text: &str) -> Result<Self> {
        let Self(mut url) = Self::parse("--url", text)?;
        let path = url.path().trim_end_matches('/');
        let prefix = path.strip_suffix("/mcp").unwrap_or(path).to_owned();
        url.set_path(&prefix);
        Ok(Self(url))
    }

    /// No error repeats the text, which may hold a password.
    pub(crate) fn parse(flag: &str, text: &str) -> Result<Self> {
        let web = Url::parse(text).ok();
        let web = web.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = web.with_context(|| {
            format!("{flag} must be a URL that starts with http:// or https://")
        })?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "{flag} must hold no user name or password; tokens come from the environment"
        );
        ensure!(
            url.query().is_none() && url.fragment().is_none(),
            "{flag} must hold no query and no fragment"
        );
        Ok(Self(url))
    }

    pub(crate) fn base(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    pub(crate) fn exposes_the_token(&self) -> bool {
        !self.is_encrypted() && !self.is_loopback()
    }

    fn is_encrypted(&self) -> bool {
        self.0.scheme() == "https"
    }

    fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
            None => false,
        }
    }
}

impl Token {
    pub(crate) fn from_env(variable: &str, purpose: &str) -> Result<Self> {
        let value = env::var(variable).map_err(|error| match error {
            VarError::NotPresent => anyhow!("set {variable} to {purpose}"),
            VarError::NotUnicode(_) => anyhow!("{variable} is not text"),
        })?;
        // No edge takes a padded token, so this only drops what a file added to it.
        let token = value.trim_start_matches('\u{feff}').trim();
        ensure!(!token.is_empty(), "{variable} is empty");
        ensure!(
            token.bytes().all(|byte| matches!(byte, b' '..=b'~')),
            "{variable} holds a control character, or one that is not ASCII"
        );
        Ok(Self(token.to_owned()))
    }
}

impl Client {
    pub(crate) fn new(
        address: Address,
        token: Token,
        mcp: Option<Mcp>,
        deadline: Duration,
    ) -> Result<Self> {
        crate::harness::install_tls_provider();
        let mut builder = reqwest::Client::builder()
            .redirect(Policy::none())
            .user_agent(concat!("chio-conformance/", env!("CARGO_PKG_VERSION")));
        if address.is_loopback() {
            builder = builder.no_proxy();
        }
        if !address.is_encrypted() {
            // Then the machine needs no root certificates.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self {
            http: builder.build().context("cannot set up an HTTP client")?,
            address,
            token,
            mcp: mcp
                .map(|it| Self::new(it.url, it.token, None, deadline).map(Box::new))
                .transpose()?,
            deadline,
            has_seen_a_token: Cell::new(false),
        })
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn may_open_a_session(&self) -> bool {
        self.mcp.is_some()
    }

    /// Whether any reply so far held one of the tokens.
    pub(crate) fn has_seen_a_token(&self) -> bool {
        self.has_seen_a_token.get()
    }

    /// Each token, as it stands and as JSON would escape it.
    fn spellings(&self) -> impl Iterator<Item = String> {
        let tokens = std::iter::once(&self.token).chain(self.mcp.as_ref().map(|it| &it.token));
        tokens.flat_map(|Token(token)| {
            let in_json = Value::from(token.as_str()).to_string();
            [in_json[1..in_json.len() - 1].to_owned(), token.clone()]
        })
    }

    /// Text from the edge, fit to print: one short line without a token.
    pub(crate) fn shown(&self, text: &str) -> String {
        let masked = (self.spellings()).fold(text.to_owned(), |text, it| text.replace(&it, MASKED));
        one_line(&shorten(masked.trim(), 400))
    }

    /// An error means that no whole answer came.
    pub(crate) async fn send(&self, call: &Call) -> Result<Answer> {
        let side = match call.bearer {
            Bearer::Mcp => self.mcp.as_deref().context("no MCP token")?,
            _ => self,
        };
        let answer = match tokio::time::timeout(self.deadline, side.exchange(call)).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) => bail!("{}", self.shown(&error.root_cause().to_string())),
            Err(_) => bail!("the deadline of {:.0?} passed", self.deadline),
        };
        let headers = format!("{:?}", answer.headers);
        let mut telling = self
            .spellings()
            .filter(|it| it.len() >= SHORTEST_TELLING_TOKEN);
        if telling.any(|it| answer.text.contains(&it) || headers.contains(&it)) {
            self.has_seen_a_token.set(true);
        }
        Ok(answer)
    }

    async fn exchange(&self, call: &Call) -> Result<Answer> {
        let url = format!("{}{}", self.address.base(), call.path);
        let mut request = self.http.request(call.method.clone(), url);
        let token = match call.bearer {
            Bearer::Admin | Bearer::Mcp => Some(self.token.0.as_str()),
            Bearer::Wrong => Some("chio-conformance-smoke-wrong-token"),
            Bearer::None => None,
        };
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        for (name, value) in &call.headers {
            request = request.header(*name, value);
        }
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        let response = request.send().await?;
        let mut answer = Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: String::new(),
            json: Value::Null,
        };
        let mut size = 0;
        let chunks = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(io::Error::other)?;
            size += chunk.len();
            let too_large = || io::Error::other(format!("the body is over {LARGEST_BODY} bytes"));
            (size <= LARGEST_BODY)
                .then_some(chunk)
                .ok_or_else(too_large)
        });
        if crate::formats::media_type::fits(answer.header("content-type"), "text/event-stream") {
            let mut events = Box::pin(SseByteStream::new(chunks));
            while answer.json.get("id").is_none() || answer.json.get("method").is_some() {
                let event = events
                    .next()
                    .await
                    .context("the event stream ended without a response")?;
                answer.text = event?.data.unwrap_or_default();
                answer.json = serde_json::from_str(&answer.text).unwrap_or_default();
            }
        } else {
            let body = chunks.map_ok(Vec::from).try_concat().await?;
            answer.json = serde_json::from_slice(&body).unwrap_or_default();
            answer.text = String::from_utf8_lossy(&body).into_owned();
        }
        Ok(answer)
    }
}

impl Answer {
    /// Empty if there is none.
    pub(crate) fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).and_then(|it| it.to_str().ok());
        value.unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_its_prefix_and_loses_mcp() {
        for (given, base) in [
            ("http://127.0.0.1:8931", "http://127.0.0.1:8931"),
            (" http://[::1]:1/mcp/\r\n", "http://[::1]:1"),
            ("https://mcp/", "https://mcp"),
            ("https://edge.test/notes/mcp", "https://edge.test/notes"),
            ("https://edge.test/my-mcp/", "https://edge.test/my-mcp"),
        ] {
            assert_eq!(Address::of_edge(given).unwrap().base(), base);
        }
    }

    #[test]
    fn only_plain_http_to_another_machine_exposes_the_token() {
        for (url, exposes) in [
            ("http://LOCALHOST:1", false),
            ("http://127.0.0.2", false),
            ("http://[::ffff:127.0.0.1]", false),
            ("https://edge.test", false),
            ("http://localhost.edge.test", true),
            ("http://192.0.2.1", true),
        ] {
            let address = Address::of_edge(url).unwrap();
            assert_eq!(address.exposes_the_token(), exposes, "{url}");
        }
    }
}
