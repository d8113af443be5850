//! What each of the client's requests needs before the child may see it.

use serde_json::value::RawValue;

use super::exchange::{Exchange, Interrupted};
use super::grants::{self, Lapsed};
use super::{call, hosting};
use crate::app::Edge;
use crate::jsonrpc::{
    AmbiguousKey, CANCELLED, INTERNAL_ERROR, INVALID_PARAMS, Json, METHOD_NOT_FOUND, Object,
    Outcome, REFUSED, json,
};
use crate::session::Session;
use crate::trust::Capability;
use crate::types::scope::Operation;

/// An answer that the edge gives in the child's place.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("method not found")]
    UnknownMethod,
    #[error("{0}")]
    InvalidParams(String),
    #[error(transparent)]
    Ambiguous(#[from] AmbiguousKey),
    #[error("Resource not found")]
    NoResource,
    #[error("unknown prompt")]
    NoPrompt,
    #[error("{0}")]
    Denied(String),
    #[error(transparent)]
    Lapsed(#[from] Lapsed),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
    #[error("the MCP server's list has no array `{0}`")]
    MalformedList(&'static str),
}

impl Refusal {
    fn code(&self) -> i32 {
        match self {
            Self::UnknownMethod => METHOD_NOT_FOUND,
            Self::InvalidParams(_) | Self::Ambiguous(_) | Self::NoPrompt => INVALID_PARAMS,
            Self::Interrupted(Interrupted::Cancelled(_)) => CANCELLED,
            Self::Lapsed(Lapsed::Unknown(_)) | Self::Interrupted(_) | Self::MalformedList(_) => {
                INTERNAL_ERROR
            }
            Self::NoResource | Self::Denied(_) | Self::Lapsed(_) => REFUSED,
        }
    }
}

pub async fn serve(mut exchange: Exchange, method: String, params: Option<Json>) {
    let outcome = match method.as_str() {
        "tools/call" => call::serve(&mut exchange, params).await,
        _ => Box::pin(serve_other(&mut exchange, &method, params))
            .await
            .unwrap_or_else(|refusal| Outcome::error(refusal.code(), &refusal.to_string())),
    };
    exchange.finish(&outcome);
}

async fn serve_other(
    exchange: &mut Exchange,
    method: &str,
    params: Option<Json>,
) -> Result<Outcome, Refusal> {
    let not_an_object = || Refusal::InvalidParams(format!("{method:.80} params must be an object"));
    let params = params.map(|params| Object::from_json(&params).ok_or_else(not_an_object));
    let params = params.transpose()?;
    let (edge, session) = (exchange.edge.clone(), exchange.session.clone());
    let none = Object::default();
    let fields = params.as_ref().unwrap_or(&none);
    fields.refuse_ambiguous(&["name", "uri", "ref", "_meta"])?;
    let list = List::of(method);
    let capability = match method {
        _ if list.is_some() => None,
        "ping" | "logging/setLevel" | "resources/unsubscribe" => None,
        "resources/read" => Some(resource(&edge, &session, fields, Operation::Read)?),
        "resources/subscribe" => Some(resource(&edge, &session, fields, Operation::Subscribe)?),
        "prompts/get" => Some(prompt(&session, fields)?),
        "completion/complete" => Some(completed(&edge, &session, fields)?),
        // Tasks among them: whatever the edge does not know could reach a tool ungoverned.
        _ => return Err(Refusal::UnknownMethod),
    };
    if let Some(capability) = capability {
        grants::holds(&edge, capability).await?;
    }
    if let Some(outcome) = answer_for_shared_child(exchange, method, fields)? {
        return Ok(outcome);
    }
    let link = match hosting::ready_link(&session) {
        Some(link) => link,
        None => {
            let link = exchange.await_link().await?;
            if let Some(capability) = capability {
                grants::holds(&edge, capability).await?;
            }
            link
        }
    };
    match (exchange.ask(link, method, params, None).await?, list) {
        (Outcome::Result(page), Some(list)) => list.filter(&edge, &session, &page),
        (outcome, _) => Ok(outcome),
    }
}

fn required(fields: &Object, key: &str) -> Result<String, Refusal> {
    let missing = || Refusal::InvalidParams(format!("`{key}` must be a string"));
    fields.text(key).ok_or_else(missing)
}

fn resource<'a>(
    edge: &Edge,
    session: &'a Session,
    fields: &Object,
    operation: Operation,
) -> Result<&'a Capability, Refusal> {
    let uri = required(fields, "uri")?;
    let capability = grants::resource(session, &uri, operation).ok_or(Refusal::NoResource)?;
    let guarded = edge.policy().check_resource(&uri);
    guarded.map_err(|denial| Refusal::Denied(denial.reason))?;
    Ok(capability)
}

