//! What a run of receipts proves. It remembers only the last of them, and who signed. Pure.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Expected;
use crate::cli::terminal::{counted, printable};
use crate::jsonrpc::shortened;
use crate::receipt::{self, Kind, Link, VerifyError};
use crate::types::keys::PublicKey;

const MAX_SIGNERS: usize = 100_000;
const GAP_HINT: &str =
    "hint: a filtered export needs --allow-gaps, and one made with --after N needs that flag too";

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
    #[error("{0} is signed by {1}, and the receipts before it by another key")]
    OtherSigner(String, PublicKey),
    #[error("there are more than {MAX_SIGNERS} signers")]
    TooManySigners,
    #[error(
        "{0} is of another chain than the receipts before it\nhint: verify each export by itself"
    )]
    OtherChain(String),
    #[error(
        "{0} is in no chain, so a missing receipt would not show\nhint: that is so in a control \
         plane's export; --allow-gaps checks the ids and signatures alone"
    )]
    Unchained(String),
    #[error("{missing} missing before {next}\n{GAP_HINT}")]
    Missing { missing: String, next: String },
    #[error("{0} is repeated or out of order: it comes after number {1}")]
    OutOfOrder(String, u64),
    #[error(
        "{0} is not past --after\nhint: leave --after out if the file holds the earlier export too"
    )]
    NotAfter(String),
    #[error("{0} does not follow the receipt before it, {1}: the chain has forked")]
    Forked(String, String),
    #[error("the file goes on past --head, to {0}\nhint: use the --head that the export printed")]
    PastHead(String),
    #[error("receipt {head}, the --head, is missing: the file ends with {last}")]
    CutTail { head: String, last: String },
    #[error("the file holds no receipt")]
    Empty,
}

/// What a receipt says of itself, true or not.
#[derive(Deserialize)]
struct Claims {
    id: String,
    kernel_key: PublicKey,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Metadata {
    chain: Option<Link>,
}

impl Claims {
    fn link(&self) -> Option<&Link> {
        self.metadata.as_ref()?.chain.as_ref()
    }

    fn name(&self) -> String {
        match self.link() {
            Some(link) => format!("receipt number {} ({})", link.number, shown(&self.id)),
            None => format!("receipt {}", shown(&self.id)),
        }
    }
}

pub struct Audit {
    expected: Expected,
    last: Option<(Kind, Claims)>,
    count: u64,
    first_number: Option<u64>,
    skipped: u64,
    signers: BTreeMap<String, u64>,
}

impl Audit {
    pub fn new(expected: Expected) -> Self {
        Self {
            expected,
            last: None,
            count: 0,
            first_number: None,
            skipped: 0,
            signers: BTreeMap::new(),
        }
    }

    pub fn take(&mut self, line: &str) -> Result<(), Flaw> {
        let claims: Claims = serde_json::from_str(line).map_err(|error| Flaw::NoReceipt {
            place: (self.last.as_ref()).map_or(String::new(), |(_, last)| {
                format!(", after {}", last.name())
            }),
            cause: shown(&error.to_string()),
        })?;
        let altered = |error: VerifyError| Flaw::Altered(claims.name(), shown(&error.to_string()));
        let kind = receipt::verify(line).map_err(altered)?.kind;
        self.check_signer(&claims)?;
        if let Some((last_kind, last)) = &self.last {
            if *last_kind != kind || last.link().is_some() != claims.link().is_some() {
                return Err(Flaw::OtherChain(claims.name()));
            }
            if self.expected.head.as_ref() == Some(&last.id) {
                return Err(Flaw::PastHead(claims.name()));
            }
        }
        match claims.link() {
            Some(link) => self.check_link(&claims, link)?,
            None if self.expected.allow_gaps => {}
            None => return Err(Flaw::Unchained(claims.name())),
        }
        self.count += 1;
        self.last = Some((kind, claims));
        Ok(())
    }

    fn check_signer(&mut self, claims: &Claims) -> Result<(), Flaw> {
        let (signer, pinned) = (claims.kernel_key, &self.expected.keys);
        if !pinned.is_empty() && !pinned.contains(&signer) {
            return Err(Flaw::Unpinned(claims.name(), signer));
        }
        *self.signers.entry(signer.to_string()).or_default() += 1;
        match self.signers.len() {
            2.. if claims.link().is_some() => Err(Flaw::OtherSigner(claims.name(), signer)),
            ..=MAX_SIGNERS => Ok(()),
            _ => Err(Flaw::TooManySigners),
        }
    }

    fn check_link(&mut self, claims: &Claims, link: &Link) -> Result<(), Flaw> {
        let last = self.last.as_ref().map(|(_, last)| last);
        let before = last
            .and_then(Claims::link)
            .map_or(self.expected.after, |link| link.number);
        if link.number <= before {
            return Err(match last {
                Some(_) => Flaw::OutOfOrder(claims.name(), before),
                None => Flaw::NotAfter(claims.name()),
            });
        }
        let skipped = link.number - before - 1;
        if skipped > 0 && !self.expected.allow_gaps {
            let missing = match (skipped, &link.previous) {
                (1, Some(id)) => format!("receipt number {} ({}) is", before + 1, shown(id)),
                _ => format!("receipts number {} to {} are", before + 1, link.number - 1),
            };
            let next = claims.name();
            return Err(Flaw::Missing { missing, next });
        }
        if let Some(last) = last.filter(|_| skipped == 0)
            && link.previous.as_ref() != Some(&last.id)
        {
            return Err(Flaw::Forked(claims.name(), shown(&last.id)));
        }
        self.skipped += skipped;
        self.first_number.get_or_insert(link.number);
        Ok(())
    }

    /// The report: what was shown, then what was not.
    pub fn finish(self) -> Result<Vec<String>, Flaw> {
        let ((kind, last), expected) = (self.last.ok_or(Flaw::Empty)?, self.expected);
        if let Some(head) = expected.head.as_ref().filter(|head| **head != last.id) {
            let (head, last) = (shown(head), last.name());
            return Err(Flaw::CutTail { head, last });
        }
        let count = match kind {
            Kind::Tool => counted(self.count, "tool receipt"),
            Kind::Child => counted(self.count, "child receipt"),
        };
        let mut lines = vec![match self.first_number.zip(last.link()) {
            Some((first, last)) => format!("verified {count}, numbers {first} to {}", last.number),
            None => format!("verified {count}, each by itself"),
        }];
        let signers = self.signers.iter();
        lines.extend(
            signers.map(|(key, count)| format!("signer {key} ({})", counted(*count, "receipt"))),
        );
        lines.push(format!("last {}", last.id));
        let skipped = format!(
            "{} of the chain, left out of the file",
            counted(self.skipped, "receipt")
        );
        let unchecked = [
            (
                last.link().is_none(),
                "whether a receipt is missing, repeated or moved, as there is no chain",
            ),
            (self.skipped > 0, skipped.as_str()),
            (expected.after > 0, "the receipts up to --after"),
            (expected.keys.is_empty(), "whose key signed; --key pins it"),
            (
                expected.head.is_none(),
                "whether the tail was cut; --head pins it",
            ),
        ];
        let unchecked = unchecked.iter().filter(|(applies, _)| *applies);
        lines.extend(unchecked.map(|(_, what)| format!("not checked: {what}")));
        Ok(lines)
    }
}

fn shown(text: &str) -> String {
    printable(&shortened(text.to_owned()))
}
