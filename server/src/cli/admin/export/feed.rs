//! `--all`, `--follow` and `--cursor`: receipts in the order of their arrival, noted page by page.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::advice::{file_flag, pin_flags};
use super::output::Output;
use super::source::{Batch, Source, place_is_lost};
use crate::cli::admin::context::Admin;
use crate::cli::admin::error::Failure;
use crate::cli::admin::filters::Filters;
use crate::cli::terminal::{advise, counted, reader_left};
use chio_export::{Anchor, Cursor, CursorError, CursorFile};
use chio_receipt::Kind;
use chio_types::api::receipts::PageQuery;
use chio_types::clock::UnixSeconds;

const POLL: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// While idle, only every so many polls ask whether the store is still the same.
const POLLS_PER_SURVEY: u32 = 10;
/// How long a stop waits for the page that is being written.
const STOP_GRACE: Duration = Duration::from_secs(3);
const MAX_NAMED_GAPS: usize = 20;

pub(super) struct Plan {
    pub kinds: Vec<Kind>,
    pub follows: bool,
    pub after: u64,
    pub cursor: Option<PathBuf>,
}

struct Feed<'a> {
    plan: Plan,
    source: Source<'a>,
    output: &'a Output,
    stop: CancellationToken,
    cursor: Cursor,
    file: Option<CursorFile>,
    /// The last number of each kind at the latest survey, as `Survey` has it.
    ends: Vec<Option<u64>>,
    has_named_the_plane: bool,
    written: u64,
}

pub(super) async fn run(admin: &Admin, filters: Filters, plan: Plan) -> Result<(), Failure> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let filters = match filters.leave_some_out() {
        true => Some(filters.into_query(admin).await?),
        false => None,
    };
    let fresh = Cursor::new(
        &plan.kinds,
        filters.as_ref().map(filters_as_noted),
        plan.after,
    );
    let file = plan.cursor.as_deref().map(CursorFile::lock).transpose()?;
    let cursor = match &file {
        Some(file) => file.resume(fresh)?,
        None => fresh,
    };
    let (output, stop) = (Output::open(file.is_some())?, CancellationToken::new());
    if file.is_some() && output.is_discarded() {
        return Err(CursorError::NoOutput.into());
    }
    let mut feed = Feed {
        plan,
        source: Source { admin, filters },
        output: &output,
        stop: stop.clone(),
        cursor,
        file,
        ends: Vec::new(),
        has_named_the_plane: false,
        written: 0,
    };
    let outcome = {
        let stopped = pin!(async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            stop.cancel();
            sleep(STOP_GRACE).await;
        });
        tokio::select! {
            biased;
            () = stopped => Err(Failure::Interrupted),
            outcome = feed.stream() => outcome,
        }
    };
    match outcome {
        Err(Failure::Output(error)) if reader_left(&error) => return Ok(()),
        Err(Failure::Interrupted) if feed.plan.follows => {}
        outcome => outcome?,
    }
    feed.sum_up();
    Ok(())
}

/// Leaves out the times themselves, since `--since 2h` gives another at each run.
fn filters_as_noted(query: &PageQuery) -> String {
    let any = |time: Option<UnixSeconds>| time.map(|_| UnixSeconds(0));
    let query = PageQuery {
        since: any(query.since),
        until: any(query.until),
        ..query.clone()
    };
    serde_urlencoded::to_string(query).expect("a query is flat")
}

/// Whether waiting may help. Once the other side has answered, junk is taken for a proxy's.
fn is_an_outage(failure: &Failure, has_answered: bool) -> bool {
    match failure {
        Failure::Unreached { .. } | Failure::Unanswered { .. } => true,
        Failure::Refused { status, .. } => matches!(status.as_u16(), 408 | 429 | 500..),
        Failure::NoRoute(_) | Failure::Junk(_) => has_answered,
        _ => false,
    }
}

