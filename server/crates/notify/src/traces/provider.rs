//! The SDK's pipeline, from its start to its stop.

use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use super::collector::Collector;
use super::losses::{LostSpans, batching};
use super::variables::{self, SettingError};
use chio_types::secret::Secret;

/// How long the last spans may hold a stop.
const LAST_EXPORT: Duration = Duration::from_secs(1);

pub struct Traces {
    provider: Option<SdkTracerProvider>,
    /// They are among the edge's own secrets.
    pub keys: Vec<Secret>,
    pub lost: LostSpans,
}

impl Traces {
    /// Call this before the secrets in the environment are blanked. A wrong setting does not stop
    /// the start: the variables may be meant for every program on the machine.
    pub fn start() -> Self {
        let lost = LostSpans::default();
        let provider = provider(&lost).unwrap_or_else(|error| {
            tracing::error!("no traces are exported: {error}");
            None
        });
        let keys = variables::keys();
        Self {
            provider,
            keys,
            lost,
        }
    }

    pub fn tracer(&self) -> Option<SdkTracer> {
        self.provider.as_ref().map(|it| it.tracer("chio"))
    }

    pub async fn stop(&self) {
        if let Some(provider) = self.provider.clone() {
            let stop = move || provider.shutdown_with_timeout(LAST_EXPORT);
            drop(tokio::task::spawn_blocking(stop).await);
        }
    }
}

fn provider(lost: &LostSpans) -> Result<Option<SdkTracerProvider>, SettingError> {
    let Some(url) = variables::destination()? else {
        return Ok(None);
    };
    // Only `Collector` has the whole URL, since the exporter's errors quote theirs.
    let origin = url.origin().ascii_serialization();
    let (_, headers) = variables::setting("HEADERS").unwrap_or_default();
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(Collector::new(url)?)
        .with_protocol(Protocol::HttpBinary)
        .with_endpoint(&origin)
        .with_headers(variables::pairs(&headers).collect())
        .build()
        .map_err(|error| SettingError::Exporting(error.to_string()))?;
    tracing::info!(collector = origin, "exporting traces");
    let provider = SdkTracerProvider::builder().with_resource(variables::resource());
    let processor = batching(exporter, variables::queue_size(), lost);
    Ok(Some(provider.with_span_processor(processor).build()))
}
