//! How snapshots are laid out in files. A path is relative to `snapshots/`, and lacks `.snap`.
//!
//! | Path | Holds |
//! | --- | --- |
//! | `SECTION/SCENARIO__STEP` | One snapshot with a body |
//! | `SECTION/SCENARIO` | The table of those whose body is free |
//! | `blocks/KEY` | A block that many bodies repeat |

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{ANY, Blocks, Snapshot, blocks, table};

/// The text of each file of a scenario, by its path.
pub(crate) fn write(
    scenario: &str,
    snapshots: &BTreeMap<String, Snapshot>,
    blocks: &Blocks,
) -> Result<BTreeMap<String, String>> {
    let (free, pinned): (Vec<_>, Vec<_>) = snapshots.iter().partition(|(_, it)| it.body == ANY);
    let mut files = BTreeMap::new();
    if !free.is_empty() {
        files.insert(scenario.to_owned(), table::write(&free));
    }
    for (name, snapshot) in pinned {
        let mut folded = snapshot.clone();
        blocks.fold(&mut folded.body);
        let text = serde_json::to_string_pretty(&folded)?;
        files.insert(format!("{scenario}__{name}"), text);
    }
    let mut read_back = BTreeMap::new();
    for (path, text) in &files {
        read_back.extend(read_one(path, text, blocks).unwrap_or_default());
    }
    for (name, snapshot) in snapshots {
        let is_kept = read_back.get(&format!("{scenario}__{name}")) == Some(snapshot);
        ensure!(is_kept, "a file cannot hold {name} as it is: {snapshot:?}");
    }
    Ok(files)
}

/// Each snapshot whole, by `SECTION/SCENARIO__STEP`. `files` are paths with insta's text.
///
/// A file that does not parse is left out, so the scenario that needs it reports it as missing.
pub(super) fn read(files: &[(&str, &str)]) -> BTreeMap<String, Snapshot> {
    let (mut blocks, mut others) = (Blocks::default(), Vec::new());
    for (path, text) in files {
        let text = text.split_once("\n---").map_or("", |(_header, text)| text);
        match path.strip_prefix(blocks::FOLDER) {
            Some(name) => blocks.read(name, text),
            None => others.push((path, text)),
        }
    }
    let read = |(path, text): (&&str, &str)| read_one(path, text, &blocks);
    others.into_iter().filter_map(read).flatten().collect()
}

fn read_one(path: &str, text: &str, blocks: &Blocks) -> Option<Vec<(String, Snapshot)>> {
    if !path.contains("__") {
        let rows = table::read(text)?.into_iter();
        return Some(Vec::from_iter(
            rows.map(|(name, row)| (format!("{path}__{name}"), row)),
        ));
    }
    let mut snapshot: Snapshot = serde_json::from_str(text).ok()?;
    blocks.expand(&mut snapshot.body);
    Some(vec![(path.to_owned(), snapshot)])
}
