//! Ed25519 keys and signatures as they appear on the wire, and seed files.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use ed25519_dalek::VerifyingKey;
use hex::{FromHex, FromHexError};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use tempfile::{NamedTempFile, PersistError};

const MAX_SEED_FILE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PublicKey([u8; 32]);

/// It has neither `Debug` nor `Display`, so that it cannot reach a log.
#[derive(Clone)]
pub struct SecretKey {
    seed: [u8; 32],
    pair: Arc<Ed25519KeyPair>,
}

/// Makes hashes that only the holder of a `SecretKey` can check a guess against.
#[derive(Clone)]
pub struct HashKey([u8; 32]);

impl HashKey {
    pub fn hash(&self, text: &str) -> String {
        hex::encode(hmac(&self.0, text))
    }
}

/// Faster than `hex::encode`, which builds its text a character at a time. Each tool call needs a dozen.
pub fn in_hex(bytes: &[u8]) -> String {
    let mut digits = vec![0; 2 * bytes.len()];
    hex::encode_to_slice(bytes, &mut digits).expect("there are two digits for each byte");
    String::from_utf8(digits).expect("hex digits are ASCII")
}

fn hmac(key: &[u8; 32], text: &str) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(text).finalize().into_bytes().into()
}

impl PublicKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        SecretKey::from_seed(seed).public()
    }

    pub fn verifies(&self, message: &str, signature: &str) -> bool {
        // Under a key of small order, one signature fits many messages.
        let is_sound = VerifyingKey::from_bytes(&self.0).is_ok_and(|key| !key.is_weak());
        let key = UnparsedPublicKey::new(&ED25519, &self.0);
        let verifies = |signature: [u8; 64]| key.verify(message.as_bytes(), &signature).is_ok();
        is_sound && FromHex::from_hex(signature).is_ok_and(verifies)
    }
}

impl SecretKey {
    pub fn generate() -> Self {
        Self::from_seed(&rand::random())
    }

    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed");
        Self {
            seed: *seed,
            pair: Arc::new(pair),
        }
    }

    pub fn expose_seed(&self) -> String {
        hex::encode(self.seed)
    }

    pub fn public(&self) -> PublicKey {
        let key = self.pair.public_key().as_ref();
        PublicKey(key.try_into().expect("an Ed25519 key has 32 bytes"))
    }

    pub fn hash_key(&self) -> HashKey {
        HashKey(hmac(&self.seed, "values left out of receipts"))
    }

    pub fn sign(&self, message: &str) -> String {
        in_hex(self.pair.sign(message.as_bytes()).as_ref())
    }
}

impl FromStr for SecretKey {
    type Err = FromHexError;

    fn from_str(seed: &str) -> Result<Self, FromHexError> {
        FromHex::from_hex(seed).map(|seed| Self::from_seed(&seed))
    }
}

impl FromStr for PublicKey {
    type Err = FromHexError;

    fn from_str(text: &str) -> Result<Self, FromHexError> {
        FromHex::from_hex(text).map(Self)
    }
}

impl TryFrom<String> for PublicKey {
    type Error = FromHexError;

    fn try_from(text: String) -> Result<Self, FromHexError> {
        text.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        in_hex(&key.0)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from(*self))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SeedFileError {
    #[error("cannot use the seed file {0:?}: {1}")]
    Io(PathBuf, io::Error),
    #[error("the seed file {0:?} must hold 64 hex digits")]
    Malformed(PathBuf),
}

/// `None` when there is no such file.
pub fn read_seed(path: &Path) -> Result<Option<[u8; 32]>, SeedFileError> {
    let mut bytes = Vec::new();
    let file = File::open(path);
    match file.and_then(|file| file.take(MAX_SEED_FILE_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(SeedFileError::Io(path.to_owned(), error)),
    }
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}').trim();
    let mut seed = [0; 32];
    hex::decode_to_slice(text.strip_prefix("0x").unwrap_or(text), &mut seed)
        .map_err(|_| SeedFileError::Malformed(path.to_owned()))?;
    Ok(Some(seed))
}

/// Of several processes that find no file, one makes it and all read that one.
pub fn read_or_create_seed(path: &Path) -> Result<[u8; 32], SeedFileError> {
    if let Some(seed) = read_seed(path)? {
        return Ok(seed);
    }
    let seed = rand::random();
    match write_seed(path, &seed, NamedTempFile::persist_noclobber) {
        Ok(()) => Ok(seed),
        Err(error) => read_seed(path)?.ok_or_else(|| SeedFileError::Io(path.to_owned(), error)),
    }
}

/// A reader sees the old seed or the new one, never a part of either.
pub fn replace_seed(path: &Path) -> Result<[u8; 32], SeedFileError> {
    let seed = rand::random();
    let written = write_seed(path, &seed, NamedTempFile::persist);
    written.map_err(|error| SeedFileError::Io(path.to_owned(), error))?;
    Ok(seed)
}

fn write_seed(
    path: &Path,
    seed: &[u8; 32],
    rename: fn(NamedTempFile, PathBuf) -> Result<File, PersistError>,
) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", hex::encode(seed))?;
    file.as_file().sync_all()?;
    rename(file, path.clone())?;
    File::open(folder)?.sync_all()
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::{Signer, SigningKey};

    use super::*;

    #[test]
    fn another_library_makes_the_same_signature_and_a_weak_key_verifies_nothing() {
        let key = SecretKey::from_seed(&[7; 32]);
        let expected = SigningKey::from_bytes(&[7; 32]).sign(b"text").to_bytes();
        assert_eq!(key.sign("text"), hex::encode(expected));
        assert!(key.public().verifies("text", &key.sign("text")));
        assert!(!key.public().verifies("other", &key.sign("text")));

        let identity = format!("01{}", "00".repeat(31));
        let fits_all = format!("{identity}{}", "00".repeat(32));
        let weak: PublicKey = identity.parse().unwrap();
        assert!(!weak.verifies("text", &fits_all));
    }
}
