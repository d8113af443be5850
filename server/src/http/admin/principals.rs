//! `GET /admin/ext/principals` and `GET /admin/ext/restrictions`: who is known, and who is kept out.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Query;
use futures_util::future::try_join_all;
use serde_json::Value;

use super::error::Reply;
use super::gate::Gate;
use super::parts::Parts;
use chio_gateway::session::{Identity, Snapshot};
use chio_receipt::Kind;
use chio_trust::TrustError;
use chio_types::api::plane::MAX_BATCH;
use chio_types::api::receipts::PageQuery;
use chio_types::api::sessions::Restrictions;
use chio_types::api::trust::{KnownPrincipal, KnownPrincipals, PrincipalsQuery};
use chio_types::ids::{CapabilityId, Principal};

/// The principals of this name in the sessions, the tokens file and the receipts.
pub(crate) async fn find(
    gate: Gate,
    Query(PrincipalsQuery { name }): Query<PrincipalsQuery>,
) -> Reply<KnownPrincipals> {
    let edge = gate.admit()?;
    let mut known = principals_of(&edge.ledger.snapshots());
    known.extend(edge.auth.static_principals());
    known.retain(|principal| is_named(principal, &name));
    if known.is_empty() {
        known.extend(in_the_receipts(&edge, &name).await?);
    }
    let mut principals = Vec::new();
    for principal in distinct(known) {
        principals.push(KnownPrincipal {
            active_sessions: active_sessions(&edge, &principal),
            blocked: edge.trust.is_blocked(&principal).await?,
            principal,
        });
    }
    Ok(Json(KnownPrincipals { principals }))
}

pub(crate) async fn restrictions(gate: Gate) -> Reply<Restrictions> {
    let edge = gate.admit()?;
    let sessions = edge.ledger.snapshots();
    let (mut blocked, mut revoked) = (Vec::new(), BTreeMap::new());
    // Questions that are asked together reach a plane in one request.
    for principals in distinct(principals_of(&sessions)).chunks(MAX_BATCH) {
        let answers = try_join_all(principals.iter().map(|it| edge.trust.is_blocked(it))).await?;
        let answered = principals.iter().zip(answers);
        blocked.extend(
            answered
                .filter(|(_, is_blocked)| *is_blocked)
                .map(|(it, _)| it.clone()),
        );
    }
    let mut held = Vec::new();
    for session in sessions.iter().filter(|it| !it.lifecycle.state.has_ended()) {
        held.extend(
            session
                .capabilities
                .iter()
                .map(|it| (&session.identity, &it.id)),
        );
    }
    for held in held.chunks(MAX_BATCH) {
        let mut questions = Vec::new();
        for (identity, capability) in held {
            questions.push(edge.trust.standing(capability, identity.method.principal()));
        }
        for ((identity, capability), standing) in held.iter().zip(try_join_all(questions).await?) {
            if standing.revoked && !is_replaced(&edge, identity, capability).await? {
                *revoked.entry(identity.id.to_string()).or_default() += 1;
            }
        }
    }
    Ok(Json(Restrictions {
        blocked,
        configured: edge.trust.require_revocations().is_ok(),
        revoked,
    }))
}

/// After an unblock, a sessionless caller gets new capabilities with its next request.
async fn is_replaced(
    edge: &Parts,
    session: &Identity,
    capability: &CapabilityId,
) -> Result<bool, TrustError> {
    Ok(session.caller_key().is_some()
        && !(edge.gateway.recorded_capabilities(session).await?).contains(capability))
}

pub(super) fn active_sessions(edge: &Parts, principal: &Principal) -> usize {
    edge.ledger.sweep();
    let sessions = edge.ledger.snapshots().into_iter();
    let active = sessions.filter(|it| !it.lifecycle.state.has_ended());
    active
        .filter(|it| it.identity.method.principal() == principal)
        .count()
}

fn principals_of(sessions: &[Snapshot]) -> Vec<Principal> {
    Vec::from_iter(
        sessions
            .iter()
            .map(|it| it.identity.method.principal().clone()),
    )
}

fn distinct(mut principals: Vec<Principal>) -> Vec<Principal> {
    principals.sort_by(|left, right| left.as_str().cmp(right.as_str()));
    principals.dedup();
    principals
}

fn is_named(principal: &Principal, name: &str) -> bool {
    principal.as_str() == name || Principal::short_name(principal.as_str()) == name
}

async fn in_the_receipts(edge: &Parts, name: &str) -> Result<Option<Principal>, TrustError> {
    let query = PageQuery {
        principal: Some(name.to_owned()),
        limit: 1.into(),
        ..PageQuery::default()
    };
    for kind in [Kind::Tool, Kind::Read] {
        let receipts = match edge.audit.page(kind, &query).await {
            Err(error) if error.is_conflict() => continue,
            page => page?.receipts,
        };
        let found = receipts.first().and_then(|row| {
            let receipt: Value = serde_json::from_str(row.receipt.get()).ok()?;
            Some(Principal::from(receipt["metadata"]["principal"].as_str()?))
        });
        if let Some(principal) = found.filter(|it| is_named(it, name)) {
            return Ok(Some(principal));
        }
    }
    Ok(None)
}
