//! Working through the lines of an export on every core, in bounded memory.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;

use crate::file::{ExportError, ExportFile};

/// A core takes this many lines at a time, so that none waits long for another at the end of a batch.
const LINES_IN_A_RUN: usize = 16;

/// Runs `prepare` on each line and its number, on every core, and then `take` in the order of the file.
pub fn for_each_line<T: Send, E: From<ExportError>>(
    file: &mut ExportFile,
    prepare: impl Fn(u64, &str) -> T + Sync,
    mut take: impl FnMut(u64, T) -> Result<(), E>,
) -> Result<(), E> {
    let progress = progress_bar(file.size);
    let prepare = |(number, line): (u64, String)| (number, prepare(number, &line));
    let (mut batch, mut prepared) = (file.next_batch(), Vec::new());
    while !(batch.is_empty() && prepared.is_empty()) {
        // A pipe may pause for long, and what it has delivered must not wait for that.
        let reads_on = file.size.is_some() || batch.is_empty();
        let earlier: Vec<Result<_, ExportError>> = std::mem::take(&mut prepared);
        // While the pool prepares one batch, this thread takes the last and reads the next.
        batch = rayon::in_place_scope(|scope| {
            scope.spawn(|_| {
                let lines = batch.into_par_iter().with_max_len(LINES_IN_A_RUN);
                prepared = lines.map(|line| line.map(prepare)).collect();
            });
            for line in earlier {
                let (number, line) = line?;
                take(number, line)?;
            }
            Ok::<_, E>(if reads_on {
                file.next_batch()
            } else {
                Vec::new()
            })
        })?;
        progress.set_position(file.bytes_read);
    }
    Ok(())
}

/// Drawn only if stderr is a terminal.
fn progress_bar(size: Option<u64>) -> ProgressBar {
    let (bar, template) = match size {
        Some(size) => (
            ProgressBar::new(size),
            "{bytes} of {total_bytes} {wide_bar} {eta}",
        ),
        None => (ProgressBar::no_length(), "{bytes} read"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is fixed");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
