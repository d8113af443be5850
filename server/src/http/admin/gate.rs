//! The one gate: origin first, then the token, then whether that token may write.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

use super::error::AdminError;
use crate::app::Edge;
use crate::auth::{self, Permission};
use crate::http::listener::Peer;

/// The router's state. Only the gate can open it.
#[derive(Clone)]
pub struct Guarded(Arc<Edge>);

impl Guarded {
    pub fn new(edge: Arc<Edge>) -> Self {
        Self(edge)
    }
}

/// Extracting this never refuses: the API rejects a malformed query or body before it judges
/// the caller, so each handler calls `admit` once its other extractors have run.
pub struct Gate(Result<Arc<Edge>, AdminError>);

impl Gate {
    pub fn admit(self) -> Result<Arc<Edge>, AdminError> {
        self.0
    }
}

impl FromRequestParts<Guarded> for Gate {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, state: &Guarded) -> Result<Self, Infallible> {
        Ok(Self(judge(request, &state.0).map(|()| state.0.clone())))
    }
}

fn judge(request: &Parts, edge: &Edge) -> Result<(), AdminError> {
    auth::check_origin(&request.headers).map_err(|_| AdminError::Origin)?;
    let peer = request.extensions.get::<Peer>();
    let address = peer.map_or([0; 4].into(), |peer| peer.address);
    let operator = edge.auth.operator(&request.headers, address)?;
    if !request.method.is_safe() {
        operator.may(Permission::Restrict)?;
    }
    Ok(())
}
