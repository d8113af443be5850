//! Exporting traces, as OpenTelemetry's standard variables say.

mod collector;
mod losses;
mod provider;
mod variables;

pub use losses::LostSpans;
pub use provider::Traces;
