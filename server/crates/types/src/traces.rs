//! W3C Trace Context as it travels, and the variables that hold a trace collector's key.

use crate::jsonrpc::{Object, json};

/// The names of the two fields, in `_meta` and in headers alike.
pub const PARENT: &str = "traceparent";
pub const STATE: &str = "tracestate";

/// The text of the two fields. From a caller, it is unchecked.
#[derive(Clone)]
pub struct TraceContext {
    pub parent: String,
    /// Empty if there is none.
    pub state: String,
}

impl TraceContext {
    pub fn in_meta(meta: &Object) -> Option<Self> {
        Some(Self {
            parent: meta.text(PARENT)?,
            state: meta.text(STATE).unwrap_or_default(),
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let fields = [(PARENT, self.parent.as_str()), (STATE, self.state.as_str())];
        fields.into_iter().filter(|(_, value)| !value.is_empty())
    }

    /// Takes the place of any context that `meta` has.
    pub fn put_in(&self, meta: &mut Object) {
        meta.take(STATE);
        for (name, value) in self.fields() {
            meta.set(name, json(&value));
        }
    }
}

/// Whether this variable of OpenTelemetry's, for any signal, lets its holder write to a collector.
pub fn is_a_collectors_key(name: &[u8], value: &[u8]) -> bool {
    let Some(setting) = name.strip_prefix(b"OTEL_EXPORTER_OTLP_") else {
        return false;
    };
    let is = |ending: &str| setting.ends_with(ending.as_bytes());
    is("HEADERS")
        || is("CLIENT_KEY")
        || is("CLIENT_CERTIFICATE")
        || is("ENDPOINT") && value.iter().any(marks_credentials)
}

/// Whether this byte of a URL ends its user and password, or begins its query.
pub fn marks_credentials(byte: &u8) -> bool {
    matches!(byte, b'@' | b'?')
}
