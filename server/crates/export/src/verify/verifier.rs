//! What a run of receipts proves: each is genuine, and each signer's chain is whole.

use std::collections::{BTreeMap, BTreeSet};

use super::chain::Chain;
use super::flaw::{Flaw, MAX_SIGNERS, shown};
use super::line::CheckedLine;
use super::pins::{Origin, Pins};
use crate::coverage::{Conflict, Coverage};
use chio_receipt::{Claims, Kind, VerifyError};
use chio_types::ids::ReceiptId;
use chio_types::keys::PublicKey;
use chio_types::text::counted;

fn name_of(claims: &Claims) -> String {
    let id = shown(claims.id.as_str());
    match claims.link() {
        Some(link) => format!("receipt number {} ({id})", link.number),
        None => format!("receipt {id}"),
    }
}

fn conflict_at(name: String, conflict: Conflict) -> Flaw {
    match conflict {
        Conflict::NumberTaken => Flaw::NumberTaken(name),
        Conflict::Forked(id) => Flaw::Unlinked(name, shown(id.as_str())),
    }
}

/// What kind of export the file is, as the flags of `chio receipts verify` say.
pub struct Expected {
    pub any_key: bool,
    pub appended: bool,
    pub continued: bool,
    pub after: u64,
    pub allow_gaps: bool,
    pub allow_late: bool,
}

