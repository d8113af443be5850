//! `approvals`, `approve` and `deny`: the calls that wait for an operator.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::mpsc;

use super::client::{get, post};
use super::context::Admin;
use super::error::Failure;
use crate::cli::terminal::{advise, fields, print_lines, printable};
use chio_types::api::approvals::{ApprovalList, Decided, DecisionBody, HeldCall};
use chio_types::clock::UnixSeconds;
use chio_types::ids::ApprovalId;
use chio_types::jsonrpc::{Object, json};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct DecisionArgs {
    /// As `approvals` shows it
    id: String,
    /// Kept in the call's receipt; the client is told that of a denial
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub(crate) async fn list(admin: &Admin) -> Result<(), Failure> {
    let each = |list: &ApprovalList| {
        list.approvals
            .iter()
            .chain(&list.approved)
            .flat_map(describe)
            .collect()
    };
    let list = admin.show(get(&["ext", "approvals"]), each).await?;
    advise(match list.approvals.is_empty() {
        true => "no call waits for approval",
        false => "decide with `chio admin approve ID` or `chio admin deny ID --reason TEXT`",
    });
    Ok(())
}

pub(crate) async fn decide(
    admin: &Admin,
    DecisionArgs { id, reason }: DecisionArgs,
    approves: bool,
) -> Result<(), Failure> {
    let route = if approves { "approve" } else { "deny" };
    let request = post(&["ext", "approvals", id.trim(), route]).json(&DecisionBody { reason });
    let describe = |Decided { approved, by, id }: &Decided| {
        let verb = if *approved { "approved" } else { "denied" };
        vec![format!("{id} {verb} by {by}")]
    };
    admin.show(request, describe).await.map(drop)
}

/// Shows each call as it comes. At a terminal it shows one at a time, and asks.
pub(crate) async fn watch(admin: &Admin) -> Result<(), Failure> {
    let mut typed = (std::io::stdin().is_terminal() && !admin.json).then(typed_lines);
    let (mut seen, mut asked_about) = (HashSet::<ApprovalId>::new(), None::<ApprovalId>);
    let mut waiting = fetch(admin).await?;
    advise("waiting for calls that need approval; Ctrl-C ends");
    let mut is_reachable = true;
    loop {
        let is_waiting = |id: &ApprovalId| waiting.iter().any(|call| call.id == *id);
        seen.retain(is_waiting);
        if let Some(id) = asked_about.take_if(|id| !is_waiting(id)) {
            print_lines([format!("{id} no longer waits"), String::new()])?;
        }
        for call in &waiting {
            if asked_about.is_none() && seen.insert(call.id.clone()) {
                show(admin, call)?;
                if let Some(typed) = &mut typed {
                    // What was typed before this call was shown cannot be meant for it.
                    while typed.try_recv().is_ok() {}
                    ask(&call.id, waiting.len() - seen.len())?;
                    asked_about = Some(call.id.clone());
                }
            }
        }
        let line = async { typed.as_mut()?.recv().await };
        tokio::select! {
            () = tokio::time::sleep(POLL_INTERVAL) => {}
            Some(line) = line => asked_about = answer(admin, asked_about, &line).await?,
        }
        match fetch(admin).await {
            Ok(now) => {
                if !std::mem::replace(&mut is_reachable, true) {
                    advise("the edge answers again");
                }
                waiting = now;
            }
            Err(failure @ (Failure::Unreached { .. } | Failure::Unanswered { .. })) => {
                if std::mem::replace(&mut is_reachable, false) {
                    advise(&format!("{failure}; trying again"));
                }
            }
            Err(failure) => return Err(failure),
        }
    }
}

async fn fetch(admin: &Admin) -> Result<Vec<HeldCall>, Failure> {
    let list: ApprovalList = admin.fetch(get(&["ext", "approvals"])).await?;
    Ok(list.approvals)
}

fn show(admin: &Admin, call: &HeldCall) -> std::io::Result<()> {
    match admin.json {
        true => print_lines([one_line(&json(call))]),
        false => print_lines(describe(call)),
    }
}

fn ask(id: &ApprovalId, behind: usize) -> std::io::Result<()> {
    let behind = match behind {
        0 => String::new(),
        _ => format!(" ({behind} more waiting)"),
    };
    print_lines([format!(
        "{id}: `a` approves, `d REASON` denies, `s` skips; then Enter{behind}"
    )])
}

/// Acts on a typed line. Returns the call if it still needs a decision.
async fn answer(
    admin: &Admin,
    asked_about: Option<ApprovalId>,
    line: &str,
) -> Result<Option<ApprovalId>, Failure> {
    let Some(id) = asked_about else {
        return Ok(None);
    };
    let (word, reason) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
    let approves = match word.to_lowercase().as_str() {
        "a" | "approve" | "y" | "yes" => true,
        "d" | "deny" | "n" | "no" => false,
        "s" | "skip" => return Ok(None),
        _ => return Ok(ask(&id, 0).map(|()| Some(id))?),
    };
    let reason = Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty());
    let id = id.to_string();
    if let Err(failure) = decide(admin, DecisionArgs { id, reason }, approves).await {
        advise(&failure.to_string());
    }
    Ok(print_lines([""]).map(|()| None)?)
}

/// A thread of its own, since a read of stdin cannot be cancelled.
fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(16);
    std::thread::spawn(move || {
        let mut typed = std::io::stdin().lines().map_while(Result::ok);
        typed.try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

/// Every argument whole, as JSON, each on a line of its own.
fn describe(call: &HeldCall) -> Vec<String> {
    let left = call.expires_at.0.saturating_sub(UnixSeconds::now().0);
    let (id, principal, tool, server) = (&call.id, &call.principal, &call.tool, &call.server);
    let head = format!("{id}  {principal} calls {tool} on {server}  ({left} s left)");
    let notes = [
        (!call.reason.is_empty()).then(|| format!("held because: {}", call.reason)),
        (call.email.as_ref()).map(|it| format!("the caller's verified email is {it}")),
        (call.client_gone).then(|| match &call.approved_by {
            Some(by) => format!("{by} approved it, and one retry will run; `deny` takes that back"),
            None => "its client has gone; an approval lets one retry run".to_owned(),
        }),
        call.refusal.clone(),
    ];
    let notes = notes
        .into_iter()
        .flatten()
        .map(|it| format!("  ({})", printable(&it)));
    let members = Object::from_json(&call.arguments).map(|it| it.into_members());
    let members = members.unwrap_or_else(|| vec![(String::new(), (*call.arguments).to_owned())]);
    let rows = members.iter().map(|(key, value)| (&**key, one_line(value)));
    let rows = fields(rows).into_iter().map(|row| format!("    {row}"));
    [head].into_iter().chain(notes).chain(rows).collect()
}

fn one_line(json: &RawValue) -> String {
    json.get().replace(['\n', '\r', '\t'], " ")
}
