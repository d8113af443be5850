//! A JWT taken apart. Each part has a refusal of its own, so the library does only the cryptography.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::VerifyingKey;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::AuthConfigError;
use super::args::ProviderProfile;
use super::claims::{Claims, OneOrMany};
use super::error::JwtError;

/// A well-formed token. Its claims come out only through a signature check.
pub struct UnverifiedJwt<'a> {
    pub algorithm: Algorithm,
    pub kid: Option<String>,
    signed: &'a str,
    signature: &'a str,
    claims: Claims,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    /// Extensions that a verifier must understand. This one understands none.
    crit: Option<IgnoredAny>,
}

impl<'a> UnverifiedJwt<'a> {
    pub fn parse(token: &'a str, profile: ProviderProfile) -> Result<Self, JwtError> {
        let [header, payload, signature] = token.splitn(4, '.').collect::<Vec<_>>()[..] else {
            return Err(JwtError::NotThreeParts);
        };
        let signed = &token[..header.len() + 1 + payload.len()];
        let header = decode::<Header>(header)
            .filter(|header| header.crit.is_none())
            .ok_or(JwtError::Header)?;
        let claims = decode::<Claims>(payload).ok_or(JwtError::Payload)?;
        // Azure AD alone writes `scp` as one string.
        if matches!(claims.scp, Some(OneOrMany::One(_))) && profile != ProviderProfile::AzureAd {
            return Err(JwtError::Payload);
        }
        if URL_SAFE_NO_PAD.decode(signature).is_err() {
            return Err(JwtError::SignatureEncoding);
        }
        let algorithm = (header.alg.parse::<Algorithm>().ok())
            .filter(|algorithm| algorithm.family() != AlgorithmFamily::Hmac)
            .ok_or(JwtError::UnsupportedAlg)?;
        Ok(Self {
            algorithm,
            kid: header.kid,
            signed,
            signature,
            claims,
        })
    }

    pub fn verify(self, key: &DecodingKey) -> Result<Claims, JwtError> {
        let signed = self.signed.as_bytes();
        match jsonwebtoken::crypto::verify(self.signature, signed, key, self.algorithm) {
            Ok(true) => Ok(self.claims),
            Ok(false) | Err(_) => Err(JwtError::Signature),
        }
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

/// The key of `--auth-jwt-public-key`.
pub struct FixedKey(DecodingKey);

impl FixedKey {
    pub fn parse(text: &str) -> Result<Self, AuthConfigError> {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        let bytes = hex::decode(digits).map_err(AuthConfigError::KeyNotHex)?;
        if bytes.len() != 32 {
            return Err(AuthConfigError::KeyLength(bytes.len()));
        }
        let key = ed25519_key(&bytes).ok_or(AuthConfigError::KeyUnusable)?;
        Ok(Self(key))
    }

    pub fn verify(&self, jwt: UnverifiedJwt<'_>) -> Result<Claims, JwtError> {
        if jwt.algorithm != Algorithm::EdDSA {
            return Err(JwtError::AlgNotForFixedKey);
        }
        jwt.verify(&self.0)
    }
}

/// Refuses a weak key, such as a placeholder of all zeros: anyone can sign for it.
pub fn ed25519_key(bytes: &[u8]) -> Option<DecodingKey> {
    let key = VerifyingKey::try_from(bytes).ok()?;
    (!key.is_weak()).then(|| DecodingKey::from_ed_der(bytes))
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::{Signer, SigningKey};

    use super::*;

    const EDDSA: &str = r#"{"alg":"EdDSA","kid":"any"}"#;

    fn token(header: &str, payload: &str, seed: u8) -> String {
        let signed = [header, payload]
            .map(|part| URL_SAFE_NO_PAD.encode(part))
            .join(".");
        let signature = SigningKey::from_bytes(&[seed; 32]).sign(signed.as_bytes());
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature.to_bytes()))
    }

    fn verdict(token: &str, profile: ProviderProfile) -> Result<(), JwtError> {
        let public = SigningKey::from_bytes(&[1; 32]).verifying_key();
        let key = FixedKey::parse(&format!("0x{}", hex::encode_upper(public))).unwrap();
        key.verify(UnverifiedJwt::parse(token, profile)?).map(drop)
    }

    #[test]
    fn each_defect_has_its_own_refusal() {
        let good = token(EDDSA, "{}", 1);
        assert_eq!(verdict(&good, ProviderProfile::Generic), Ok(()));
        let (signed, signature) = good.rsplit_once('.').unwrap();
        let altered = token(EDDSA, r#"{"sub":"bob"}"#, 1);
        let altered = format!("{}.{signature}", altered.rsplit_once('.').unwrap().0);
        for (token, expected) in [
            (signed.to_owned(), JwtError::NotThreeParts),
            (format!("{good}.x"), JwtError::NotThreeParts),
            (token("{}", "{}", 1), JwtError::Header),
            (
                token(r#"{"alg":"EdDSA","crit":["b64"]}"#, "{}", 1),
                JwtError::Header,
            ),
            (token(EDDSA, "text", 1), JwtError::Payload),
            (token(EDDSA, r#"{"exp":1.5}"#, 1), JwtError::Payload),
            (
                token(EDDSA, r#"{"sub":"a","sub":"b"}"#, 1),
                JwtError::Payload,
            ),
            (format!("{good}=="), JwtError::SignatureEncoding),
            (
                token(r#"{"alg":"none"}"#, "{}", 1),
                JwtError::UnsupportedAlg,
            ),
            (
                token(r#"{"alg":"HS256"}"#, "{}", 1),
                JwtError::UnsupportedAlg,
            ),
            (
                token(r#"{"alg":"RS256"}"#, "{}", 1),
                JwtError::AlgNotForFixedKey,
            ),
            (token(EDDSA, "{}", 2), JwtError::Signature),
            (format!("{signed}."), JwtError::Signature),
            (altered, JwtError::Signature),
        ] {
            assert_eq!(
                verdict(&token, ProviderProfile::Generic),
                Err(expected),
                "{token}"
            );
        }
    }

    #[test]
    fn scp_may_be_a_string_under_the_azure_profile_only() {
        let token = token(EDDSA, r#"{"scp":"a b"}"#, 1);
        assert_eq!(verdict(&token, ProviderProfile::AzureAd), Ok(()));
        assert_eq!(
            verdict(&token, ProviderProfile::Okta),
            Err(JwtError::Payload)
        );
    }
}
