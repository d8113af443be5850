//! The `/v1` routes. `api::plane` has their paths and bodies.

use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use url::form_urlencoded;

use super::error::PlaneError;
use crate::http::bodies::{self, render};
use chio_receipt::Kind;
use chio_store::{Charge, Registration};
use chio_trust::audit::PlaneStores;
use chio_trust::{Backend, Capability, Missing};
use chio_types::api::plane::{
    self, Batch, BatchReply, Charged, Increment, KeptCapability, KeptReceipt,
};
use chio_types::api::query::{CapabilityQuery, ChildReceiptQuery, ReceiptQuery, ToolReceiptQuery};
use chio_types::api::receipts::{BackedUp, Backup, Chains, PageQuery, Prune, Pruned, ReceiptList};
use chio_types::api::status::Activity;
use chio_types::api::trust::{BlockList, Blocked, BlocksQuery, PrincipalBody, Revoked, Unblocked};
use chio_types::clock::UnixSeconds;
use chio_types::jsonrpc::shortened;
use chio_types::offload::offload;
use chio_types::scope::CapabilityTemplate;

type Plane = State<Arc<PlaneStores>>;
type Reply<T> = Result<Json<T>, PlaneError>;

pub(crate) fn all() -> Router<Arc<PlaneStores>> {
    Router::new()
        .route(plane::AUTHORITY, get(authority).post(rotate))
        .route(plane::ISSUE, post(issue))
        .route(plane::LINEAGE, post(keep_capability))
        .route(
            &plane::accept_path(Kind::Tool),
            get(receipts::<ToolReceiptQuery>).merge(accept(Kind::Tool)),
        )
        .route(
            &plane::accept_path(Kind::Child),
            get(receipts::<ChildReceiptQuery>).merge(accept(Kind::Child)),
        )
        .route(plane::BUDGETS, get(budgets))
        .route(plane::INCREMENT, post(increment))
        .route(plane::REVOCATIONS, get(revocations).post(revoke))
        .route(plane::HOLDINGS, post(enrol))
        .route(plane::BLOCKS, get(blocks).post(block))
        .route(plane::UNBLOCK, post(unblock))
        .route(plane::STANDING, post(standings))
        .route(plane::WITNESS, post(witness))
        .route(plane::CALLERS, post(caller))
        .route(plane::REFUND, post(refund))
        .route(plane::CHARGES, post(charge_all))
        .route(plane::RECEIPTS, post(accept_all))
        .route(&plane::page_path(Kind::Tool), page(Kind::Tool))
        .route(&plane::page_path(Kind::Child), page(Kind::Child))
        .route(
            &plane::page_path(Kind::Read),
            page(Kind::Read).merge(accept(Kind::Read)),
        )
        .route(plane::CHAINS, get(chains))
        .route(plane::ACTIVITY, get(activity))
        .route(plane::PRUNE, post(prune))
        .route(plane::BACKUP, post(back_up))
}

