//! Reading the policies of one start or reload, so that those with the same files share them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::guards::{FileSystem, Protected};
use crate::hushspec::PolicyOptions;
use crate::layer::Layer;
use crate::location::Folders;
use crate::policy::{Policy, Surroundings};
use chio_syntax::source::{PolicyError, Source};

const MAX_LAYERS: usize = 16;

pub struct PolicyReader<'a> {
    options: &'a PolicyOptions,
    secret_files: Protected,
    /// By file, as compiled for the latest server that names it.
    layers: HashMap<PathBuf, Arc<Layer>>,
    /// Also those that could not be read, as they may bind next.
    trial_files: BTreeSet<PathBuf>,
}

impl<'a> PolicyReader<'a> {
    pub fn new(options: &'a PolicyOptions, protected_files: &[PathBuf]) -> Self {
        Self {
            options,
            secret_files: Protected::new(protected_files),
            layers: HashMap::new(),
            trial_files: BTreeSet::new(),
        }
    }

    /// Reads a list of policies, and logs a warning for each likely mistake. No call may touch the
    /// protected files, the policies' own files, or `/proc`.
    pub fn read(&mut self, files: &[PathBuf], folders: &Folders) -> Result<Policy, PolicyError> {
        if !(1..=MAX_LAYERS).contains(&files.len()) {
            let problem = format!("a list of policies must name 1 to {MAX_LAYERS} files");
            return Err(PolicyError::Invalid(problem));
        }
        let folders = (folders.clone()).with_client_roots(self.options.offers_client_roots);
        let layers = files.iter().map(|file| self.layer(file, &folders));
        let layers: Vec<_> = layers.collect::<Result<_, _>>()?;
        let protected = self.protected_with(files_of(layers.iter()));
        let policy = Policy::of(layers, self.options, FileSystem { folders, protected });
        for warning in policy.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(policy)
    }

    /// Adds a draft, if `files` names any. Afterwards, give the policy [`Self::protected`].
    /// At a reload a broken draft is left out, since it must not hold up a change of the policy.
    pub fn add_trial(
        &mut self,
        mut policy: Policy,
        files: &[PathBuf],
        is_reload: bool,
    ) -> Result<Policy, PolicyError> {
        if files.is_empty() {
            return Ok(policy);
        }
        let _span = tracing::warn_span!("trial").entered();
        self.trial_files.extend(files.iter().cloned());
        match self.read(files, &policy.file_system.folders) {
            Ok(draft) => policy.trial = Some(draft.into()),
            Err(error) if is_reload => {
                tracing::error!(%error, "the trial is off until its files are mended");
                policy.trial_fault = Some(format!("the trial is off: {error}"));
            }
            Err(error) => return Err(error),
        }
        Ok(policy)
    }

    /// The protected files, and those of every policy and trial so far.
    pub fn protected(&self) -> Arc<Protected> {
        let read = files_of(self.layers.values());
        self.protected_with(read.chain(self.trial_files.iter().map(PathBuf::as_path)))
    }

    fn protected_with<'b>(&self, policy_files: impl Iterator<Item = &'b Path>) -> Arc<Protected> {
        Arc::new(self.secret_files.clone().with_policies(policy_files))
    }

    fn layer(&mut self, file: &Path, folders: &Folders) -> Result<Arc<Layer>, PolicyError> {
        let layer = match self.layers.get(file) {
            Some(known) => known.in_folders(self.options, folders)?,
            None => Arc::new(Layer::read(file, self.options, folders)?),
        };
        self.layers.insert(file.to_owned(), layer.clone());
        Ok(layer)
    }
}

impl Policy {
    /// One policy by itself, as [`PolicyReader::read`] gives it.
    pub fn load(
        files: &[PathBuf],
        options: &PolicyOptions,
        surroundings: &Surroundings,
    ) -> Result<Self, PolicyError> {
        PolicyReader::new(options, &surroundings.protected_files).read(files, &surroundings.folders)
    }
}

fn files_of<'a>(layers: impl Iterator<Item = &'a Arc<Layer>>) -> impl Iterator<Item = &'a Path> {
    layers.flat_map(|it| &*it.sources).map(Source::path)
}
