//! How a guard is configured: by a block under `guards` in the native format, or under `rules`
//! in HushSpec.

use std::fmt::Display;

use serde::Deserialize;

use crate::location::Folders;
use crate::patterns::{Effect, Globs, HostPatterns, Hosts, PathPatterns, Placement, Regexes};
use chio_syntax::source::{PolicyError, Source};

pub(crate) type Loaded<T = ()> = Result<T, PolicyError>;

/// The settings of the guard `G`, as a policy file writes them.
///
/// HushSpec has a block replace its parent's whole, so adding one restriction could remove all the
/// others. To prevent that, deny lists keep the parent's entries, and limits must be restated.
pub(crate) trait Block<G> {
    /// Sets the guard, if the block enables it.
    fn compile(self, guard: &mut Option<G>, loader: &mut Loader<'_>) -> Loaded;

    /// Fails if the block leaves out a limit that its parent sets.
    fn check_limits(&self, _parent: &Self, _: &Inheritance<'_>) -> Loaded {
        Ok(())
    }

    /// Takes over the parent's deny lists.
    fn inherit(&mut self, _parent: &mut Self, _: &Inheritance<'_>) -> Loaded {
        Ok(())
    }
}

/// A block for a feature that this server does not have. Only its switch is read.
#[derive(Deserialize)]
pub(crate) struct Unsupported {
    enabled: Option<bool>,
}

pub(crate) const CANNOT_ENFORCE: &str = "this server cannot enforce the rule; remove it";

/// The default of `enabled` and of other switches.
pub(crate) fn on() -> bool {
    true
}

/// Compiles the blocks of a policy file, and then those of the files that it extends.
pub(crate) struct Loader<'a> {
    pub source: &'a Source,
    /// Only `globs` may read these: servers share a layer if its `placements` hold for them.
    folders: &'a Folders,
    pub placements: Vec<Placement>,
    pub is_native: bool,
    pub warnings: Vec<String>,
    /// The key of each block so far, such as `rules.egress`. The last is the current block.
    keys: Vec<String>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(source: &'a Source, folders: &'a Folders) -> Self {
        Self {
            source,
            folders,
            placements: Vec::new(),
            is_native: !source.has_key("hushspec"),
            warnings: Vec::new(),
            keys: Vec::new(),
        }
    }

    /// Makes `block` the current one, unless an extending file has replaced or disabled it.
    pub(super) fn enter<B>(&mut self, key: &str, block: Option<B>) -> Option<B> {
        let block = block.filter(|_| !self.keys.iter().any(|seen| seen == key))?;
        self.keys.push(key.to_owned());
        Some(block)
    }

    pub(crate) fn refuse_if_enabled(
        &mut self,
        key: &str,
        block: Option<Unsupported>,
        on_by_default: bool,
    ) -> Loaded {
        match self.enter(key, block) {
            Some(block) if self.is_enabled(block.enabled, on_by_default)? => {
                Err(self.invalid(CANNOT_ENFORCE))
            }
            _ => Ok(()),
        }
    }

    /// HushSpec leaves some blocks off by default. Authors rarely mean that, so they must say it.
    pub(super) fn is_enabled(&self, enabled: Option<bool>, on_by_default: bool) -> Loaded<bool> {
        let problem = "HushSpec leaves this block off without the key: write `enabled: true` or `enabled: false`";
        let enabled = enabled.or(on_by_default.then_some(true));
        enabled.ok_or_else(|| self.invalid_at("enabled", problem))
    }

    pub(super) fn globs(&mut self, patterns: &PathPatterns, effect: Effect) -> Loaded<Globs> {
        Globs::new(patterns, effect, self.folders, &mut self.placements)
            .map_err(|error| self.invalid(error))
    }

    pub(super) fn hosts(&self, patterns: HostPatterns, effect: Effect) -> Loaded<Hosts> {
        Hosts::new(patterns, effect).map_err(|error| self.invalid(error))
    }

    fn key(&self) -> &str {
        self.keys.last().map_or("", String::as_str)
    }

    pub(super) fn place(&self) -> String {
        self.source.short_place(self.key())
    }

    pub(super) fn warn(&mut self, text: &str) {
        self.warnings.push(self.source.remark(self.key(), text));
    }

    pub(super) fn invalid(&self, problem: impl Display) -> PolicyError {
        self.source.invalid(self.key(), problem)
    }

    pub(super) fn invalid_at(&self, key: &str, problem: &str) -> PolicyError {
        self.source
            .invalid(&format!("{}.{key}", self.key()), problem)
    }
}

/// The files of a HushSpec block and of the block that it replaces.
pub(crate) struct Inheritance<'a> {
    block: &'static str,
    own: &'a Source,
    parent: &'a Source,
}

impl<'a> Inheritance<'a> {
    /// Finds a block in the first of the files, and in the nearest other that has it.
    pub(super) fn find<B>(
        block: &'static str,
        sources: &'a [Source],
        blocks: impl Iterator<Item = Option<B>>,
    ) -> Option<(B, B, Self)> {
        let mut blocks = blocks.zip(sources).map(|(it, file)| Some((it?, file)));
        let (own_block, own) = blocks.next()??;
        let (parent_block, parent) = blocks.flatten().next()?;
        Some((own_block, parent_block, Self { block, own, parent }))
    }

    fn key(&self, key: &str) -> String {
        format!("rules.{}.{key}", self.block)
    }

    /// Whether a list keeps its parent's entries. Only an explicit `[]` drops them.
    pub(super) fn keeps(&self, list: &str) -> bool {
        let key = self.key(list);
        !self.own.has_key(&key) || self.own.has_key(&format!("{key}[0]"))
    }

    /// Inherits `forbidden_patterns` and its `built_in` switch, from a parent that is enabled.
    pub(super) fn join_patterns(
        &self,
        (patterns, built_in): (&mut Regexes, &mut Option<bool>),
        parent: Option<(&mut Regexes, Option<bool>)>,
    ) -> Loaded {
        const LIST: &str = "forbidden_patterns";
        if let Some((inherited, inherited_built_in)) = parent {
            *built_in = built_in.or(inherited_built_in);
            if self.keeps(LIST) {
                let joined = patterns.append(inherited);
                joined.map_err(|error| self.own.invalid(&self.key(LIST), error))?;
            }
        }
        Ok(())
    }

    /// Fails if the block leaves out `key`, and doing so `would_lift` a restriction.
    pub(super) fn require(&self, key: &str, would_lift: bool, lifting: &str) -> Loaded {
        match would_lift && !self.own.has_key(&self.key(key)) {
            true => Err(self.lifts(key, lifting)),
            false => Ok(()),
        }
    }

    pub(super) fn require_limit(&self, key: &str, would_lift: bool) -> Loaded {
        self.require(key, would_lift, "a larger value")
    }

    /// `lifting` is what the author should write if the restriction is meant to go.
    pub(super) fn lifts(&self, key: &str, lifting: &str) -> PolicyError {
        let parent = self.parent.path().display();
        let problem = format!(
            "this block replaces the one in {parent} whole, and so would lift its `{key}`: repeat that here to keep it, or write {lifting} to lift it"
        );
        self.own.invalid(&self.key(key), problem)
    }
}
