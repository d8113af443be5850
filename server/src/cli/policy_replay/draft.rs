//! The draft's verdict on one call, before any limit that counts calls.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use super::decision::{Cause, Decision, Verdict};
use super::error::ReplayError;
use crate::cli::policy_check::{LoadError, servers_file};
use chio_export::{Call, Outcome};
use chio_policy::{
    NeedsValue, Policy, PolicyOptions, Replaced, Surroundings, UnknownFolders, Verdict as Guarded,
};
use chio_servers::{AccessRule, Caller, Names, NoAccess, ServerEntry, ServersFile};
use chio_types::scope::Target;

pub(super) enum Draft {
    Policy(Box<Policy>),
    UnknownFolders(Box<UnknownFolders>),
    Servers(ServersFile),
}

pub(super) struct Judged<'a> {
    pub decision: Result<Decision, Cause>,
    /// The policy that the caller would get, if that is known.
    pub policy: Option<PolicyRef<'a>>,
}

pub(super) enum PolicyRef<'a> {
    Everyones(&'a Policy),
    Callers(Arc<Policy>),
}

impl PolicyRef<'_> {
    pub(super) fn get(&self) -> &Policy {
        match self {
            Self::Everyones(policy) => policy,
            Self::Callers(policy) => policy,
        }
    }
}

impl Draft {
    pub(super) fn load(
        files: &[PathBuf],
        options: &PolicyOptions,
        command: Option<&[OsString]>,
    ) -> Result<Self, ReplayError> {
        let draft = match (servers_file(files, options)?, command) {
            (Some(_), Some(_)) => return Err(ReplayError::NeedlessCommand),
            (Some(file), None) => Ok(Self::Servers(file)),
            (None, Some(command)) => {
                let surroundings = Surroundings::inherited(command, Vec::new());
                Policy::load(files, options, &surroundings).map(|it| Self::Policy(it.into()))
            }
            (None, None) => {
                UnknownFolders::load(files, options).map(|it| Self::UnknownFolders(it.into()))
            }
        };
        Ok(draft.map_err(LoadError::from)?)
    }

    pub(super) fn judge(&self, call: &Call) -> Judged<'_> {
        let (policy, decision) = match self {
            Self::Servers(file) => return judge_by_access(file, call),
            Self::Policy(policy) => (&**policy, decide(policy, call)),
            Self::UnknownFolders(unknown) => (&unknown.policy, decide_anywhere(unknown, call)),
        };
        Judged {
            // A policy cannot give a caller access.
            decision: match call.outcome {
                Outcome::NoAccess => Err(Cause::NotThePolicys),
                _ => decision,
            },
            policy: Some(PolicyRef::Everyones(policy)),
        }
    }
}

fn decide(policy: &Policy, call: &Call) -> Result<Decision, Cause> {
    let target = call.target.as_ref().ok_or(Cause::ReplacedValue)?;
    Ok(Decision::of(
        verdict(policy, call, target)?,
        policy,
        call,
        target,
    ))
}

fn decide_anywhere(unknown: &UnknownFolders, call: &Call) -> Result<Decision, Cause> {
    let target = call.target.as_ref().ok_or(Cause::ReplacedValue)?;
    let kept = call.replaced.as_ref().map(Replaced::kept);
    let arguments = kept.as_deref().unwrap_or(call.arguments());
    let settled = unknown.settle(target, arguments, |it| verdict(it, call, target));
    let verdict = settled.ok_or(Cause::UnknownFolders)??;
    Ok(Decision::of(verdict, &unknown.policy, call, target))
}

fn verdict(policy: &Policy, call: &Call, target: &Target) -> Result<Option<Guarded>, Cause> {
    let verdict = match &call.replaced {
        None => policy.decide(&call.server, target, call.arguments(), &call.caller),
        Some(replaced) => (policy.decide_without(&call.server, target, replaced, &call.caller))
            .map_err(|NeedsValue| Cause::ReplacedValue)?,
    };
    if let (true, Target::Tool(tool), Some(_)) = (call.numbers_rounded, target, &verdict)
        && (policy.limits_the_size() || !policy.rule_paths(tool).is_empty())
    {
        return Err(Cause::ReplacedValue);
    }
    if let (false, Target::Tool(tool), Some(verdict)) = (call.has_caller, target, &verdict)
        && policy.needs_caller(&call.server, tool, call.arguments(), &call.caller, verdict)
    {
        return Err(Cause::UnknownCaller);
    }
    Ok(verdict)
}

fn judge_by_access<'a>(file: &ServersFile, call: &Call) -> Judged<'a> {
    let Some(server) = file.servers.get(&call.server) else {
        return refused("the servers file has no such server".to_owned());
    };
    let caller = Caller {
        principal: &call.caller.principal,
        groups: &call.caller.groups,
        roles: &call.caller.roles,
        scopes: &call.caller.scopes,
        tenant: call.tenant.as_deref(),
    };
    let chosen = server.rule_for(&caller);
    let judged = judge_under(server, chosen, call);
    if call.has_caller {
        return judged;
    }
    // An earlier rule might have fitted, had the receipt kept the caller's groups, roles and scopes.
    let earlier = server.access.iter();
    let earlier = earlier.take_while(|it| chosen.is_none_or(|chosen| it.number < chosen.number));
    let mut others =
        earlier.filter(|it| caller.principal.is_empty() || it.condition.names_claims());
    let verdict = |it: &Judged<'_>| it.decision.as_ref().ok().map(|it| it.verdict);
    let differs = |rule| {
        let other = judge_under(server, Some(rule), call);
        let is_limited = |it: &PolicyRef<'_>| super::limits::apply_to(it.get(), call);
        let passes = verdict(&other) != Some(Verdict::Deny);
        verdict(&other) != verdict(&judged)
            || passes
                && [&other, &judged]
                    .into_iter()
                    .flat_map(|it| &it.policy)
                    .any(is_limited)
    };
    match others.any(differs) {
        true => Judged {
            decision: Err(Cause::UnknownCaller),
            policy: None,
        },
        false => judged,
    }
}

fn judge_under<'a>(server: &ServerEntry, rule: Option<&AccessRule>, call: &Call) -> Judged<'a> {
    let principal = call.caller.principal.as_str().into();
    match rule.map(|rule| server.policy_of(rule, &principal, &Names::default())) {
        Some(Ok(policy)) => Judged {
            decision: decide(&policy, call),
            policy: Some(PolicyRef::Callers(policy)),
        },
        Some(Err(_)) | None => refused(NoAccess::NoRule.to_string()),
    }
}

fn refused<'a>(reason: String) -> Judged<'a> {
    Judged {
        decision: Ok(Decision::denial("access".to_owned(), reason)),
        policy: None,
    }
}
