//! The suite's own trouble, which leaves a run without a verdict and is never held against an edge.

use std::io;
use std::path::Path;

use rustix::io::Errno;

/// With less, an edge's write may have failed a moment ago, before another scenario cleaned up.
const LEAST_FREE_BYTES: u64 = 16 << 20;
const LEAST_FREE_FILES: u64 = 64;

/// Whether the machine has run out of something: descriptors, memory, processes, ports or space.
pub(crate) fn behind(error: &anyhow::Error) -> Option<String> {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref());
    causes.find_map(of)
}

pub(crate) fn of(error: &io::Error) -> Option<String> {
    let is_shortage = matches!(
        Errno::from_io_error(error)?,
        Errno::MFILE
            | Errno::NFILE
            | Errno::NOMEM
            | Errno::AGAIN
            | Errno::NOSPC
            | Errno::DQUOT
            | Errno::NOBUFS
            | Errno::ADDRNOTAVAIL
    );
    is_shortage.then(|| format!("this machine has run short ({error}); try fewer --jobs"))
}

pub(crate) fn in_folder(folder: &Path) -> Option<String> {
    let is_full = rustix::fs::statvfs(folder).is_ok_and(|it| {
        let lacks_bytes =
            it.f_blocks > 0 && it.f_bavail.saturating_mul(it.f_frsize) < LEAST_FREE_BYTES;
        lacks_bytes || (it.f_files > 0 && it.f_favail < LEAST_FREE_FILES)
    });
    let write = || io::Write::write_all(&mut tempfile::tempfile_in(folder)?, &[0; 4096]);
    let problem = match write() {
        _ if is_full => "is full, or nearly".to_owned(),
        Err(error) => match of(&error) {
            Some(shortage) => return Some(shortage),
            None => format!("takes no file ({error})"),
        },
        Ok(()) => return None,
    };
    let shown = folder.parent().unwrap_or(folder).display();
    Some(format!(
        "the temporary folder {shown} {problem}; TMPDIR can name another"
    ))
}
