//! Trust from a control plane. Nothing is cached, and what cannot be asked is denied.

mod client;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde_json::json;
use std::collections::HashMap;

pub use client::PlaneError;

use super::{
    BlockList, Body, Capability, CapabilityQuery, GrantUse, OpenError, PageQuery, ReceiptPage,
    ReceiptQuery, Revoked, TrustError, v1,
};
use crate::receipt::Kind;
use crate::store::Holding;
use crate::types::clock::UnixSeconds;
use crate::types::ids::{CapabilityId, Principal};
use crate::types::keys::PublicKey;
use crate::types::scope::CapabilityTemplate;
use crate::types::secret::Secret;
use client::{Client, Request, Start};

const MAX_CLOCK_SKEW_SECONDS: u64 = 30;

/// Any JSON object, with its values unread.
type Object = HashMap<String, IgnoredAny>;

pub struct Remote(Client);

impl Remote {
    pub fn new(urls: &str, token: Option<Secret>) -> Result<Self, OpenError> {
        Client::new(urls, token).map(Self)
    }

    pub fn require_token(&self) -> Result<(), TrustError> {
        self.0.token().map(drop)
    }

    pub fn is_failing(&self) -> bool {
        self.0.is_failing()
    }

    pub async fn authority(&self) -> Result<v1::Authority, TrustError> {
        self.for_admin(Request::get(v1::AUTHORITY)).await
    }

    pub async fn rotate(&self) -> Result<v1::Authority, TrustError> {
        let mut status: v1::Authority = self
            .for_admin(Request::post(v1::AUTHORITY, &json!({})).once())
            .await?;
        status.rotated = Some(true);
        Ok(status)
    }

    pub async fn receipts<Query: ReceiptQuery>(&self, query: &Query) -> Result<Body, TrustError> {
        let limit = [("limit", query.selection().limit)];
        let list: Body = self
            .for_admin(
                Request::get(v1::receipts_path(Query::KIND))
                    .query(query)
                    .query(&limit),
            )
            .await?;
        // It is passed on as it came, so that no receipt is respelled.
        let keys: Object = serde_json::from_str(list.get()).map_err(PlaneError::Junk)?;
        let required = [
            "configured",
            "backend",
            "kind",
            "count",
            "filters",
            "receipts",
        ];
        match required.into_iter().find(|key| !keys.contains_key(*key)) {
            Some(key) => Err(lacks(key)),
            None => Ok(list),
        }
    }

    pub async fn budgets(&self, query: &CapabilityQuery) -> Result<v1::BudgetList, TrustError> {
        self.for_admin(Request::get(v1::BUDGETS).query(query)).await
    }

    pub async fn revocations(
        &self,
        query: &CapabilityQuery,
    ) -> Result<v1::RevocationList, TrustError> {
        self.for_admin(Request::get(v1::REVOCATIONS).query(query))
            .await
    }

    pub async fn revoke(&self, capability: &CapabilityId) -> Result<Revoked, TrustError> {
        self.for_admin(Request::post(
            v1::REVOCATIONS,
            &v1::Revoke {
                capability_id: capability.clone(),
            },
        ))
        .await
    }

    pub async fn is_revoked(&self, capability: &CapabilityId) -> Result<bool, TrustError> {
        let query = CapabilityQuery {
            capability_id: Some(capability.clone()),
            limit: 1.into(),
        };
        let list: v1::RevocationList = self
            .for_client(Request::get(v1::REVOCATIONS).query(&query))
            .await?;
        list.revoked.ok_or_else(|| lacks("revoked"))
    }

    pub async fn issue(
        &self,
        subject: PublicKey,
        template: &CapabilityTemplate,
    ) -> Result<Capability, TrustError> {
        let unusable = |why: String| TrustError::from(PlaneError::Capability(why));
        let before: v1::Authority = self.for_client(Request::get(v1::AUTHORITY)).await?;
        if !before.configured {
            return Err(unusable("it has no authority".to_owned()));
        }
        let request = v1::Issue {
            subject_public_key: subject,
            ttl_seconds: template.ttl_seconds,
            scope: template.scope.clone(),
        };
        let issued: v1::Issued = self.for_client(Request::post(v1::ISSUE, &request)).await?;
        let capability =
            Capability::verify(&issued.capability).map_err(|error| unusable(error.to_string()))?;
        check_terms(&capability, &request, UnixSeconds::now())
            .map_err(|why| unusable(why.to_owned()))?;
        if !self
            .was_current(&capability.issuer.to_string(), &before)
            .await?
        {
            return Err(unusable(
                "its issuer is not the current authority key".to_owned(),
            ));
        }
        let _: Object = self.for_client(Request::post(v1::LINEAGE, &issued)).await?;
        Ok(capability)
    }

