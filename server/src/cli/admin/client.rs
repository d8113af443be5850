//! Requests to the admin API, each within a deadline. The token goes to one URL and nowhere else.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::error::Failure;
use crate::app::config::SecretFlag;
use crate::cli::terminal::printable;
use chio_types::http_client::{self, Proxy, root_cause};
use chio_types::jsonrpc::shortened;
use chio_types::secret::Secret;

const MAX_BODY_BYTES: usize = 256 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Target {
    /// Where the admin routes are
    #[arg(
        long,
        global = true,
        env = "CHIO_ADMIN_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:8931"
    )]
    url: String,
    /// The admin token, or the read token; prefer the variable
    #[arg(long, global = true, bearer_env = "CHIO_ADMIN_TOKEN")]
    token: Option<Secret>,
    /// Time for each request
    #[arg(
        long,
        global = true,
        value_name = "SECONDS",
        default_value_t = 30,
        value_parser = clap::value_parser!(u64).range(1..=86_400)
    )]
    timeout: u64,
}

pub(crate) struct Client {
    http: reqwest::Client,
    base: Url,
    token: Secret,
    /// Set once the other side has turned out to be a control plane.
    at_plane: AtomicBool,
}

/// The body of a 200.
pub(crate) struct Body(String);

impl Body {
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let junk =
            |error: serde_json::Error| Failure::Junk(printable(&shortened(error.to_string())));
        serde_json::from_str(&self.0).map_err(junk)
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.lines()
    }
}

/// A request to a route under `/admin/`.
#[derive(Default)]
pub(crate) struct Request {
    method: Method,
    path: Vec<String>,
    query: String,
    body: Option<serde_json::Value>,
    /// In place of `--timeout`.
    timeout: Option<Duration>,
}

pub(crate) fn get(path: &[&str]) -> Request {
    Request {
        path: path.iter().map(ToString::to_string).collect(),
        ..Request::default()
    }
}

pub(crate) fn post(path: &[&str]) -> Request {
    Request {
        method: Method::POST,
        ..get(path)
    }
}

impl Request {
    pub(crate) fn query(self, query: &impl Serialize) -> Self {
        let query = serde_urlencoded::to_string(query).expect("a query is flat");
        Self { query, ..self }
    }

    /// For a request whose time grows with the size of a store.
    pub(crate) fn with_long_timeout(self) -> Self {
        let timeout = Some(Duration::from_secs(86_400));
        Self { timeout, ..self }
    }

    pub(crate) fn json(self, body: &impl Serialize) -> Self {
        let body = Some(serde_json::json!(body));
        Self { body, ..self }
    }
}

impl Client {
    pub(crate) fn new(target: Target) -> Result<Self, Failure> {
        let base = base_url(&target.url)?;
        let token = target.token.ok_or(Failure::NoToken)?;
        let http = http_client::builder(&[&base], Proxy::Never);
        Ok(Self {
            http: http.timeout(Duration::from_secs(target.timeout)).build()?,
            base,
            token: token.into_token("CHIO_ADMIN_TOKEN")?,
            at_plane: AtomicBool::new(false),
        })
    }

    /// After a 404 under `/admin/ext/`, tries `/v1/ext/`, where a control plane has the same routes.
    pub(crate) async fn send(&self, request: Request) -> Result<Body, Failure> {
        if !self.at_plane.load(Relaxed) {
            match self.exchange(self.build("admin", &request)).await {
                Err(Failure::NoRoute(_)) if request.path.first().is_some_and(|it| it == "ext") => {}
                answer => return answer,
            }
        }
        let answer = self.exchange(self.build("v1", &request)).await?;
        self.at_plane.store(true, Relaxed);
        Ok(answer)
    }

    pub(crate) fn is_at_plane(&self) -> bool {
        self.at_plane.load(Relaxed)
    }

    fn build(&self, root: &str, request: &Request) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push(root).extend(&request.path);
        }
        url.set_query(Some(request.query.as_str()).filter(|query| !query.is_empty()));
        let built = self.http.request(request.method.clone(), url);
        let mut built = built.bearer_auth(self.token.expose());
        if let Some(timeout) = request.timeout {
            built = built.timeout(timeout);
        }
        match &request.body {
            Some(body) => built.json(body),
            None => built,
        }
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Body, Failure> {
        let url = || self.base.to_string();

        let response = request.send().await.map_err(|error| {
            let (url, cause) = (url(), printable(&root_cause(&error)));
            match error.is_connect() {
                true if cause.contains("certificate") => Failure::Untrusted { url, cause },
                true => Failure::Unreached { url, cause },
                false => Failure::Unanswered { url, cause },
            }
        })?;
        let status = response.status();
        let body = http_client::read_body(response, MAX_BODY_BYTES);
        let body = body.await.map_err(|cause| Failure::Unanswered {
            url: url(),
            cause: printable(&cause),
        })?;
        match status {
            StatusCode::OK => String::from_utf8(body.into())
                .map(Body)
                .map_err(|error| Failure::Junk(error.to_string())),
            StatusCode::NOT_FOUND if body.is_empty() => Err(Failure::NoRoute(url())),
            _ => {
                // A proxy's error page may quote the request.
                let text = String::from_utf8_lossy(&body).replace(self.token.expose(), "[token]");
                let text = printable(shortened(text).trim());
                Err(Failure::Refused { status, text })
            }
        }
    }
}

/// Also accepts the URLs that the edge prints at start. No error quotes the URL, which may hold a secret.
fn base_url(text: &str) -> Result<Url, Failure> {
    let text = text.trim();
    let url = match text.contains("://") {
        true => Url::parse(text),
        false => Url::parse(&format!("http://{text}")),
    };
    let mut url = url.map_err(|_| Failure::Url("cannot be read"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Failure::Url("must be http or https"));
    }
    if format!("{}{}", url.origin().ascii_serialization(), url.path()) != url.as_str() {
        return Err(Failure::Url(
            "must hold no user, password, query or fragment",
        ));
    }
    let path = url.path().trim_end_matches('/').to_owned();
    let root = path.strip_suffix("/admin").or(path.strip_suffix("/mcp"));
    url.set_path(root.unwrap_or(&path));
    Ok(url)
}
