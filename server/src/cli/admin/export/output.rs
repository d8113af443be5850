//! The stdout of a feed, which may hold a line that an earlier run left torn.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::sync::Arc;

use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;

use crate::cli::terminal::advise;
use chio_export::{MAX_LINE_BYTES, is_torn};

pub(super) struct Output {
    stdout: Arc<File>,
    is_file: bool,
    /// Whether the output is known to end with a whole line, because it was read back.
    pub is_mended: bool,
}

impl Output {
    /// `will_repeat` says that a torn line will be written again, so that it can be removed.
    pub(super) fn open(will_repeat: bool) -> io::Result<Self> {
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let is_file = stdout.metadata()?.is_file();
        let mut is_mended = false;
        if is_file {
            // A service manager may open the file without `O_APPEND`.
            let length = stdout.seek(SeekFrom::End(0))?;
            if let Ok(rest) = after_the_last_newline(length) {
                let is_removable = will_repeat && is_torn(&rest);
                if is_removable && stdout.set_len(length - rest.len() as u64).is_ok() {
                    advise("removed a torn line from the end of the output; it is written again");
                    stdout.seek(SeekFrom::End(0))?;
                } else if !rest.is_empty() {
                    stdout.write_all(b"\n")?;
                }
                is_mended = true;
            }
        }
        Ok(Self {
            stdout: Arc::new(stdout),
            is_file,
            is_mended,
        })
    }

    /// Rust opens `/dev/null` in place of a closed stdout, so no write to that would fail.
    pub(super) fn is_discarded(&self) -> bool {
        let files = self
            .stdout
            .metadata()
            .ok()
            .zip(std::fs::metadata("/dev/null").ok());
        files.is_some_and(|(ours, null)| {
            ours.file_type().is_char_device() && ours.rdev() == null.rdev()
        })
    }

    /// Returns once the lines are written, and in a file synced. A thread of its own does that, so
    /// that a reader that has stalled cannot keep the process from stopping.
    pub(super) async fn write(&self, lines: String) -> io::Result<()> {
        let (stdout, is_file) = (self.stdout.clone(), self.is_file);
        let (done, outcome) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().spawn(move || {
            let written = (&*stdout).write_all(lines.as_bytes());
            drop(
                done.send(written.and_then(|()| if is_file { stdout.sync_data() } else { Ok(()) })),
            );
        })?;
        outcome.await.map_err(io::Error::other)?
    }

    /// Returns when stdout is a pipe that has lost its reader, even if nothing is written.
    pub(super) async fn closed(&self) {
        // The unchecked form leaves the pipe blocking, as the writing thread needs it.
        if let Ok(pipe) = self
            .stdout
            .try_clone()
            .and_then(Sender::from_file_unchecked)
            && pipe.ready(Interest::ERROR).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

/// Opens stdout anew, since a shell opens it only for writing.
fn after_the_last_newline(length: u64) -> io::Result<Vec<u8>> {
    let mut tail = vec![0; length.min(MAX_LINE_BYTES) as usize];
    let start = length - tail.len() as u64;
    File::open("/proc/self/fd/1")?.read_exact_at(&mut tail, start)?;
    let line_start = tail
        .iter()
        .rposition(|byte| *byte == b'\n')
        .map_or(0, |at| at + 1);
    Ok(tail.split_off(line_start))
}
