//! Reads from an edge that is in use. It can send nothing but GET, and to no other address.

use std::env::{self, VarError};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, ORIGIN};
use reqwest::redirect::Policy;
use serde_json::Value;
use url::{Host, Url};

use crate::text::{one_line, shorten};

pub const TOKEN_VARIABLE: &str = "CHIO_ADMIN_TOKEN";
/// Above the session list of an edge with tens of thousands of tombstones.
const LARGEST_BODY: usize = 128 << 20;

/// Where an edge is: the URL to which `/admin/…` is added.
pub struct Address(Url);

pub struct Token(String);

pub struct Client {
    http: reqwest::Client,
    address: Address,
    token: Token,
    deadline: Duration,
}

#[derive(Clone, Copy, Default)]
pub enum Bearer {
    #[default]
    Admin,
    /// Shares nothing with the admin token, as a refused token may be logged.
    Wrong,
    None,
}

#[derive(Clone, Default)]
pub struct Read {
    pub path: String,
    pub bearer: Bearer,
    pub origin: Option<&'static str>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// The parsed body, or null.
    pub json: Value,
}

impl Address {
    /// No error repeats the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let web = Url::parse(text).ok();
        let web = web.filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = web.context("--url must be a URL that starts with http:// or https://")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "--url must hold no user name or password; the token comes from {TOKEN_VARIABLE}"
        );
        ensure!(
            url.query().is_none() && url.fragment().is_none(),
            "--url must hold no query and no fragment"
        );
        let path = url.path().trim_end_matches('/');
        let prefix = path.strip_suffix("/mcp").unwrap_or(path).to_owned();
        url.set_path(&prefix);
        Ok(Self(url))
    }

    pub fn base(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    pub fn exposes_the_token(&self) -> bool {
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
    pub fn from_env() -> Result<Self> {
        let value = env::var(TOKEN_VARIABLE).map_err(|error| match error {
            VarError::NotPresent => anyhow!("set {TOKEN_VARIABLE} to the edge's admin token"),
            VarError::NotUnicode(_) => anyhow!("{TOKEN_VARIABLE} is not text"),
        })?;
        // No edge takes a padded token, so this only drops what a file added to it.
        let token = value.trim_start_matches('\u{feff}').trim();
        ensure!(!token.is_empty(), "{TOKEN_VARIABLE} is empty");
        ensure!(
            token.bytes().all(|byte| matches!(byte, b' '..=b'~')),
            "{TOKEN_VARIABLE} holds a control character, or one that is not ASCII"
        );
        Ok(Self(token.to_owned()))
    }
}

impl Client {
    pub fn new(address: Address, token: Token, deadline: Duration) -> Result<Self> {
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
            deadline,
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Text from the edge, fit to print: one short line without the token.
    pub fn shown(&self, text: &str) -> String {
        let in_json = Value::from(self.token.0.as_str()).to_string();
        let spellings = [&in_json[1..in_json.len() - 1], &self.token.0];
        let masked = (spellings.iter()).fold(text.to_owned(), |text, spelling| {
            text.replace(spelling, "[masked]")
        });
        one_line(&shorten(masked.trim(), 400))
    }

    /// An error means that no whole answer came.
    pub async fn get(&self, read: &Read) -> Result<Answer> {
        match tokio::time::timeout(self.deadline, self.exchange(read)).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) => bail!("{}", self.shown(&error.root_cause().to_string())),
            Err(_) => bail!("the deadline of {:.0?} passed", self.deadline),
        }
    }

    async fn exchange(&self, read: &Read) -> Result<Answer> {
        let mut request = self
            .http
            .get(format!("{}{}", self.address.base(), read.path));
        let token = match read.bearer {
            Bearer::Admin => Some(self.token.0.as_str()),
            Bearer::Wrong => Some("chio-conformance-smoke-wrong-token"),
            Bearer::None => None,
        };
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        if let Some(origin) = read.origin {
            request = request.header(ORIGIN, origin);
        }
        let mut response = request.send().await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            ensure!(
                body.len() <= LARGEST_BODY,
                "the body is over {LARGEST_BODY} bytes"
            );
        }
        Ok(Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            json: serde_json::from_slice(&body).unwrap_or_default(),
            text: String::from_utf8_lossy(&body).into_owned(),
        })
    }
}

impl Answer {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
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
            assert_eq!(Address::parse(given).unwrap().base(), base);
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
            let address = Address::parse(url).unwrap();
            assert_eq!(address.exposes_the_token(), exposes, "{url}");
        }
    }
}
