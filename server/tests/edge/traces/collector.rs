//! An OTLP collector that decodes what it is sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Setup, eventually};

#[derive(Clone)]
pub(super) struct Export {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: ExportTraceServiceRequest,
}

pub(super) struct Collector {
    pub address: String,
    exports: Arc<Mutex<Vec<Export>>>,
    _server: AbortOnDropHandle<()>,
}

impl Collector {
    /// With no `status`, it never answers.
    pub(super) async fn answering(status: Option<StatusCode>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let exports = Arc::<Mutex<Vec<Export>>>::default();
        let kept = exports.clone();
        let take = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let body = ExportTraceServiceRequest::decode(body).unwrap();
            kept.lock().push(Export { uri, headers, body });
            match status {
                Some(status) => status,
                None => std::future::pending().await,
            }
        };
        let router = axum::Router::new().fallback(take);
        let server = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self {
            address,
            exports,
            _server: AbortOnDropHandle::new(server),
        }
    }

    pub(super) async fn start() -> Self {
        Self::answering(Some(StatusCode::OK)).await
    }

    pub(super) fn behind(&self, setup: Setup) -> Setup {
        setup
            .variable(
                "OTEL_EXPORTER_OTLP_ENDPOINT",
                format!("http://{}", self.address),
            )
            .variable("OTEL_BSP_SCHEDULE_DELAY", 20)
    }

    pub(super) fn exports(&self) -> Vec<Export> {
        self.exports.lock().clone()
    }

    /// In the order of their starts.
    pub(super) fn spans(&self) -> Vec<Span> {
        let resources = self
            .exports()
            .into_iter()
            .flat_map(|it| it.body.resource_spans);
        let mut spans = Vec::from_iter(
            resources
                .flat_map(|it| it.scope_spans)
                .flat_map(|it| it.spans),
        );
        spans.sort_by_key(|it| it.start_time_unix_nano);
        spans
    }

    pub(super) async fn wait_for(&self, count: usize) -> Vec<Span> {
        eventually("the spans", async || {
            Some(self.spans()).filter(|it| it.len() >= count)
        })
        .await
    }
}

pub(super) fn texts(attributes: &[KeyValue]) -> BTreeMap<&str, &str> {
    let mut texts = BTreeMap::new();
    for KeyValue { key, value, .. } in attributes {
        let Some(any_value::Value::StringValue(text)) = &value.as_ref().unwrap().value else {
            panic!("{key} is no text");
        };
        assert_eq!(
            texts.insert(key.as_str(), text.as_str()),
            None,
            "{key} is repeated"
        );
    }
    texts
}
