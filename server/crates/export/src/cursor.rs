//! How far a feed has come, and the file of `--cursor` that keeps it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::coverage::{Conflict, Coverage};
use chio_receipt::{Claims, Kind};
use chio_types::api::receipts::NumberedReceipt;
use chio_types::ids::ReceiptId;
use chio_types::keys::PublicKey;

/// Room for each kind of chain from 100,000 signers.
const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum CursorError {
    #[error("cannot use the cursor {0:?}: {1}\nhint: its folder must exist, and be writable")]
    Unusable(PathBuf, io::Error),
    #[error(
        "the cursor {0:?} is in use by another export\nhint: stop that one, or give this one a cursor of its own"
    )]
    InUse(PathBuf),
    #[error(
        "the cursor {0:?} is damaged, or is no cursor\nhint: restore it, or remove it and export everything again into a new file"
    )]
    Damaged(PathBuf),
    #[error(
        "the cursor {0:?} is for an export with other flags\nhint: give the same --all, chain and filters as before, or another cursor"
    )]
    OtherFlags(PathBuf),
    #[error(
        "stdout is closed or is /dev/null, so the cursor would pass receipts that nobody gets\nhint: append the output to a file, as with `>> feed.jsonl`"
    )]
    NoOutput,
}

#[derive(Serialize, Deserialize)]
pub struct Cursor {
    filters: Option<String>,
    pub places: Vec<Place>,
    /// Whether lines were being written when this was saved.
    pub may_be_torn: bool,
}

/// How far one kind of receipt has been written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    pub kind: Kind,
    pub after: u64,
    pub anchor: Option<Anchor>,
    /// By signer. That of a filtered feed, or of a checkpoint's signer, may be empty.
    pub chains: BTreeMap<PublicKey, Coverage>,
    pub has_unchained: bool,
}

/// The last receipt that was passed, by which a store is known to be the same.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub number: u64,
    pub id: ReceiptId,
    pub signer: PublicKey,
    pub in_chain: Option<u64>,
}

impl Anchor {
    pub fn of(row: &NumberedReceipt) -> Option<Self> {
        Claims::read(row.receipt.get()).map(|claims| Self::new(row.number, &claims))
    }

    fn new(number: u64, claims: &Claims) -> Self {
        let in_chain = claims.link().map(|link| link.number);
        Self {
            number,
            id: claims.id.clone(),
            signer: claims.kernel_key,
            in_chain,
        }
    }
}

impl Place {
    /// Moves past a receipt. Only a feed that `is_whole` follows the chains.
    pub fn pass(&mut self, row: &NumberedReceipt, is_whole: bool) -> Result<(), Conflict> {
        self.after = row.number;
        let Some(claims) = Claims::read(row.receipt.get()) else {
            return Ok(());
        };
        self.anchor = Some(Anchor::new(row.number, &claims));
        self.has_unchained |= claims.link().is_none();
        let chain = self.chains.entry(claims.kernel_key).or_default();
        let link = claims.link().filter(|_| is_whole);
        link.map_or(Ok(()), |link| chain.take(&claims.id, link))
    }

    pub fn pass_pruned(&mut self, row: &NumberedReceipt, is_whole: bool) {
        self.after = row.number;
        let Some(claims) = Claims::read(row.receipt.get()) else {
            return;
        };
        let heads = claims.checkpoint.map(|it| it.chains).unwrap_or_default();
        // This store, and no other, has a checkpoint that reaches so far in that chain.
        if let Some(head) = heads.last() {
            let (id, signer, in_chain) = (head.id.clone(), head.signer, Some(head.number));
            self.anchor = Some(Anchor {
                number: row.number,
                id,
                signer,
                in_chain,
            });
        }
        if is_whole {
            self.chains.entry(claims.kernel_key).or_default();
            for head in &heads {
                // `verify` reports a checkpoint that contradicts the receipts.
                drop(self.chains.entry(head.signer).or_default().prune(head));
            }
        }
    }
}

/// The file. Its hash shows damage that would still be valid JSON.
#[derive(Serialize, Deserialize)]
struct Sealed<Contents> {
    cursor: Contents,
    sha256: String,
}

impl Cursor {
    pub fn new(kinds: &[Kind], filters: Option<String>, after: u64) -> Self {
        let place = |&kind| Place {
            kind,
            after,
            anchor: None,
            chains: BTreeMap::new(),
            has_unchained: false,
        };
        Self {
            filters,
            places: kinds.iter().map(place).collect(),
            may_be_torn: false,
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let Sealed::<Self> { cursor, sha256 } = serde_json::from_str(text).ok()?;
        (cursor.sha256().ok()? == sha256).then_some(cursor)
    }

    /// Of its values, so that an editor's layout of the file does not count.
    fn sha256(&self) -> serde_json::Result<String> {
        Ok(BASE64_STANDARD.encode(Sha256::digest(serde_json::to_vec(self)?)))
    }

    pub fn keys(&self) -> BTreeSet<PublicKey> {
        self.places
            .iter()
            .flat_map(|place| place.chains.keys().copied())
            .collect()
    }

    pub fn heads(&self) -> impl Iterator<Item = (Kind, PublicKey, &ReceiptId)> {
        self.places.iter().flat_map(|place| {
            let chains = place.chains.iter();
            chains.filter_map(|(signer, chain)| Some((place.kind, *signer, &chain.end.as_ref()?.1)))
        })
    }

    fn has_the_flags_of(&self, other: &Self) -> bool {
        let kinds = |cursor: &Self| Vec::from_iter(cursor.places.iter().map(|place| place.kind));
        self.filters == other.filters && kinds(self) == kinds(other)
    }
}

/// A small file as text, without its byte order mark.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_string(&mut text)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is longer than {MAX_FILE_BYTES} bytes"
        )));
    }
    Ok(text.replace('\u{feff}', ""))
}

pub struct CursorFile {
    path: PathBuf,
    /// A file of its own, since each save replaces the cursor.
    _lock: File,
}

impl CursorFile {
    pub fn lock(given: &Path) -> Result<Self, CursorError> {
        let unusable = |error| CursorError::Unusable(given.into(), error);
        let path = fs::canonicalize(given)
            .or_else(|_| std::path::absolute(given))
            .map_err(unusable)?;
        if path.exists() && !path.is_file() {
            return Err(CursorError::Damaged(path));
        }
        let lock = File::options()
            .append(true)
            .create(true)
            .open(path.with_added_extension("lock"));
        let lock = lock.map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(CursorError::InUse(path)),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the file holds, or `fresh` if there is no file.
    pub fn resume(&self, fresh: Cursor) -> Result<Cursor, CursorError> {
        let path = self.path.clone();
        let saved = match read_text(&path) {
            Ok(text) => Cursor::parse(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(fresh),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => None,
            Err(error) => return Err(CursorError::Unusable(path, error)),
        };
        match saved {
            Some(saved) if saved.has_the_flags_of(&fresh) => Ok(saved),
            Some(_) => Err(CursorError::OtherFlags(path)),
            None => Err(CursorError::Damaged(path)),
        }
    }

    pub fn save(&self, cursor: &Cursor) -> Result<(), CursorError> {
        let replace = || {
            let sealed = Sealed {
                sha256: cursor.sha256()?,
                cursor,
            };
            let draft = self.path.with_added_extension("new");
            let mut file = File::create(&draft)?;
            file.write_all((serde_json::to_string(&sealed)? + "\n").as_bytes())?;
            file.sync_data()?;
            fs::rename(draft, &self.path)?;
            File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()
        };
        replace().map_err(|error| CursorError::Unusable(self.path.clone(), error))
    }
}
