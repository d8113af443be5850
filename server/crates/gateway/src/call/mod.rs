//! The life of a call. `pipeline` lists its steps, `state` is what they work on, and `record` has
//! the transitions between its states.

mod acquire;
mod authorize;
mod dispatch;
mod hold;
mod input;
mod local;
mod pin;
mod pipeline;
mod record;
mod state;
mod trial;

pub(crate) use pipeline::{run_own, serve};
pub(crate) use record::{record_rejection, record_unrouted, trace_rejection};
