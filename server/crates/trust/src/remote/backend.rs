//! The backend of an edge with a control plane.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::json;

use super::batch::Batcher;
use super::client::{Client, Object, Request, Start};
use super::link::Link;
use super::witness::OnRestore;
use crate::authority::AuthorityStatus;
use crate::backend::{Backend, Charged, Rows, Served};
use crate::capability::Capability;
use crate::error::{PlaneError, TrustError};
use chio_receipt::GrantUse;
use chio_store::{Registration, SessionRecords, StoreError};
use chio_types::api::plane::{self, CallerQuery, CallerRecord, Holder, Standing};
use chio_types::api::query::CapabilityQuery;
use chio_types::api::trust::{
    BlockList, Blocked, BlocksQuery, PrincipalBody, Revocation, Revoked, Unblocked, Usage,
};
use chio_types::clock::UnixSeconds;
use chio_types::ids::{CapabilityId, Principal};
use chio_types::keys::PublicKey;
use chio_types::scope::CapabilityTemplate;

const MAX_CLOCK_SKEW_SECONDS: u64 = 30;
const WATCH_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_AT_MOST_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Remote {
    pub(super) link: Arc<Link>,
    standings: Batcher<Holder, Standing>,
    charges: Batcher<plane::HeldCharge, Charged>,
    probing: Arc<tokio::sync::Mutex<()>>,
}

impl Remote {
    pub(crate) async fn open(
        client: Client,
        file: Option<SessionRecords>,
    ) -> Result<Self, StoreError> {
        let link = Arc::new(Link::open(client, file).await?);
        let (for_checks, for_charges) = (link.clone(), link.clone());
        Ok(Self {
            link,
            standings: Batcher::start(move |holders| {
                let link = for_checks.clone();
                async move { link.standings(holders).await }
            }),
            charges: Batcher::start(move |charges| {
                let link = for_charges.clone();
                async move { link.charge_all(charges).await }
            }),
            probing: Arc::default(),
        })
    }

    pub(crate) fn has_offered_ext(&self) -> bool {
        self.link.has_offered_ext()
    }

    /// `close_sessions` is called when the plane's store turns out to be an earlier copy.
    pub fn on_restore(&self, close_sessions: OnRestore) {
        self.link.witness.on_restore.get_or_init(|| close_sessions);
    }

    /// Forgets which store the plane has, so that the next plane to answer is accepted.
    pub async fn forget_store(&self) -> Result<(), StoreError> {
        self.link.witness.forget().await
    }

    /// A failure is ignored: an operator's write has taken effect anyway, and a probe shows an outage.
    pub(super) async fn try_to_visit(&self) {
        if self.has_offered_ext() {
            drop(self.link.witness.visit().await);
        }
    }

    /// Blocks or unblocks a principal.
    async fn post_principal<T: DeserializeOwned>(
        &self,
        path: &str,
        principal: &Principal,
    ) -> Result<T, TrustError> {
        let principal = principal.clone();
        let request = Request::post(path, &PrincipalBody { principal });
        let answer = self.link.ext(Start::First, request).await?;
        self.try_to_visit().await;
        Ok(answer)
    }

    /// Why the latest request failed, and how many have.
    pub(crate) fn failures(&self) -> (Option<String>, u64) {
        self.link.client.failures()
    }

    /// Brings `failures` up to date, by sending the check that every call begins with.
    pub(crate) async fn probe(&self) {
        let _probing = self.probing.lock().await;
        if !self.link.client.was_asked_within(PROBE_AT_MOST_EVERY) {
            drop(self.standing(&"probe".into(), &"probe".into()).await);
        }
    }

    /// Lets an idle edge notice an outage and a recovery. Another implementation's plane is probed
    /// only after a failure.
    pub(crate) async fn watch(self) {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            if self.has_offered_ext() || self.failures().0.is_some() {
                self.probe().await;
            }
            // This visit covers what other edges and operators have written at the plane.
            self.try_to_visit().await;
        }
    }

    /// Whether `issuer` was the authority's key at some moment since `before` was read. A rotation
    /// can come between that read and the issuing.
    async fn was_current(
        &self,
        issuer: &str,
        before: &plane::Authority,
    ) -> Result<bool, TrustError> {
        if before.public_key.as_deref() == Some(issuer) {
            return Ok(true);
        }
        let after: plane::Authority = self.for_client(Request::get(plane::AUTHORITY)).await?;
        let lists =
            |status: &plane::Authority| status.trusted_public_keys.iter().any(|key| key == issuer);
        Ok(after.public_key.as_deref() == Some(issuer) || (lists(&after) && !lists(before)))
    }

    pub(super) async fn for_admin<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<T, TrustError> {
        self.link.client.send(Start::First, request).await
    }

    pub(super) async fn for_client<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<T, TrustError> {
        self.link.client.send(Start::LastGood, request).await
    }
}

#[async_trait::async_trait]
impl Backend for Remote {
    async fn authority(&self) -> Result<Served<AuthorityStatus, plane::Authority>, TrustError> {
        let request = Request::get(plane::AUTHORITY);
        self.for_admin(request).await.map(Served::Forwarded)
    }

    async fn rotate(&self) -> Result<Served<AuthorityStatus, plane::Authority>, TrustError> {
        let request = Request::post(plane::AUTHORITY, &json!({})).once();
        let mut status: plane::Authority = self.for_admin(request).await?;
        status.rotated = Some(true);
        Ok(Served::Forwarded(status))
    }

