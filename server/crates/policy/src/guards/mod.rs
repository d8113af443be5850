//! The table of guards, and how a call goes through them. The first denial ends the check.

mod argument_rules;
mod block;
mod forbidden_paths;
mod guard;
mod network;
mod patch;
mod path_allowlist;
mod protected;
mod redacted;
mod secrets;
mod shell;
mod table;
mod tool_access;
mod velocity;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::action::{Actions, PathUse};
use crate::arguments::Arguments;
use crate::budget::Budget;
use crate::location::{Folders, Location};
use crate::verdict::{Checked, Violation};
pub(crate) use argument_rules::{Otherwise, Rule};
use block::{Block, Inheritance, Loaded};
pub(crate) use block::{CANNOT_ENFORCE, Loader, Unsupported};
use chio_syntax::source::Source;
use chio_types::guard::GuardName;
use guard::{Call, Guard};
pub(crate) use network::host_of;
pub use protected::Protected;
pub(crate) use secrets::{Secrets, built_in_shapes, is_secret};
pub(crate) use tool_access::ToolAccess;
pub(crate) use velocity::Limit;
pub use velocity::{MeteredCall, VelocityMeter};

// One row for each guard, in the order in which they run: its type, then its keys and their
// `Block` types in each format. An unsupported HushSpec key says whether it is on by default.
table::table! {
    tool_access::ToolAccess native(tool_access: ToolAccess) hushspec(tool_access: HushSpec),
    forbidden_paths::ForbiddenPaths native(forbidden_path: Native) hushspec(forbidden_paths: HushSpec),
    path_allowlist::PathAllowlist native(path_allowlist: Lists) hushspec(path_allowlist: Lists),
    shell::Shell native(shell_command: Shell) hushspec(shell_commands: Shell),
    network::Network native(egress_allowlist: NativeEgress, internal_network: NativeInternal) hushspec(egress: HushSpec),
    redacted::Redacted native() hushspec(),
    secrets::Secrets native(secret_patterns: Native) hushspec(secret_patterns: HushSpec),
    patch::Patch native(patch_integrity: Patch) hushspec(patch_integrity: Patch),
    argument_rules::ArgumentRules native(arguments: Native) hushspec(),
    velocity::Velocity native() hushspec(velocity: Velocity),
    ; unsupported
    native(sql_query, vector_db, warehouse_cost, query_result, content_review, cloud_guardrails, threat_intel)
    hushspec(human_in_loop: true, computer_use: false, remote_desktop_channels: false,
        input_injection: false, browser_automation: false, code_execution: false)
}

/// Whether a policy may hold this key only to switch it off, if at all.
pub(crate) fn is_refused_key(key: &str) -> bool {
    UNSUPPORTED_BLOCKS.contains(&key)
        || matches!(
            key,
            "extensions" | "require_web3_evidence" | "max_spend_per_window"
        )
        || key.ends_with("_runtime_assurance_tier")
        || key.ends_with("_workload_identity")
}

/// What the path guards need to know of the machine.
pub(crate) struct FileSystem {
    pub folders: Folders,
    pub protected: Arc<Protected>,
}

impl Guards {
    /// The guards that every policy has.
    pub(crate) fn always_on() -> Self {
        Self {
            redacted: Some(redacted::Redacted),
            ..Self::default()
        }
    }

    pub(crate) fn check_tool_call(
        &self,
        tool: &str,
        json: &RawValue,
        files: &FileSystem,
    ) -> Checked {
        let access = self.each(|guard| guard.check_tool(tool, json));
        followed_by(access, || self.check_arguments(tool, json, files))
    }

    /// Every step but `check_tool`.
    pub(crate) fn check_arguments(
        &self,
        name: &str,
        json: &RawValue,
        files: &FileSystem,
    ) -> Checked {
        let arguments = parse(json)?;
        let actions = Actions::of_call(name, arguments.root());
        let call = Call {
            arguments: arguments.root(),
            actions: &actions,
            writes_only_skipped_paths: self.check_paths(&actions, files)?,
        };
        self.each(|guard| guard.check_call(&call))
    }

    pub(crate) fn check_secrets(&self, json: &RawValue) -> Checked {
        match &self.secrets {
            Some(secrets) => secrets
                .search(parse(json)?.root(), &Actions::default())
                .map_err(|it| it.at(self.places.secrets.as_deref())),
            None => Ok(()),
        }
    }

    /// Checks one path at a time, to bound memory. Returns `Call::writes_only_skipped_paths`.
    pub(crate) fn check_paths(
        &self,
        actions: &Actions<'_>,
        files: &FileSystem,
    ) -> Result<bool, Violation> {
        let deny = |rule: &str| Violation::new(forbidden_paths::NAME, rule);
        if let Some(limit) = actions.exceeded_limit() {
            return Err(deny(&format!("a call may carry at most {limit}")));
        }
        if actions.has_unreadable_path
            && (self.forbidden_paths.is_some() || self.path_allowlist.is_some())
        {
            return Err(deny("`path` must be a string"));
        }
        let mut budget = Budget::default();
        let mut admit = |path: &PathUse<'_>| -> Result<Location, Violation> {
            let location = files.folders.locate(&path.path, path.base, &mut budget)?;
            // A server written in C would read such a path only up to the NUL.
            if path.path.contains('\0')
                || location.likely_readings().any(|path| path.contains('\0'))
            {
                return Err(deny("the path holds a NUL character"));
            }
            files
                .protected
                .check(&location, path.reach, &files.folders)?;
            self.each(|guard| guard.check_path(path, &location, &mut budget))?;
            Ok(location)
        };
        let mut all_skipped = None;
        for path in &actions.paths {
            let location = admit(path).map_err(|violation| violation.about(&path.path))?;
            if path.access.may_write() && all_skipped != Some(false) {
                all_skipped = Some(self.secrets.as_ref().is_some_and(|it| it.skips(&location)));
            }
        }
        Ok(all_skipped == Some(true))
    }

    fn each(&self, mut check: impl FnMut(&dyn Guard) -> Checked) -> Checked {
        in_turn(self.with_places(), |(guard, place)| {
            check(guard).map_err(|violation| violation.at(place))
        })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &dyn Guard> {
        self.with_places().map(|(guard, _)| guard)
    }
}

/// Checks each item until one denies the call.
pub(crate) fn in_turn<T>(
    items: impl Iterator<Item = T>,
    mut check: impl FnMut(T) -> Checked,
) -> Checked {
    let mut so_far = Ok(());
    for item in items {
        so_far = followed_by(so_far, || check(item));
    }
    so_far
}

/// A call that needs confirmation still takes the `next` check, whose denial would win.
pub(crate) fn followed_by(first: Checked, next: impl FnOnce() -> Checked) -> Checked {
    match first {
        Ok(()) => next(),
        Err(first) if first.is_confirmable => Err(match next() {
            Ok(()) => first,
            Err(next) if next.is_confirmable => first.and(next),
            Err(denial) => denial,
        }),
        denied => denied,
    }
}

fn parse(json: &RawValue) -> Result<Arguments, Violation> {
    Arguments::parse(json).map_err(|error| {
        let rule = format!("the arguments cannot be read: {error}");
        Violation::new(GuardName::Kernel, rule)
    })
}

/// The names under which these guards are listed, each once.
pub(crate) fn distinct_names<'a>(guards: impl Iterator<Item = &'a dyn Guard>) -> Vec<GuardName> {
    let mut seen = BTreeSet::new();
    let names = guards.flat_map(|guard| guard.listed_names());
    names.filter(|name| seen.insert(*name)).collect()
}
