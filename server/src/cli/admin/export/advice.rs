//! The flags of `chio receipts verify` that pin an export's keys and heads.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::cli::terminal::{advise, quoted};
use chio_types::ids::ReceiptId;
use chio_types::keys::PublicKey;

/// More keys and heads than this go into a file, so that the command stays short.
const MAX_IN_A_COMMAND: usize = 12;

pub(super) fn pin_flags(keys: &BTreeSet<PublicKey>, heads: &[&ReceiptId]) -> String {
    let keys = keys.iter().map(|key| format!("key {key}"));
    let heads = heads.iter().filter(|id| !id.as_str().is_empty());
    let pins = Vec::from_iter(keys.chain(heads.map(|id| format!("head {}", quoted(id.as_str())))));
    if pins.len() > MAX_IN_A_COMMAND {
        match save(&pins) {
            Ok(path) => {
                let shown = path.display();
                advise(&format!(
                    "the keys and heads are in {shown}; move that file to a safe place"
                ));
                return file_flag(&path);
            }
            Err(error) => advise(&format!(
                "cannot save the keys and heads in TMPDIR: {error}"
            )),
        }
    }
    Vec::from_iter(pins.iter().map(|pin| format!("--{pin}"))).join(" ")
}

pub(super) fn file_flag(path: &Path) -> String {
    format!("--pins {}", quoted(&path.to_string_lossy()))
}

fn save(pins: &[String]) -> io::Result<PathBuf> {
    let name = format!("chio-pins-{:016x}.txt", RandomState::new().hash_one(pins));
    let path = std::path::absolute(std::env::temp_dir().join(name))?;
    File::create_new(&path)?.write_all((pins.join("\n") + "\n").as_bytes())?;
    Ok(path)
}
