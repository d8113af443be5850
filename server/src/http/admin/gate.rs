//! The one gate: origin first, then the token, then whether that token may write.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request;

use super::Parts;
use super::error::AdminError;
use crate::auth::{self, Operator, Permission};
use crate::http::listener::Peer;

/// The router's state. Only the gate can open it.
#[derive(Clone)]
pub struct Guarded(Arc<Parts>);

impl Guarded {
    pub fn new(edge: Arc<Parts>) -> Self {
        Self(edge)
    }
}

/// Extracting this never refuses: the API rejects a malformed query or body before it judges
/// the caller, so each handler calls `admit` once its other extractors have run.
pub struct Gate {
    caller: Result<(Arc<Parts>, Operator), AdminError>,
    writes: bool,
}

impl Gate {
    pub fn admit(self) -> Result<Arc<Parts>, AdminError> {
        let needed = if self.writes {
            Permission::Restrict
        } else {
            Permission::Read
        };
        Ok(self.admit_to(needed)?.0)
    }

    pub fn admit_to(self, permission: Permission) -> Result<(Arc<Parts>, Operator), AdminError> {
        let (parts, operator) = self.caller?;
        operator.may(permission)?;
        Ok((parts, operator))
    }
}

impl FromRequestParts<Guarded> for Gate {
    type Rejection = Infallible;

    async fn from_request_parts(
        request: &mut request::Parts,
        state: &Guarded,
    ) -> Result<Self, Infallible> {
        Ok(Self {
            caller: judge(request, &state.0).map(|operator| (state.0.clone(), operator)),
            writes: !request.method.is_safe(),
        })
    }
}

fn judge(request: &request::Parts, edge: &Parts) -> Result<Operator, AdminError> {
    auth::check_origin(&request.headers).map_err(|_| AdminError::Origin)?;
    let peer = request.extensions.get::<Peer>();
    let address = peer.map_or([0; 4].into(), |peer| peer.address);
    Ok(edge.auth.operator(&request.headers, address)?)
}
