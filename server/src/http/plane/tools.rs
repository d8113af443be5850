//! `/v1/ext/tools`: the tool definitions of a fleet's servers.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};

use super::error::PlaneError;
use chio_trust::audit::PlaneStores;
use chio_types::api::plane;
use chio_types::api::tools::{
    AcceptTools, AcceptedTools, MAX_DEFINITIONS_BYTES, ToolState, ToolSummaries, ToolSync,
    UnacceptedList, UnacceptedQuery,
};

type Plane = State<Arc<PlaneStores>>;
type Reply<T> = Result<Json<T>, PlaneError>;

/// A whole list comes in one request, with each definition escaped as a string.
const MAX_BODY_BYTES: usize = 3 * MAX_DEFINITIONS_BYTES;

pub(super) fn routes() -> Router<Arc<PlaneStores>> {
    let sync = post(sync).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    Router::new()
        .route(plane::TOOLS, sync.get(summaries))
        .route(plane::UNACCEPTED_TOOLS, get(unaccepted))
        .route(plane::ACCEPT_TOOLS, post(accept))
}

async fn summaries(State(stores): Plane) -> Reply<ToolSummaries> {
    Ok(Json(stores.trust.tool_store()?.summaries().await?))
}

async fn sync(State(stores): Plane, Json(sync): Json<ToolSync>) -> Reply<ToolState> {
    Ok(Json(stores.trust.tool_store()?.sync(sync).await?))
}

async fn unaccepted(
    State(stores): Plane,
    Query(query): Query<UnacceptedQuery>,
) -> Reply<UnacceptedList> {
    Ok(Json(stores.trust.tool_store()?.unaccepted(&query).await?))
}

async fn accept(State(stores): Plane, Json(request): Json<AcceptTools>) -> Reply<AcceptedTools> {
    Ok(Json(stores.trust.tool_store()?.accept(&request).await?))
}
