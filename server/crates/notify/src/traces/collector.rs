//! The exporter's HTTP client. The SDK calls it from a thread of its own.

use std::time::{Duration, Instant};

use bytes::Bytes;
use opentelemetry_http::{HttpClient, HttpError, Request, Response};
use parking_lot::Mutex;
use reqwest::{Certificate, Identity};
use tokio::runtime::Handle;
use url::Url;

use super::variables::{SettingError, setting};
use chio_types::http_client::{self, Proxy, root_cause};
use chio_types::tls::read_certificates;

/// The specification's default.
const TIMEOUT: Duration = Duration::from_secs(10);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

pub(super) struct Collector {
    client: reqwest::Client,
    /// It may hold credentials.
    url: Url,
    runtime: Handle,
    last_warning: Mutex<Option<Instant>>,
}

impl std::fmt::Debug for Collector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Collector")
    }
}

impl Collector {
    pub(super) fn new(url: Url) -> Result<Self, SettingError> {
        let millis = setting("TIMEOUT").and_then(|(_, it)| it.parse::<u64>().ok());
        let timeout = millis
            .filter(|it| *it > 0)
            .map_or(TIMEOUT, Duration::from_millis);
        let mut client = http_client::builder(&[&url], Proxy::FromEnvironment).timeout(timeout);
        if let Some((name, path)) = setting("CERTIFICATE") {
            let fault =
                |error: &dyn std::error::Error| SettingError::File(name.clone(), root_cause(error));
            let roots = read_certificates(path.as_ref()).map_err(|it| fault(&it))?;
            let roots: Result<Vec<_>, _> =
                roots.iter().map(|it| Certificate::from_der(it)).collect();
            client = client.tls_certs_only(roots.map_err(|it| fault(&it))?);
        }
        if let Some(identity) = identity()? {
            client = client.identity(identity);
        }
        Ok(Self {
            client: (client.build()).map_err(|it| SettingError::Exporting(root_cause(&it)))?,
            url,
            runtime: Handle::current(),
            last_warning: Mutex::default(),
        })
    }

    fn warn(&self, cause: &str) {
        let mut last = self.last_warning.lock();
        if last.is_none_or(|it| it.elapsed() >= BETWEEN_WARNINGS) {
            *last = Some(Instant::now());
            tracing::warn!(cause, "the trace collector takes no spans");
        }
    }
}

fn identity() -> Result<Option<Identity>, SettingError> {
    let read = |(name, path): &(String, String)| {
        std::fs::read(path).map_err(|error| SettingError::File(name.clone(), error.to_string()))
    };
    match (setting("CLIENT_CERTIFICATE"), setting("CLIENT_KEY")) {
        (None, None) => Ok(None),
        (Some(certificate), Some(key)) => {
            let pem = [read(&certificate)?, read(&key)?].join(&b'\n');
            let identity = Identity::from_pem(&pem);
            identity
                .map(Some)
                .map_err(|error| SettingError::File(key.0, root_cause(&error)))
        }
        _ => Err(SettingError::HalfAnIdentity),
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    /// The reply's body is never read: its status and `Retry-After` say all that the exporter acts on.
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let post = self
            .client
            .post(self.url.clone())
            .headers(head.headers)
            .body(body);
        let sent = self.runtime.spawn(async move { post.send().await }).await?;
        let reply = sent.inspect_err(|error| self.warn(&root_cause(error)))?;
        if !reply.status().is_success() {
            self.warn(&format!("it answered {}", reply.status()));
        }
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = reply.status();
        *response.headers_mut() = reply.headers().clone();
        Ok(response)
    }
}
