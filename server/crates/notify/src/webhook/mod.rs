//! `--approval-webhook`: tells a chat or another receiver of each request for an approval, and of its end.

mod message;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, StatusCode, Url};
use standardwebhooks::{HEADER_WEBHOOK_ID, HEADER_WEBHOOK_SIGNATURE, HEADER_WEBHOOK_TIMESTAMP};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::message::Message;
use chio_gateway::approvals::Listener;
use chio_types::clock::UnixSeconds;
use chio_types::http_client::{self, Proxy, root_cause};
use chio_types::metrics::{Metrics, Post};
use chio_types::secret::Secret;

const MAX_QUEUED: usize = 4096;
const POST_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3600);
/// A receiver that refuses one message with a 4xx must not hold up the later ones for long.
const TRIES_IF_REFUSED: u32 = 3;
const LAST_POSTS: Duration = Duration::from_secs(2);
/// As Standard Webhooks has it.
const MIN_KEY_BYTES: usize = 24;

#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("--approval-webhook must be an http or https URL")]
    Url,
    #[error(
        "--approval-webhook-secret must be `whsec_` and at least {MIN_KEY_BYTES} bytes in base64, as from `openssl rand -base64 32`"
    )]
    Secret,
    #[error("cannot set up --approval-webhook: {0}")]
    Client(String),
}

/// The task that posts, in order.
pub struct Webhook {
    closing: CancellationToken,
    closed: CancellationToken,
}

struct Poster {
    client: Client,
    url: Url,
    signer: Option<standardwebhooks::Webhook>,
    metrics: Arc<Metrics>,
}

struct Failure {
    cause: String,
    is_refusal: bool,
    retry_after: Option<Duration>,
}

impl Webhook {
    /// `console` is the page on which an operator decides.
    pub fn start(
        url: &Secret,
        secret: Option<&Secret>,
        console: String,
        metrics: &Arc<Metrics>,
    ) -> Result<(Self, Listener), WebhookError> {
        let poster = Poster::new(url, secret, metrics.clone())?;
        let (queue, mut queued) = mpsc::channel(MAX_QUEUED);
        let (closing, closed) = (CancellationToken::new(), CancellationToken::new());
        let (is_closing, is_closed) = (closing.clone(), closed.clone().drop_guard());
        tokio::spawn(async move {
            while let Some(Some((message, at))) =
                is_closing.run_until_cancelled(queued.recv()).await
            {
                poster.deliver(&message, at).await;
            }
            while let Ok((message, at)) = queued.try_recv() {
                poster.deliver(&message, at).await;
            }
            drop(is_closed);
        });
        let metrics = metrics.clone();
        let listener: Listener = Box::new(move |notice| {
            if queue
                .try_send((Message::of(&notice, &console), Instant::now()))
                .is_err()
            {
                metrics.posted(Post::Dropped);
            }
        });
        Ok((Self { closing, closed }, listener))
    }

    /// Gives the last messages a moment to go out.
    pub async fn close(&self) {
        self.closing.cancel();
        drop(tokio::time::timeout(LAST_POSTS, self.closed.cancelled()).await);
    }
}

impl Poster {
    fn new(
        url: &Secret,
        secret: Option<&Secret>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, WebhookError> {
        let url = Url::parse(url.expose().trim()).ok();
        let url = url
            .filter(|it| matches!(it.scheme(), "http" | "https"))
            .ok_or(WebhookError::Url)?;
        let signer = secret.map(|secret| {
            let key = STANDARD
                .decode(secret.expose().trim().trim_start_matches("whsec_"))
                .ok();
            let key = key.filter(|it| it.len() >= MIN_KEY_BYTES);
            key.and_then(|it| standardwebhooks::Webhook::from_bytes(it).ok())
                .ok_or(WebhookError::Secret)
        });
        let proxy = if chio_auth::is_localhost(&url) {
            Proxy::Never
        } else {
            Proxy::FromEnvironment
        };
        let client = http_client::builder(&[&url], proxy)
            .timeout(POST_TIMEOUT)
            .build();
        Ok(Self {
            client: client.map_err(|error| WebhookError::Client(root_cause(&error)))?,
            url,
            signer: signer.transpose()?,
            metrics,
        })
    }

    async fn deliver(&self, message: &Message, queued_at: Instant) {
        let (mut pause, mut refusals) = (FIRST_PAUSE, 0);
        while queued_at.elapsed() < GIVE_UP_AFTER && refusals < TRIES_IF_REFUSED {
            let Err(failure) = self.post(message).await else {
                return self.metrics.posted(Post::Delivered);
            };
            self.metrics.posted(Post::Failed);
            tracing::warn!(cause = ?failure.cause, "the approval webhook failed");
            refusals += u32::from(failure.is_refusal);
            sleep(
                failure
                    .retry_after
                    .unwrap_or(pause)
                    .clamp(FIRST_PAUSE, 2 * LONGEST_PAUSE),
            )
            .await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        self.metrics.posted(Post::Dropped);
    }

    async fn post(&self, Message { id, body }: &Message) -> Result<(), Failure> {
        let now = UnixSeconds::now().0.cast_signed();
        let mut request = (self.client.post(self.url.clone()))
            .header(CONTENT_TYPE, "application/json")
            .header(HEADER_WEBHOOK_ID, id)
            .header(HEADER_WEBHOOK_TIMESTAMP, now);
        if let Some(Ok(signature)) = self
            .signer
            .as_ref()
            .map(|it| it.sign(id, now, body.as_bytes()))
        {
            request = request.header(HEADER_WEBHOOK_SIGNATURE, signature);
        }
        let response = request
            .body(body.clone())
            .send()
            .await
            .map_err(|error| Failure {
                cause: root_cause(&error.without_url()),
                is_refusal: false,
                retry_after: None,
            })?;
        let status = response.status();
        let seconds = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|it| it.to_str().ok()?.parse().ok());
        status.is_success().then_some(()).ok_or_else(|| Failure {
            cause: status.to_string(),
            is_refusal: status.is_client_error()
                && !matches!(
                    status,
                    StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS
                ),
            retry_after: seconds.map(Duration::from_secs),
        })
    }
}