/// One of the admin routes' queries, spelled in camelCase.
struct CamelQuery<T>(T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for CamelQuery<T> {
    type Rejection = PlaneError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, PlaneError> {
        let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let pairs = pairs.filter(|(key, _)| !key.contains('_'));
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(pairs.map(|(key, value)| (snake_case(&key), value)));
        Ok(Self(serde_urlencoded::from_str(&query.finish())?))
    }
}

fn snake_case(key: &str) -> String {
    let underscore = |letter: char| letter.is_ascii_uppercase().then_some('_');
    let letters = key.chars().flat_map(|it| [underscore(it), Some(it)]);
    String::from_iter(letters.flatten()).to_ascii_lowercase()
}

fn items<Item>(Json(batch): Json<Batch<Item>>) -> Result<Vec<Item>, PlaneError> {
    match batch.items.len() {
        ..=plane::MAX_BATCH => Ok(batch.items),
        _ => Err(PlaneError::LargeBatch),
    }
}

async fn authority(State(stores): Plane) -> Reply<plane::Authority> {
    let status = stores.trust.authority.status().await?;
    Ok(Json(bodies::authority(status).into()))
}

async fn rotate(State(stores): Plane) -> Reply<plane::Authority> {
    let status = stores.trust.authority.rotate().await?;
    tracing::info!("rotated the authority key");
    Ok(Json(bodies::authority(status).into()))
}

async fn issue(
    State(stores): Plane,
    Json(request): Json<plane::Issue>,
) -> Reply<plane::Issued<Capability>> {
    if !stores.trust.authority.is_configured() {
        return Err(Missing::Authority.into());
    }
    let template = CapabilityTemplate {
        ttl_seconds: request.ttl_seconds,
        scope: request.scope,
    };
    let subject = request.subject_public_key;
    let capability = stores.trust.issue(&subject, &template).await?;
    Ok(Json(plane::Issued { capability }))
}

async fn keep_capability(
    State(stores): Plane,
    Json(sent): Json<plane::Issued>,
) -> Reply<KeptCapability> {
    let store = &stores.archive()?.store;
    let capability = Capability::verify(&sent.capability)?;
    let trusted = stores.trust.authority.status().await?.trusted_keys();
    if !trusted.contains(&capability.issuer) {
        return Err(PlaneError::Issuer);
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
    State(stores): Plane,
    CamelQuery(query): CamelQuery<Query>,
) -> Reply<ReceiptList<Query>> {
    let list = stores.archive()?.list(&query).await?;
    Ok(Json(bodies::receipts(query, list)))
}

fn accept(kind: Kind) -> MethodRouter<Arc<PlaneStores>> {
    post(async move |State(stores): Plane, text: String| {
        let store = &stores.archive()?.store;
        let receipt = offload(text.len(), move || chio_receipt::verify(&text)).await?;
        if receipt.kind != kind {
            return Err(PlaneError::OtherKind);
        }
        let receipt_id = receipt.id.clone();
        store.accept(vec![receipt]).await?;
        Ok(Json(KeptReceipt {
            receipt_id,
            stored: true,
        }))
    })
}

/// Stores a batch of receipts: all of them, or none.
async fn accept_all(State(stores): Plane, batch: Json<Batch<Box<RawValue>>>) -> Reply<BatchReply> {
    let (store, texts) = (&stores.archive()?.store, items(batch)?);
    let bytes = texts.iter().map(|text| text.get().len()).sum();
    let verified = texts.into_iter().map(|it| chio_receipt::verify(it.get()));
    let receipts = offload(bytes, || verified.collect::<Result<Vec<_>, _>>()).await?;
    if receipts.iter().any(|it| it.kind == Kind::Operator) {
        return Err(PlaneError::OtherKind);
    }
    let answers = vec![true; receipts.len()];
    store.accept(receipts).await?;
    Ok(Json(BatchReply { answers }))
}

fn page(kind: Kind) -> MethodRouter<Arc<PlaneStores>> {
    get(
        async move |State(stores): Plane, CamelQuery(query): CamelQuery<PageQuery>| {
            Ok::<_, PlaneError>(Json(stores.archive()?.page(kind, &query).await?))
        },
    )
}

async fn chains(State(stores): Plane) -> Reply<Chains> {
    Ok(Json(stores.archive()?.chains().await?))
}

async fn activity(State(stores): Plane) -> Reply<Activity> {
    let activity = stores.archive()?.activity().await?;
    Ok(Json(Activity {
        fleet: true,
        ..activity
    }))
}

async fn prune(State(stores): Plane, Json(prune): Json<Prune>) -> Reply<Pruned> {
    let pruned = stores.prune(prune).await?;
    tracing::info!(
        before = prune.before.0,
        receipts = pruned.receipts,
        "pruned receipts"
    );
    Ok(Json(pruned))
}

async fn back_up(State(stores): Plane, Json(Backup { folder }): Json<Backup>) -> Reply<BackedUp> {
    let files = stores.back_up(&folder).await?;
    tracing::info!(?folder, "backed the stores up");
    Ok(Json(BackedUp { files, folder }))
}

async fn budgets(
    State(stores): Plane,
    CamelQuery(query): CamelQuery<CapabilityQuery>,
) -> Reply<impl Serialize> {
    let list = stores.trust.budgets(&query).await?;
    Ok(Json(render(list, |list| {
        plane::BudgetList::from(bodies::budgets(query, list))
    })))
}

fn charge_of(request: &Increment, at: UnixSeconds) -> Charge {
    Charge {
        capability: request.capability_id.clone(),
        grant: request.grant_index,
        limit: request.max_invocations,
        at,
    }
}

async fn charge(
    stores: &PlaneStores,
    requests: &[Increment],
) -> Result<Vec<Option<u64>>, PlaneError> {
    let now = UnixSeconds::now();
    let charges = requests.iter().map(|request| charge_of(request, now));
    let budgets = stores.trust.budget_store()?;
    Ok(budgets.charge(&Vec::from_iter(charges)).await?)
}

async fn increment(State(stores): Plane, Json(request): Json<Increment>) -> Reply<Charged> {
    let invocation_count = charge(&stores, std::slice::from_ref(&request)).await?[0];
    Ok(Json(Charged {
        allowed: invocation_count.is_some(),
        capability_id: Some(request.capability_id),
        grant_index: Some(request.grant_index),
        invocation_count,
    }))
}

async fn charge_all(
    State(stores): Plane,
    Json(request): Json<plane::Charges>,
) -> Reply<plane::ChargesReply> {
    let items = items(Json(Batch {
        items: request.items,
    }))?;
    let mut standings = None;
    if let Some(edge) = request.edge {
        let holders = Vec::from_iter(items.iter().map(plane::HeldCharge::holder));
        standings = Some(standings_of(&stores, &edge, &holders).await?);
    }
    let is_due = |place: usize| !standings.iter().any(|it| it.answers[place].is_cut_off());
    let due = (0..items.len()).filter(|place| is_due(*place));
    let due = Vec::from_iter(due.map(|place| items[place].charge.clone()));
    let mut counts = charge(&stores, &due).await?.into_iter();
    let answers = (0..items.len()).map(|place| is_due(place) && counts.next().flatten().is_some());
    let answers = answers.collect();
    Ok(Json(plane::ChargesReply { answers, standings }))
}

async fn revocations(
    State(stores): Plane,
    CamelQuery(query): CamelQuery<CapabilityQuery>,
) -> Reply<impl Serialize> {
    let list = stores.trust.revocations(&query).await?;
    Ok(Json(render(list, |list| {
        plane::RevocationList::from(bodies::revocations(query, list))
    })))
}

async fn standings(
    State(stores): Plane,
    Json(query): Json<plane::StandingQuery>,
) -> Reply<plane::Standings> {
    let holders = items(Json(Batch { items: query.items }))?;
    Ok(Json(standings_of(&stores, &query.edge, &holders).await?))
}

async fn standings_of(
    stores: &PlaneStores,
    edge: &str,
    holders: &[plane::Holder],
) -> Result<plane::Standings, PlaneError> {
    let answers = stores.trust.revocation_store()?.standings(holders);
    let (answers, stamp) = tokio::try_join!(answers, stores.identity()?.stamp(edge))?;
    Ok(plane::Standings { answers, stamp })
}

async fn witness(State(stores): Plane, Json(witness): Json<plane::Witness>) -> Reply<plane::Stamp> {
    let stamp = stores.identity()?.witness(&witness).await?;
    let has_gone_back = !witness.era.is_empty() && witness.era != stamp.era;
    if let (true, Ok(archive)) = (has_gone_back, stores.archive()) {
        archive.store.skip_used_numbers().await?;
    }
    Ok(Json(stamp))
}

async fn caller(
    State(stores): Plane,
    Json(query): Json<plane::CallerQuery>,
) -> Reply<plane::CallerRecord> {
    Ok(Json(stores.trust.caller_record(&query).await?))
}

async fn refund(State(stores): Plane, Json(charge): Json<Increment>) -> Reply<plane::Rest> {
    let budgets = stores.trust.budget_store()?;
    budgets
        .refund(charge_of(&charge, UnixSeconds::now()))
        .await?;
    Ok(Json(plane::Rest::new()))
}

async fn revoke(State(stores): Plane, Json(request): Json<plane::Revoke>) -> Reply<Revoked> {
    let revoked = stores.trust.revoke(&request.capability_id).await?;
    let capability = shortened(request.capability_id.to_string());
    tracing::info!(
        ?capability,
        newly_revoked = revoked.newly_revoked(),
        "revoked a capability"
    );
    Ok(Json(bodies::revoked(request.capability_id, revoked)))
}

async fn enrol(State(stores): Plane, Json(request): Json<plane::Enrol>) -> Reply<plane::Enrolled> {
    let store = stores.trust.revocation_store()?;
    let registration = store.register_capabilities(&request.principal, &request.holdings);
    let blocked = registration.await? == Registration::Blocked;
    Ok(Json(plane::Enrolled { blocked }))
}

async fn blocks(
    State(stores): Plane,
    CamelQuery(query): CamelQuery<BlocksQuery>,
) -> Reply<BlockList> {
    Ok(Json(stores.trust.blocks(&query).await?))
}

async fn block(
    State(stores): Plane,
    Json(PrincipalBody { principal }): Json<PrincipalBody>,
) -> Reply<Blocked> {
    let blocked = stores.trust.block(&principal).await?;
    tracing::info!(principal = ?shortened(blocked.principal.to_string()), "blocked a principal");
    Ok(Json(blocked))
}

async fn unblock(
    State(stores): Plane,
    Json(PrincipalBody { principal }): Json<PrincipalBody>,
) -> Reply<Unblocked> {
    let was_blocked = stores.trust.unblock(&principal).await?;
    tracing::info!(principal = ?shortened(principal.to_string()), "unblocked a principal");
    Ok(Json(Unblocked {
        principal,
        was_blocked,
    }))
}
