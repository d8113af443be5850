//! `revoke`, `revocations`, `block`, `unblock`, `blocks` and `budgets`.

use serde::Serialize;

use super::client::{get, post};
use super::context::Admin;
use super::error::Failure;
use super::moment::readable;
use super::sessions;
use crate::cli::terminal::{
    advise, advise_if_full, confirmed, counted, or_dash, print_lines, printable, quoted, table,
};
use chio_types::api::trust::{
    BlockList, BlockReply, BlocksQuery, BudgetList, KnownPrincipals, PrincipalBody,
    PrincipalsQuery, Revocation, RevocationList, RevokeRequest, Revoked, Unblocked, Usage,
};
use chio_types::ids::Principal;

const MORE_ROWS: &str = "--limit shows up to 200, and --capability finds any one";

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct RevokeArgs {
    /// A session's id or a unique prefix of it, or a capability's id that begins with `cap-`
    id: Option<String>,
    /// A capability's id, of any form
    #[arg(long, value_name = "ID")]
    capability: Option<String>,
}

#[derive(clap::Args, Serialize)]
pub(crate) struct ListArgs {
    /// Only this capability
    #[arg(long = "capability", value_name = "ID")]
    capability_id: Option<String>,
    /// How many rows, at most 200
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u8).range(1..=200))]
    limit: u8,
}

pub(crate) async fn revoke(admin: &Admin, args: RevokeArgs) -> Result<(), Failure> {
    let principal = match args.id {
        Some(prefix) if !prefix.starts_with("cap-") => Some(revoke_session(admin, &prefix).await?),
        id => {
            revoke_capability(admin, id.or(args.capability).unwrap_or_default()).await?;
            None
        }
    };
    let principal = principal.map_or("PRINCIPAL".to_owned(), |name| quoted(name.as_str()));
    advise(&format!(
        "the principal can reconnect and get new capabilities, unless its client is sessionless; `chio admin block {principal}` keeps it out"
    ));
    Ok(())
}

async fn revoke_session(admin: &Admin, prefix: &str) -> Result<Principal, Failure> {
    let id = sessions::resolve(admin, prefix).await?;
    let request = post(&["sessions", &id, "trust"]);
    let session = sessions::show_trust(admin, &id, request).await?;
    // The route answers 200 even when a revocation failed.
    match session.capabilities.iter().find(|given| !given.revoked) {
        Some(left) => Err(Failure::NotRevoked(printable(left.capability_id.as_str()))),
        None => Ok(session.auth_context.method.principal),
    }
}

async fn revoke_capability(admin: &Admin, id: String) -> Result<(), Failure> {
    let capability_id = id.as_str().into();
    let request = post(&["revocations"]).json(&RevokeRequest { capability_id });
    let describe = |revoked: &Revoked| match revoked.newly_revoked {
        true => vec![format!("revoked {id}")],
        false => vec![format!("{id} was revoked already")],
    };
    admin.show(request, describe).await?;
    advise("the edge takes any id, known or not; `chio admin trust SESSION` shows the effect");
    Ok(())
}

pub(crate) async fn revocations(admin: &Admin, args: ListArgs) -> Result<(), Failure> {
    let body = admin
        .client
        .send(get(&["revocations"]).query(&args))
        .await?;
    let servers = super::sessions::servers_by_id(admin).await?;
    let row = |row: &Revocation| {
        [
            readable(row.revoked_at),
            row.capability_id.to_string(),
            or_dash(servers.get(row.capability_id.as_str())),
        ]
    };
    let headings = ["REVOKED", "CAPABILITY", "SERVER"];
    let describe = |list: &RevocationList| table(headings, list.revocations.iter().map(row));
    let list = admin.print(&body, describe)?;
    advise_if_full(list.revocations.len(), args.limit, MORE_ROWS);
    Ok(())
}

