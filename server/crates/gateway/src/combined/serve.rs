//! A request at the combined endpoint: it goes on to one server, or is answered for all.

use std::sync::Arc;

use super::greeting::{greeting, server_info};
use super::{lists, route};
use crate::error::CallError;
use crate::gateway::Gateway;
use crate::inbound::Inbound;
use crate::listen::{Asked, Notifications};
use crate::session::Session;
use crate::trace::Failure;
use crate::{call, review, translate};
use chio_servers::{NoAccess, Server};
use chio_types::guard::GuardName;
use chio_types::jsonrpc::Outcome;
use chio_types::metrics::CallVerdict;
use chio_types::request::{Listing, Method};
use chio_types::scope::{Operation, Target};

enum Routed {
    /// With the server's own name for the tool or the prompt.
    To(Arc<Server>, Option<String>),
    Answered(Outcome),
}

pub(crate) async fn serve(gateway: Arc<Gateway>, session: Arc<Session>, mut inbound: Inbound) {
    review::begin(&gateway, &session);
    let (server, error) = match route(&gateway, &session, &inbound).await {
        Ok(Routed::Answered(outcome)) => {
            return inbound.reply(&gateway.ledger, &session, outcome).await;
        }
        Ok(Routed::To(server, own)) => {
            let asked = inbound.request.target.clone();
            if let (Some(request), Some(own)) = (Arc::get_mut(&mut inbound.request), own) {
                request.rename(&own);
            }
            let error = match (server.admit(&inbound.caller), &asked) {
                (Ok(policy), _) => {
                    return call::serve(gateway.member(server, &session), policy, inbound).await;
                }
                // The caller does not learn that there is such a server.
                (Err(NoAccess::NoRule), Some(target)) => CallError::at_no_server(target),
                (Err(cause), _) => CallError::Denied(cause.to_string()),
            };
            (Some(server), error)
        }
        Err(error) => (None, error),
    };
    Box::pin(refuse(
        &gateway,
        &session,
        inbound,
        server.as_deref(),
        error,
    ))
    .await;
}

async fn refuse(
    gateway: &Gateway,
    session: &Session,
    mut inbound: Inbound,
    server: Option<&Server>,
    error: CallError,
) {
    let (request, reason, era) = (&inbound.request, error.to_string(), session.era());
    // A retry shares the receipt of its call.
    if !request.is_a_retry(era) {
        call::record_unrouted(
            gateway,
            server,
            &inbound.caller,
            Some(session),
            request,
            &mut inbound.trace,
            &reason,
        )
        .await;
        if request.method == Some(Method::CallTool) {
            gateway.metrics.denied(GuardName::Kernel.as_str());
            gateway.metrics.refused(error.cause());
            gateway.metrics.call_ended(CallVerdict::Deny);
        }
    }
    let outcome = translate::own_response(error.outcome(&reason, request, era), era);
    inbound.trace.failed(Failure::of(&outcome));
    inbound.reply(&gateway.ledger, session, outcome).await;
}

async fn route(
    gateway: &Arc<Gateway>,
    session: &Arc<Session>,
    inbound: &Inbound,
) -> Result<Routed, CallError> {
    let request = &inbound.request;
    if !request.is_known_in(session.era()) {
        return Err(CallError::UnknownMethod);
    }
    let Some(target) = &request.target else {
        return match &request.flaw {
            Some(flaw) => Err(CallError::InvalidParams(flaw.clone())),
            None => Box::pin(answer(gateway, session, inbound)).await,
        };
    };
    let found = async {
        let (listing, name) = match target {
            Target::Tool(name) => (Listing::Tools, name),
            Target::Prompt(name) => (Listing::Prompts, name),
            Target::Resource(uri, operation) => {
                let found =
                    Box::pin(route::by_uri(gateway, session, inbound, uri, *operation)).await?;
                return Ok(found.map(|member| Routed::To(member.server, None)));
            }
        };
        let found = route::by_name(gateway, session, inbound, listing, name).await;
        found.map(|it| it.map(|(server, own)| Routed::To(server, Some(own))))
    };
    let found = inbound.unless_given_up(session, found).await??;
    found.ok_or_else(|| CallError::at_no_server(target))
}

/// For a request that names no target.
async fn answer(
    gateway: &Arc<Gateway>,
    session: &Arc<Session>,
    inbound: &Inbound,
) -> Result<Routed, CallError> {
    let outcome = match inbound.request.method {
        Some(Method::List(listing)) => {
            let page = lists::page(gateway, session, inbound, listing);
            let mut page = inbound.unless_given_up(session, page).await??;
            if session.is_sessionless() {
                translate::mark_complete(&mut page, true, Some(server_info()));
            }
            Outcome::Result(page.to_json())
        }
        Some(Method::Discover) => {
            let greeting = greeting(gateway, session, &inbound.caller).await;
            Outcome::Result(translate::discovery(greeting, Some(server_info())))
        }
        Some(Method::Listen) => listen(gateway, session, inbound).await?,
        Some(Method::SetLogLevel) => {
            let level = inbound.field("level", "is not a log level")?;
            gateway.ledger.set_log_level(session, level);
            let members = gateway.members(session, &inbound.caller);
            let own = members.iter().filter(|(it, _)| !it.server.is_shared());
            own.flat_map(|(it, _)| it.connections())
                .for_each(|it| it.set_log_level(level));
            Outcome::empty()
        }
        Some(Method::Unsubscribe) => {
            let uri: String = inbound.field("uri", "must be a string")?;
            let held = Vec::from_iter(
                session
                    .subscriptions
                    .lock()
                    .all()
                    .filter(|it| it.uri == uri)
                    .cloned(),
            );
            for subscription in held {
                gateway.ledger.unsubscribe(session, &subscription).await?;
                if let Some(server) = gateway.servers.get(&subscription.server) {
                    gateway
                        .member(server, session)
                        .release(vec![subscription.uri]);
                }
            }
            Outcome::empty()
        }
        _ => Outcome::empty(),
    };
    Ok(Routed::Answered(outcome))
}

async fn listen(
    gateway: &Arc<Gateway>,
    session: &Arc<Session>,
    inbound: &Inbound,
) -> Result<Outcome, CallError> {
    let mut asked = Notifications::asked_by(inbound, session)?;
    let members = gateway.members(session, &inbound.caller).into_iter();
    let mut resources = Vec::from_iter(members.map(|(member, policy)| Asked {
        member,
        policy,
        uris: Vec::new(),
    }));
    for uri in std::mem::take(&mut asked.resource_subscriptions) {
        let owner = async {
            let found =
                route::by_uri(gateway, session, inbound, &uri, Operation::Subscribe).await?;
            let Some(member) = found.filter(|it| !it.slot().has_failed()) else {
                return Ok::<_, CallError>(None);
            };
            let is_offered = member
                .connection()
                .await
                .is_ok_and(|it| it.offers_subscriptions());
            Ok(is_offered.then_some(member.server))
        };
        if let Some(server) = inbound.unless_given_up(session, owner).await??
            && let Some(own) = resources
                .iter_mut()
                .find(|it| it.member.server.name == server.name)
        {
            own.uris.push(uri);
        }
    }
    asked.serve(gateway, session, inbound, resources).await
}
