//! Opening a session: for `initialize`, or for a sessionless caller that has none.

use std::sync::Arc;

use crate::caller::Caller;
use crate::capabilities::issue;
use crate::error::Rejection;
use crate::gateway::Gateway;
use crate::hosting::Handshake;
use crate::session::{Event, HeldCapability, Identity, KnownSession, Session};
use crate::{combined, translate};
use chio_trust::Registration;
use chio_types::ids::SessionId;
use chio_types::jsonrpc::{Json, Outcome, describe_error, json};
use chio_types::protocol::{Era, ProtocolVersion};
use chio_types::request::Request;
use chio_upstream::{Connection, UpstreamError};

/// The params are stored with the session.
const MAX_PARAMS_BYTES: usize = 256 << 10;

impl Gateway {
    /// The new session's id, unless the server refused, and the response. `presented` is a session
    /// id that came with the request; some clients keep sending that of an ended one.
    pub async fn initialize(
        self: &Arc<Self>,
        caller: Caller,
        request: &Request,
        presented: Option<SessionId>,
    ) -> Result<(Option<SessionId>, Outcome), Rejection> {
        if let Some(KnownSession::Live(_)) = presented.and_then(|id| self.ledger.find(&id)) {
            return Err(Rejection::Invalid(
                "initialize request must not include MCP-Session-Id",
            ));
        }
        let (params, offered) = offer(request)?;
        let policy = caller.admit(&self.servers).inspect_err(|cause| {
            let (principal, groups) = (
                caller.credential.principal().as_str(),
                caller.credential.groups(),
            );
            tracing::info!(?principal, ?groups, %cause, "a caller was refused");
        })?;
        let (id, result, outcome): (_, _, fn(Json) -> Outcome) =
            match self.open(&caller, params, offered).await {
                Ok((session, connection)) => {
                    let greeting = match connection {
                        Some(connection) => connection.greeting(),
                        None => combined::greeting(self, &session, &caller.credential).await,
                    };
                    let result = translate::handshake(greeting, session.identity.protocol_version);
                    (Some(session.id().clone()), result, Outcome::Result)
                }
                Err(Rejection::Upstream(UpstreamError::Refused(error))) => {
                    tracing::warn!(error = ?describe_error(&error), "the child refused initialize");
                    (None, error, Outcome::Error)
                }
                Err(error) => return Err(error),
            };
        match policy {
            Some(policy) => Ok((id, outcome(self.masked(&policy, result).await.0))),
            None => Ok((id, outcome(result))),
        }
    }

    /// A combined session has no connection yet.
    pub(crate) async fn open(
        self: &Arc<Self>,
        caller: &Caller,
        params: Json,
        offered: ProtocolVersion,
    ) -> Result<(Arc<Session>, Option<Arc<Connection>>), Rejection> {
        if params.get().len() > MAX_PARAMS_BYTES {
            return Err(Rejection::LargeHandshake(MAX_PARAMS_BYTES));
        }
        let opened = self
            .stopping
            .run_until_cancelled(self.establish(caller, params, offered));
        opened.await.ok_or(Rejection::Stopping)?
    }

    async fn establish(
        self: &Arc<Self>,
        caller: &Caller,
        params: Json,
        offered: ProtocolVersion,
    ) -> Result<(Arc<Session>, Option<Arc<Connection>>), Rejection> {
        let (credential, principal) = (&caller.credential, caller.credential.principal());
        let place = self.ledger.reserve(principal)?;
        let mut identity = Identity {
            id: SessionId::random(),
            method: credential.method().clone(),
            origin: caller.origin.clone(),
            protocol_version: offered,
            server: caller.route(),
        };
        let granted = self.grant(&identity, &[], credential).await?;
        self.refuse_if_revoked(&identity, &granted.capabilities)
            .await?;
        if issue::register(self, principal, &granted.capabilities).await? == Registration::Blocked {
            return Err(Rejection::Blocked);
        }
        let mut first = None;
        if let Some(server) = &caller.server {
            let client = Handshake {
                principal,
                policy: server.policy_for(credential),
                era: offered.era(),
                params: &params,
            };
            let first = first.insert(self.first_connection(server, client).await?);
            identity.protocol_version = agree(&first.connection, offered, server.is_shared())?;
        }
        let session = self
            .ledger
            .add(place, identity, granted.capabilities.into(), params)?;
        *session.caller.lock() = Some(credential.clone());
        *session.renewal.lock().await = granted.policies;
        let connection = match first {
            Some(first) => Some(first.give_to(self, &session).await?),
            None => None,
        };
        if let Err(error) = self.store_new(&session, caller).await {
            self.ledger.apply(&session, Event::Close);
            return Err(error);
        }
        tracing::info!(session = %session.id(), principal = ?principal.as_str(), "session opened");
        Ok((session, connection))
    }

    /// A sessionless caller has its earlier capabilities, and gets no session while they are revoked.
    async fn refuse_if_revoked(
        &self,
        session: &Identity,
        held: &[HeldCapability],
    ) -> Result<(), Rejection> {
        if session.caller_key().is_none()
            || (session.is_combined() && !self.is_cut_off(session, held).await?)
        {
            return Ok(());
        }
        for HeldCapability { capability, .. } in held {
            if self.trust.is_revoked(&capability.id).await? {
                return Err(Rejection::Revoked(capability.id.clone()));
            }
        }
        Ok(())
    }

    async fn store_new(&self, session: &Arc<Session>, caller: &Caller) -> Result<(), Rejection> {
        if caller
            .server
            .as_ref()
            .is_some_and(|it| it.retired.is_cancelled())
        {
            let cause = "a reload removed the server meanwhile";
            return Err(Rejection::Internal(cause.to_owned()));
        }
        Ok(self
            .ledger
            .persist(&KnownSession::Live(session.clone()))
            .await?)
    }
}

/// The client's params, with a version that the edge speaks.
fn offer(request: &Request) -> Result<(Json, ProtocolVersion), Rejection> {
    if request.params.is_none() && request.bytes > 0 {
        return Err(Rejection::Invalid("initialize params must be an object"));
    }
    let mut params = request.params.clone().unwrap_or_default();
    let version = (params.text("protocolVersion")).and_then(|text| ProtocolVersion::parse(&text));
    let newest = ProtocolVersion::NEWEST_WITH_HANDSHAKE;
    let version = version.unwrap_or(newest).min(newest);
    params.set("protocolVersion", json(&version));
    params.edit("_meta", |meta| meta.clone_from(&request.meta));
    Ok((params.to_json(), version))
}

/// The version of the session: the server's choice, where it heard the client's offer.
fn agree(
    connection: &Connection,
    offered: ProtocolVersion,
    is_shared: bool,
) -> Result<ProtocolVersion, Rejection> {
    let chosen = connection.greeting().text("protocolVersion");
    let (Some(chosen), Era::Handshake) = (chosen, offered.era()) else {
        return Ok(offered);
    };
    match ProtocolVersion::parse(&chosen).filter(|version| version.era() == Era::Handshake) {
        // An older client would hang up on a newer version.
        Some(version) if is_shared => Ok(version.min(offered)),
        Some(version) => Ok(version),
        None => Err(Rejection::Internal(format!(
            "the MCP server chose the unknown protocol version {chosen:.40?}"
        ))),
    }
}
