//! The provider's published signing keys, and when they are fetched again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::RwLock;
use ring::signature::RsaPublicKeyComponents;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::claims::Claims;
use super::error::{JwtError, ProviderError};
use super::jwt::UnverifiedJwt;
use super::provider::Endpoint;
use super::signature::{Algorithm, PublicKey};
use super::{AuthConfigError, AuthError};

/// The shortest time between fetches, since anyone can cause one with a made-up token.
const REFETCH_INTERVAL: Duration = Duration::from_secs(5);
/// The longest that a key is still trusted after the provider has withdrawn it.
const MAX_AGE: Duration = Duration::from_secs(15 * 60);
/// Bounds the work that one forged token without a `kid` can cause.
const MAX_KEYS_TRIED: usize = 16;
const MIN_RSA_BYTES: usize = 2048 / 8;

pub(crate) struct PublishedKeys {
    pub endpoint: Endpoint,
    current: RwLock<Arc<KeySet>>,
    /// Held during a fetch, so that callers share one.
    last_refetch: Mutex<Option<Refetch>>,
}

struct Refetch {
    ended: Instant,
    succeeded: bool,
}

struct KeySet {
    keys: Vec<SigningKey>,
    fetched: Instant,
}

struct SigningKey {
    kid: Option<String>,
    /// The only algorithm that it may be used with, if the provider states one.
    algorithm: Option<Algorithm>,
    key: PublicKey,
}

/// Keys stay untyped at first, so that one of an unknown kind does not spoil the others.
#[derive(Deserialize)]
struct Document {
    keys: Vec<serde_json::Value>,
}

/// A public key of RFC 7517, of any type.
#[derive(Deserialize)]
struct Jwk {
    kty: String,
    crv: Option<String>,
    kid: Option<String>,
    alg: Option<String>,
    #[serde(rename = "use")]
    purpose: Option<String>,
    key_ops: Option<Vec<String>>,
    n: Option<String>,
    e: Option<String>,
    x: Option<String>,
    y: Option<String>,
}

impl PublishedKeys {
    pub(crate) async fn fetch(endpoint: Endpoint) -> Result<Arc<Self>, AuthConfigError> {
        let set = KeySet::new(endpoint.get().await?);
        if set.keys.is_empty() {
            return Err(AuthConfigError::NoSigningKeys(endpoint.url.into()));
        }
        Ok(Arc::new(Self {
            endpoint,
            current: RwLock::new(Arc::new(set)),
            last_refetch: Mutex::new(None),
        }))
    }

    /// Fetches the keys again if no known key signed the token, whatever its `kid`: a provider may rotate keys
    /// that have no `kid`, or reuse the old one.
    pub(crate) async fn verify(
        self: &Arc<Self>,
        jwt: UnverifiedJwt<'_>,
    ) -> Result<Claims, AuthError> {
        let known = self.current.read().clone();
        let verdict = (!known.is_stale(Instant::now())).then(|| known.verify(&jwt));
        if verdict != Some(Ok(())) {
            // A task of its own, so that a caller who hangs up does not cut the fetch short.
            let refetched = tokio::spawn(Arc::clone(self).refetch()).await;
            let latest = self.current.read().clone();
            match (refetched, verdict) {
                (Ok(true), Some(verdict)) if Arc::ptr_eq(&known, &latest) => verdict?,
                (Ok(true), _) => latest.verify(&jwt)?,
                (_, Some(Err(error))) if jwt.kid.is_some() && error != JwtError::UnknownKid => {
                    return Err(error.into());
                }
                _ => return Err(ProviderError::KeysUnavailable.into()),
            }
        }
        Ok(jwt.into_claims())
    }

    /// Fetches the keys unless that was just done, and returns whether the latest fetch succeeded.
    async fn refetch(self: Arc<Self>) -> bool {
        let mut last = self.last_refetch.lock().await;
        if let Some(last) = &*last
            && last.ended.elapsed() < REFETCH_INTERVAL
        {
            return last.succeeded;
        }
        let succeeded = match self.endpoint.get().await {
            Ok(document) => {
                let set = Arc::new(KeySet::new(document));
                tracing::info!(keys = set.keys.len(), "fetched the provider's signing keys");
                *self.current.write() = set;
                true
            }
            Err(error) => {
                tracing::warn!("{error}");
                false
            }
        };
        let ended = Instant::now();
        *last = Some(Refetch { ended, succeeded });
        succeeded
    }
}

impl KeySet {
    fn new(document: Document) -> Self {
        let keys = document.keys.into_iter().filter_map(SigningKey::new);
        Self {
            keys: keys.collect(),
            fetched: Instant::now(),
        }
    }

    fn is_stale(&self, now: Instant) -> bool {
        now.duration_since(self.fetched) >= MAX_AGE
    }

    fn verify(&self, jwt: &UnverifiedJwt<'_>) -> Result<(), JwtError> {
        let keys = self.select(jwt.kid.as_deref(), jwt.algorithm)?;
        match keys.iter().any(|key| jwt.is_signed_by(key)) {
            true => Ok(()),
            false => Err(JwtError::Signature),
        }
    }

