//! An export of one kind: a page at a time, each receipt as it is stored, up to the one that was last
//! at the start.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::pin::pin;

use indicatif::{ProgressBar, ProgressStyle};

use super::advice::pin_flags;
use super::order::ChainOrder;
use crate::cli::admin::client::get;
use crate::cli::admin::context::Admin;
use crate::cli::admin::csv;
use crate::cli::admin::error::Failure;
use crate::cli::admin::filters::{Filters, page};
use crate::cli::terminal::{advise, counted, printable, reader_left};
use chio_receipt::{Claims, Kind};
use chio_types::api::receipts::{Chains, Head, NumberedReceipt, Order, PageQuery, ReceiptPage};
use chio_types::keys::PublicKey;

pub(super) const PAGE_SIZE: u64 = 200;
const MAX_SIGNERS: usize = 100_000;

pub(super) async fn run(
    admin: &Admin,
    filters: Filters,
    after: u64,
    as_csv: bool,
) -> Result<(), Failure> {
    let (kind, filtered) = (filters.kind(), filters.leave_some_out());
    let mut query = PageQuery {
        after,
        order: Order::Oldest,
        limit: PAGE_SIZE.into(),
        ..filters.into_query(admin).await?
    };
    let mut chains: Chains = admin.fetch(get(&["ext", "chains"])).await?;
    if let Some(url) = &chains.control_url
        && !chains.kept_here.contains(&kind)
    {
        let url = printable(url);
        let mut earlier = chains.before_the_fleet.unwrap_or_default();
        if (earlier.head(kind).as_ref()).is_none_or(|head| head.number <= after) {
            return Err(Failure::Forwarding(url));
        }
        advise(&format!(
            "these are from before the edge joined its fleet; export the later ones at the control plane, {url}"
        ));
        (chains, query.local) = (*earlier, true);
    }
    let head = chains.head(kind).take();
    let last = head.as_ref().map_or(0, |head| head.number);
    if after > last {
        return Err(Failure::PastTheEnd { after, last });
    }
    let mut export = Export {
        kind,
        query,
        last,
        written: 0,
        order: ChainOrder::new(kind, (after, last)),
        pruned: None,
        has_checkpoint: false,
        has_unchained: false,
        signers: BTreeSet::new(),
        form: match (as_csv, filtered) {
            (true, _) => Form::Csv,
            (false, true) => Form::Filtered,
            (false, false) => Form::Whole,
        },
        progress: progress(after, last),
    };
    let outcome = export.stream(admin).await;
    export.progress.finish_and_clear();
    match outcome {
        Err(Failure::Output(error)) if reader_left(&error) => return Ok(()),
        Err(Failure::PrunedMeanwhile) => return Err(Failure::PrunedMeanwhile),
        Err(cause) => {
            let (cause, after) = (Box::new(cause), export.query.after);
            return Err(Failure::CutShort { cause, after });
        }
        Ok(()) => {}
    }
    let is_partial = after > 0 || export.form != Form::Whole;
    if let Some((first, last)) = export.pruned.filter(|_| is_partial) {
        advise(&format!(
            "the export lacks numbers {first} to {last}, or some of them, which were pruned before it reached them"
        ));
    }
    export.order.gaps.iter().for_each(|gap| advise(gap));
    if !export.order.gaps.is_empty() {
        advise(
            "a restore has lost those, or they wait on their edge, or they are in an earlier export",
        );
    }
    let last = last.max(export.query.after);
    let written = counted(export.written, "receipt");
    advise(&format!(
        "exported {written}; the next export can go on with --after {last}"
    ));
    if let Some(head) = head.filter(|_| !as_csv && (export.written > 0 || export.has_checkpoint)) {
        let flags = verify_flags(chains.signer, &head, &export, after);
        // A plane cannot tell its edges' keys from a stranger's.
        let is_of_a_fleet = admin.client.is_at_plane() || chains.control_url.is_some();
        if is_of_a_fleet && (!head.edges.is_empty() || export.has_unchained) {
            advise("compare each edge's key with what `chio admin chains` shows at that edge");
        }
        advise(&format!(
            "check it with `chio receipts verify FILE {flags}`"
        ));
    }
    Ok(())
}

#[derive(PartialEq)]
enum Form {
    Whole,
    Filtered,
    Csv,
}

struct Export {
    form: Form,
    has_checkpoint: bool,
    /// The first and the last number that were pruned while the export ran.
    pruned: Option<(u64, u64)>,
    order: ChainOrder,
    has_unchained: bool,
    /// The signers of the receipts that were written.
    signers: BTreeSet<PublicKey>,
    kind: Kind,
    /// Its `after` is the number of the last line that was written whole.
    query: PageQuery,
    last: u64,
    written: u64,
    progress: ProgressBar,
}

