//! The claims of a JWT or an introspection response, and what this edge expects of them.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::method::FederationMethod;
use chio_types::clock::UnixMillis;

/// Google's access tokens are opaque. The JWT that it gives a service for calling another is an ID
/// token whose audience is the callee.
pub(crate) const GOOGLE: &str = "https://accounts.google.com";

/// Which claims name the principal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProviderProfile {
    Generic,
    AzureAd,
}

/// The claims that hold groups and roles, in place of the usual ones.
#[derive(Default)]
pub struct NamedClaims {
    pub groups: Vec<String>,
    pub roles: Vec<String>,
}

/// Providers differ in the shape of most claims, so those stay untyped, and null where absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Claims {
    /// All claims, for [`NamedClaims`].
    #[serde(skip)]
    json: Vec<u8>,
    pub iss: Option<String>,
    aud: Value,
    resource: Value,
    pub nbf: Option<f64>,
    pub exp: Option<f64>,
    scope: Value,
    pub scp: Value,
    pub authorization_details: Value,
    pub chio_transaction_context: Value,
    pub cnf: Value,

    // The caller.
    pub sub: Value,
    pub oid: Value,
    email: Value,
    email_verified: Value,
    pub client_id: Value,
    pub azp: Value,
    pub appid: Value,
    pub cid: Value,
    pub hd: Value,
    pub tid: Value,
    pub tenant_id: Value,
    pub org_id: Value,
    pub organization_id: Value,
    pub groups: Value,
    #[serde(rename = "cognito:groups")]
    pub cognito_groups: Value,
    pub roles: Value,
    pub realm_access: Value,
    pub resource_access: Value,

    // The kind of token.
    #[serde(skip)]
    pub header_typ: Value,
    pub typ: Value,
    pub token_use: Value,
    pub token_type: Value,
    pub events: Value,
    pub nonce: Value,
    pub at_hash: Value,
    pub c_hash: Value,
    pub jti: Value,
    pub sid: Value,
    pub auth_time: Value,
}

/// A claim's name and its value.
pub(crate) type Candidate<'a> = (&'static str, &'a Value);

/// The items of a list, or any other value as the only one.
pub(crate) fn items(claim: &Value) -> &[Value] {
    match claim {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn texts(claim: &Value) -> impl Iterator<Item = &str> {
    items(claim).iter().filter_map(Value::as_str)
}

/// The first of these claims that holds an id, which some providers write as a number.
pub(crate) fn first_id(candidates: &[Candidate<'_>]) -> Option<(&'static str, String)> {
    candidates.iter().find_map(|&(claim, value)| match value {
        Value::String(text) if is_text(value) => Some((claim, text.clone())),
        Value::Number(number) if !number.is_f64() => Some((claim, number.to_string())),
        _ => None,
    })
}

pub(crate) struct Expected {
    pub issuer: String,
    /// The provider's own spelling of a discovered issuer, which may end in a slash.
    pub published_issuer: Option<String>,
    pub audience: String,
    pub scopes: Vec<String>,
    pub profile: ProviderProfile,
    pub named_claims: NamedClaims,
    pub method: FederationMethod,
}

impl Claims {
    pub(crate) fn parse(json: Vec<u8>) -> serde_json::Result<Self> {
        let claims = serde_json::from_slice(&json)?;
        Ok(Self { json, ..claims })
    }

    /// The claims of these names that the token has.
    pub(crate) fn named<'a>(&self, names: &'a [String]) -> Vec<(&'a str, Value)> {
        let all = serde_json::from_slice(&self.json).unwrap_or_default();
        let found = |name: &'a String| Some((name.as_str(), at_path(&all, name)?.clone()));
        names.iter().filter_map(found).collect()
    }

    pub(crate) fn scopes(&self) -> BTreeSet<&str> {
        let lists = texts(&self.scope).chain(texts(&self.scp));
        lists.flat_map(str::split_whitespace).collect()
    }

    pub(crate) fn client(&self) -> Option<(&'static str, String)> {
        first_id(&[
            ("client_id", &self.client_id),
            ("azp", &self.azp),
            ("appid", &self.appid),
            ("cid", &self.cid),
        ])
    }

    /// Some providers write the flag as a text.
    pub(crate) fn verified_email(&self) -> Option<String> {
        let is_verified = self.email_verified == true || self.email_verified == "true";
        self.email
            .as_str()
            .filter(|_| is_verified)
            .map(str::to_owned)
    }

    pub(crate) fn expires(&self) -> Option<UnixMillis> {
        self.exp.map(moment)
    }

    pub(crate) fn audiences(&self) -> impl Iterator<Item = &str> {
        // Cognito documents `client_id` as what to check in an access token that has no `aud`.
        let audience = match self.aud.is_null() && self.token_use == "access" {
            true => &self.client_id,
            false => &self.aud,
        };
        texts(audience).chain(texts(&self.resource))
    }
}

/// A dot may be part of a key, as in Auth0's `https://example.com/roles`, or lead into an object, as in
/// Keycloak's `realm_access.roles`. The longest key that fits wins.
fn at_path<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let below = |(dot, _): (usize, &str)| at_path(value.get(&path[..dot])?, &path[dot + 1..]);
    (value.get(path)).or_else(|| path.rmatch_indices('.').find_map(below))
}

/// A NumericDate may have a fraction (RFC 7519, section 2).
pub(crate) fn moment(seconds: f64) -> UnixMillis {
    UnixMillis((seconds * 1000.0) as u64)
}

impl Expected {
    /// In either of the spellings that Google documents.
    pub(crate) fn is_google(&self) -> bool {
        let host = self
            .issuer
            .trim_start_matches("https://")
            .trim_end_matches('/');
        GOOGLE.strip_prefix("https://") == Some(host)
    }
}

pub(crate) fn is_text(value: &Value) -> bool {
    value.as_str().is_some_and(|text| !text.trim().is_empty())
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    pub(crate) const NOW: u64 = 1000;

    pub(crate) fn expected(method: FederationMethod) -> Expected {
        Expected {
            issuer: "https://issuer.example".to_owned(),
            published_issuer: None,
            audience: "chio-mcp".to_owned(),
            scopes: vec!["mcp:invoke".to_owned()],
            profile: ProviderProfile::Generic,
            named_claims: NamedClaims::default(),
            method,
        }
    }

    /// Acceptable claims, with `changes` laid over them. A null removes a claim.
    pub(crate) fn claims(changes: &Value) -> Claims {
        let mut claims = json!({
            "iss": "https://issuer.example", "sub": "alice", "aud": "chio-mcp",
            "scope": "mcp:invoke", "exp": NOW + 1,
        });
        let claims_map = claims.as_object_mut().unwrap();
        claims_map.extend(changes.as_object().unwrap().clone());
        Claims::parse(claims.to_string().into()).unwrap()
    }
}
