//! HushSpec, with the `velocity` block that Chio adds to it.

mod extends;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

use self::extends::read_parent;
use crate::guards::{Guards, HushSpecBlocks, Loader, ToolAccess, Unsupported, is_refused_key};
use crate::location::Folders;
use crate::rules::{Kernel, Rules};
use chio_syntax::source::{PolicyError, Source};
use chio_types::scope::{CapabilityTemplate, Grants};

/// Settings that a HushSpec file has no keys for.
#[derive(Clone, Debug)]
pub struct PolicyOptions {
    /// How many seconds its grants last.
    pub capability_ttl: u64,
    /// The folder in which `extends: builtin:NAME` finds `NAME.yaml`.
    pub policy_library: Option<PathBuf>,
    /// Whether a client's roots reach a server, which may start its relative paths in them.
    pub offers_client_roots: bool,
}

impl Default for PolicyOptions {
    fn default() -> Self {
        Self {
            capability_ttl: 7 * 24 * 60 * 60,
            policy_library: None,
            offers_client_roots: false,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    hushspec: String,
    extends: Option<String>,
    merge_strategy: Option<MergeStrategy>,
    rules: HushSpecBlocks,
    extensions: BTreeMap<String, Unsupported>,
    #[serde(rename = "name")]
    _name: IgnoredAny,
    #[serde(rename = "description")]
    _description: IgnoredAny,
    #[serde(rename = "metadata")]
    _metadata: IgnoredAny,
}

/// `DeepMerge` and `Merge` differ only for extensions, which this server does not support.
#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MergeStrategy {
    DeepMerge,
    Merge,
    Replace,
}

/// Returns the rules, and the files that they came from, starting with `first`. The `parents` are
/// those that were read before; any other comes from the disk.
pub(crate) fn read(
    first: Source,
    parents: &[Source],
    options: &PolicyOptions,
    folders: &Folders,
) -> Result<(Rules, Vec<Source>), PolicyError> {
    let (mut sources, mut blocks, mut extensions) = (Vec::new(), Vec::new(), Vec::new());
    let (mut next, mut inherits) = (Some(first), true);
    while let Some(source) = next.take() {
        source.refuse_likely_mistakes("rules")?;
        let document: Document = source.parse_refusing(is_refused_key)?;
        if !is_supported(&document.hushspec) {
            let problem = "the supported versions are 0.1.x, 0.2.x and 1.0.x";
            return Err(source.invalid("hushspec", problem));
        }
        if let Some(name) = &document.extends {
            let library = options.policy_library.as_deref();
            next = Some(match parents.get(sources.len()) {
                Some(parent) => parent.clone(),
                None => read_parent(&source, name, &sources, library)?,
            });
        }
        sources.push(source);
        if inherits {
            inherits = document.merge_strategy != Some(MergeStrategy::Replace);
            blocks.push(document.rules);
            extensions.push(document.extensions);
        }
    }
    for first in (0..blocks.len()).rev() {
        HushSpecBlocks::inherit(&sources[first..], &mut blocks[first..])?;
    }
    let (mut guards, mut loader) = (Guards::always_on(), Loader::new(&sources[0], folders));
    for ((source, blocks), extensions) in sources.iter().zip(blocks).zip(extensions) {
        loader.source = source;
        blocks.compile(&mut guards, &mut loader)?;
        for (name, extension) in extensions {
            loader.refuse_if_enabled(&format!("extensions.{name}"), Some(extension), true)?;
        }
    }
    let scope = Grants {
        grants: ToolAccess::grants(guards.tool_access.as_ref()),
        ..Grants::default()
    };
    let capability = (!scope.grants.is_empty()).then_some(CapabilityTemplate {
        ttl_seconds: options.capability_ttl,
        scope: scope.into(),
    });
    let rules = Rules {
        kernel: Kernel::default(),
        capabilities: capability.into_iter().collect(),
        guards,
        warnings: loader.warnings,
        placements: loader.placements,
    };
    Ok((rules, sources))
}

fn is_supported(version: &str) -> bool {
    version.rsplit_once('.').is_some_and(|(minor, patch)| {
        matches!(minor, "0.1" | "0.2" | "1.0") && patch.parse::<u32>().is_ok()
    })
}
