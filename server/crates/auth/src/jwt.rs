//! Parses a JWT, with an error of its own for each malformed part.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::AuthConfigError;
use super::claims::Claims;
use super::error::JwtError;
use super::signature::{Algorithm, PublicKey};

/// A well-formed token, whose signature is yet to be checked.
pub(crate) struct UnverifiedJwt<'a> {
    pub algorithm: Algorithm,
    pub kid: Option<String>,
    signed: &'a str,
    signature: Vec<u8>,
    claims: Claims,
}

#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<String>,
    /// Extensions that a verifier must understand. This one understands none.
    crit: Option<IgnoredAny>,
}

impl<'a> UnverifiedJwt<'a> {
    pub(crate) fn parse(token: &'a str) -> Result<Self, JwtError> {
        let [header, payload, signature] = token.splitn(4, '.').collect::<Vec<_>>()[..] else {
            return Err(JwtError::NotThreeParts);
        };
        let signed = &token[..header.len() + 1 + payload.len()];
        let header = decode(header)
            .and_then(|json| serde_json::from_slice::<Header>(&json).ok())
            .filter(|header| header.crit.is_none())
            .ok_or(JwtError::Header)?;
        let claims = decode(payload).and_then(|json| Claims::parse(json).ok());
        let mut claims = claims.ok_or(JwtError::Payload)?;
        claims.header_typ = header.typ.into();
        let signature =
            (URL_SAFE_NO_PAD.decode(signature)).map_err(|_| JwtError::SignatureEncoding)?;
        Ok(Self {
            algorithm: Algorithm::named(&header.alg).ok_or(JwtError::UnsupportedAlg)?,
            kid: header.kid,
            signed,
            signature,
            claims,
        })
    }

    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.verifies(self.algorithm, self.signed.as_bytes(), &self.signature)
    }

    /// Trust these claims only after [`Self::is_signed_by`] has passed.
    pub(crate) fn into_claims(self) -> Claims {
        self.claims
    }
}

fn decode(part: &str) -> Option<Vec<u8>> {
    // serde would also fill a struct from a list.
    let json = URL_SAFE_NO_PAD.decode(part).ok()?;
    let is_object = json.trim_ascii_start().starts_with(b"{");
    is_object.then_some(json)
}

/// The key of `--auth-jwt-public-key`.
pub struct FixedKey {
    key: PublicKey,
    pub(crate) hex: String,
}

impl FixedKey {
    pub fn parse(text: &str) -> Result<Self, AuthConfigError> {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        let bytes = hex::decode(digits).map_err(AuthConfigError::KeyNotHex)?;
        if bytes.len() != 32 {
            return Err(AuthConfigError::KeyLength(bytes.len()));
        }
        let key = PublicKey::ed25519(&bytes).ok_or(AuthConfigError::KeyUnusable)?;
        let hex = hex::encode(bytes);
        Ok(Self { key, hex })
    }

    pub(crate) fn verify(&self, jwt: UnverifiedJwt<'_>) -> Result<Claims, JwtError> {
        if jwt.algorithm != Algorithm::EdDSA {
            return Err(JwtError::AlgNotForFixedKey);
        }
        match jwt.is_signed_by(&self.key) {
            true => Ok(jwt.into_claims()),
            false => Err(JwtError::Signature),
        }
    }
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

    fn verdict(token: &str) -> Result<(), JwtError> {
        let public = SigningKey::from_bytes(&[1; 32]).verifying_key();
        let key = FixedKey::parse(&format!("0x{}", hex::encode_upper(public))).unwrap();
        key.verify(UnverifiedJwt::parse(token)?).map(drop)
    }

    #[test]
    fn each_defect_has_its_own_refusal() {
        let good = token(EDDSA, "{}", 1);
        assert_eq!(verdict(&good), Ok(()));
        assert_eq!(verdict(&token(r#"{"alg":"Ed25519"}"#, "{}", 1)), Ok(()));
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
            (token(EDDSA, r#"{"exp":"soon"}"#, 1), JwtError::Payload),
            (token(EDDSA, "[]", 1), JwtError::Payload),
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
            assert_eq!(verdict(&token), Err(expected), "{token}");
        }
    }
}