    /// The keys that may have signed a token: at least one.
    fn select(&self, kid: Option<&str>, algorithm: Algorithm) -> Result<Vec<&PublicKey>, JwtError> {
        let named = || (self.keys.iter()).filter(|key| kid.is_none() || key.kid.as_deref() == kid);
        let fitting = named().filter(|key| key.allows(algorithm));
        let fitting: Vec<_> = fitting.take(MAX_KEYS_TRIED).map(|it| &it.key).collect();
        match kid {
            _ if !fitting.is_empty() => Ok(fitting),
            Some(_) if named().next().is_some() => Err(JwtError::AlgNotForKey),
            Some(_) => Err(JwtError::UnknownKid),
            None => Err(JwtError::NoKeyForAlg),
        }
    }
}

impl SigningKey {
    /// `None` for a key that cannot or may not verify tokens here.
    fn new(value: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(value).ok()?;
        let may_verify = jwk.purpose.as_ref().is_none_or(|purpose| purpose == "sig")
            && (jwk.key_ops.as_ref()).is_none_or(|ops| ops.iter().any(|op| op == "verify"));
        let key = jwk.key().filter(|_| may_verify)?;
        let algorithm = match jwk.alg {
            Some(name) => Some(Algorithm::named(&name).filter(|it| key.supports(*it))?),
            None => None,
        };
        Some(Self {
            kid: jwk.kid,
            algorithm,
            key,
        })
    }

    fn allows(&self, algorithm: Algorithm) -> bool {
        self.key.supports(algorithm) && self.algorithm.is_none_or(|only| only == algorithm)
    }
}

impl Jwk {
    fn key(&self) -> Option<PublicKey> {
        // Some providers pad a number with `=`, or begin it with a zero byte.
        let bytes = |text: &Option<String>| {
            (URL_SAFE_NO_PAD.decode(text.as_ref()?.trim_end_matches('='))).ok()
        };
        let number = |text| -> Option<Vec<u8>> {
            Some(bytes(text)?.into_iter().skip_while(|&it| it == 0).collect())
        };
        let point = || Some([vec![4], bytes(&self.x)?, bytes(&self.y)?].concat());
        match (self.kty.as_str(), self.crv.as_deref()) {
            ("RSA", _) => Some(PublicKey::Rsa(RsaPublicKeyComponents {
                n: number(&self.n).filter(|n| n.len() >= MIN_RSA_BYTES)?,
                e: number(&self.e)?,
            })),
            ("EC", Some("P-256")) => point().map(PublicKey::P256),
            ("EC", Some("P-384")) => point().map(PublicKey::P384),
            ("OKP", Some("Ed25519")) => PublicKey::ed25519(&bytes(&self.x)?),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set() -> KeySet {
        let x = "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo";
        let n = URL_SAFE_NO_PAD.encode([0xc1; 256]);
        let keys = vec![
            json!({"kid": "ed", "kty": "OKP", "crv": "Ed25519", "x": x}),
            json!({"kid": "rsa", "kty": "RSA", "n": format!("AAAA{n}=="), "e": "AQAB"}),
            json!({"kid": "rs256", "kty": "RSA", "n": n, "e": "AQAB", "alg": "RS256"}),
            json!({"kid": "encrypts", "kty": "OKP", "crv": "Ed25519", "x": x, "use": "enc"}),
            json!({"kty": "OKP", "crv": "Ed25519", "x": x, "key_ops": ["deriveKey"]}),
            json!({"kty": "RSA", "n": n, "e": "AQAB", "alg": "RSA-OAEP"}),
            json!({"kid": "cut", "kty": "OKP", "crv": "Ed25519", "x": "AAAA"}),
            json!({"kid": "small", "kty": "RSA", "n": &n[..128], "e": "AQAB"}),
            json!({"kid": "symmetric", "kty": "oct", "k": "c2VjcmV0"}),
            json!("no key at all"),
        ];
        KeySet::new(Document { keys })
    }

    #[test]
    fn kid_and_algorithm_select_the_usable_keys() {
        let set = set();
        for (kid, algorithm, expected) in [
            (Some("ed"), Algorithm::EdDSA, Ok(1)),
            (None, Algorithm::EdDSA, Ok(1)),
            (Some("rsa"), Algorithm::PS512, Ok(1)),
            (None, Algorithm::RS384, Ok(1)),
            (None, Algorithm::RS256, Ok(2)),
            (None, Algorithm::ES256, Err(JwtError::NoKeyForAlg)),
            (Some("rs256"), Algorithm::RS384, Err(JwtError::AlgNotForKey)),
            (Some("rsa"), Algorithm::ES256, Err(JwtError::AlgNotForKey)),
            (Some("new"), Algorithm::EdDSA, Err(JwtError::UnknownKid)),
            (
                Some("encrypts"),
                Algorithm::EdDSA,
                Err(JwtError::UnknownKid),
            ),
            (Some("cut"), Algorithm::EdDSA, Err(JwtError::UnknownKid)),
            (Some("small"), Algorithm::RS256, Err(JwtError::UnknownKid)),
            (
                Some("symmetric"),
                Algorithm::RS256,
                Err(JwtError::UnknownKid),
            ),
        ] {
            assert_eq!(
                set.select(kid, algorithm).map(|keys| keys.len()),
                expected,
                "{kid:?} {algorithm:?}"
            );
        }
    }

    #[test]
    fn a_set_goes_stale_with_age() {
        let set = set();
        assert!(!set.is_stale(set.fetched + MAX_AGE / 2));
        assert!(set.is_stale(set.fetched + MAX_AGE));
    }
}
