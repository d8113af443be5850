//! `/v1/ext/policies`: the texts of a fleet's policies.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};

use super::error::PlaneError;
use chio_trust::audit::PlaneStores;
use chio_types::api::plane;
use chio_types::api::policies::{HashPrefix, KeptPolicy, PolicyText};

type Plane = State<Arc<PlaneStores>>;
type Reply<T> = Result<Json<T>, PlaneError>;

/// A policy has up to 16 layers, each of files of up to 1 MiB.
const MAX_BODY_BYTES: usize = 64 << 20;

pub(super) fn routes() -> Router<Arc<PlaneStores>> {
    let keep = post(keep).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    Router::new()
        .route(plane::POLICIES, keep)
        .route("/v1/ext/policies/{hash}", get(read))
}

/// The plane computes the hash, so no text can be kept under another's.
async fn keep(State(stores): Plane, Json(text): Json<PolicyText>) -> Reply<KeptPolicy> {
    let (store, hash) = (stores.archive()?.policies(), text.hash());
    store.keep_policies(&[text]).await?;
    Ok(Json(KeptPolicy { hash }))
}

async fn read(State(stores): Plane, Path(prefix): Path<HashPrefix>) -> Reply<PolicyText> {
    let found = stores.archive()?.policies().policy(&prefix).await;
    Ok(Json(found??))
}