pub(crate) async fn budgets(admin: &Admin, args: ListArgs) -> Result<(), Failure> {
    let body = admin.client.send(get(&["budgets"]).query(&args)).await?;
    let servers = super::sessions::servers_by_id(admin).await?;
    let row = |usage: &Usage| {
        [
            readable(usage.updated_at),
            usage.invocation_count.to_string(),
            usage.grant_index.to_string(),
            usage.capability_id.to_string(),
            or_dash(servers.get(usage.capability_id.as_str())),
        ]
    };
    let headings = ["LAST CALL", "CALLS", "GRANT", "CAPABILITY", "SERVER"];
    let describe = |list: &BudgetList| table(headings, list.usages.iter().map(row));
    let list = admin.print(&body, describe)?;
    advise_if_full(list.usages.len(), args.limit, MORE_ROWS);
    Ok(())
}

/// Those whom the edge knows by this name, whole or short.
async fn look_up(admin: &Admin, principal: &Principal) -> Result<KnownPrincipals, Failure> {
    let name = principal.to_string();
    admin
        .fetch(get(&["ext", "principals"]).query(&PrincipalsQuery { name }))
        .await
}

pub(crate) async fn block(admin: &Admin, principal: Principal) -> Result<(), Failure> {
    // A lookup that fails must not keep an operator from blocking.
    let known = look_up(admin, &principal).await;
    let is_unknown = known.is_ok_and(|known| known.principals.is_empty());
    let unknown = format!("no session, token or receipt here is of {principal}");
    if is_unknown && !confirmed(&format!("{unknown}. Block it anyway? `y` blocks")) {
        return Err(Failure::NotBlocked);
    }
    let request = post(&["ext", "blocks"]).json(&PrincipalBody { principal });
    admin.show(request, describe_block).await?;
    if is_unknown {
        advise(&format!(
            "{unknown}; check the name in `chio admin sessions`"
        ));
    }
    Ok(())
}

fn describe_block(reply: &BlockReply) -> Vec<String> {
    let (blocked, name) = (&reply.blocked, &reply.blocked.principal);
    let revoked = counted(blocked.newly_revoked_count as u64, "new revocation");
    let sessions = reply.active_sessions.map_or(String::new(), |count| {
        format!(
            "; it has {} on this edge",
            counted(count as u64, "active session")
        )
    });
    match blocked.newly_blocked {
        true => vec![format!("{name} is now blocked, with {revoked}{sessions}")],
        false => vec![format!(
            "{name} was already blocked, with {revoked}{sessions}"
        )],
    }
}

pub(crate) async fn unblock(admin: &Admin, principal: Principal) -> Result<(), Failure> {
    let known = look_up(admin, &principal).await;
    let mut known = known.map_or(Vec::new(), |it| it.principals).into_iter();
    if let Some(meant) = known.find(|it| it.blocked && it.principal != principal) {
        return Err(Failure::StillBlocked(printable(meant.principal.as_str())));
    }
    let request = post(&["ext", "unblock"]).json(&PrincipalBody { principal });
    let describe = |reply: &Unblocked| match reply.was_blocked {
        true => vec![format!("{} is no longer blocked", reply.principal)],
        false => vec![format!("{} was not blocked", reply.principal)],
    };
    advise(match admin.show(request, describe).await?.was_blocked {
        true => "its earlier sessions stay revoked, so it has to reconnect",
        false => {
            "`chio admin blocks` lists who is; if it is a sessionless caller, it has new capabilities and budgets now"
        }
    });
    Ok(())
}

pub(crate) async fn blocks(admin: &Admin) -> Result<(), Failure> {
    let mut all = BlockList {
        blocks: Vec::new(),
        more: true,
    };
    while all.more {
        let last = all.blocks.last();
        let query = BlocksQuery {
            after: last.map(|block| block.principal.clone()),
            at: last.map(|block| block.blocked_at),
        };
        let page: BlockList = admin.fetch(get(&["ext", "blocks"]).query(&query)).await?;
        all.more = page.more && !page.blocks.is_empty();
        all.blocks.extend(page.blocks);
    }
    let rows = (all.blocks.iter()).map(|it| [readable(it.blocked_at), it.principal.to_string()]);
    Ok(print_lines(match admin.json {
        true => vec![serde_json::json!(all).to_string()],
        false => table(["BLOCKED", "PRINCIPAL"], rows),
    })?)
}
