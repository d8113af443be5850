//! Requests whose answers no requirement fixes. They judge nothing: they are sent so that two
//! builds can be compared on them.

mod admin;
mod history;
mod mcp;

use super::Scenario;

/// Stands where a scenario has a requirement.
pub(crate) const ITS_END: &str = "the survey gets to its end";

pub(crate) fn all() -> impl Iterator<Item = &'static Scenario> {
    [history::SCENARIOS, admin::SCENARIOS, mcp::SCENARIOS]
        .into_iter()
        .flatten()
}
