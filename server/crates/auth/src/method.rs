//! How a caller authenticated: `authContext.method` on the admin routes, and in a stored session.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use chio_types::clock::UnixMillis;
use chio_types::ids::Principal;

/// What one check of a token found.
pub(crate) struct Verified {
    pub method: AuthMethod,
    /// Apart from `method`, because the admin API has no place for a static token's groups.
    pub groups: BTreeSet<String>,
    pub email: Option<String>,
    pub expires: Option<UnixMillis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum AuthMethod {
    #[serde(rename = "static_bearer")]
    Static(Arc<StaticBearer>),
    #[serde(rename = "o_auth_bearer")]
    OAuth(Arc<OAuthBearer>),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StaticBearer {
    pub principal: Principal,
    pub token_fingerprint: String,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OAuthBearer {
    pub principal: Principal,
    pub issuer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub audience: String,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub scopes: BTreeSet<String>,
    pub token_fingerprint: String,
    #[serde(
        rename = "federatedClaims",
        default,
        skip_serializing_if = "FederatedClaims::is_empty"
    )]
    pub federated_claims: FederatedClaims,
    #[serde(rename = "enterpriseIdentity")]
    pub enterprise_identity: EnterpriseIdentity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FederatedClaims {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organization_id: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub roles: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnterpriseIdentity {
    pub provider_id: String,
    pub provider_kind: ProviderKind,
    pub federation_method: FederationMethod,
    pub principal: Principal,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_subject: Option<String>,
    pub subject_key: String,
    #[serde(flatten)]
    pub claims: FederatedClaims,
    /// For each field that is present, the claim it came from.
    pub attribute_sources: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProviderKind {
    OidcJwks,
    OauthIntrospection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FederationMethod {
    Jwt,
    Introspection,
}

impl StaticBearer {
    /// Whether it is the holder of `--auth-token`, who is named after the token itself.
    pub fn is_unnamed(&self) -> bool {
        self.token_fingerprint.get(..16) == Some(Principal::short_name(self.principal.as_str()))
    }
}

impl AuthMethod {
    pub fn principal(&self) -> &Principal {
        match self {
            Self::Static(bearer) => &bearer.principal,
            Self::OAuth(bearer) => &bearer.principal,
        }
    }

    pub fn tenant_id(&self) -> Option<&str> {
        self.federated_claims()?.tenant_id.as_deref()
    }

    /// Whether this caller may use a session. The token may be a newer one, but a refresh never
    /// changes the principal, the tenant or the client.
    pub fn continues(&self, opened_with: &AuthMethod) -> bool {
        // A session that version 0.1.0 stored has no client where the token named it in `cid`.
        let client_was_unread = opened_with.client_id().is_none() && self.names_client_in_cid();
        self.principal() == opened_with.principal()
            && self.tenant_id() == opened_with.tenant_id()
            && (self.client_id() == opened_with.client_id() || client_was_unread)
    }

    fn names_client_in_cid(&self) -> bool {
        let Self::OAuth(bearer) = self else {
            return false;
        };
        let sources = &bearer.enterprise_identity.attribute_sources;
        sources.get("clientId").is_some_and(|claim| claim == "cid")
    }

    pub fn client_id(&self) -> Option<&str> {
        self.federated_claims()?.client_id.as_deref()
    }

    pub(crate) fn federated_claims(&self) -> Option<&FederatedClaims> {
        match self {
            Self::Static(_) => None,
            Self::OAuth(bearer) => Some(&bearer.federated_claims),
        }
    }
}

impl FederatedClaims {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The SHA-256 of a token.
pub(crate) type Fingerprint = [u8; 32];

pub(crate) fn fingerprint(token: &str) -> Fingerprint {
    Sha256::digest(token).into()
}
