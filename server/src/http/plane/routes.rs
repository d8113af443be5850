//! The `/v1` routes. `trust::v1` has their paths and bodies.

use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::error::Refusal;
use crate::jsonrpc::shortened;
use crate::receipt::{self, Kind};
use crate::trust::{
    BlockList, Blocked, Body, Capability, CapabilityQuery, Chains, ChildReceiptQuery, Local,
    Missing, PageQuery, ReceiptQuery, Revoked, ToolReceiptQuery, Unblocked, v1,
};
use crate::types::clock::UnixSeconds;
use crate::types::ids::CapabilityId;
use crate::types::scope::CapabilityTemplate;

type Plane = State<Arc<Local>>;
type Reply<T> = Result<Json<T>, Refusal>;

pub fn all() -> Router<Arc<Local>> {
    Router::new()
        .route(v1::AUTHORITY, get(authority).post(rotate))
        .route(v1::ISSUE, post(issue))
        .route(v1::LINEAGE, post(keep_capability))
        .route(
            v1::receipts_path(Kind::Tool),
            get(receipts::<ToolReceiptQuery>).merge(accept(Kind::Tool)),
        )
        .route(
            v1::receipts_path(Kind::Child),
            get(receipts::<ChildReceiptQuery>).merge(accept(Kind::Child)),
        )
        .route(v1::BUDGETS, get(budgets))
        .route(v1::INCREMENT, post(increment))
        .route(v1::REVOCATIONS, get(revocations).post(revoke))
        .route(v1::HOLDINGS, post(enrol))
        .route(v1::BLOCKS, get(blocks).post(block))
        .route(v1::UNBLOCK, post(unblock))
        .route(v1::page_path(Kind::Tool), page(Kind::Tool))
        .route(v1::page_path(Kind::Child), page(Kind::Child))
        .route(v1::CHAINS, get(chains))
}

/// One of the admin routes' queries, spelled in camelCase.
struct CamelQuery<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for CamelQuery<T> {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let pairs = pairs.filter(|(key, _)| !key.contains('_'));
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(pairs.map(|(key, value)| (snake_case(&key), value)));
        Ok(Self(serde_urlencoded::from_str(&query.finish())?))
    }
}

fn snake_case(key: &str) -> String {
    let marks = key.chars().flat_map(|mark| {
        [
            mark.is_ascii_uppercase().then_some('_'),
            Some(mark.to_ascii_lowercase()),
        ]
    });
    marks.flatten().collect()
}

async fn authority(State(trust): Plane) -> Reply<v1::Authority> {
    Ok(Json(trust.authority.status().await?.into()))
}

async fn rotate(State(trust): Plane) -> Reply<v1::Authority> {
    let status = trust.authority.rotate().await?;
    tracing::info!("rotated the authority key");
    Ok(Json(status.into()))
}

