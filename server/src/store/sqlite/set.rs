//! The files of one edge or plane. Each notes which others exist, so that a store that was lost
//! is not taken for a new one.

use std::path::{Path, PathBuf};

use super::Sqlite;
use super::file::{is_empty, was_created};
use crate::store::{Durability, Fault, Role};

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} as the {}: {fault}", role.name())]
pub(crate) struct FileError {
    pub role: Role,
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Clone, Default)]
pub(crate) struct FileSet(Vec<Sqlite>);

impl FileSet {
    /// `recreate` names the lost files that may be made anew.
    pub(crate) async fn open(
        named: &[(Role, PathBuf)],
        recreate: &[PathBuf],
    ) -> Result<Self, FileError> {
        let failed = |(role, path): &(Role, PathBuf), fault| FileError {
            role: *role,
            path: path.clone(),
            fault,
        };
        let open = |name: &(Role, PathBuf)| {
            Sqlite::open(&name.1, name.0).map_err(|fault| failed(name, fault))
        };
        let (absent, present): (Vec<_>, Vec<_>) =
            named.iter().partition(|(_, path)| is_empty(path));
        let mut files = present
            .into_iter()
            .map(open)
            .collect::<Result<Vec<_>, _>>()?;
        for name @ (role, path) in &absent {
            let mut existed = was_created(path);
            for file in &files {
                let Some(note) = note_name(file, *role, path) else {
                    continue;
                };
                existed |= file
                    .setting(&note)
                    .await
                    .map_err(|error| failed(name, error.into()))?
                    .is_some();
            }
            let moved_away = matches!(role, Role::Receipts | Role::PlaneReceipts) && !path.exists();
            if existed && (moved_away || recreate.contains(path)) {
                tracing::warn!(?path, "the {} is gone; a new one begins", role.name());
            } else if existed && is_empty(path) {
                return Err(failed(name, Fault::Lost(path.clone())));
            }
        }
        for name in absent {
            files.push(open(name)?);
        }
        for (file, name @ (role, path)) in files
            .iter()
            .flat_map(|file| named.iter().map(move |name| (file, name)))
        {
            let Some(note) = note_name(file, *role, path) else {
                continue;
            };
            let noted = async {
                match file.setting(&note).await? {
                    Some(_) => Ok(()),
                    None => file.set_setting(&note, Some(""), Durability::Lazy).await,
                }
            };
            noted.await.map_err(|error| failed(name, error.into()))?;
        }
        Ok(Self(files))
    }

    pub(crate) fn get(&self, role: Role) -> Option<Sqlite> {
        self.0.iter().find(|file| file.role() == role).cloned()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Sqlite> {
        self.0.iter()
    }
}

/// A file in the same folder goes by its name, so that the folder can be moved. A file that edges
/// may share says nothing of other folders.
fn note_name(witness: &Sqlite, role: Role, path: &Path) -> Option<String> {
    let own = witness.path().filter(|own| *own != path)?;
    let name = match own.parent() == path.parent() {
        true => Path::new(path.file_name()?),
        false => witness.role().belongs_to_one_edge().then_some(path)?,
    };
    Some(format!("exists: {} {}", role.file_name(), name.display()))
}