impl Export {
    async fn stream(&mut self, admin: &Admin) -> Result<(), Failure> {
        // Ctrl-C is handled only between pages, so that no line is cut.
        let mut interrupt = pin!(tokio::signal::ctrl_c());
        if self.form == Form::Csv && self.query.after == 0 {
            io::stdout().write_all(&csv::headings(self.kind))?;
        }
        while self.query.after < self.last {
            let page: ReceiptPage = tokio::select! {
                biased;
                Ok(()) = &mut interrupt => return Err(Failure::Interrupted),
                page = admin.fetch(page(self.kind, &self.query)) => page?,
            };

            let before = self.query.after;
            if let Some(checkpoint) = page.checkpoint {
                self.pass_pruned(&checkpoint)?;
            }
            for row in page.receipts {
                if row.number > self.last {
                    return Ok(());
                }
                if row.number <= self.query.after {
                    return Err(Failure::Junk("its receipts are out of order".to_owned()));
                }
                let number = row.number;
                let rows = match self.form {
                    Form::Whole => self.order.arrange(admin, row).await?,
                    Form::Filtered | Form::Csv => vec![row],
                };
                rows.iter().try_for_each(|row| self.write(row))?;
                self.query.after = number;
            }
            let scanned = page.next.unwrap_or(0).min(self.last);
            self.query.after = self.query.after.max(scanned);
            if self.query.after == before {
                break;
            }
            self.progress.set_position(self.query.after);
        }
        Ok(())
    }

    fn pass_pruned(&mut self, checkpoint: &NumberedReceipt) -> Result<(), Failure> {
        if self.form == Form::Whole {
            if self.written > 0 || self.has_checkpoint {
                return Err(Failure::PrunedMeanwhile);
            }
            io::stdout().write_all(format!("{}\n", checkpoint.receipt.get()).as_bytes())?;
            self.order.begin_after(checkpoint.receipt.get());
            self.has_checkpoint = true;
        }
        self.pruned.get_or_insert((self.query.after + 1, 0)).1 = checkpoint.number;
        self.query.after = checkpoint.number;
        Ok(())
    }

    fn write(&mut self, row: &NumberedReceipt) -> io::Result<()> {
        io::stdout().write_all(&match self.form {
            Form::Csv => csv::row(self.kind, row.number, &row.receipt),
            _ => format!("{}\n", row.receipt.get()).into_bytes(),
        })?;
        let claims = Claims::read(row.receipt.get());
        if let Some(claims) = claims.filter(|_| self.signers.len() < MAX_SIGNERS) {
            self.signers.insert(claims.kernel_key);
            self.has_unchained |= claims.link().is_none();
        }
        self.written += 1;
        Ok(())
    }
}

/// Drawn only if stderr is a terminal and stdout is not, so that it never mixes with the receipts.
fn progress(after: u64, last: u64) -> ProgressBar {
    if io::stdout().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("receipt {pos} of {len} {wide_bar} {eta}");
    let style = style.expect("the template is fixed");
    ProgressBar::new(last)
        .with_style(style)
        .with_position(after)
}

fn verify_flags(signer: Option<PublicKey>, head: &Head, export: &Export, after: u64) -> String {
    let mut keys = export.signers.clone();
    keys.extend(head.edges.iter().map(|edge| edge.signer));
    keys.extend(head.signer.or(signer).filter(|_| export.has_checkpoint));
    let edges =
        (head.edges.iter()).filter(|edge| after == 0 || export.signers.contains(&edge.signer));
    let (start, heads) = match (&export.form, after, head.edges.is_empty()) {
        (form, ..) if *form == Form::Filtered || export.has_unchained => {
            (Some("--allow-gaps".to_owned()), Vec::new())
        }
        // A prune has passed the heads that were read at the start.
        _ if export.query.after > export.last => (None, Vec::new()),
        (_, 0, true) => (None, vec![&head.id]),
        (_, _, true) => (Some(format!("--after {after}")), vec![&head.id]),
        (_, _, false) => (
            (after > 0).then(|| "--continued".to_owned()),
            edges.map(|edge| &edge.id).collect(),
        ),
    };
    let ChainOrder { gaps, has_late, .. } = &export.order;
    let lacks_some = (!gaps.is_empty() || *has_late) && start.as_deref() != Some("--allow-gaps");
    let leniency = [(lacks_some, "--allow-gaps"), (*has_late, "--allow-late")];
    let leniency = leniency
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, flag)| flag.to_owned());
    Vec::from_iter(
        start
            .into_iter()
            .chain(leniency)
            .chain([pin_flags(&keys, &heads)]),
    )
    .join(" ")
}