async fn issue(
    State(trust): Plane,
    Json(request): Json<v1::Issue>,
) -> Reply<v1::Issued<Capability>> {
    if !trust.authority.is_configured() {
        return Err(Missing::Authority.into());
    }
    let template = CapabilityTemplate {
        ttl_seconds: request.ttl_seconds,
        scope: request.scope,
    };
    let capability = trust.issue(request.subject_public_key, &template).await?;
    Ok(Json(v1::Issued { capability }))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KeptCapability {
    capability_id: CapabilityId,
    stored: bool,
}

async fn keep_capability(
    State(trust): Plane,
    Json(sent): Json<v1::Issued>,
) -> Reply<KeptCapability> {
    let (store, capability) = (
        trust.receipt_store()?,
        Capability::verify(&sent.capability)?,
    );
    if !trust
        .authority
        .status()
        .await?
        .trusted_keys()
        .contains(&capability.issuer)
    {
        return Err(Refusal::Issuer);
    }
    store
        .keep_capability(&capability.id, sent.capability.get().to_owned())
        .await?;
    Ok(Json(KeptCapability {
        capability_id: capability.id,
        stored: true,
    }))
}

async fn receipts<Query: ReceiptQuery>(
    State(trust): Plane,
    CamelQuery(query): CamelQuery<Query>,
) -> Reply<Body> {
    Ok(Json(trust.receipts(&query).await?))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KeptReceipt {
    receipt_id: String,
    stored: bool,
}

fn accept(kind: Kind) -> MethodRouter<Arc<Local>> {
    post(async move |State(trust): Plane, text: String| {
        let (store, receipt) = (trust.receipt_store()?, receipt::verify(&text)?);
        if receipt.kind != kind {
            return Err(Refusal::OtherKind);
        }
        let receipt_id = receipt.id.clone();
        store.accept(receipt).await?;
        Ok(Json(KeptReceipt {
            receipt_id,
            stored: true,
        }))
    })
}

fn page(kind: Kind) -> MethodRouter<Arc<Local>> {
    get(
        async move |State(trust): Plane, CamelQuery(query): CamelQuery<PageQuery>| {
            Ok::<_, Refusal>(Json(trust.receipt_page(kind, &query).await?))
        },
    )
}

async fn chains(State(trust): Plane) -> Reply<Chains> {
    Ok(Json(trust.chains(None).await?))
}

async fn budgets(
    State(trust): Plane,
    CamelQuery(query): CamelQuery<CapabilityQuery>,
) -> Reply<v1::BudgetList> {
    Ok(Json(trust.budgets(&query).await?.into()))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Charged {
    allowed: bool,
    capability_id: CapabilityId,
    grant_index: u32,
    /// Absent in a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    invocation_count: Option<u64>,
}

async fn increment(State(trust): Plane, Json(request): Json<v1::Increment>) -> Reply<Charged> {
    let v1::Increment {
        capability_id,
        grant_index,
        max_invocations,
    } = request;
    let store = trust.budget_store()?;
    let invocation_count = store
        .charge(
            &capability_id,
            grant_index,
            max_invocations,
            UnixSeconds::now(),
        )
        .await?;
    Ok(Json(Charged {
        allowed: invocation_count.is_some(),
        capability_id,
        grant_index,
        invocation_count,
    }))
}

async fn revocations(
    State(trust): Plane,
    CamelQuery(query): CamelQuery<CapabilityQuery>,
) -> Reply<v1::RevocationList> {
    Ok(Json(trust.revocations(&query).await?.into()))
}

async fn revoke(State(trust): Plane, Json(request): Json<v1::Revoke>) -> Reply<Revoked> {
    let revoked = trust.revoke(&request.capability_id).await?;
    let capability = shortened(request.capability_id.to_string());
    tracing::info!(
        ?capability,
        newly_revoked = revoked.newly_revoked(),
        "revoked a capability"
    );
    Ok(Json(revoked))
}

async fn enrol(State(trust): Plane, Json(request): Json<v1::Enrol>) -> Reply<v1::Enrolled> {
    let store = trust.revocation_store()?;
    let blocked = store
        .enrol(&request.principal, &request.holdings, UnixSeconds::now())
        .await?;
    Ok(Json(v1::Enrolled { blocked }))
}

async fn blocks(State(trust): Plane) -> Reply<BlockList> {
    Ok(Json(trust.blocks().await?))
}

async fn block(State(trust): Plane, Json(who): Json<v1::Who>) -> Reply<Blocked> {
    let blocked = trust.block(&who.principal).await?;
    tracing::info!(principal = ?shortened(who.principal.to_string()), "blocked a principal");
    Ok(Json(blocked))
}

async fn unblock(State(trust): Plane, Json(who): Json<v1::Who>) -> Reply<Unblocked> {
    let unblocked = trust.unblock(&who.principal).await?;
    tracing::info!(principal = ?shortened(who.principal.to_string()), "unblocked a principal");
    Ok(Json(unblocked))
}