/// A signer, and the name of a kind.
type ChainId = (PublicKey, &'static str);

pub struct Verifier {
    expected: Expected,
    pins: Pins,
    kinds: Vec<Kind>,
    /// The name and id of the last line.
    last: Option<(String, ReceiptId)>,
    chains: BTreeMap<ChainId, Chain>,
    /// In place of `chains` under `--appended`, until the file ends.
    unordered: BTreeMap<ChainId, Coverage>,
    /// How many receipts of each signer are in no chain.
    unchained: BTreeMap<PublicKey, u64>,
    /// The `--head` ids that the file has contained so far.
    met: BTreeSet<ReceiptId>,
    checkpoint_signers: Vec<PublicKey>,
}

impl Verifier {
    pub fn new(expected: Expected, pins: Pins) -> Self {
        Self {
            expected,
            pins,
            kinds: Vec::new(),
            unordered: BTreeMap::new(),
            last: None,
            chains: BTreeMap::new(),
            unchained: BTreeMap::new(),
            met: BTreeSet::new(),
            checkpoint_signers: Vec::new(),
        }
    }

    pub fn take(&mut self, line: CheckedLine) -> Result<(), Flaw> {
        let last = self.last.as_ref();
        let claims: &Claims = &line.claims.map_err(|error| Flaw::NoReceipt {
            place: last.map_or(String::new(), |(name, _)| format!(", after {name}")),
            cause: shown(&error.to_string()),
        })?;
        let altered =
            |error: VerifyError| Flaw::Altered(name_of(claims), shown(&error.to_string()));
        let kind = line.kind.map_err(altered)?;
        let (signer, allow_gaps) = (claims.kernel_key, self.expected.allow_gaps);
        if !self.expected.any_key && !self.pins.keys.contains(&signer) {
            let name = match claims.checkpoint {
                Some(_) => "the checkpoint".to_owned(),
                None => name_of(claims),
            };
            return Err(Flaw::Unpinned(name, signer));
        }
        let kind = claims.checkpoint.as_ref().map_or(kind, |it| it.kind);
        if !self.kinds.contains(&kind) {
            self.kinds.push(kind);
        }
        if let Some(checkpoint) = &claims.checkpoint {
            for head in &checkpoint.chains {
                let chain = (head.signer, kind.name());
                if self.expected.appended {
                    let pruned = self.unordered.entry(chain).or_default().prune(head);
                    pruned.map_err(|it| conflict_at("the checkpoint".to_owned(), it))?;
                } else {
                    self.chain(chain).prune(head, allow_gaps)?;
                }
                self.note_head(&head.id);
            }
            if !self.checkpoint_signers.contains(&signer) {
                self.checkpoint_signers.push(signer);
            }
        } else {
            self.take_receipt(kind, claims)?;
        }
        let chains = (self.chains.len() + self.unordered.len()).div_ceil(self.kinds.len());
        match chains + self.unchained.len() + self.checkpoint_signers.len() {
            ..=MAX_SIGNERS => Ok(()),
            _ => Err(Flaw::TooManySigners),
        }
    }

    fn take_receipt(&mut self, kind: Kind, claims: &Claims) -> Result<(), Flaw> {
        let (signer, allow_gaps) = (claims.kernel_key, self.expected.allow_gaps);
        let chain = (signer, kind.name());
        match claims.link() {
            Some(link) if self.expected.appended => {
                let taken = self
                    .unordered
                    .entry(chain)
                    .or_default()
                    .take(&claims.id, link);
                taken.map_err(|it| conflict_at(name_of(claims), it))?;
            }
            Some(link) if self.expected.allow_late && self.chain(chain).takes_late(link.number) => {
            }
            Some(link) => {
                let last = self.chains.get(&chain).and_then(Chain::last);
                if last.is_some_and(|(number, id)| {
                    *number < link.number && matches!(self.pins.heads.get(id), Some(Origin::Named))
                }) {
                    return Err(Flaw::PastHead(name_of(claims)));
                }
                self.chain(chain)
                    .take(name_of(claims), &claims.id, link, allow_gaps)?;
            }
            None if allow_gaps => *self.unchained.entry(signer).or_default() += 1,
            None => return Err(Flaw::Unchained(name_of(claims))),
        }
        self.note_head(&claims.id);
        self.last = Some((name_of(claims), claims.id.clone()));
        Ok(())
    }

    fn chain(&mut self, chain: ChainId) -> &mut Chain {
        let start = (!self.expected.continued).then_some(self.expected.after);
        self.chains
            .entry(chain)
            .or_insert_with(|| Chain::after(start))
    }

    fn note_head(&mut self, id: &ReceiptId) {
        if self.pins.heads.contains_key(id) {
            self.met.insert(id.clone());
        }
    }

    /// Whether the file must have a head from there.
    fn is_due(&self, origin: Origin) -> bool {
        let is_of_all_kinds = self.expected.appended || self.kinds.len() > 1;
        match origin {
            _ if self.expected.continued => self.lacking_chain(origin).is_none(),
            Origin::Published(..) if is_of_all_kinds => true,
            Origin::Published(kind, _) | Origin::InAFleet(kind, _) => self.kinds.contains(&kind),
            Origin::Named | Origin::Listed | Origin::Cursor(..) => true,
        }
    }

    /// The name of the chain of a head, if the file has nothing of it.
    fn lacking_chain(&self, origin: Origin) -> Option<String> {
        let (kind, signer) = origin.chain()?;
        let is_lacking = !self.chains.contains_key(&(signer, kind.name()));
        is_lacking.then(|| format!("the pinned {} chain of {signer}", kind.name()))
    }

    /// The report: what was verified, then what was not checked.
    pub fn finish(mut self) -> Result<Vec<String>, Flaw> {
        let expected = &self.expected;
        for (id @ (signer, kind), coverage) in std::mem::take(&mut self.unordered) {
            let name = format!("the end of the {kind} chain of {signer}");
            let chain = Chain::of(coverage, name, expected.continued, expected.allow_gaps)?;
            self.chains.insert(id, chain);
        }
        let noun = match self.kinds[..] {
            [] => return Err(Flaw::Empty),
            [kind] => format!("{} receipt", kind.name()),
            _ => "receipt".to_owned(),
        };
        let unmet = Vec::from_iter(
            self.pins
                .heads
                .iter()
                .filter(|(id, _)| !self.met.contains(*id)),
        );
        if let Some((head, origin)) = unmet.iter().find(|(_, origin)| self.is_due(**origin)) {
            if let Some(chain) = self.lacking_chain(**origin) {
                return Err(Flaw::NoChain(chain));
            }
            let last = self.last.map_or("a checkpoint".into(), |(name, _)| name);
            let head = shown(head.as_str());
            return Err(Flaw::CutTail { head, last });
        }
        let sum =
            |part: fn(&Chain) -> u64| self.chains.values().map(part).fold(0, u64::saturating_add);
        let (skipped, pruned) = (sum(|chain| chain.skipped), sum(|chain| chain.pruned));
        let unchained: u64 = self.unchained.values().sum();
        let count = counted(sum(|chain| chain.count) + unchained, &noun);
        let numbers = |chain: &Chain| match chain.first.zip(chain.last()) {
            Some((first, (last, _))) => format!("numbers {first} to {last}"),
            None => "all were pruned".to_owned(),
        };
        let mut lines = vec![match Vec::from_iter(self.chains.values())[..] {
            [] => format!("verified {count}, each by itself"),
            [chain] => format!("verified {count}, {}", numbers(chain)),
            ref chains => format!("verified {count}, in {} chains", chains.len()),
        }];
        for ((key, kind), chain) in &self.chains {
            let count = match self.kinds.len() {
                1 => counted(chain.count, "receipt"),
                _ => counted(chain.count, &format!("{kind} receipt")),
            };
            lines.push(format!("signer {key} ({count}, {})", numbers(chain)));
        }
        for (key, count) in &self.unchained {
            let count = counted(*count, "receipt");
            lines.push(format!("signer {key} ({count} in no chain)"));
        }
        for key in &self.checkpoint_signers {
            lines.push(format!("checkpoint signed by {key}"));
        }
        lines.extend(self.last.iter().map(|(_, id)| format!("last {id}")));

        let mut unchecked = |applies: bool, what: &str| {
            lines.extend(applies.then(|| format!("not checked: {what}")));
        };
        let order = "whether a receipt is missing, repeated or moved, where there is no chain";
        unchecked(unchained > 0, order);
        let left_out = counted(skipped, "receipt") + " of the chain, left out of the file";
        unchecked(skipped > 0, &left_out);
        let removed = counted(pruned, "receipt") + ", pruned before the export";
        unchecked(pruned > 0, &removed);
        unchecked(expected.after > 0, "the receipts up to --after");
        unchecked(expected.continued, "the receipts before each chain's first");
        unchecked(expected.any_key, "whose key signed; --key pins it");
        let is_open = |chain: &Chain| chain.last().is_none_or(|(_, id)| !self.met.contains(id));
        let has_open_tail = self.met.is_empty() || self.chains.values().any(is_open);
        unchecked(has_open_tail, "whether the tail was cut; --head pins it");

        let lacking = unmet
            .iter()
            .filter_map(|(_, origin)| self.lacking_chain(**origin));
        for chain in BTreeSet::from_iter(lacking) {
            unchecked(true, &format!("{chain}, of which the file has nothing"));
        }

        let is_absent = |key: &&PublicKey| {
            !Kind::ALL
                .iter()
                .any(|kind| self.chains.contains_key(&(**key, kind.name())))
                && !self.unchained.contains_key(key)
                && !self.checkpoint_signers.contains(key)
        };
        for key in self.pins.keys.iter().filter(is_absent) {
            lines.push(format!("note: nothing in the file is signed by {key}"));
        }
        Ok(lines)
    }
}
