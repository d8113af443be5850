//! `run --keep-edge`: holds a scenario still at its first problem, until Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use console::style;
use tokio_util::sync::CancellationToken;

use super::print;
use crate::harness::{Context, Testbed};
use crate::record::ScenarioReport;
use crate::report::terminal;
use crate::runner::{INTERRUPTED, Run};
use crate::selection::Selection;
use crate::text::printable;

pub(crate) struct Keeper {
    has_kept: Arc<AtomicBool>,
}

impl Keeper {
    pub(crate) fn install(
        testbed: &Testbed,
        selection: Selection,
        interrupt: CancellationToken,
    ) -> Self {
        let has_kept = Arc::new(AtomicBool::new(false));
        let keeper = Self {
            has_kept: has_kept.clone(),
        };
        let _ = testbed.on_problem.set(Box::new(move |cx, mut so_far| {
            so_far.keep_only(|id| selection.judges(id));
            if so_far.has_problems() && !interrupt.is_cancelled() {
                if !has_kept.swap(true, Ordering::Relaxed) {
                    let _ = print(&describe(cx, &so_far));
                }
                while !interrupt.is_cancelled() {
                    thread::sleep(Duration::from_millis(50));
                }
            }
        }));
        keeper
    }

    /// The Ctrl-C that was asked for is no interruption: what was found until then stands.
    pub(crate) fn settle(&self, run: &mut Run) {
        if self.has_kept.load(Ordering::Relaxed) {
            run.errors.retain(|error| error != INTERRUPTED);
        }
    }
}

fn describe(cx: &Context, so_far: &ScenarioReport) -> String {
    let problem = terminal::scenario_problems(so_far);
    let mut text = String::new();
    for (label, value) in cx.ways_in() {
        text += &format!("{label:<13}{value}\n");
    }
    let failed = so_far.failures.last().map(|it| &it.exchanges);
    if let Some(exchange) =
        (failed.or(so_far.blocked.last().map(|it| &it.exchanges))).and_then(|it| it.last())
    {
        text += &format!("{:<13}{}\n", "the request", exchange.replay);
    }
    format!(
        "\n{}\n{}\n\n{}\n{}\n",
        style(format!("Stopped in {}, mode {}", so_far.name, cx.mode()))
            .red()
            .bold(),
        problem.trim_end(),
        printable(&text),
        style("All is left as it is. Ctrl-C ends the edge and removes its files.").bold()
    )
}
