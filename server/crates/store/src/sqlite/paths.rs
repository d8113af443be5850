//! The path of a database, and of the files beside it.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

/// Creates the folder of `path` if need be, and returns the canonical path of the file.
pub fn locate(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::IsADirectory.into());
    };
    if !folder.exists() {
        tracing::info!(?folder, "making a new state folder");
    }
    create_private_folder(folder)?;
    path.canonicalize()
        .or_else(|_| Ok(folder.canonicalize()?.join(name)))
}

pub(super) fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A database and the files that are kept beside it.
pub fn with_siblings(path: &Path) -> [PathBuf; 7] {
    ["", "-wal", "-log", "-shm", "-journal", "-lock", "-reserve"]
        .map(|suffix| sibling(path, suffix))
}

pub(super) fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Whether the file is missing, or has no bytes.
pub(super) fn is_empty(path: &Path) -> bool {
    !fs::metadata(path).is_ok_and(|metadata| metadata.len() > 0 || !metadata.is_file())
}

/// Whether the files beside a database show that it has existed.
pub(super) fn was_created(path: &Path) -> bool {
    !is_empty(&sibling(path, "-lock")) || !is_empty(&sibling(path, "-wal"))
}

/// A device and a file on it.
pub(super) type Inode = (u64, u64);

/// Reads only the inode: reading the mtime makes the next sync slower, as Linux then writes it too.
pub(super) fn inode(path: &Path) -> io::Result<Inode> {
    let found = statx(CWD, path, AtFlags::empty(), StatxFlags::INO)?;
    Ok((
        makedev(found.stx_dev_major, found.stx_dev_minor),
        found.stx_ino,
    ))
}

pub(super) fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options.open(path)
}