    /// A rotation can come between reading the authority and issuing.
    async fn was_current(&self, issuer: &str, before: &v1::Authority) -> Result<bool, TrustError> {
        if before.public_key.as_deref() == Some(issuer) {
            return Ok(true);
        }
        let after: v1::Authority = self.for_client(Request::get(v1::AUTHORITY)).await?;
        let lists =
            |status: &v1::Authority| status.trusted_public_keys.iter().any(|key| key == issuer);
        Ok(after.public_key.as_deref() == Some(issuer) || (lists(&after) && !lists(before)))
    }

    /// Whether the call is within its grant's limit.
    pub async fn charge(&self, grant: &GrantUse) -> Result<bool, TrustError> {
        #[derive(Deserialize)]
        struct Charged {
            allowed: bool,
        }
        let increment = v1::Increment {
            capability_id: grant.capability.clone(),
            grant_index: grant.index,
            max_invocations: grant.max_invocations,
        };
        match self
            .for_client(Request::post(v1::INCREMENT, &increment).once())
            .await
        {
            Ok(Charged { allowed }) => Ok(allowed),
            // A plane that counts nothing can still serve a grant that has no limit.
            Err(TrustError::Plane(error))
                if error.is_not_offered() && grant.max_invocations.is_none() =>
            {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    pub async fn send_receipt(&self, kind: Kind, receipt: String) -> Result<(), TrustError> {
        let _: Object = self
            .for_client(Request::post_text(v1::receipts_path(kind), receipt))
            .await?;
        Ok(())
    }

    /// Whether the principal is blocked. On a plane that has no blocks, nobody is.
    pub async fn enrol(
        &self,
        principal: &Principal,
        holdings: Vec<Holding>,
    ) -> Result<bool, TrustError> {
        let request = Request::post(
            v1::HOLDINGS,
            &v1::Enrol {
                principal: principal.clone(),
                holdings,
            },
        );
        match self.addition(Start::LastGood, request).await {
            Ok(v1::Enrolled { blocked }) => Ok(blocked),
            Err(TrustError::NotOffered) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn set_block<T: DeserializeOwned>(
        &self,
        path: &'static str,
        principal: &Principal,
    ) -> Result<T, TrustError> {
        self.addition(
            Start::First,
            Request::post(
                path,
                &v1::Who {
                    principal: principal.clone(),
                },
            ),
        )
        .await
    }

    pub async fn blocks(&self) -> Result<BlockList, TrustError> {
        self.addition(Start::First, Request::get(v1::BLOCKS)).await
    }

    pub async fn receipt_page(
        &self,
        kind: Kind,
        query: &PageQuery,
    ) -> Result<ReceiptPage, TrustError> {
        self.addition(Start::First, Request::get(v1::page_path(kind)).query(query))
            .await
    }

    async fn for_admin<T: DeserializeOwned>(&self, request: Request) -> Result<T, TrustError> {
        self.0.send(Start::First, request).await
    }

    async fn for_client<T: DeserializeOwned>(&self, request: Request) -> Result<T, TrustError> {
        self.0.send(Start::LastGood, request).await
    }

    async fn addition<T: DeserializeOwned>(
        &self,
        start: Start,
        request: Request,
    ) -> Result<T, TrustError> {
        match self.0.send(start, request).await {
            Err(TrustError::Plane(error)) if error.is_not_offered() => Err(TrustError::NotOffered),
            answer => answer,
        }
    }
}

fn lacks(key: &'static str) -> TrustError {
    PlaneError::Junk(serde_json::Error::missing_field(key)).into()
}

fn check_terms(
    capability: &Capability,
    asked: &v1::Issue,
    now: UnixSeconds,
) -> Result<(), &'static str> {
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