fn prompt<'a>(session: &'a Session, fields: &Object) -> Result<&'a Capability, Refusal> {
    let name = required(fields, "name")?;
    grants::capability(session, |scope| scope.grants_prompt(&name)).ok_or(Refusal::NoPrompt)
}

/// A completion needs the grant of the prompt or the resource that it is for.
fn completed<'a>(
    edge: &Edge,
    session: &'a Session,
    fields: &Object,
) -> Result<&'a Capability, Refusal> {
    let target = fields.object("ref").unwrap_or_default();
    target.refuse_ambiguous(&["type", "name", "uri"])?;
    match target.text("type").as_deref() {
        Some("ref/prompt") => prompt(session, &target),
        Some("ref/resource") => resource(edge, session, &target, Operation::Read),
        _ => Err(Refusal::InvalidParams(
            "`ref.type` must be ref/prompt or ref/resource".to_owned(),
        )),
    }
}

/// Keeps one session's settings from changing what the others get, and its ping from queueing.
fn answer_for_shared_child(
    exchange: &Exchange,
    method: &str,
    fields: &Object,
) -> Result<Option<Outcome>, Refusal> {
    let (Some(shared), session) = (&exchange.edge.shared, &exchange.session) else {
        return Ok(None);
    };
    let answered = match method {
        "ping" => true,
        "logging/setLevel" => {
            let unknown = || Refusal::InvalidParams("`level` is not a log level".to_owned());
            shared.set_log_level(session, fields.parsed("level").ok_or_else(unknown)?);
            true
        }
        "resources/subscribe" => {
            let noted = shared.subscribe(session, &required(fields, "uri")?);
            noted.map_err(|error| Refusal::Denied(error.to_string()))?;
            false
        }
        "resources/unsubscribe" => shared.unsubscribe(session, &required(fields, "uri")?),
        _ => false,
    };
    Ok(answered.then(Outcome::empty))
}

#[derive(Clone, Copy)]
enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    fn of(method: &str) -> Option<Self> {
        match method {
            "tools/list" => Some(Self::Tools),
            "prompts/list" => Some(Self::Prompts),
            "resources/list" => Some(Self::Resources),
            "resources/templates/list" => Some(Self::Templates),
            _ => None,
        }
    }

    /// Drops what is not granted from one page. The cursor and the rest keep their bytes.
    fn filter(self, edge: &Edge, session: &Session, page: &RawValue) -> Result<Outcome, Refusal> {
        let (array, key) = match self {
            Self::Tools => ("tools", "name"),
            Self::Prompts => ("prompts", "name"),
            Self::Resources => ("resources", "uri"),
            Self::Templates => ("resourceTemplates", "uriTemplate"),
        };
        let policy = edge.policy();
        let is_granted = |name: String| match self {
            Self::Tools => {
                grants::tool(edge, session, &name).is_some() && policy.offers_tool(&name, false)
            }
            Self::Prompts => {
                grants::capability(session, |scope| scope.grants_prompt(&name)).is_some()
            }
            Self::Resources | Self::Templates => {
                grants::resource(session, &name, Operation::Read).is_some()
            }
        };
        let mut page = Object::from_json(page).unwrap_or_default();
        let mut items: Vec<Json> = page.parsed(array).ok_or(Refusal::MalformedList(array))?;
        items.retain(|item| {
            let name = Object::from_json(item).and_then(|item| item.text(key));
            name.is_some_and(is_granted)
        });
        page.set(array, json(&items));
        Ok(Outcome::Result(page.to_json()))
    }
}
