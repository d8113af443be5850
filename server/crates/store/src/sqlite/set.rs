//! The files of one edge or plane. Each records which others exist, so that a lost file is not
//! mistaken for a new one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use super::engine::Sqlite;
use super::file::{RESTORED, StoreFile};
use super::paths::{is_empty, was_created};
use super::reserve;
use crate::error::{Fault, StoreError};
use crate::role::Role;
use crate::statement::Durability;

const ERASE_ATTEMPTS: u32 = 100;
const ERASE_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} as the {}: {fault}", role.name())]
pub struct FileError {
    role: Role,
    path: PathBuf,
    fault: Fault,
}

type NamedFile = (Role, PathBuf);

/// Turns a failure into an error that names the file.
fn blame<Cause: Into<Fault>>((role, path): &NamedFile) -> impl Fn(Cause) -> FileError {
    |cause| FileError {
        role: *role,
        path: path.clone(),
        fault: cause.into(),
    }
}

#[derive(Clone, Default)]
pub struct FileSet(Vec<Sqlite>);

impl FileSet {
    /// `recreate` names the lost files that may be made anew.
    pub async fn open(named: &[NamedFile], recreate: &[PathBuf]) -> Result<Self, FileError> {
        let (absent, present): (Vec<_>, Vec<_>) =
            named.iter().partition(|(_, path)| is_empty(path));
        for (_, path) in named.iter().filter(|(role, _)| role.holds_receipts()) {
            reserve::release_if_full(path);
        }
        let mut files = Self(open_existing(&present)?);
        for name in &absent {
            files
                .check_not_lost(name, recreate)
                .await
                .map_err(blame(name))?;
        }
        for name @ (role, path) in absent {
            let file = Sqlite::open(path, *role).map_err(blame(name))?;
            files.0.push(file);
        }
        for name in named {
            files.record_existence(name).await.map_err(blame(name))?;
        }
        files.keep_reserve();
        Ok(files)
    }

    async fn check_not_lost(&self, name: &NamedFile, recreate: &[PathBuf]) -> Result<(), Fault> {
        let (role, path) = name;
        let mut existed = was_created(path);
        for file in &self.0 {
            if let Some(setting) = existence_setting(file, name) {
                existed |= file.setting(&setting).await?.is_some();
            }
        }
        let moved_away = role.holds_receipts() && !path.exists();
        if existed && (moved_away || recreate.contains(path)) {
            tracing::warn!(?path, "the {} is gone; a new one begins", role.name());
        } else if existed && is_empty(path) {
            return Err(Fault::Lost(path.clone()));
        }
        Ok(())
    }

    async fn record_existence(&self, name: &NamedFile) -> Result<(), StoreError> {
        for file in &self.0 {
            if let Some(key) = existence_setting(file, name)
                && file.setting(&key).await?.is_none()
            {
                file.set_setting(&key, Some(""), Durability::Lazy).await?;
            }
        }
        Ok(())
    }

    /// Whether any file has come from a backup. It stays true until `forget_restore`.
    pub async fn was_restored(&self) -> Result<bool, StoreError> {
        let marks = try_join_all(self.0.iter().map(|file| file.setting(RESTORED))).await?;
        Ok(marks.iter().any(Option::is_some))
    }

    pub async fn forget_restore(&self) -> Result<(), StoreError> {
        let files = self.0.iter();
        let forgotten = files.map(|file| file.set_setting(RESTORED, None, Durability::Synced));
        try_join_all(forgotten).await.map(drop)
    }

    /// Flushes the call logs, and brings `failure` up to date, also while nothing is being written.
    pub async fn probe(&self) {
        join_all(self.0.iter().map(Sqlite::probe)).await;
    }

    /// Why some file's latest commit failed.
    pub fn failure(&self) -> Option<StoreError> {
        self.0.iter().find_map(|file| file.writer().failure())
    }

    /// How many commits have failed.
    pub fn failures(&self) -> u64 {
        self.0.iter().map(|file| file.writer().failures()).sum()
    }

    /// Erases what a prune has deleted from the logs too. Returns false if readers prevent that.
    pub async fn erase_pruned(&self) -> bool {
        let mut is_erased = true;
        for file in self.0.iter().filter(|file| file.role() != Role::Authority) {
            is_erased &= erase_logs_soon(file).await;
        }
        is_erased
    }

    /// Frees space on a full disk: it releases the reserve, and empties the logs.
    pub async fn make_room(&self) {
        self.receipt_files().for_each(reserve::release);
        for file in &self.0 {
            file.writer().erase_logs().await;
        }
    }

    /// Reserves disk space for a later `make_room`.
    pub fn keep_reserve(&self) {
        self.receipt_files().for_each(reserve::keep);
    }

    pub async fn close(&self) {
        join_all(self.0.iter().map(Sqlite::close)).await;
    }

    pub(crate) fn get(&self, role: Role) -> Option<&Sqlite> {
        self.0.iter().find(|file| file.role() == role)
    }

    fn receipt_files(&self) -> impl Iterator<Item = &Path> {
        let receipts = self.0.iter().filter(|file| file.role().holds_receipts());
        receipts.filter_map(Sqlite::path)
    }
}

/// No migration is committed until all have been written, so that the files keep one format.
fn open_existing(names: &[&NamedFile]) -> Result<Vec<Sqlite>, FileError> {
    let mut openings = Vec::new();
    for name @ (role, path) in names {
        openings.push((name, StoreFile::open(path, *role).map_err(blame(name))?));
    }
    for (name, _) in openings.iter().filter(|(_, it)| it.is_a_migration()) {
        reserve::require_room_to_commit(&name.1).map_err(blame(name))?;
    }
    for (name, opening) in &openings {
        opening.commit().map_err(blame(name))?;
    }
    let files = openings.into_iter();
    let files = files.map(|(name, opening)| Sqlite::finish(opening, name.0).map_err(blame(name)));
    files.collect()
}

async fn erase_logs_soon(file: &Sqlite) -> bool {
    for _ in 0..ERASE_ATTEMPTS {
        if file.writer().erase_logs().await {
            return true;
        }
        tokio::time::sleep(ERASE_PAUSE).await;
    }
    false
}

/// The setting by which `file` records that another file exists. One in the same folder is recorded
/// by its name alone, so that the folder can be moved. A file that edges may share records only those.
fn existence_setting(file: &Sqlite, (role, path): &NamedFile) -> Option<String> {
    let own = file.path().filter(|own| own != path)?;
    let name = match own.parent() == path.parent() {
        true => Path::new(path.file_name()?),
        false => file.role().belongs_to_one_edge().then_some(path)?,
    };
    Some(format!("exists: {} {}", role.file_name(), name.display()))
}
