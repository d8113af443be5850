//! The keys and heads that a file must have, from flags and from the files of `--pins`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::cursor::{Cursor, read_text};
use chio_receipt::Kind;
use chio_types::api::receipts::Chains;
use chio_types::ids::ReceiptId;
use chio_types::keys::PublicKey;

/// No error quotes the file, which may be one of secrets that was named by mistake.
#[derive(Debug, thiserror::Error)]
pub enum PinsError {
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0:?}, line {1}: expected `key HEX` or `head ID`")]
    Line(PathBuf, usize),
    #[error("{0:?} is neither a cursor nor the output of `chio admin chains --json`")]
    Json(PathBuf),
    #[error("no key is pinned\nhint: put a line `key HEX` in the file of --pins, or give --key")]
    NoKey,
}

#[derive(Default)]
pub struct Pins {
    pub keys: BTreeSet<PublicKey>,
    pub heads: BTreeMap<ReceiptId, Origin>,
}

/// Where a head is from, which says whether a file without its chain may pass.
#[derive(Clone, Copy)]
pub enum Origin {
    /// `--head`, which alone says that the file ends there. A file of pins may be older than the export.
    Named,
    Listed,
    /// `chio admin chains` lists every kind, and the file may be an export of one.
    Published(Kind, PublicKey),
    /// The same from an edge in a fleet, whose chains no one export has all of.
    InAFleet(Kind, PublicKey),
    Cursor(Kind, PublicKey),
}

impl Origin {
    pub(super) fn chain(self) -> Option<(Kind, PublicKey)> {
        match self {
            Self::Named | Self::Listed => None,
            Self::Published(kind, signer)
            | Self::InAFleet(kind, signer)
            | Self::Cursor(kind, signer) => Some((kind, signer)),
        }
    }
}

impl Pins {
    pub fn read(&mut self, path: &Path) -> Result<(), PinsError> {
        let text = read_text(path).map_err(|it| PinsError::Unreadable(path.into(), it))?;
        let text = text.replace("\r\n", "\n");
        let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim));
        let lines =
            Vec::from_iter(lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')));
        if lines.first().is_some_and(|(_, line)| line.starts_with('{')) {
            let json = String::from_iter(lines.iter().map(|(_, line)| *line));
            return self
                .add_json(&json)
                .ok_or_else(|| PinsError::Json(path.into()));
        }
        for (number, line) in lines {
            self.add_line(line)
                .ok_or_else(|| PinsError::Line(path.into(), number))?;
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str) -> Option<()> {
        let words = line
            .split_whitespace()
            .take_while(|word| !word.starts_with('#'));
        match Vec::from_iter(words)[..] {
            ["key" | "--key", key] | [key] => drop(self.keys.insert(key.parse().ok()?)),
            ["head" | "--head", id] => drop(self.heads.insert(id.into(), Origin::Listed)),
            _ => return None,
        }
        Some(())
    }

    fn add_json(&mut self, json: &str) -> Option<()> {
        if let Some(cursor) = Cursor::parse(json) {
            self.keys.extend(cursor.keys());
            let heads = cursor.heads();
            self.heads
                .extend(heads.map(|(kind, signer, id)| (id.clone(), Origin::Cursor(kind, signer))));
            return Some(());
        }
        // Several edges' outputs may follow each other.
        let mut outputs = serde_json::Deserializer::from_str(json).into_iter::<Chains>();
        outputs.try_for_each(|chains| self.add_chains(chains.ok()?))
    }

    fn add_chains(&mut self, mut chains: Chains) -> Option<()> {
        let usual = chains.signer?;
        self.keys.insert(usual);
        let origin = match chains.control_url {
            Some(_) => Origin::InAFleet,
            None => Origin::Published,
        };
        for kind in Kind::ALL {
            let Some(head) = chains.head(kind).take() else {
                continue;
            };
            let signer = head.signer.unwrap_or(usual);
            self.keys.insert(signer);
            if head.edges.is_empty() && !head.id.as_str().is_empty() {
                self.heads.insert(head.id, origin(kind, signer));
            }
            for edge in head.edges {
                self.keys.insert(edge.signer);
                self.heads.insert(edge.id, origin(kind, edge.signer));
            }
        }
        Some(())
    }
}
