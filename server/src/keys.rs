//! Ed25519 keys as they appear on the wire, and seed files.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};

const MAX_SEED_FILE_BYTES: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PublicKey([u8; 32]);

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for PublicKey {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl PublicKey {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed).verifying_key().to_bytes())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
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
    let file = std::fs::File::open(path);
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
    match create_seed(path, &seed) {
        Ok(()) => Ok(seed),
        Err(error) => read_seed(path)?.ok_or_else(|| SeedFileError::Io(path.to_owned(), error)),
    }
}

fn create_seed(path: &Path, seed: &[u8; 32]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", hex::encode(seed))?;
    file.as_file().sync_all()?;
    file.persist_noclobber(&path)?;
    std::fs::File::open(folder)?.sync_all()
}
