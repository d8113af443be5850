//! Exporting traces, as OpenTelemetry's standard variables say.

mod collector;
mod provider;
mod variables;

pub use provider::Traces;