    async fn issue(
        &self,
        subject: &PublicKey,
        template: &CapabilityTemplate,
    ) -> Result<Capability, TrustError> {
        let unusable = |why: &str| TrustError::from(PlaneError::Capability(why.to_owned()));
        let before: plane::Authority = self.for_client(Request::get(plane::AUTHORITY)).await?;
        if !before.configured {
            return Err(unusable("it has no authority"));
        }
        let asked = plane::Issue {
            subject_public_key: *subject,
            ttl_seconds: template.ttl_seconds,
            scope: template.scope.clone(),
        };
        let issued: plane::Issued = self.for_client(Request::post(plane::ISSUE, &asked)).await?;
        let capability =
            Capability::verify(&issued.capability).map_err(|error| unusable(&error.to_string()))?;
        check_as_asked(&capability, &asked).map_err(unusable)?;
        let issuer = capability.issuer.to_string();
        if !self.was_current(&issuer, &before).await? {
            return Err(unusable("its issuer is not the current authority key"));
        }
        let keep = Request::post(plane::LINEAGE, &issued);
        let _: Object = self.for_client(keep).await?;
        Ok(capability)
    }

    /// After a failure the check goes first, since only it can be tried at another plane.
    fn checks_with_the_charge(&self) -> bool {
        self.has_offered_ext() && self.failures().0.is_none()
    }

    async fn charge(&self, grant: &GrantUse, principal: &Principal) -> Result<Charged, TrustError> {
        let charge = plane::Increment {
            capability_id: grant.capability.clone(),
            grant_index: grant.index,
            max_invocations: grant.max_invocations,
        };
        let principal = Some(principal.clone());
        self.charges
            .ask(plane::HeldCharge { charge, principal })
            .await
    }

    async fn refund(&self, grant: &GrantUse) -> Result<(), TrustError> {
        let charge = plane::Increment {
            capability_id: grant.capability.clone(),
            grant_index: grant.index,
            max_invocations: None,
        };
        let request = Request::post(plane::REFUND, &charge).once();
        let _: Object = self.link.ext(Start::LastGood, request).await?;
        Ok(())
    }

    async fn budgets(
        &self,
        query: &CapabilityQuery,
    ) -> Result<Served<Rows<Usage>, plane::BudgetList>, TrustError> {
        let request = Request::get(plane::BUDGETS).query(query);
        self.for_admin(request).await.map(Served::Forwarded)
    }

    fn require_revocations(&self) -> Result<(), TrustError> {
        self.link.client.token().map(drop)
    }

    async fn is_revoked(&self, capability: &CapabilityId) -> Result<bool, TrustError> {
        self.link.is_revoked(capability.clone()).await
    }

    async fn standing(
        &self,
        capability: &CapabilityId,
        principal: &Principal,
    ) -> Result<Standing, TrustError> {
        let holder = Holder {
            capability_id: capability.clone(),
            principal: principal.clone(),
        };
        self.standings.ask(holder).await
    }

    async fn caller_record(&self, query: &CallerQuery) -> Result<CallerRecord, TrustError> {
        let request = Request::post(plane::CALLERS, query);
        self.link.ext(Start::LastGood, request).await
    }

    async fn revoke(&self, capability: &CapabilityId) -> Result<Served<bool, Revoked>, TrustError> {
        let capability_id = capability.clone();
        let request = Request::post(plane::REVOCATIONS, &plane::Revoke { capability_id });
        let revoked = self.for_admin(request).await?;
        self.try_to_visit().await;
        Ok(Served::Forwarded(revoked))
    }

    async fn revocations(
        &self,
        query: &CapabilityQuery,
    ) -> Result<Served<Rows<Revocation>, plane::RevocationList>, TrustError> {
        let request = Request::get(plane::REVOCATIONS).query(query);
        self.for_admin(request).await.map(Served::Forwarded)
    }

    async fn register_capabilities(
        &self,
        principal: &Principal,
        capabilities: &[Capability],
    ) -> Result<Registration, TrustError> {
        if capabilities.is_empty() && self.has_offered_ext() {
            let standing = self.standing(&"".into(), principal).await?;
            return Ok(Registration::blocked_if(standing.blocked));
        }
        let body = plane::Enrol {
            principal: principal.clone(),
            holdings: capabilities.iter().map(Capability::holding).collect(),
        };
        let request = Request::post(plane::HOLDINGS, &body);
        let plane::Enrolled { blocked } = match self.link.ext(Start::LastGood, request).await {
            Err(TrustError::NotOffered) => return Ok(Registration::Accepted),
            answer => answer?,
        };
        self.link.witness.visit().await?;
        Ok(Registration::blocked_if(blocked))
    }

    async fn block(&self, principal: &Principal) -> Result<Blocked, TrustError> {
        self.post_principal(plane::BLOCKS, principal).await
    }

    async fn unblock(&self, principal: &Principal) -> Result<bool, TrustError> {
        let unblocked: Unblocked = self.post_principal(plane::UNBLOCK, principal).await?;
        Ok(unblocked.was_blocked)
    }

    async fn blocks(&self, page: &BlocksQuery) -> Result<BlockList, TrustError> {
        let request = Request::get(plane::BLOCKS).query(page);
        self.link.ext(Start::First, request).await
    }
}

fn check_as_asked(capability: &Capability, asked: &plane::Issue) -> Result<(), &'static str> {
    let now = UnixSeconds::now();
    if capability.subject != asked.subject_public_key {
        Err("it is for another subject")
    } else if capability.scope != asked.scope {
        Err("its scope is not the one asked for")
    } else if capability.expires_at > capability.issued_at.plus(asked.ttl_seconds) {
        Err("it lasts longer than was asked")
    } else if capability.issued_at > now.plus(MAX_CLOCK_SKEW_SECONDS) {
        Err("it was issued in the future; compare the clocks")
    } else if capability.expires_at.plus(MAX_CLOCK_SKEW_SECONDS) < now {
        Err("it has already expired; compare the clocks")
    } else {
        Ok(())
    }
}
