//! Counting the spans that never reach the collector, which the SDK keeps to itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Span, SpanData, SpanExporter, SpanProcessor,
};

/// How many spans found the queue full, or were in an export that failed.
#[derive(Clone, Debug, Default)]
pub struct LostSpans(Arc<AtomicU64>);

impl LostSpans {
    pub fn count(&self) -> u64 {
        self.0.load(SeqCst)
    }

    fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, SeqCst);
    }
}

/// One end of the SDK's queue. A span is dropped before it gets there, so the SDK never drops one.
#[derive(Debug)]
struct Counted<End> {
    end: End,
    /// The free places in the queue.
    room: Arc<AtomicUsize>,
    lost: LostSpans,
}

pub(super) fn batching(
    exporter: impl SpanExporter + 'static,
    queue_size: usize,
    lost: &LostSpans,
) -> impl SpanProcessor + 'static {
    let (room, lost) = (Arc::new(AtomicUsize::new(queue_size)), lost.clone());
    let exporter = Counted {
        end: exporter,
        room: room.clone(),
        lost: lost.clone(),
    };
    let config = BatchConfigBuilder::default().with_max_queue_size(queue_size);
    let end = BatchSpanProcessor::new(exporter, config.build());
    Counted { end, room, lost }
}

impl SpanProcessor for Counted<BatchSpanProcessor> {
    fn on_start(&self, span: &mut Span, context: &Context) {
        self.end.on_start(span, context);
    }

    fn on_end(&self, span: SpanData) {
        match self
            .room
            .fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1))
        {
            Ok(_) => self.end.on_end(span),
            Err(_) => self.lost.add(1),
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.end.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.end.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.end.set_resource(resource);
    }
}

impl<Exporter: SpanExporter> SpanExporter for Counted<Exporter> {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len();
        self.room.fetch_add(count, SeqCst);
        self.end
            .export(batch)
            .await
            .inspect_err(|_| self.lost.add(count))
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.end.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.end.set_resource(resource);
    }
}
