//! Reads a file from `chio admin receipts export`, a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::leftovers::Leftovers;

/// Many times the largest receipt, whose arguments have 64 KiB.
pub const MAX_LINE_BYTES: u64 = 16 << 20;

const BATCH_BYTES: usize = 2 << 20;
const MAX_BATCH_LINES: usize = 2048;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error(
        "line {0} is longer than {MAX_LINE_BYTES} bytes\nhint: the file must have one receipt a line"
    )]
    LongLine(u64),
    #[error(
        "line {0} is not UTF-8\nhint: if the file was saved in another encoding, export it again"
    )]
    NotText(u64),
    #[error(
        "line {0}: this is no receipt: {1}\nhint: the file must have one whole receipt a line, as `chio admin receipts export` prints them"
    )]
    NoReceipt(u64, String),
    #[error(
        "line {0}: this is CSV, which holds only a part of each receipt\nhint: export again without --csv"
    )]
    Csv(u64),
}

pub struct ExportFile {
    path: PathBuf,
    input: BufReader<Box<dyn Read>>,
    /// `None` for a pipe.
    pub(crate) size: Option<u64>,
    pub(crate) bytes_read: u64,
    lines_read: u64,
    buffer: Vec<u8>,
    /// If set, repeated and torn lines are passed over.
    pub leftovers: Option<Leftovers>,
}

impl ExportFile {
    /// `-` is stdin.
    pub fn open(path: &Path) -> Result<Self, ExportError> {
        let (input, size): (Box<dyn Read>, _) = if path == Path::new("-") {
            (Box::new(io::stdin().lock()), None)
        } else {
            let file = File::open(path).map_err(|it| ExportError::Unreadable(path.into(), it))?;
            let size = file.metadata().ok().filter(|it| it.is_file());
            (Box::new(file), size.map(|it| it.len()))
        };
        Ok(Self {
            path: path.into(),
            input: BufReader::with_capacity(BATCH_BYTES, input),
            size,
            bytes_read: 0,
            lines_read: 0,
            buffer: Vec::new(),
            leftovers: None,
        })
    }

    /// The next line and those that have arrived with it, up to the first error. Empty at the end.
    pub(crate) fn next_batch(&mut self) -> Vec<Result<(u64, String), ExportError>> {
        let (mut batch, start) = (Vec::new(), self.bytes_read);
        while let Some(line) = self.next_line().transpose() {
            let is_last = line.is_err()
                || self.bytes_read - start > BATCH_BYTES as u64
                || !self.input.buffer().contains(&b'\n');
            batch.push(line);
            if is_last || batch.len() == MAX_BATCH_LINES {
                break;
            }
        }
        batch
    }

    /// The next line that is not blank, and its number.
    pub fn next_line(&mut self) -> Result<Option<(u64, String)>, ExportError> {
        loop {
            self.buffer.clear();
            self.lines_read += 1;
            let number = self.lines_read;
            let mut bounded = self.input.by_ref().take(MAX_LINE_BYTES + 1);
            let read = bounded.read_until(b'\n', &mut self.buffer);
            match read.map_err(|it| ExportError::Unreadable(self.path.clone(), it))? as u64 {
                0 => return Ok(None),
                bytes @ 1..=MAX_LINE_BYTES => self.bytes_read += bytes,
                _ => return Err(ExportError::LongLine(number)),
            }
            let bytes = self.buffer.strip_prefix("\u{feff}".as_bytes());
            let bytes = bytes.unwrap_or(&self.buffer).trim_ascii();
            if !bytes.is_empty()
                && self
                    .leftovers
                    .as_mut()
                    .is_some_and(|it| it.claims(number, bytes))
            {
                continue;
            }
            let line = str::from_utf8(&self.buffer).map_err(|_| ExportError::NotText(number))?;
            // On any line, since files get joined.
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                return Ok(Some((number, line.to_owned())));
            }
        }
    }
}
