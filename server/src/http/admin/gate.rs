//! The one gate: origin first, then the token, then whether its role allows the request.
//! Every write goes through it into the operators' chain.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request;
use serde_json::Value;
use tracing::Instrument;

use super::error::{AdminError, Reply};
use super::parts::Parts;
use crate::http::listener::Peer;
use chio_auth::{NoOperator, Operator, Permission};
use chio_receipt::{ActionOutcome, OperatorAction};
use chio_types::api::status::Whoami;

/// The router's state. Only the gate can open it.
#[derive(Clone)]
pub(crate) struct Guarded(Arc<Parts>);

impl Guarded {
    pub(crate) fn new(edge: Arc<Parts>) -> Self {
        Self(edge)
    }
}

/// Extracting this never fails: the API rejects a malformed query or body before it checks the caller, so each
/// handler asks the gate after its other extractors have run.
pub(crate) struct Gate {
    caller: Result<(Arc<Parts>, Operator), AdminError>,
    is_read: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    RotateAuthority,
    RevokeCapability,
    RevokeSession,
    DrainSession,
    ShutDownSession,
    Block,
    Unblock,
    Drain,
    Undrain,
    Approve,
    Deny,
    Prune,
    Backup,
    AcceptTools,
}

/// Permission to make one write.
#[must_use]
pub(crate) struct Write {
    pub edge: Arc<Parts>,
    pub operator: Operator,
    operation: Operation,
}

impl Operation {
    /// The operation's name in the operators' chain, and the permission that it needs.
    fn describe(self) -> (&'static str, Permission) {
        match self {
            Self::RotateAuthority => ("rotate_authority", Permission::Restrict),
            Self::RevokeCapability => ("revoke_capability", Permission::Restrict),
            Self::RevokeSession => ("revoke_session", Permission::Restrict),
            Self::DrainSession => ("drain_session", Permission::Restrict),
            Self::ShutDownSession => ("shutdown_session", Permission::Restrict),
            Self::Block => ("block", Permission::Restrict),
            Self::Unblock => ("unblock", Permission::Manage),
            Self::Drain => ("drain", Permission::Restrict),
            Self::Undrain => ("undrain", Permission::Manage),
            Self::Approve => ("approve", Permission::Decide),
            Self::Deny => ("deny", Permission::Decide),
            Self::Prune => ("prune", Permission::Manage),
            Self::Backup => ("backup", Permission::Manage),
            Self::AcceptTools => ("accept_tools", Permission::Manage),
        }
    }

    fn widens_access(self) -> bool {
        matches!(
            self,
            Self::Unblock | Self::Undrain | Self::Approve | Self::AcceptTools
        )
    }
}

impl Gate {
    /// For a GET, which every role may make.
    pub(crate) fn admit(self) -> Result<Arc<Parts>, AdminError> {
        Ok(self.admit_as()?.0)
    }

    /// As `admit`, for an answer that depends on who asks.
    pub(crate) fn admit_as(self) -> Result<(Arc<Parts>, Operator), AdminError> {
        assert!(self.is_read, "a write must name its operation");
        self.caller
    }

    pub(crate) fn admit_to(self, operation: Operation) -> Result<Write, AdminError> {
        let (edge, operator) = self.caller?;
        operator.may(operation.describe().1)?;
        Ok(Write {
            edge,
            operator,
            operation,
        })
    }
}

impl Write {
    /// Does `work`, and signs it into the operators' chain with these `parameters`.
    pub(crate) async fn perform<T: Send + 'static>(
        self,
        parameters: Value,
        work: impl Future<Output = Result<T, AdminError>> + Send + 'static,
    ) -> Result<T, AdminError> {
        let failure = |result: &Result<T, AdminError>| Some(result.as_ref().err()?.to_string());
        self.perform_partly(parameters, work, failure).await?
    }

    /// As [`Self::perform`], for work whose `failure` is not simply an error.
    ///
    /// An operation that widens access is recorded first, and is not done if that fails. Any other is done
    /// first, so that a broken store never keeps an operator from stopping something.
    pub(crate) async fn perform_partly<T: Send + 'static>(
        self,
        parameters: Value,
        work: impl Future<Output = T> + Send + 'static,
        failure: fn(&T) -> Option<String>,
    ) -> Result<T, AdminError> {
        let span = tracing::info_span!("operator", name = &*self.operator.name);
        let recorded = async move {
            let (audit, is_recorded_first) = (&self.edge.audit, self.operation.widens_access());
            let action = OperatorAction {
                operator: &self.operator.name,
                role: self.operator.role.as_str(),
                operation: self.operation.describe().0,
                parameters,
                is_secret: &self.edge.gateway.secret_finder(),
            };
            if is_recorded_first {
                let stored = audit.record_intent(&action).await;
                stored.map_err(AdminError::NotRecorded)?;
            }
            let result = work.await;
            match failure(&result) {
                Some(reason) => {
                    (audit.record_action(&action, ActionOutcome::Failed(&reason))).await
                }
                None if is_recorded_first => {}
                None => audit.record_action(&action, ActionOutcome::Done).await,
            }
            Ok(result)
        };
        // In a task of its own, so that no hang-up or timeout leaves it half done, or unrecorded.
        tokio::spawn(recorded.instrument(span)).await?
    }
}

impl FromRequestParts<Guarded> for Gate {
    type Rejection = Infallible;

    async fn from_request_parts(
        request: &mut request::Parts,
        state: &Guarded,
    ) -> Result<Self, Infallible> {
        Ok(Self {
            caller: authenticate(request, &state.0).map(|operator| (state.0.clone(), operator)),
            is_read: request.method.is_safe(),
        })
    }
}

fn authenticate(request: &request::Parts, edge: &Parts) -> Result<Operator, AdminError> {
    (edge.auth.network().check_admin_origin(&request.headers)).map_err(|_| AdminError::Origin)?;
    let peer = request.extensions.get::<Peer>();
    let address = peer.map_or([0; 4].into(), |peer| peer.address);
    let operator = edge.auth.operator(&request.headers, address);
    if let Err(NoOperator::WrongBearer) = operator {
        edge.monitor.metrics.refused("token");
    }
    Ok(operator?)
}

/// `GET /admin/ext/whoami`
pub(crate) async fn whoami(gate: Gate) -> Reply<Whoami> {
    let (edge, operator) = gate.caller?;
    let permissions = (Permission::ALL.into_iter()).filter(|&it| operator.may(it).is_ok());
    Ok(Json(Whoami {
        edge: edge.about.id.clone(),
        permissions: permissions.map(Permission::as_str).collect(),
        name: operator.name.to_string(),
        role: operator.role.as_str(),
    }))
}
