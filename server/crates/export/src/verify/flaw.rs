//! Why a file of receipts does not verify.

use chio_types::jsonrpc::shortened;
use chio_types::keys::PublicKey;
use chio_types::text::printable;

pub(crate) const MAX_SIGNERS: usize = 100_000;
const GAP_HINT: &str = "hint: a filtered export needs --allow-gaps, and one made with --after, --all, --follow or --cursor the flags that it printed";

/// Ids and names in here are printable.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error(
        "this is no receipt{place}: {cause}\nhint: the file must have one whole receipt a line"
    )]
    NoReceipt { place: String, cause: String },
    #[error("{0} was altered: {1}")]
    Altered(String, String),
    #[error("{0} is signed by {1}, which no --key names")]
    Unpinned(String, PublicKey),
    #[error("there are more than {MAX_SIGNERS} signers")]
    TooManySigners,
    #[error(
        "{0} is in no chain, so a missing receipt would not show\nhint: an edge of an older release \
         or of another implementation forwarded it; --allow-gaps checks the ids and signatures alone"
    )]
    Unchained(String),
    #[error("{missing} missing before {next}\n{GAP_HINT}")]
    Missing { missing: String, next: String },
    #[error(
        "{0} is repeated or out of order: it comes after number {1}\nhint: a file from --all, --follow or --cursor needs --appended"
    )]
    OutOfOrder(String, u64),
    #[error(
        "{0} is not past --after\nhint: leave --after out if the file holds the earlier export too"
    )]
    NotAfter(String),
    #[error("{0} does not follow the receipt before it, {1}: the chain has forked")]
    Forked(String, String),
    #[error(
        "{0} is not the receipt that had this number earlier in the file, {1}: the chain has forked"
    )]
    Differs(String, String),
    #[error(
        "{0} differs from an earlier line with its number: the chain has forked, or an export was repeated much later"
    )]
    NumberTaken(String),
    #[error("{0} is not linked to its neighbours, which end with {1}: the chain has forked")]
    Unlinked(String, String),
    #[error("the file goes on past --head, to {0}\nhint: use the --head that the export printed")]
    PastHead(String),
    #[error("receipt {head}, a pinned head, is missing: the file ends with {last}")]
    CutTail { head: String, last: String },
    #[error(
        "the file has nothing of {0}\nhint: export with --all; to check fewer chains, pin the feed's cursor, or give --key and --head"
    )]
    NoChain(String),
    #[error("the file holds no receipt")]
    Empty,
}

pub(crate) fn shown(text: &str) -> String {
    printable(&shortened(text.to_owned()))
}
