//! `GET /admin/ext/tools` and `POST /admin/ext/tools/accept`.

use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use serde_json::json;

use super::error::{AdminError, Reply};
use super::gate::{Gate, Operation};
use super::parts::Parts;
use super::tool_diff;
use chio_servers::Server;
use chio_types::api::tools::{
    AcceptTools, AcceptedTools, MAX_CHANGES, ServerTools, ToolReport, ToolsQuery, UnacceptedQuery,
};
use chio_types::ids::ServerName;

fn server_named(edge: &Parts, name: &ServerName) -> Result<Arc<Server>, AdminError> {
    (edge.servers.get(&Some(name.clone()))).ok_or(AdminError::UnknownServer)
}

/// Without `--servers` nothing is remembered, and the report has no server.
pub(crate) async fn list(gate: Gate, Query(query): Query<ToolsQuery>) -> Reply<ToolReport> {
    let (edge, mut report) = (
        gate.admit()?,
        ToolReport {
            servers: Vec::new(),
        },
    );
    let mut servers = match &query.server {
        Some(name) => vec![server_named(&edge, name)?],
        None => edge.servers.all(),
    };
    servers.retain(|it| it.route.is_some());
    if servers.is_empty() {
        return Ok(Json(report));
    }
    let summaries = edge.trust.tools.summaries().await?.servers;
    let summary_of = |server: &Server| summaries.iter().find(|it| it.server == server.name);
    let counts =
        |server: &Server| summary_of(server).map_or((0, 0), |it| (it.accepted, it.unaccepted));
    // An equal share, so that one server's many changes hide no other's.
    let limit = MAX_CHANGES.div_ceil(servers.iter().filter(|it| counts(it).1 > 0).count().max(1));
    for server in servers {
        let ((accepted, unaccepted), mut changes) = (counts(&server), Vec::new());
        if unaccepted > 0 {
            let query = UnacceptedQuery {
                limit,
                server: server.name.clone(),
                tool: query.tool.clone(),
            };
            let definitions = edge.trust.tools.unaccepted(&query).await?.definitions;
            let described = definitions.into_iter().map(tool_diff::describe);
            changes = tokio::task::spawn_blocking(|| described.collect()).await?;
        }
        report.servers.push(ServerTools {
            accepted,
            changes,
            name: server.name.clone(),
            pinned: server.pins_tools(),
            unaccepted,
        });
    }
    Ok(Json(report))
}

pub(crate) async fn accept(
    gate: Gate,
    Json(mut request): Json<AcceptTools>,
) -> Reply<AcceptedTools> {
    let write = gate.admit_to(Operation::AcceptTools)?;
    let (edge, hashes) = (write.edge.clone(), &mut request.hashes);
    hashes.sort_by(|left, right| left.0.cmp(&right.0));
    hashes.dedup();
    let is_hash = |text: &str| text.len() == 64 && text.bytes().all(|it| it.is_ascii_hexdigit());
    if !(1..=MAX_CHANGES).contains(&hashes.len()) || !hashes.iter().all(|it| is_hash(&it.0)) {
        let rule = format!("give 1 to {MAX_CHANGES} hashes, each of 64 hex digits");
        return Err(AdminError::Invalid(rule));
    }
    let (server, parameters) = (server_named(&edge, &request.server)?, json!(request));
    let work = async move {
        let reply = edge.trust.tools.accept(&request).await?;
        edge.gateway.reread_tools(&server).await;
        let count = reply.accepted.len();
        tracing::info!(server = %server.name, count, "admin accepted tools' definitions");
        match request.hashes.len().saturating_sub(count) {
            0 => Ok(Json(reply)),
            unknown => Err(AdminError::UnknownDefinitions(unknown)),
        }
    };
    write.perform(parameters, work).await
}
