//! Tools that change, under `--servers`: each definition is remembered, a change is recorded, and a
//! pinned server serves only the definitions that are accepted.

mod listed;
mod screen;
mod sync;

pub(crate) use screen::Freshness;
