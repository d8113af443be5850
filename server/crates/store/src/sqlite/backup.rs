//! Copying the files of a running edge or plane into a folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::engine::Sqlite;
use super::paths::create_private_folder;
use super::set::FileSet;
use crate::error::StoreError;
use crate::role::Role;
use chio_types::guard::BACKUP_NOTE;

/// The prefix of the subfolder that holds the copies until all are whole.
const INCOMPLETE: &str = "incomplete-";
const SEED_NAME: &str = "authority.seed";
/// The receipts go first, so that a backup never has a receipt without its charge or its key.
const ORDER: [Role; 7] = [
    Role::Receipts,
    Role::PlaneReceipts,
    Role::Sessions,
    Role::PlaneState,
    Role::Revocations,
    Role::Budgets,
    Role::Authority,
];

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("there are no files to copy; for PostgreSQL, use pg_dump")]
    NoFiles,
    #[error("the path must be absolute")]
    RelativePath,
    #[error("it is not empty")]
    NotEmpty,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl FileSet {
    /// Copies every file, and the authority's `seed` file, into a new or empty folder. Returns the
    /// names of the copies. A failed backup leaves the folder empty.
    pub async fn back_up(
        &self,
        folder: &Path,
        seed: Option<&Path>,
    ) -> Result<Vec<String>, BackupError> {
        let files = Vec::from_iter(ORDER.into_iter().filter_map(|role| self.get(role)));
        if files.is_empty() {
            return Err(BackupError::NoFiles);
        }
        prepare(folder)?;
        self.probe().await;
        // The folder may be on another disk, and the call log must be flushed first.
        if self.failure().is_some_and(|it| it.is_a_full_disk()) {
            self.make_room().await;
        }
        copy(&files, seed, folder).await.inspect_err(|_| {
            let names = ORDER.map(Role::file_name).into_iter();
            for name in names.chain([SEED_NAME, BACKUP_NOTE]) {
                drop(fs::remove_file(folder.join(name)));
            }
        })
    }
}

/// The folder must be empty, apart from what a killed backup leaves: its note and incomplete copies.
fn prepare(folder: &Path) -> Result<(), BackupError> {
    if !folder.is_absolute() {
        return Err(BackupError::RelativePath);
    }
    create_private_folder(folder)?;
    let entries = folder.read_dir()?.collect::<Result<Vec<_>, _>>()?;
    let is_incomplete =
        |it: &&fs::DirEntry| it.file_name().to_string_lossy().starts_with(INCOMPLETE);
    let (incomplete, others): (Vec<_>, Vec<_>) = entries.iter().partition(is_incomplete);
    let is_ours = matches!(others[..], [note] if note.file_name() == BACKUP_NOTE);
    if !is_ours && !entries.is_empty() {
        return Err(BackupError::NotEmpty);
    }
    for leftover in incomplete {
        fs::remove_dir_all(leftover.path())?;
    }
    Ok(())
}

/// The copies get their names only once all are whole, so a failed backup is never taken for a good one.
async fn copy(
    files: &[&Sqlite],
    seed: Option<&Path>,
    folder: &Path,
) -> Result<Vec<String>, BackupError> {
    let note = "These files hold private keys. While this note is here, no tool may touch them.\n";
    fs::write(folder.join(BACKUP_NOTE), note)?;
    let partial = tempfile::TempDir::with_prefix_in(INCOMPLETE, folder)?;
    let mut names = Vec::new();
    for file in files {
        let name = file.role().file_name();
        file.copy_to(&partial.path().join(name)).await?;
        names.push(name.to_owned());
    }
    if let Some(seed) = seed.filter(|seed| seed.exists()) {
        let copy = partial.path().join(SEED_NAME);
        fs::copy(seed, &copy)?;
        File::open(copy)?.sync_all()?;
        names.push(SEED_NAME.to_owned());
    }
    for name in &names {
        fs::rename(partial.path().join(name), folder.join(name))?;
    }
    partial.close()?;
    File::open(folder)?.sync_all()?;
    Ok(names)
}
