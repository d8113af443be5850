//! `chio receipts verify`: checks an export offline.

use std::io;
use std::path::PathBuf;

use crate::cli::terminal::{counted, print_result};
use chio_export::verify::{CheckedLine, Expected, Flaw, Origin, Pins, PinsError, Verifier};
use chio_export::{ExportError, ExportFile, Leftovers, for_each_line};
use chio_types::ids::ReceiptId;
use chio_types::keys::PublicKey;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("signer").args(["keys", "any_key", "pins"]).multiple(true).required(true))]
pub(crate) struct VerifyArgs {
    /// JSON Lines from `chio admin receipts export`; - for stdin
    file: PathBuf,
    /// The key that must have signed, as `chio admin chains` shows it; repeat it for a fleet
    #[arg(long = "key", value_name = "HEX")]
    keys: Vec<PublicKey>,
    /// Accept whatever key the file names, although anyone can sign a file anew
    #[arg(long, conflicts_with = "keys")]
    any_key: bool,
    /// The id of a chain's last receipt, so that a cut tail shows; repeat it for a fleet
    #[arg(long = "head", value_name = "ID")]
    heads: Vec<ReceiptId>,
    /// Read keys and heads from lines of `key HEX` and `head ID`, from `chio admin chains --json`, or from a cursor
    #[arg(long, value_name = "FILE", conflicts_with = "any_key")]
    pins: Vec<PathBuf>,
    /// The file is from --all, --follow or --cursor, so it may have repeats, torn lines and late receipts
    #[arg(long, conflicts_with_all = ["after", "allow_late"])]
    appended: bool,
    /// The file is a later part of a control plane's export or of a cursor's, so each chain may begin anywhere
    #[arg(long, conflicts_with = "after")]
    continued: bool,
    /// The export was made with this --after, so it begins with the next number
    #[arg(long, value_name = "N", default_value_t = 0)]
    after: u64,
    /// Pass a filtered export, in which a missing receipt cannot show
    #[arg(long)]
    allow_gaps: bool,
    /// Pass a receipt that comes after later ones of its chain, as when a control plane took it late
    #[arg(long, requires = "allow_gaps")]
    allow_late: bool,
}

impl VerifyArgs {
    fn read_pins(&self) -> Result<Pins, PinsError> {
        let mut pins = Pins::default();
        self.pins.iter().try_for_each(|path| pins.read(path))?;
        pins.keys.extend(&self.keys);
        pins.heads
            .extend(self.heads.iter().map(|id| (id.clone(), Origin::Named)));
        match pins.keys.is_empty() && !self.any_key {
            true => Err(PinsError::NoKey),
            false => Ok(pins),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum VerifyFailure {
    #[error(transparent)]
    File(#[from] ExportError),
    #[error(transparent)]
    Pins(#[from] PinsError),
    #[error("line {0}: {1}")]
    Line(u64, Flaw),
    #[error(transparent)]
    Whole(Flaw),
    #[error("cannot write the report: {0}")]
    Output(io::Error),
}

pub(crate) fn run(args: VerifyArgs) -> Result<(), VerifyFailure> {
    // The pins first: a cursor that is in use then names no head that the file has yet to get.
    let pins = args.read_pins()?;
    let mut file = ExportFile::open(&args.file)?;
    file.leftovers = args.appended.then(Leftovers::default);
    let expected = Expected {
        any_key: args.any_key,
        appended: args.appended,
        continued: args.continued,
        after: args.after,
        allow_gaps: args.allow_gaps,
        allow_late: args.allow_late,
    };
    let mut verifier = Verifier::new(expected, pins);
    let take = |number, line| (verifier.take(line)).map_err(|it| VerifyFailure::Line(number, it));
    for_each_line(&mut file, |_, line| CheckedLine::of(line), take)?;
    let mut report = verifier.finish().map_err(VerifyFailure::Whole)?;
    let Leftovers { repeated, torn, .. } = file.leftovers.unwrap_or_default();
    for (count, noun) in [(repeated, "identical repeat"), (torn, "torn line")] {
        report.extend((count > 0).then(|| format!("note: passed over {}", counted(count, noun))));
    }
    print_result(report).map_err(VerifyFailure::Output)
}
