//! Reads the files that users hand to the suite: baselines, approvals and earlier reports.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const LARGEST_FILE: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Syntax {
    Json,
    Yaml,
}

/// Refuses any other version than the given one before it looks at the rest.
pub(crate) fn read<T: DeserializeOwned>(
    path: &Path,
    kind: &str,
    syntax: Syntax,
    version: u32,
) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let read = || {
        let mut text = String::new();
        File::open(path)?
            .take(LARGEST_FILE + 1)
            .read_to_string(&mut text)?;
        ensure!(
            text.len() as u64 <= LARGEST_FILE,
            "it is over {} MiB",
            LARGEST_FILE >> 20
        );
        let text = text.trim_start_matches('\u{feff}');
        let found = parse::<Versioned>(text, syntax)?.version;
        ensure!(
            found == version,
            "it has version {found}, and this suite reads version {version}"
        );
        parse(text, syntax)
    };
    read().with_context(|| format!("cannot read the {kind} {}", path.display()))
}

fn parse<T: DeserializeOwned>(text: &str, syntax: Syntax) -> Result<T> {
    match syntax {
        Syntax::Json => Ok(serde_json::from_str(text)?),
        Syntax::Yaml => serde_saphyr::from_str(text).map_err(|error| anyhow!("{error}")),
    }
}
