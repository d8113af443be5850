//! The callers' tokens and principals.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ed25519_dalek::{Signer, SigningKey};
use serde_json::json;

use crate::plan::{Tokens, Who};
use crate::rig::Rig;

pub(super) const ISSUER: &str = "https://login.example.test";

impl Rig {
    pub(crate) fn token(&self, name: &str) -> String {
        self.token_with(name, false)
    }

    pub(crate) fn token_with(&self, name: &str, is_withdrawn: bool) -> String {
        let generation = self.token_generation;
        if self.setup.tokens == Tokens::File {
            return format!("secret-of-{name}-{generation}-{is_withdrawn}-0123456789");
        }
        let expiry: u64 = if is_withdrawn { 1 } else { 99_999_999_999 };
        let claims = json!({"iss": ISSUER, "sub": name, "aud": "notes", "exp": expiry, "jti": generation.to_string()});
        let [head, claims] = [json!({"alg": "EdDSA", "typ": "JWT"}), claims]
            .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
        let signature = signing_key().sign(format!("{head}.{claims}").as_bytes());
        format!(
            "{head}.{claims}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(signature.to_bytes())
        )
    }

    pub(crate) fn principal(&self, who: Who) -> String {
        self.principal_named(who.name())
    }

    pub(super) fn principal_named(&self, name: &str) -> String {
        match self.setup.tokens {
            Tokens::File => format!("static-bearer:{name}"),
            Tokens::Jwt => format!("oidc:{ISSUER}#sub:{name}"),
        }
    }
}

pub(super) fn signing_key() -> SigningKey {
    SigningKey::from_bytes(&[7; 32])
}
