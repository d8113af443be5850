//! The provider's published signing keys, and when they are fetched again.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::claims::Claims;
use super::error::{JwtError, ProviderError};
use super::jwt::{UnverifiedJwt, ed25519_key};
use super::provider::Endpoint;
use super::{AuthConfigError, AuthError};

/// Anyone can make up a `kid`, so this is the most often that callers can cause a fetch.
const REFETCH_INTERVAL: Duration = Duration::from_secs(5);
/// The longest that a key is still trusted after the provider has withdrawn it.
const MAX_AGE: Duration = Duration::from_secs(15 * 60);
const MIN_RSA_BYTES: usize = 2048 / 8;

pub struct PublishedKeys {
    endpoint: Endpoint,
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
    algorithms: Vec<Algorithm>,
    key: DecodingKey,
}

/// Keys stay untyped at first, so that one of an unknown kind does not spoil the others.
#[derive(Deserialize)]
struct Document {
    keys: Vec<serde_json::Value>,
}

impl PublishedKeys {
    pub async fn fetch(endpoint: Endpoint) -> Result<Arc<Self>, AuthConfigError> {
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

    pub async fn verify(self: &Arc<Self>, jwt: UnverifiedJwt<'_>) -> Result<Claims, AuthError> {
        let mut set = self.current();
        if set.is_outdated(jwt.kid.as_deref(), Instant::now()) {
            // A task of its own, so that a caller who hangs up does not cut the fetch short.
            let refetched = tokio::spawn(Arc::clone(self).refetch()).await;
            if !matches!(refetched, Ok(true)) {
                return Err(ProviderError::KeysUnavailable.into());
            }
            set = self.current();
        }
        let key = set.select(jwt.kid.as_deref(), jwt.algorithm)?;
        Ok(jwt.verify(key)?)
    }

    fn current(&self) -> Arc<KeySet> {
        Arc::clone(&self.current.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Whether the latest fetch succeeded. A recent one stands in for a new one.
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
                *self.current.write().unwrap_or_else(PoisonError::into_inner) = set;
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
        Self {
            keys: document
                .keys
                .into_iter()
                .filter_map(SigningKey::new)
                .collect(),
            fetched: Instant::now(),
        }
    }

    fn named<'a>(&'a self, kid: Option<&str>) -> impl Iterator<Item = &'a SigningKey> {
        (self.keys.iter()).filter(move |key| kid.is_none() || key.kid.as_deref() == kid)
    }

    fn is_outdated(&self, kid: Option<&str>, now: Instant) -> bool {
        now.duration_since(self.fetched) >= MAX_AGE || self.named(kid).next().is_none()
    }

    fn select(&self, kid: Option<&str>, algorithm: Algorithm) -> Result<&DecodingKey, JwtError> {
        let mut fitting = (self.named(kid)).filter(|key| key.algorithms.contains(&algorithm));
        match (kid, fitting.next(), fitting.next()) {
            (Some(_), Some(found), _) | (None, Some(found), None) => Ok(&found.key),
            (Some(_), None, _) if self.named(kid).next().is_some() => Err(JwtError::AlgNotForKey),
            (Some(_), None, _) => Err(JwtError::UnknownKid),
            (None, None, _) => Err(JwtError::NoKeyForAlg),
            (None, Some(_), Some(_)) => Err(JwtError::KidNeeded),
        }
    }
}

impl SigningKey {
    /// `None` for a key that cannot or may not verify tokens here.
    fn new(value: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(value).ok()?;
        if !matches!(
            jwk.common.public_key_use,
            None | Some(PublicKeyUse::Signature)
        ) {
            return None;
        }
        let bytes = |text: &str| URL_SAFE_NO_PAD.decode(text).ok();
        let library_key = || DecodingKey::from_jwk(&jwk).ok();
        let (key, possible): (_, &[Algorithm]) = match &jwk.algorithm {
            AlgorithmParameters::RSA(rsa) if bytes(&rsa.n)?.len() >= MIN_RSA_BYTES => {
                (library_key()?, AlgorithmFamily::Rsa.algorithms())
            }
            AlgorithmParameters::EllipticCurve(point) => match point.curve {
                EllipticCurve::P256 => (library_key()?, &[Algorithm::ES256]),
                EllipticCurve::P384 => (library_key()?, &[Algorithm::ES384]),
                _ => return None,
            },
            AlgorithmParameters::OctetKeyPair(pair) if pair.curve == EllipticCurve::Ed25519 => {
                (ed25519_key(&bytes(&pair.x)?)?, &[Algorithm::EdDSA])
            }
            _ => return None,
        };
        let stated = jwk.common.key_algorithm;
        let algorithms: Vec<_> = (possible.iter().copied())
            .filter(|&algorithm| stated.is_none_or(|alg| alg == KeyAlgorithm::from(algorithm)))
            .collect();
        (!algorithms.is_empty()).then_some(Self {
            kid: jwk.common.key_id,
            algorithms,
            key,
        })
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
            json!({"kid": "rsa", "kty": "RSA", "n": n, "e": "AQAB"}),
            json!({"kid": "rs256", "kty": "RSA", "n": n, "e": "AQAB", "alg": "RS256"}),
            json!({"kid": "encrypts", "kty": "OKP", "crv": "Ed25519", "x": x, "use": "enc"}),
            json!({"kid": "cut", "kty": "OKP", "crv": "Ed25519", "x": "AAAA"}),
            json!({"kid": "small", "kty": "RSA", "n": &n[..128], "e": "AQAB"}),
            json!({"kid": "symmetric", "kty": "oct", "k": "c2VjcmV0"}),
            json!("no key at all"),
        ];
        KeySet::new(Document { keys })
    }

    #[test]
    fn kid_and_algorithm_select_one_usable_key() {
        let set = set();
        for (kid, algorithm, expected) in [
            (Some("ed"), Algorithm::EdDSA, Ok(())),
            (None, Algorithm::EdDSA, Ok(())),
            (Some("rsa"), Algorithm::PS512, Ok(())),
            (None, Algorithm::RS384, Ok(())),
            (None, Algorithm::RS256, Err(JwtError::KidNeeded)),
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
                set.select(kid, algorithm).map(drop),
                expected,
                "{kid:?} {algorithm:?}"
            );
        }
    }

    #[test]
    fn an_unknown_kid_or_old_age_calls_for_a_fetch() {
        let set = set();
        let (young, old) = (set.fetched + MAX_AGE / 2, set.fetched + MAX_AGE);
        assert!(!set.is_outdated(Some("ed"), young));
        assert!(!set.is_outdated(None, young));
        assert!(set.is_outdated(Some("new"), young));
        assert!(set.is_outdated(Some("ed"), old));
    }
}
