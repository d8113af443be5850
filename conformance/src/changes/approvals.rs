//! The breaks that a reviewer has approved, and the paths that are not compared.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::Variant;
use crate::files::{self, Syntax};

const VERSION: u32 = 1;
const PARTS: [&str; 6] = ["status", "header", "body", "text", "event", "metrics"];

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approvals {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    pub(super) accepted: Vec<Approval>,
    #[serde(default)]
    pub(super) ignored: Vec<Ignored>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Approval {
    pub change: String,
    pub reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ignored {
    /// It covers all that is below it, and `*` stands for any one step.
    pub path: String,
    /// Without it, every route.
    pub route: Option<String>,
    pub reason: String,
}

impl Approvals {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let approvals: Self = files::read(path, "approvals file", Syntax::Yaml, VERSION)?;
        let path = path.display();
        let accepted = approvals.accepted.iter().map(|it| (&it.change, &it.reason));
        let ignored = approvals.ignored.iter().map(|it| (&it.path, &it.reason));
        for (subject, reason) in accepted.chain(ignored) {
            ensure!(
                !reason.trim().is_empty(),
                "{path} gives no reason for {subject}"
            );
        }
        for ignored in &approvals.ignored {
            if !ignored.steps().next().is_some_and(|it| PARTS.contains(&it)) {
                bail!(
                    "{path} ignores {:?}, but a path begins with one of {}, as in body/uptimeMillis",
                    ignored.path,
                    PARTS.join(", ")
                );
            }
        }
        for route in approvals
            .ignored
            .iter()
            .filter_map(|it| it.route.as_deref())
        {
            let is_a_route = matches!(
                route.split_whitespace().collect::<Vec<_>>()[..],
                [_, target] if target.starts_with('/') && !target.contains('*')
            );
            ensure!(
                is_a_route,
                "{path} names the route {route:?}, but a route is a method and one path, as in GET /admin/health"
            );
        }
        Ok(approvals)
    }

    pub(super) fn reason_for(&self, id: &str) -> Option<&str> {
        let is_its = |it: &&Approval| it.change.trim().eq_ignore_ascii_case(id);
        Some(&self.accepted.iter().find(is_its)?.reason)
    }
}

impl Ignored {
    fn steps(&self) -> impl Iterator<Item = &str> {
        self.path.trim().split('/').filter(|step| !step.is_empty())
    }

    pub(super) fn covers(&self, variant: &Variant) -> bool {
        let mut steps = variant.path.split('/');
        let is_header = variant.path.starts_with("header/");
        let fits = |wanted: &str, step: &str| {
            wanted == "*" || wanted == step || (is_header && wanted.eq_ignore_ascii_case(step))
        };
        let is_its_route = |route: &String| route.trim().eq_ignore_ascii_case(&variant.route);
        self.route.as_ref().is_none_or(is_its_route)
            && (self.steps()).all(|wanted| steps.next().is_some_and(|step| fits(wanted, step)))
    }
}
