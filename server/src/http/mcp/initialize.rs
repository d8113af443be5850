//! Opening a session: its capabilities, its child, and the handshake.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use futures_util::future::try_join_all;

use super::caller::{Caller, SESSION_HEADER};
use super::{McpError, hosting, media};
use crate::app::Edge;
use crate::jsonrpc::{Json, Line, Object, Outcome, Request, json};
use crate::session::{Accepts, Answer, CapabilityRef, Entry, Event, Identity, Terms};
use crate::trust::Capability;
use crate::types::ids::SessionId;
use crate::types::keys::PublicKey;
use crate::types::protocol;
use crate::upstream::child::{ChildError, Started};

/// They are stored with the session.
const MAX_PARAMS_BYTES: usize = 256 << 10;

pub async fn open(
    edge: &Arc<Edge>,
    caller: Caller<'_>,
    request: Request,
    accepts: Accepts,
) -> Result<Response, McpError> {
    if caller.headers.contains_key(SESSION_HEADER) {
        return Err(McpError::InvalidRequest(
            "initialize request must not include MCP-Session-Id",
        ));
    }
    let answer = |outcome| answer(Line::response(&request.id, &outcome), accepts);
    let offer = Offer::from_client(edge, request.params)?;
    let opened = edge
        .stopping
        .run_until_cancelled(establish(edge, caller, offer));
    match opened.await.ok_or(McpError::Stopping)? {
        Ok((id, result)) => {
            let session = [(SESSION_HEADER, id.to_string())];
            Ok((session, answer(Outcome::Result(result))).into_response())
        }
        Err(McpError::Child(ChildError::Refused(error))) => {
            tracing::warn!(error = ?crate::jsonrpc::describe_error(&error), "the child refused initialize");
            Ok(answer(Outcome::Error(error)))
        }
        Err(error) => Err(error),
    }
}

fn answer(line: Line, accepts: Accepts) -> Response {
    match accepts {
        Accepts::Stream => media::event_stream(format!("data: {}\n\n", line.as_str()).into()),
        Accepts::Json | Accepts::Both => media::reply(Answer::Json(line.into_body())),
    }
}

/// The client's `initialize`, less what the edge does not relay.
struct Offer {
    params: Json,
    version: String,
}

impl Offer {
    fn from_client(edge: &Edge, params: Option<Json>) -> Result<Self, McpError> {
        let params = params.unwrap_or_else(|| Object::default().to_json());
        if params.get().len() > MAX_PARAMS_BYTES {
            return Err(McpError::TooLarge(MAX_PARAMS_BYTES));
        }
        let mut params = Object::from_json(&params).ok_or(McpError::InvalidRequest(
            "initialize params must be an object",
        ))?;
        let version = params.text("protocolVersion");
        let version = version.filter(|version| protocol::is_supported(version));
        let version = version.unwrap_or_else(|| protocol::LATEST.to_owned());
        params.set("protocolVersion", json(&version));
        let mut capabilities = params.object("capabilities").unwrap_or_default();
        capabilities.take("tasks");
        if !edge.config.allow_client_roots {
            capabilities.take("roots");
        }
        params.set("capabilities", capabilities.to_json());
        let params = params.to_json();
        Ok(Self { params, version })
    }

    /// The version agreed on, and the child's result as the client gets it.
    fn settle(&self, edge: &Edge, result: &Json) -> Result<(String, Json), McpError> {
        let unusable = |why: &str| McpError::Internal(format!("the MCP server {why}"));
        let mut result = Object::from_json(result)
            .ok_or_else(|| unusable("answered initialize with no object"))?;
        let mut version = result
            .text("protocolVersion")
            .unwrap_or_else(|| self.version.clone());
        if !protocol::is_supported(&version) {
            return Err(unusable(&format!(
                "chose the unknown protocol version {version:.40?}"
            )));
        }
        if edge.shared.is_some() {
            // It never heard this client's offer, and an older client would hang up on a newer one.
            version = version.min(self.version.clone());
        }
        result.set("protocolVersion", json(&version));
        if let Some(mut capabilities) = result.object("capabilities")
            && capabilities.take("tasks").is_some()
        {
            result.set("capabilities", capabilities.to_json());
        }
        Ok((version, result.to_json()))
    }
}

async fn establish(
    edge: &Arc<Edge>,
    caller: Caller<'_>,
    offer: Offer,
) -> Result<(SessionId, Json), McpError> {
    let seat = edge.ledger.reserve()?;
    let capabilities = issue_capabilities(edge, &caller).await?;
    let (own_child, result) = match &edge.shared {
        Some(shared) => (
            None,
            hosting::shared_child(edge, shared).await?.initialize_result,
        ),
        None => {
            let Started {
                child,
                output,
                result,
            } = edge.launcher.start(&offer.params).await?;
            (Some((child, output)), result)
        }
    };
    let (protocol_version, result) = offer.settle(edge, &result)?;
    let identity = Identity {
        id: SessionId::random(),
        method: caller.method,
        origin: caller.origin.map(str::to_owned),
        protocol_version,
        capabilities: capabilities.iter().map(CapabilityRef::from).collect(),
    };
    let terms = Terms {
        capabilities,
        initialize: offer.params,
    };
    let session = seat.fill(identity, terms)?;
    if let Some((child, output)) = own_child {
        // The session is new, so nobody has set its child.
        let _ = session.child.set(child);
        hosting::attend_own(edge, &session, output);
    }
    if let Some(shared) = &edge.shared {
        shared.join(&session);
    }
    if let Err(error) = edge.ledger.persist(&Entry::Live(session.clone())).await {
        edge.ledger.apply(&session, Event::Close);
        return Err(error.into());
    }
    let Identity { id, method, .. } = &*session.identity;
    tracing::info!(session = %id, principal = ?method.principal().as_str(), "session opened");
    Ok((id.clone(), result))
}

async fn issue_capabilities(edge: &Edge, caller: &Caller<'_>) -> Result<Vec<Capability>, McpError> {
    let seed = edge.auth.subject_seed(&caller.method);
    let seed = seed.map_err(|error| McpError::Internal(error.to_string()))?;
    let (subject, policy) = (PublicKey::from_seed(&seed), edge.policy());
    let templates = policy.capabilities().iter();
    let capabilities =
        try_join_all(templates.map(|template| edge.trust.issue(&subject, template))).await?;
    match edge
        .trust
        .admits(caller.method.principal(), &capabilities)
        .await?
    {
        true => Ok(capabilities),
        false => Err(McpError::Blocked),
    }
}
