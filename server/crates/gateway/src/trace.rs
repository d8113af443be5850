//! Where a call came from, and its span, by OpenTelemetry's conventions for MCP.
//!
//! A span holds names and fixed words. It has no arguments, no result and no reason, which may quote them.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{
    Link, Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, Span};

use chio_receipt::Source;
use chio_types::guard::GuardName;
use chio_types::jsonrpc::Outcome;
use chio_types::metrics::CallVerdict;
use chio_types::protocol::{Era, ProtocolVersion};
use chio_types::request::{Method, Request};
use chio_types::traces::{PARENT, STATE, TraceContext};

/// Four times what W3C Trace Context asks to have passed on.
const MAX_STATE_BYTES: usize = 2048;
/// For text of the caller's. Longer text is left out.
const MAX_TEXT_BYTES: usize = 512;
/// The JSON-RPC errors that the conventions count as the caller's, and not as errors of a server's span.
const CALLERS_FAULTS: [i32; 5] = [-32700, -32600, -32601, -32602, -32002];

/// The default is for a request that is no call of its own. Dropping it ends the span.
#[derive(Default)]
pub(crate) struct CallTrace {
    pub source: Source,
    span: Option<Box<(Span, TraceContext)>>,
}

/// Why a call failed, as its client was told.
pub(crate) enum Failure {
    /// A result with `isError`.
    Tool,
    JsonRpc(i32),
    /// The transport refused it.
    Rejected,
}

impl Failure {
    /// For an answer that is known to be a failure.
    pub(crate) fn of(outcome: &Outcome) -> Self {
        (outcome.error_code()).map_or(Self::Tool, Self::JsonRpc)
    }
}

impl CallTrace {
    /// With no `tracer`, the call has no span.
    pub(crate) fn start(
        tracer: Option<&SdkTracer>,
        request: &Request,
        version: ProtocolVersion,
        client: Option<String>,
    ) -> Self {
        let span = tracer.map(|tracer| start_span(tracer, request, version));
        Self {
            source: Source {
                address: request.address,
                client,
                trace_id: (span.as_ref()).map(|it| it.span_context().trace_id().to_string()),
            },
            span: span.map(|span| {
                let context = handed_on(span.span_context());
                Box::new((span, context))
            }),
        }
    }

    pub(crate) fn context(&self) -> Option<&TraceContext> {
        self.span.as_ref().map(|it| &it.1)
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.span.as_ref().is_some_and(|it| it.0.is_recording())
    }

    fn recording(&mut self) -> Option<&mut Span> {
        let span = self.span.as_mut().map(|it| &mut it.0);
        span.filter(|it| it.is_recording())
    }

    /// Only at its end is a call's server known, and that server's own name for the tool.
    pub(crate) fn describe(&mut self, description: Description) {
        if let Some(span) = self.recording() {
            span.update_name(description.name);
            span.set_attributes(description.attributes);
        }
    }

    pub(crate) fn judged(&mut self, verdict: CallVerdict, guard: GuardName) {
        let Some(span) = self.recording() else { return };
        span.set_attribute(KeyValue::new("chio.verdict", verdict.as_str()));
        if verdict == CallVerdict::Deny {
            span.set_attribute(KeyValue::new("chio.guard", guard.as_str()));
        }
    }

    pub(crate) fn failed(&mut self, failure: Failure) {
        let Some(span) = self.recording() else { return };
        let kind = match failure {
            Failure::Tool => "tool_error".to_owned(),
            Failure::Rejected => "rejected".to_owned(),
            Failure::JsonRpc(code) => {
                span.set_attribute(KeyValue::new("rpc.response.status_code", code.to_string()));
                if CALLERS_FAULTS.contains(&code) {
                    return;
                }
                code.to_string()
            }
        };
        span.set_attribute(KeyValue::new("error.type", kind));
        span.set_status(Status::error(""));
    }
}

/// What a span repeats of its call's receipt.
pub(crate) struct Description {
    name: String,
    attributes: Vec<KeyValue>,
}

