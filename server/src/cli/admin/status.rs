//! `health`, `authority`, `rotate`, `chains` and `metrics`: the edge as a whole.

use super::client::{get, post};
use super::context::Admin;
use super::drain;
use super::error::Failure;
use super::moment::readable;
use crate::cli::terminal::{advise, fields, or_dash, print_lines, printable};
use chio_types::api::health::{Health, StoresHealth};
use chio_types::api::receipts::Chains;
use chio_types::api::status::Status;
use chio_types::api::trust::Authority;
use chio_types::ids::ReceiptId;
use chio_types::keys::PublicKey;

/// The stores that are kept, or those that are not.
fn store_names(stores: &StoresHealth, kept: bool) -> String {
    let names = [
        (stores.session_tombstones_configured, "sessions"),
        (stores.receipts_configured, "receipts"),
        (stores.revocations_configured, "revocations"),
        (stores.budgets_configured, "budgets"),
    ];
    let names = names.iter().filter(|(is_kept, _)| *is_kept == kept);
    let names: Vec<_> = names.map(|(_, name)| *name).collect();
    or_dash((!names.is_empty()).then(|| names.join(", ")))
}

fn describe_authority(authority: &Authority) -> Vec<String> {
    let current = [
        ("backend", or_dash(authority.backend.as_ref())),
        ("public key", or_dash(authority.public_key)),
        ("generation", or_dash(authority.generation)),
        ("since", or_dash(authority.rotated_at.map(readable))),
    ];
    let earlier = authority.trusted_public_keys.iter().flatten().rev();
    let earlier = earlier.filter(|key| Some(**key) != authority.public_key);
    let earlier = earlier.map(|key| ("earlier key", key.to_string()));
    fields(current.into_iter().chain(earlier))
}

pub(crate) async fn health(admin: &Admin) -> Result<(), Failure> {
    let status = match admin.fetch::<Status>(get(&["ext", "status"])).await {
        Ok(status) => Some(status),
        // Other implementations have no routes under `/admin/ext/`.
        Err(Failure::NoRoute(_)) => None,
        Err(failure) => return Err(failure),
    };
    let unhealthy =
        |problems: &[String]| Failure::Unhealthy(problems.iter().map(|it| printable(it)).collect());
    let body = match (admin.client.send(get(&["health"])).await, &status) {
        (Err(_), Some(status)) if !status.problems.is_empty() => {
            return Err(unhealthy(&status.problems));
        }
        (body, _) => body?,
    };
    let intake = match status {
        Some(_) => Some(drain::describe(&admin.fetch(get(&["ext", "drain"])).await?)),
        None => None,
    };
    let lost_spans = status.as_ref().map(|it| it.lost_spans).filter(|it| *it > 0);
    let (problems, servers) = status
        .map(|it| (it.problems, it.servers))
        .unwrap_or_default();
    let describe = |health: &Health<Authority>| {
        let (server, sessions) = (&health.server, &health.sessions);
        let sharing = |is_shared| match is_shared {
            true => "one for all sessions",
            false => "one for each session",
        };
        let each = servers
            .iter()
            .map(|it| format!("{}: {}", it.name, sharing(it.shared)));
        let child = match servers.len() {
            0 | 1 => sharing(server.shared_hosted_owner).to_owned(),
            _ => Vec::from_iter(each).join("; "),
        };
        let is_ok = health.ok && problems.is_empty();
        let (id, version) = (&server.server_id, &server.server_version);
        let (active, ended) = (sessions.active_count, sessions.terminal_count);
        let plane = health.control_plane.control_url.as_ref();
        let lost = lost_spans.map(|it| ("lost spans", format!("{it} since the start")));
        let rows = [
            ("health", if is_ok { "ok" } else { "not ok" }.to_owned()),
            ("server", format!("{id} {version}")),
            ("state", or_dash(intake)),
            ("sessions", format!("{active} active, {ended} ended")),
            ("child", child),
            ("bearer mode", health.auth.mode.clone()),
            ("control plane", or_dash(plane)),
            ("authority", or_dash(health.authority.backend.as_ref())),
            ("kept", store_names(&health.stores, true)),
            ("not kept", store_names(&health.stores, false)),
        ];
        fields(rows.into_iter().chain(lost))
    };
    admin.print(&body, describe)?;
    match problems.is_empty() {
        true => Ok(()),
        false => Err(unhealthy(&problems)),
    }
}

pub(crate) async fn authority(admin: &Admin) -> Result<(), Failure> {
    let request = get(&["authority"]);
    admin.show(request, describe_authority).await.map(drop)
}

pub(crate) async fn rotate(admin: &Admin) -> Result<(), Failure> {
    admin.show(post(&["authority"]), describe_authority).await?;
    advise("only later sessions use the new key; `chio admin drain --all` ends the earlier ones");
    Ok(())
}

pub(crate) async fn chains(admin: &Admin) -> Result<(), Failure> {
    let published = admin.show(get(&["ext", "chains"]), describe_chains).await?;
    if let Some(url) = published.control_url {
        advise(&format!(
            "this edge's receipts are at the control plane ({url})"
        ));
    }
    Ok(())
}

fn describe_chains(chains: &Chains) -> Vec<String> {
    let mut rows = vec![("signer", or_dash(chains.signer))];
    for (name, head) in [
        ("last tool receipt", &chains.tools),
        ("last child receipt", &chains.children),
        ("last read receipt", &chains.reads),
        ("last operator receipt", &chains.operators),
    ] {
        let last = (head.as_ref()).map(|it| describe_head(&it.id, it.number, it.signer));
        rows.push((name, or_dash(last)));
        for edge in head.iter().flat_map(|head| &head.edges) {
            let last = describe_head(&edge.id, edge.number, Some(edge.signer));
            rows.push(("  of one signer", last));
        }
    }
    fields(rows)
}

fn describe_head(id: &ReceiptId, number: u64, signer: Option<PublicKey>) -> String {
    let signer = signer.map_or(String::new(), |key| format!(", signed by {key}"));
    match id.as_str() {
        "" => format!("none is kept under this key (number {number}{signer})"),
        id => format!("{id} (number {number}{signer})"),
    }
}

/// The body is text, with or without `--json`.
pub(crate) async fn metrics(admin: &Admin) -> Result<(), Failure> {
    let body = admin.client.send(get(&["metrics"])).await?;
    Ok(print_lines(body.lines())?)
}
