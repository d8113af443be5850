//! Disk space that is reserved beside a receipt file. A prune must write before it frees anything,
//! so on a full disk the reserve is released for it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::paths::sibling;

const SUFFIX: &str = "-reserve";
const BYTES: u64 = 8 << 20;
/// With less free space, even a start can fail.
const FULL_BELOW_BYTES: u64 = 256 << 10;

fn free_bytes(database: &Path) -> io::Result<u64> {
    let disk = statvfs(database.parent().unwrap_or(database))?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Makes the reserve, of at most half of the free space: then it fits whatever the logs can hold.
pub(super) fn keep(database: &Path) {
    let keep = || {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600);
        let file = options.open(sibling(database, SUFFIX))?;
        let bytes = BYTES.min((file.metadata()?.len() + free_bytes(database)?) / 2);
        io::Result::Ok(fallocate(&file, FallocateFlags::empty(), 0, bytes)?)
    };
    if let Err(error) = keep() {
        tracing::warn!(%error, "no space is kept for a prune on a full disk");
    }
}

pub(super) fn release(database: &Path) {
    drop(fs::remove_file(sibling(database, SUFFIX)));
}

pub(super) fn release_if_full(database: &Path) {
    if free_bytes(database).is_ok_and(|free| free < FULL_BELOW_BYTES) {
        release(database);
    }
}

/// Committing a migration adds a few pages to the log, so check that there is room for them.
pub(super) fn require_room_to_commit(database: &Path) -> io::Result<()> {
    match free_bytes(database)? < FULL_BELOW_BYTES {
        true => Err(io::ErrorKind::StorageFull.into()),
        false => Ok(()),
    }
}
