//! The call log: the file `-log` beside a database, to which a commit is one append and one sync.
//!
//! It is a run of frames, each with its length, a checksum and one commit's entries. The checksum
//! covers the frame's offset and a salt that the database holds. So a torn frame, a repeated one
//! and one from before the last flush all end the log alike.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::paths::{Inode, inode, open_private, sibling};
use crate::error::Fault;

/// The log is flushed at this size. That bounds the edge's memory, and the pause of a flush.
const MAX_BYTES: usize = 1 << 20;
const HEADER_BYTES: usize = 8;

pub(super) struct Log {
    path: PathBuf,
    /// Opened at the first append.
    file: Option<(File, Inode)>,
    /// The salt and the offset of the next frame. `None` until this process has flushed.
    next: Option<(i64, usize)>,
}

impl Log {
    pub(super) fn beside(database: &Path) -> Self {
        let (path, file, next) = (sibling(database, "-log"), None, None);
        Self { path, file, next }
    }

    /// The payload of each frame that was written under `salt`.
    pub(super) fn read(&self, salt: i64) -> Result<Vec<Vec<u8>>, Fault> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let payload_at = |offset: usize| {
            let (found, rest) = bytes[offset..].split_first_chunk::<HEADER_BYTES>()?;
            let payload = rest.get(..u32::from_le_bytes(*found.first_chunk()?) as usize)?;
            (!payload.is_empty() && *found == header(salt, offset, payload)).then_some(payload)
        };
        let (mut payloads, mut end) = (Vec::new(), 0);
        while let Some(payload) = payload_at(end) {
            payloads.push(payload.to_vec());
            end += HEADER_BYTES + payload.len();
        }
        // A frame is written only once the one before is synced, so a crash tears only the last.
        match (end..bytes.len()).find_map(payload_at) {
            Some(_) => Err(Fault::DamagedLog(end)),
            None => Ok(payloads),
        }
    }

    /// Appends a frame, and syncs it. After an error the log takes no more until `rewind`.
    pub(super) fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        let fits = |(_, offset): &(i64, usize)| offset + payload.len() <= MAX_BYTES;
        let (salt, offset) = (self.next.take().filter(fits)).ok_or(io::ErrorKind::FileTooLarge)?;
        let frame = [&header(salt, offset, payload), payload].concat();
        let file = self.open()?;
        file.write_all_at(&frame, offset as u64)?;
        file.sync_data()?;
        self.next = Some((salt, offset + frame.len()));
        Ok(())
    }

    /// The file keeps its size, since a sync is quicker when it only overwrites.
    pub(super) fn rewind(&mut self, salt: i64) {
        self.next = Some((salt, 0));
    }

    /// Only for a log that has just been flushed.
    pub(super) fn remove(&mut self) -> bool {
        self.file = None;
        fs::remove_file(&self.path).is_ok() || !self.path.exists()
    }

    fn open(&mut self) -> io::Result<&File> {
        let opened = match self.file.take() {
            Some((_, known)) if inode(&self.path)? != known => Err(io::ErrorKind::NotFound)?,
            Some(opened) => opened,
            None => {
                let file = open_private(&self.path)?;
                File::open(self.path.parent().unwrap_or(&self.path))?.sync_all()?;
                (file, inode(&self.path)?)
            }
        };
        Ok(&self.file.insert(opened).0)
    }
}

fn header(salt: i64, offset: usize, payload: &[u8]) -> [u8; HEADER_BYTES] {
    let mut checksum = crc32fast::Hasher::new();
    for part in [&salt.to_le_bytes(), &(offset as u64).to_le_bytes(), payload] {
        checksum.update(part);
    }
    (u64::from(checksum.finalize()) << 32 | payload.len() as u64).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_repeated_or_stale_tail_adds_nothing_and_damage_before_it_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = Log::beside(&folder.path().join("file"));
        let mut written_under = |salt, payloads: &[&[u8]]| {
            log.rewind(salt);
            payloads.iter().for_each(|it| log.append(it).unwrap());
            let bytes = fs::read(&log.path).unwrap();
            log.remove();
            bytes
        };
        let payloads: [&[u8]; 3] = [b"first", b"the second", b"third"];
        let (stale, whole) = (written_under(1, &payloads), written_under(2, &payloads));
        let read = |parts: &[&[u8]]| {
            fs::write(&log.path, parts.concat()).unwrap();
            log.read(2).ok()
        };
        for at in 0..whole.len() {
            let (before, after) = whole.split_at(at);
            let kept = &payloads[..[13, 31].iter().filter(|end| **end <= at).count()];
            assert_eq!(read(&[before]).unwrap(), kept);
            assert_eq!(read(&[before, &[0; 64]]).unwrap(), kept);
            let altered = read(&[before, &[!after[0]], &after[1..]]);
            assert_eq!(altered.map(|it| it == kept), (at >= 31).then_some(true));
            assert_eq!(read(&[&whole, after]).unwrap(), payloads);
            // Past a frame's checksum, the stale bytes are the same as the new.
            let whole_frames = [8, 21, 39].iter().filter(|end| **end <= at).count();
            assert_eq!(
                read(&[before, &stale[at..]]).unwrap(),
                payloads[..whole_frames]
            );
        }
    }
}
