//! `GET /admin/ext/whoami`: whose token this is, and what it may do.

use std::sync::Arc;

use axum::Json;

use super::{About, Reply, uses};
use crate::api::status::Whoami;
use crate::auth::Permission;

uses!(about: Arc<About>);

pub async fn read(gate: Gate) -> Reply<Whoami> {
    let (edge, operator) = gate.identify()?;
    let held = (Permission::ALL.into_iter()).filter(|&it| operator.may(it).is_ok());
    Ok(Json(Whoami {
        edge: edge.about.id.clone(),
        name: operator.name.to_string(),
        permissions: held.map(Permission::as_str).collect(),
        role: operator.role.as_str(),
    }))
}