impl Feed<'_> {
    async fn stream(&mut self) -> Result<(), Failure> {
        if self.cursor.may_be_torn && !self.output.is_mended {
            self.output.write("\n".to_owned()).await?;
        }
        self.cursor.may_be_torn = false;
        self.save()?;
        let (mut polls, mut failures) = (0, 0_u32);
        loop {
            let round = self.round(polls == 0).await;
            if round.is_ok() && std::mem::take(&mut failures) > 0 {
                advise("the export goes on");
            }
            match round {
                Ok(true) => polls = polls.max(1),
                Ok(false) if !self.plan.follows => return Ok(()),
                Ok(false) => {
                    polls = (polls + 1) % POLLS_PER_SURVEY;
                    self.pause(POLL).await?;
                }
                Err(failure)
                    if self.plan.follows && is_an_outage(&failure, !self.ends.is_empty()) =>
                {
                    if failures == 0 {
                        let text = failure.to_string();
                        let cause = text.lines().next().unwrap_or_default();
                        advise(&format!("{cause}; the export keeps trying"));
                    }
                    (polls, failures) = (0, failures.saturating_add(1));
                    self.pause(LONGEST_RETRY.min(POLL * failures)).await?;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    async fn pause(&self, time: Duration) -> Result<(), Failure> {
        self.unless_stopped(async {
            tokio::select! {
                () = sleep(time) => Ok(()),
                () = self.output.closed() => Err(Failure::Output(std::io::ErrorKind::BrokenPipe.into())),
            }
        })
        .await
    }

    async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let outcome = self.stop.run_until_cancelled(work).await;
        outcome.unwrap_or(Err(Failure::Interrupted))
    }

    /// Writes a page of each kind, so that a busy one holds up no other. Returns whether there is more.
    async fn round(&mut self, surveys: bool) -> Result<bool, Failure> {
        if surveys {
            self.survey().await?;
        }
        let mut has_more = false;
        for index in 0..self.ends.len() {
            let (Some(end), place) = (self.ends[index], &self.cursor.places[index]) else {
                continue;
            };
            let last = (!self.plan.follows).then_some(end);
            if last.is_some_and(|last| place.after >= last) {
                continue;
            }
            let batch = self.unless_stopped(self.source.next(place, last)).await?;
            if batch.has_more || batch.scanned.is_some() || !batch.page.receipts.is_empty() {
                // After the page, so that one from another store is never written.
                self.unless_stopped(self.source.confirm(place)).await?;
                let (before, was_full) = (place.after, batch.has_more);
                self.write(index, batch).await?;
                has_more |= was_full && self.cursor.places[index].after > before;
            }
        }
        Ok(has_more)
    }

    async fn survey(&mut self) -> Result<(), Failure> {
        let survey = self
            .unless_stopped(self.source.survey(&self.plan.kinds))
            .await?;
        for (place, end) in self.cursor.places.iter().zip(&survey.ends) {
            match (*end, place.after) {
                (Some(last), after) if after > last && self.plan.after > last => {
                    return Err(Failure::PastTheEnd { after, last });
                }
                (None, 1..) if place.anchor.is_some() => return Err(place_is_lost(place)),
                (Some(last), after) if after > last => return Err(place_is_lost(place)),
                _ => self.unless_stopped(self.source.confirm(place)).await?,
            }
        }
        if let Some(url) = survey.plane {
            if survey.ends.iter().all(Option::is_none) {
                return Err(Failure::Forwarding(url));
            }
            if !std::mem::replace(&mut self.has_named_the_plane, true) {
                advise(&format!(
                    "this export has only what the edge keeps itself; export the receipts that it forwards at the control plane, {url}"
                ));
            }
        } else if self.ends.is_empty() && survey.ends.contains(&None) {
            advise("a control plane has no operators' chain; export that at each edge");
        }
        self.ends = survey.ends;
        Ok(())
    }

    async fn write(&mut self, index: usize, batch: Batch) -> Result<(), Failure> {
        let (mut place, page) = (self.cursor.places[index].clone(), batch.page);
        let (is_whole, kind) = (self.source.filters.is_none(), place.kind.name());
        let mut lines = String::new();
        if let Some(checkpoint) = &page.checkpoint {
            advise(&format!(
                "the export lacks {kind} receipts {} to {}, or some of them, which were pruned before it reached them",
                place.after + 1,
                checkpoint.number
            ));
            place.pass_pruned(checkpoint, is_whole);
            lines.extend(
                [checkpoint.receipt.get(), "\n"]
                    .into_iter()
                    .filter(|_| is_whole),
            );
        }
        for row in &page.receipts {
            if place.pass(row, is_whole).is_err() {
                advise(&format!(
                    "the chain forks at {kind} receipt {}, so the export will not verify",
                    row.number
                ));
            }
            lines.extend([row.receipt.get(), "\n"]);
        }
        place.after = place.after.max(page.next.unwrap_or(0));
        if let Some(scanned @ Anchor { number, .. }) = batch.scanned {
            (place.after, place.anchor) = (place.after.max(number), Some(scanned));
        }
        if !lines.is_empty() {
            // An output that cannot be read back does not show whether a kill tore its last line.
            if !self.output.is_mended {
                self.cursor.may_be_torn = true;
                self.save()?;
            }
            self.output.write(lines).await?;
        }
        self.written += page.receipts.len() as u64;
        (self.cursor.places[index], self.cursor.may_be_torn) = (place, false);
        self.save()
    }

    fn save(&self) -> Result<(), Failure> {
        Ok(self
            .file
            .iter()
            .try_for_each(|file| file.save(&self.cursor))?)
    }

    fn sum_up(&self) {
        let (places, is_continued) = (&self.cursor.places, self.plan.after > 0);
        let mut gaps = Vec::new();
        for place in places {
            for (signer, chain) in &place.chains {
                gaps.extend(chain.first_gap(is_continued).map(|(first, last)| {
                    let kind = place.kind.name();
                    format!("the export lacks {kind} receipts {first} to {last} of the chain of {signer}, which may yet come")
                }));
            }
        }
        gaps.iter().take(MAX_NAMED_GAPS).for_each(|gap| advise(gap));
        let written = counted(self.written, "receipt");
        advise(&match (&self.file, &places[..]) {
            (None, [only]) => format!(
                "exported {written}; the next export can go on with --after {}",
                only.after
            ),
            _ => format!("exported {written}"),
        });
        let keys = self.cursor.keys();
        if keys.is_empty() {
            return;
        }
        let pins = match &self.file {
            Some(file) => file_flag(file.path()),
            None => pin_flags(
                &keys,
                &Vec::from_iter(self.cursor.heads().map(|(.., id)| id)),
            ),
        };
        let has_gaps = !gaps.is_empty()
            || self.source.filters.is_some()
            || places.iter().any(|it| it.has_unchained);
        let continued = if is_continued { " --continued" } else { "" };
        let allow_gaps = if has_gaps { " --allow-gaps" } else { "" };
        if self.source.admin.client.is_at_plane() {
            advise("compare each edge's key with what `chio admin chains` shows at that edge");
        }
        advise(&format!(
            "check it with `chio receipts verify FILE --appended{continued}{allow_gaps} {pins}`"
        ));
        if self.file.is_some() {
            advise(
                "FILE is all that was written under this cursor; for a later part alone, add --continued",
            );
        }
    }
}
