//! What an edge sends to other systems: traces to a collector, and approvals to a webhook.

mod traces;
mod webhook;

pub use traces::{LostSpans, Traces};
pub use webhook::{Webhook, WebhookError};
