//! `receipts export`: a page at a time, each receipt as it is stored, up to the one that was last
//! at the start.

use std::io::{self, IsTerminal, Write};
use std::pin::pin;

use indicatif::{ProgressBar, ProgressStyle};

use super::client::get;
use super::receipts::{Filters, page};
use super::{Admin, Failure, advise};
use crate::cli::terminal::{counted, printable, quoted, reader_left};
use crate::http::admin::PublishedChains;
use crate::receipt::Kind;
use crate::store::{Head, Order};
use crate::trust::{PageQuery, ReceiptPage};
use crate::types::keys::PublicKey;

const PAGE_SIZE: u64 = 200;

pub async fn run(admin: &Admin, filters: Filters, after: u64) -> Result<(), Failure> {
    let (kind, filtered) = (filters.kind(), filters.leave_some_out());
    let query = PageQuery {
        after,
        order: Order::Oldest,
        limit: PAGE_SIZE.into(),
        ..filters.into_query(admin).await?
    };
    let published: PublishedChains = admin.client.send(get(&["ext", "chains"])).await?.parse()?;
    if let Some(url) = published.control_url {
        return Err(Failure::Forwarding(printable(&url)));
    }
    let head = match kind {
        Kind::Tool => published.chains.tools,
        Kind::Child => published.chains.children,
    };
    let last = head.as_ref().map_or(0, |head| head.number);
    if after > last {
        return Err(Failure::PastTheEnd { after, last });
    }
    let mut export = Export {
        kind,
        query,
        last,
        written: 0,
        progress: progress(after, last),
    };
    let outcome = export.stream(admin).await;
    export.progress.finish_and_clear();
    match outcome {
        Err(Failure::Output(error)) if reader_left(&error) => return Ok(()),
        Err(cause) => {
            let (cause, after) = (Box::new(cause), export.query.after);
            return Err(Failure::CutShort { cause, after });
        }
        Ok(()) => {}
    }
    let written = counted(export.written, "receipt");
    advise(&format!(
        "exported {written}; the next export can go on with --after {last}"
    ));
    if let Some(head) = head.filter(|_| export.written > 0) {
        let flags = verify_flags(published.chains.signer, &head, filtered, after);
        advise(&format!(
            "check it with `chio receipts verify FILE {flags}`"
        ));
    }
    Ok(())
}

struct Export {
    kind: Kind,
    /// Its `after` is the number of the last line that was written whole.
    query: PageQuery,
    last: u64,
    written: u64,
    progress: ProgressBar,
}

impl Export {
    async fn stream(&mut self, admin: &Admin) -> Result<(), Failure> {
        // Heard only between pages, so that no line is cut.
        let mut interrupt = pin!(tokio::signal::ctrl_c());
        while self.query.after < self.last {
            let body = tokio::select! {
                biased;
                Ok(()) = &mut interrupt => return Err(Failure::Interrupted),
                body = page(admin, self.kind, &self.query) => body?,
            };
            let ReceiptPage { receipts } = body.parse()?;
            if receipts.is_empty() {
                break;
            }
            for row in receipts {
                if row.number > self.last {
                    return Ok(());
                }
                if row.number <= self.query.after {
                    return Err(Failure::Junk("its receipts are out of order".to_owned()));
                }
                io::stdout().write_all(format!("{}\n", row.receipt.get()).as_bytes())?;
                self.query.after = row.number;
                self.written += 1;
            }
            self.progress.set_position(self.query.after);
        }
        Ok(())
    }
}

/// It draws only if stderr is a terminal, and not among the receipts themselves.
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

fn verify_flags(signer: Option<PublicKey>, head: &Head, filtered: bool, after: u64) -> String {
    let head = quoted(&head.id);
    match signer {
        None => "--allow-gaps --key EDGE_1_SIGNER --key EDGE_2_SIGNER".to_owned(),
        Some(key) if filtered => format!("--allow-gaps --key {key}"),
        Some(key) if after > 0 => format!("--after {after} --key {key} --head {head}"),
        Some(key) => format!("--key {key} --head {head}"),
    }
}
