//! What a kill of the exporter leaves in a file that it appends to: a torn line, and then repeats.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use serde::de::IgnoredAny;

/// A repeat is known within this many lines. A kill repeats one page.
const REMEMBERED_LINES: usize = 100_000;
const MAX_OPEN_TEARS: usize = 16;

#[derive(Default)]
pub struct Leftovers {
    /// Its key is random, so nobody can make another line pass for a repeat.
    hasher: RandomState,
    recent: HashSet<u64>,
    older: HashSet<u64>,
    /// The torn lines that have not yet come again whole, with their numbers.
    open_tears: Vec<(u64, Vec<u8>)>,
    pub torn: u64,
    pub repeated: u64,
}

/// Whether `line` is the start of a JSON object, without its end.
pub fn is_torn(line: &[u8]) -> bool {
    // The parser calls a number that is cut after `-`, `.` or `e` invalid, so it gets a digit.
    let ends_early = |text: &[u8]| {
        serde_json::from_slice::<IgnoredAny>(text)
            .err()
            .map(|it| it.is_eof())
    };
    line.starts_with(b"{")
        && ends_early(line)
            .is_some_and(|is_eof| is_eof || ends_early(&[line, b"0"].concat()) == Some(true))
}

impl Leftovers {
    /// Whether this line is one to pass over.
    pub(super) fn claims(&mut self, number: u64, line: &[u8]) -> bool {
        self.open_tears
            .retain(|(_, start)| !line.starts_with(start));
        if is_torn(line) && self.open_tears.len() < MAX_OPEN_TEARS {
            self.open_tears.push((number, line.to_vec()));
            self.torn += 1;
            return true;
        }
        if self.recent.len() == REMEMBERED_LINES {
            self.older = std::mem::take(&mut self.recent);
        }
        let hash = self.hasher.hash_one(line);
        let is_repeat = !self.recent.insert(hash) || self.older.contains(&hash);
        self.repeated += u64::from(is_repeat);
        is_repeat
    }

    /// The number of the first torn line that has not come again whole.
    pub fn open_tear(&self) -> Option<u64> {
        self.open_tears.first().map(|(number, _)| *number)
    }
}
