//! One signer's chain, followed through a file. It keeps only its position and its gaps.

use std::collections::BTreeMap;

use super::flaw::{Flaw, shown};
use crate::coverage::Coverage;
use chio_receipt::{ChainHead, Link};
use chio_types::ids::ReceiptId;

const MAX_OPEN_RUNS: usize = 65_536;

#[derive(Default)]
pub(crate) struct Chain {
    /// The number that the next receipt must follow, and that one's id, if it is known.
    position: Option<(u64, Option<ReceiptId>)>,
    /// The furthest receipt of an earlier export, which one that overlaps it must meet again.
    furthest: Option<(u64, ReceiptId)>,
    /// The gaps that a late receipt may fill, as first number to last number.
    open: BTreeMap<u64, u64>,
    pub first: Option<u64>,
    pub count: u64,
    pub skipped: u64,
    pub pruned: u64,
}

impl Chain {
    /// With `None`, it may begin anywhere.
    pub(crate) fn after(number: Option<u64>) -> Self {
        Self {
            position: number.map(|number| (number, None)),
            ..Self::default()
        }
    }

    /// The totals of a chain that was read in any order. Only now can a gap be told from a late receipt.
    pub(crate) fn of(
        coverage: Coverage,
        name: String,
        is_continued: bool,
        allow_gaps: bool,
    ) -> Result<Self, Flaw> {
        let gap = coverage.first_gap(is_continued);
        if let Some((first, last)) = gap.filter(|_| !allow_gaps) {
            return Err(missing(first - 1, last, None, name));
        }
        let (first, pruned, count) = (coverage.first(), coverage.pruned_count(), coverage.count);
        let start = first
            .filter(|_| is_continued && pruned == 0)
            .map_or(0, |first| first - 1);
        let length = coverage.end.as_ref().map_or(0, |end| end.0 - start);
        let skipped = length
            .saturating_sub(count.saturating_add(pruned))
            .max(gap.is_some().into());
        Ok(Self {
            furthest: coverage.end,
            first,
            count,
            skipped,
            pruned,
            ..Self::default()
        })
    }

    pub(crate) fn last(&self) -> Option<&(u64, ReceiptId)> {
        self.furthest.as_ref()
    }

    /// Whether `number` fills an earlier gap. Also notes the gap that `number` itself leaves.
    pub(crate) fn takes_late(&mut self, number: u64) -> bool {
        let reached = self.first.and(self.last()).map_or(0, |last| last.0);
        if self.first.is_none() && number <= self.pruned {
            self.count += 1;
            return true;
        }
        if number.saturating_sub(reached) > 1 && self.open.len() < MAX_OPEN_RUNS {
            self.open.insert(reached + 1, number - 1);
        }
        let run = self.open.range(..=number).next_back();
        let Some((&first, &last)) = run.filter(|(_, last)| number <= **last) else {
            return false;
        };
        self.open.remove(&first);
        let rest = [(first, number - 1), (number + 1, last)].into_iter();
        self.open.extend(rest.filter(|(first, last)| first <= last));
        self.skipped -= u64::from(self.first < Some(number)).min(self.skipped);
        self.count += 1;
        true
    }

    pub(crate) fn take(
        &mut self,
        name: String,
        id: &ReceiptId,
        link: &Link,
        allow_gaps: bool,
    ) -> Result<(), Flaw> {
        let start = (link.number.saturating_sub(1), None);
        let (before, before_id) = self.position.take().unwrap_or(start);
        if link.number <= before {
            return Err(match before_id {
                Some(_) => Flaw::OutOfOrder(name, before),
                None => Flaw::NotAfter(name),
            });
        }
        let skipped = link.number - before - 1;
        if skipped > 0 && !allow_gaps {
            let last_id = link.previous.as_ref();
            return Err(missing(before, link.number - 1, last_id, name));
        }
        if let Some(before_id) =
            before_id.filter(|known| skipped == 0 && link.previous.as_ref() != Some(known))
        {
            return Err(Flaw::Forked(name, shown(before_id.as_str())));
        }
        self.skipped += skipped;
        self.first.get_or_insert(link.number);
        self.count += u64::from(self.reach(link.number, id, name)?);
        Ok(())
    }

    /// A checkpoint says that this chain was pruned up to `head`.
    pub(crate) fn prune(&mut self, head: &ChainHead, allow_gaps: bool) -> Result<(), Flaw> {
        let name = format!("the checkpoint at number {}", head.number);
        match self.furthest {
            None => self.pruned = head.number,
            Some((last, _)) if last >= head.number => {}
            Some((last, _)) if allow_gaps => self.skipped += head.number - last,
            Some((last, _)) => return Err(missing(last, head.number, Some(&head.id), name)),
        }
        self.reach(head.number, &head.id, name).map(drop)
    }

    /// Moves to this receipt, and returns whether it is the furthest so far.
    fn reach(&mut self, number: u64, id: &ReceiptId, name: String) -> Result<bool, Flaw> {
        self.position = Some((number, Some(id.clone())));
        match &self.furthest {
            Some((furthest, known)) if *furthest == number && known != id => {
                Err(Flaw::Differs(name, shown(known.as_str())))
            }
            Some((furthest, _)) if *furthest >= number => Ok(false),
            _ => {
                self.furthest = Some((number, id.clone()));
                Ok(true)
            }
        }
    }
}

fn missing(after: u64, last: u64, last_id: Option<&ReceiptId>, next: String) -> Flaw {
    let missing = match last_id {
        Some(id) if last == after + 1 => {
            format!("receipt number {last} ({}) is", shown(id.as_str()))
        }
        None if last == after + 1 => format!("receipt number {last} is"),
        _ => format!("receipts number {} to {last} are", after + 1),
    };
    Flaw::Missing { missing, next }
}