impl Description {
    pub(crate) fn new(call: &chio_receipt::Call<'_>, request: &Request, era: Era) -> Self {
        let is_fit = |text: &&str| text.len() <= MAX_TEXT_BYTES && !(call.is_secret)(text);
        let target = request.name().filter(is_fit);
        // A resource's URI is an argument.
        let of = |method| target.filter(|_| request.method == Some(method));
        let (tool, prompt) = (of(Method::CallTool), of(Method::GetPrompt));
        let id = Some(request.id.get().trim_matches('"')).filter(is_fit);
        let session = call.session.as_ref().filter(|_| era == Era::Handshake);
        let texts = [
            ("gen_ai.tool.name", tool),
            ("gen_ai.prompt.name", prompt),
            ("jsonrpc.request.id", id),
            ("mcp.session.id", session.map(|it| it.as_str())),
            ("chio.server", Some(call.server).filter(|it| !it.is_empty())),
            ("chio.request_id", Some(call.id.as_str())),
        ];
        let attribute =
            |(key, text): (&'static str, Option<&str>)| Some(KeyValue::new(key, text?.to_owned()));
        Self {
            name: match tool.or(prompt) {
                Some(target) => format!("{} {target}", request.method_name),
                None => request.method_name.clone(),
            },
            attributes: texts.into_iter().filter_map(attribute).collect(),
        }
    }
}

/// The context in `_meta` is that of the call, and so the parent. One in the headers is that of the
/// HTTP request: it is linked, or is the parent for want of another.
fn start_span(tracer: &SdkTracer, request: &Request, version: ProtocolVersion) -> Span {
    let of_call = TraceContext::in_meta(&request.meta)
        .as_ref()
        .and_then(checked);
    let of_transport = request.trace_headers.as_ref().and_then(checked);
    let parent = of_call.or_else(|| of_transport.clone());
    let ids = |it: &SpanContext| (it.trace_id(), it.span_id());
    let linked = of_transport.filter(|it| Some(ids(it)) != parent.as_ref().map(ids));
    let mut attributes = vec![
        KeyValue::new("mcp.method.name", request.method_name.clone()),
        KeyValue::new("mcp.protocol.version", version.to_string()),
        KeyValue::new("network.transport", "tcp"),
        KeyValue::new("network.protocol.name", "http"),
    ];
    attributes.extend((request.address).map(|it| KeyValue::new("client.address", it.to_string())));
    if request.method == Some(Method::CallTool) {
        attributes.push(KeyValue::new("gen_ai.operation.name", "execute_tool"));
    }
    let parent = parent.map_or_else(Context::new, |it| {
        Context::new().with_remote_span_context(it)
    });
    SpanBuilder::from_name(request.method_name.clone())
        .with_kind(SpanKind::Server)
        .with_attributes(attributes)
        .with_links(Vec::from_iter(linked.map(Link::with_context)))
        .start_with_context(tracer, &parent)
}

/// `None` for a malformed `traceparent`. A malformed `tracestate` is dropped alone.
fn checked(sent: &TraceContext) -> Option<SpanContext> {
    // The SDK takes ids of any length, and a state that no header can carry.
    let mut parts = sent.parent.trim().split('-');
    let is_hex = |part: &str| {
        part.bytes()
            .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let next_has = |width| {
        parts
            .next()
            .is_some_and(|it| it.len() == width && is_hex(it))
    };
    if sent.parent.len() > MAX_TEXT_BYTES || ![2, 32, 16, 2].into_iter().all(next_has) {
        return None;
    }
    let mut fields = HashMap::from([(PARENT.to_owned(), sent.parent.clone())]);
    if sent.state.len() <= MAX_STATE_BYTES {
        let members = sent.state.split(',').map(str::trim);
        let state = Vec::from_iter(members.filter(|it| !it.is_empty())).join(",");
        if state.bytes().all(|it| matches!(it, b' '..=b'~')) {
            fields.insert(STATE.to_owned(), state);
        }
    }
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &fields);
    let found = context.span().span_context().clone();
    found.is_valid().then_some(found)
}

fn handed_on(span: &SpanContext) -> TraceContext {
    let context = Context::new().with_remote_span_context(span.clone());
    let mut fields = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(&context, &mut fields);
    TraceContext {
        parent: fields.remove(PARENT).unwrap_or_default(),
        state: fields.remove(STATE).unwrap_or_default(),
    }
}
