//! One policy of a list: a file, with those that it extends.

use std::path::Path;
use std::sync::Arc;

use crate::guards::Guards;
use crate::hushspec::{self, PolicyOptions};
use crate::location::Folders;
use crate::native;
use crate::rules::Rules;
use chio_syntax::source::{PolicyError, Source};

pub(crate) struct Layer {
    /// The file, and those that it extends.
    pub sources: Arc<[Source]>,
    pub rules: Rules,
}

impl Layer {
    pub(crate) fn read(
        file: &Path,
        options: &PolicyOptions,
        folders: &Folders,
    ) -> Result<Self, PolicyError> {
        Self::compile(Source::read(file)?, &[], options, folders)
    }

    /// This very layer, unless the folders place its path patterns elsewhere. No file is read again.
    pub(crate) fn in_folders(
        self: &Arc<Self>,
        options: &PolicyOptions,
        folders: &Folders,
    ) -> Result<Arc<Self>, PolicyError> {
        if self.rules.placements.iter().all(|it| it.holds_in(folders)) {
            return Ok(self.clone());
        }
        let layer = Self::compile(self.source().clone(), &self.sources[1..], options, folders)?;
        let sources = self.sources.clone();
        Ok(Arc::new(Self { sources, ..layer }))
    }

    fn compile(
        source: Source,
        parents: &[Source],
        options: &PolicyOptions,
        folders: &Folders,
    ) -> Result<Self, PolicyError> {
        let (rules, sources) = if source.has_key("hushspec") {
            hushspec::read(source, parents, options, folders)?
        } else {
            (native::read(&source, folders)?, vec![source])
        };
        Ok(Self {
            sources: sources.into(),
            rules,
        })
    }

    pub(crate) fn source(&self) -> &Source {
        &self.sources[0]
    }

    pub(crate) fn guards(&self) -> &Guards {
        &self.rules.guards
    }

    /// A warning, if a file looks truncated. It then allows nothing, since it may have lost its guards.
    pub(crate) fn emptiness(&self) -> Option<String> {
        self.sources.iter().find_map(|source| {
            let file = source.path().display();
            if source.is_blank() {
                return Some(format!("{file} is empty"));
            }
            (source.has_key("hushspec") && !source.has_key("rules") && !source.has_key("extends"))
                .then(|| format!("{file} has no `rules`; write `rules: {{}}` to allow everything"))
        })
    }

    /// A warning for each key that counts only in the first policy of a list.
    pub(crate) fn ignored_grants(&self) -> impl Iterator<Item = String> {
        const KEYS: [&str; 4] = [
            "capabilities",
            "kernel.allow_sampling",
            "kernel.allow_sampling_tool_use",
            "kernel.allow_elicitation",
        ];
        let source = self.source();
        (KEYS.into_iter().filter(|key| source.has_key(key))).map(|key| {
            source.remark(key, "the key changes nothing, since only the first policy of a list grants; to narrow that, use `tool_access`")
        })
    }
}
