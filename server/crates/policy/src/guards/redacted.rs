//! Under every policy, a call may not write the mask of a secret back into a file.

use std::fs::{File, Metadata};
use std::io::Read;

use rustix::fs::{Mode, OFlags};

use super::guard::Guard;
use crate::action::{MAX_MASKED_LINES, PathUse};
use crate::budget::Budget;
use crate::location::Location;
use crate::verdict::Checked;
use chio_types::guard::GuardName;
use chio_types::masking::MASK;

const MAX_FILE_BYTES: usize = 1 << 20;

pub(crate) struct Redacted;

impl Guard for Redacted {
    fn name(&self) -> GuardName {
        super::secrets::NAME
    }

    fn listed_names(&self) -> Vec<GuardName> {
        Vec::new()
    }

    fn check_path(&self, path: &PathUse<'_>, location: &Location, budget: &mut Budget) -> Checked {
        let lines = &*path.masked_lines;
        if lines.is_empty()
            || lines.len() <= MAX_MASKED_LINES && are_in_the_file(lines, location, budget)
        {
            return Ok(());
        }
        self.deny(&format!(
            "{MASK} stands for a secret that would be lost; edit only the lines around it"
        ))
    }
}

/// A manual or a test may quote the mask. A line that the file already has hides no secret, but
/// one more copy of it may.
fn are_in_the_file(lines: &[String], location: &Location, budget: &mut Budget) -> bool {
    let Some(text) = location
        .file_on_this_machine()
        .and_then(|it| read(it, budget))
    else {
        return false;
    };
    let mut known = Vec::from_iter(text.lines().filter(|line| line.contains(MASK)));
    lines.iter().all(|line| {
        let found = known.iter().position(|known| known == line);
        found.map(|index| known.swap_remove(index)).is_some()
    })
}

fn read(path: &str, budget: &mut Budget) -> Option<String> {
    // Opening a pipe or a device could block, or act on it.
    let size = std::fs::metadata(path)
        .ok()
        .filter(Metadata::is_file)?
        .len();
    budget
        .spend_bytes(
            usize::try_from(size)
                .ok()
                .filter(|it| *it <= MAX_FILE_BYTES)?,
        )
        .ok()?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    std::io::read_to_string(file.take(size)).ok()
}
