//! Why `chio admin` failed, and what to do next.

use std::io;

use reqwest::StatusCode;

use chio_export::CursorError;
use chio_types::secret::MalformedToken;

/// Text from an edge or a user is made printable before it is put in here.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", .0.join("\nerror: "))]
    Unhealthy(Vec<String>),
    #[error(
        "no admin token\nhint: set CHIO_ADMIN_TOKEN to the edge's admin token, or to its read token"
    )]
    NoToken,
    #[error("{0}\nhint: set it to the token alone, as the edge has it")]
    Token(#[from] MalformedToken),
    #[error(
        "the admin URL {0}\nhint: set CHIO_ADMIN_URL to the likes of http://127.0.0.1:8931, and \
         CHIO_ADMIN_TOKEN to the token"
    )]
    Url(&'static str),
    #[error("cannot set up the HTTP client: {0}")]
    Client(#[from] reqwest::Error),
    #[error(
        "cannot reach {url}: {cause}\nhint: check that the edge is running, and that CHIO_ADMIN_URL \
         is its --admin-listen address, or else its --listen address"
    )]
    Unreached { url: String, cause: String },
    #[error(
        "cannot trust {url}: {cause}\nhint: the host in CHIO_ADMIN_URL must be a name in the edge's \
         certificate; if that is self-signed or from a private root, set SSL_CERT_FILE to its PEM file"
    )]
    Untrusted { url: String, cause: String },
    #[error(
        "no whole answer from {url}: {cause}\nhint: read the edge's log, or raise --timeout; a write \
         may have been applied all the same"
    )]
    Unanswered { url: String, cause: String },
    #[error(
        "{0} has no such admin route (404)\nhint: if the edge runs with --admin-listen, set \
         CHIO_ADMIN_URL to that address; a control plane offers only receipts, chains and blocks, and \
         other implementations only the fourteen standard operations"
    )]
    NoRoute(String),
    #[error("{status}: {text}\nhint: {}", next_step(*.status, .text))]
    Refused { status: StatusCode, text: String },
    #[error(
        "the answer is not the admin API's: {0}\nhint: check that CHIO_ADMIN_URL names an edge"
    )]
    Junk(String),
    #[error(
        "no session's id begins with {0}\nhint: `chio admin sessions` lists them; the receipts of a \
         forgotten one need 12 characters of its id, which `chio admin receipts --wide` shows"
    )]
    UnknownPrefix(String),
    #[error("{count} sessions' ids begin with {prefix}: {examples}\nhint: give more of the id")]
    AmbiguousPrefix {
        prefix: String,
        count: usize,
        examples: String,
    },
    #[error(
        "no such definition waits to be accepted\nhint: `chio admin tools` shows those that do"
    )]
    NoToolChange,
    #[error("nothing was accepted\nhint: name a tool, or give --hash, to accept only some")]
    Declined,
    #[error("nobody was blocked\nhint: `chio admin sessions` shows each principal's whole name")]
    NotBlocked,
    #[error("{0} is still blocked\nhint: give that whole name")]
    StillBlocked(String),
    #[error("{0} was not revoked\nhint: the edge's log has the cause; then run this again")]
    NotRevoked(String),
    #[error(
        "the edge still has {0}\nhint: it goes on draining; wait again with a larger --max-wait, or stop it"
    )]
    StillDraining(String),
    #[error(
        "the edge was undrained or restarted meanwhile\nhint: drain it again if you still mean to"
    )]
    Undrained,
    #[error("--since is later than --until\nhint: swap them; `2h` means two hours ago")]
    EmptyPeriod,
    #[error(
        "this edge forwards its receipts, so export at the control plane ({0})\nhint: run the same \
         command with CHIO_ADMIN_URL set to the plane, and CHIO_ADMIN_TOKEN to its service token or its read token"
    )]
    Forwarding(String),
    #[error(
        "--after {after} is past the last receipt, number {last}\nhint: check that this is the store \
         of the earlier export, and that it was not restored from an older backup"
    )]
    PastTheEnd { after: u64, last: u64 },
    #[error(
        "{cause}\nhint: the export is incomplete; run it with --after {after} and append the rest"
    )]
    CutShort { cause: Box<Failure>, after: u64 },
    #[error("receipts were pruned before the export reached them\nhint: export again")]
    PrunedMeanwhile,
    #[error(transparent)]
    Cursor(#[from] CursorError),
    #[error(
        "this store does not have {kind} receipt {number} as it was exported: it was restored from a \
         backup, or it is another store\nhint: check CHIO_ADMIN_URL; after a restore, keep what was \
         exported, and begin again with a new cursor and a new file"
    )]
    OtherHistory { kind: &'static str, number: u64 },
    #[error(
        "the pruned receipts are still in a -wal file, which a reader holds open\nhint: prune again later"
    )]
    NotErased,
    #[error("interrupted")]
    Interrupted,
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

fn next_step(status: StatusCode, text: &str) -> &'static str {
    match status.as_u16() {
        300..=399 => "the token follows no redirect; set CHIO_ADMIN_URL to the final address",
        401 => {
            "set CHIO_ADMIN_TOKEN to the edge's admin token, or to a control plane's service token"
        }
        403 if text.contains("service read token") => {
            "CHIO_ADMIN_TOKEN holds the plane's read token; set it to its service token"
        }
        403 if text.contains("read token") => {
            "CHIO_ADMIN_TOKEN holds the read token; set it to the edge's admin token"
        }
        403 if text.contains("role") || text.contains("opens /mcp") => {
            "set CHIO_ADMIN_TOKEN to the token of an operator who may do this"
        }
        404 if text.contains("wait") => {
            "it was decided, cancelled or timed out; `chio admin approvals` lists those that wait"
        }
        404 if text.contains("unknown MCP session") => "`chio admin sessions` lists the known ones",
        404 if text.contains("no such server") || text.contains("no definition") => {
            "`chio admin tools` lists the servers, and the hash of each change"
        }
        404 if text.contains("no policy") => {
            "copy the policy_hash from `chio admin receipts --json`; a policy is kept once an edge of this version has loaded it"
        }
        404 => "check CHIO_ADMIN_URL: it is the edge's --admin-listen address, if it has one",
        409 if text.contains("cannot back up") => {
            "name a new or empty folder that the server may write to"
        }
        409 if text.contains("--control-token") => "restart the edge with CHIO_CONTROL_TOKEN set",
        409 if text.contains("chio trust serve") => "use that as the control plane",
        409 => "nothing was changed: there is no store for this; restart with --state-dir DIR",
        500.. => "read the edge's log, check its disk and its control plane, then try again",
        _ => "check the arguments, and any proxy between here and the edge",
    }
}
