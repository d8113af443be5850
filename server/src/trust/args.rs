//! The flags that name stores, and the files that they come to.

use std::path::{Path, PathBuf};

use super::OpenError;
use crate::store::{self, Role};
use crate::types::secret::Secret;

const SEED_FILE: &str = "authority seed file";

#[derive(Clone, Default, clap::Args)]
pub struct StoreArgs {
    /// A folder for authority.db, receipts.db and sessions.db; a file's own flag overrides it
    #[arg(long, value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// Revocations and budgets; on an edge, sessions and tombstones too
    #[arg(long, value_name = "PATH")]
    pub(super) session_db: Option<PathBuf>,
    /// Receipts; on an edge, the key that signs them too
    #[arg(long, value_name = "PATH")]
    pub(super) receipt_db: Option<PathBuf>,
    /// The key that issues capabilities, with its history; processes may share it
    #[arg(long, value_name = "PATH")]
    pub(super) authority_db: Option<PathBuf>,
    /// The key that issues capabilities, as 64 hex digits; made when first needed
    #[arg(long, value_name = "PATH")]
    pub(super) authority_seed_file: Option<PathBuf>,
    /// Revocations, where the session database does not hold them
    #[arg(long, value_name = "PATH")]
    pub(super) revocation_db: Option<PathBuf>,
    /// Budgets, where the session database does not hold them
    #[arg(long, value_name = "PATH")]
    pub(super) budget_db: Option<PathBuf>,
}

#[derive(Default, clap::Args)]
pub struct TrustArgs {
    #[command(flatten)]
    pub(super) stores: StoreArgs,
    /// A control plane to use in place of every store but the session database; a comma-separated list fails over
    #[arg(long, value_name = "URL")]
    pub(super) control_url: Option<String>,
    /// The bearer for the control plane; prefer the variable
    #[arg(
        long,
        value_name = "TOKEN",
        env = "CHIO_CONTROL_TOKEN",
        hide_env_values = true
    )]
    pub(super) control_token: Option<Secret>,
}

impl TrustArgs {
    pub fn control_token(&self) -> Option<&Secret> {
        self.control_token.as_ref()
    }

    /// What no tool may touch.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut stores = self.stores.clone().with_defaults();
        let paths = stores
            .paths()
            .into_iter()
            .filter_map(|(_, path)| path.take());
        paths.flat_map(|path| store::with_siblings(&path)).collect()
    }
}

impl StoreArgs {
    pub fn is_empty(&self) -> bool {
        let mut stores = self.clone().with_defaults();
        stores.paths().iter().all(|(_, path)| path.is_none())
    }

    /// Fills in what `--state-dir` names.
    pub(super) fn with_defaults(mut self) -> Self {
        if let Some(folder) = self.state_dir.take() {
            self.session_db.get_or_insert(folder.join("sessions.db"));
            self.receipt_db.get_or_insert(folder.join("receipts.db"));
            if self.authority_seed_file.is_none() {
                self.authority_db.get_or_insert(folder.join("authority.db"));
            }
        }
        self
    }

    /// All that a forwarding edge opens.
    pub(super) fn sessions_only(self) -> Self {
        Self {
            session_db: self.with_defaults().session_db,
            ..Self::default()
        }
    }

    pub(super) fn splits_session_state(&self) -> bool {
        self.session_db.is_some() && (self.revocation_db.is_some() || self.budget_db.is_some())
    }

    /// Makes the folders, resolves links, and refuses a file that is named twice.
    pub(super) fn located(mut self) -> Result<Self, OpenError> {
        let mut seen: Vec<(&str, PathBuf)> = Vec::new();
        for (store, path) in self.paths() {
            let Some(path) = path else { continue };
            if path == Path::new(":memory:") {
                return Err(OpenError::InMemory(store));
            }
            *path = store::locate(path).map_err(|error| OpenError::File {
                store,
                path: path.clone(),
                fault: error.into(),
            })?;
            let overlaps = |one: &Path, other: &PathBuf| store::with_siblings(one).contains(other);
            if let Some((first, _)) = seen
                .iter()
                .find(|(_, other)| overlaps(other, path) || overlaps(path, other))
            {
                return Err(OpenError::Alias(first, store, path.clone()));
            }
            seen.push((store, path.clone()));
        }
        Ok(self)
    }

    fn paths(&mut self) -> [(&'static str, &mut Option<PathBuf>); 6] {
        [
            (Role::Sessions.name(), &mut self.session_db),
            (Role::Receipts.name(), &mut self.receipt_db),
            (Role::Authority.name(), &mut self.authority_db),
            (SEED_FILE, &mut self.authority_seed_file),
            (Role::Revocations.name(), &mut self.revocation_db),
            (Role::Budgets.name(), &mut self.budget_db),
        ]
    }
}
