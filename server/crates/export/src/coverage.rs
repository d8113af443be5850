//! Which receipts of one signer's chain a feed has had, in whatever order they came.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use chio_receipt::{ChainHead, Link};
use chio_types::ids::ReceiptId;

/// With more gaps than this open at once, the oldest can no longer be filled.
const MAX_RUNS: usize = 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Coverage {
    runs: VecDeque<Run>,
    /// The first and last numbers that each checkpoint passed over.
    pruned: Vec<(u64, u64)>,
    /// The first gap that was given up.
    abandoned: Option<(u64, u64)>,
    /// The furthest receipt, or the checkpoint that stands for it.
    pub end: Option<(u64, ReceiptId)>,
    pub count: u64,
}

/// Receipts that follow each other.
#[derive(Clone, Serialize, Deserialize)]
struct Run {
    first: u64,
    previous: Option<ReceiptId>,
    last: u64,
    last_id: ReceiptId,
}

pub enum Conflict {
    NumberTaken,
    /// The receipt and this neighbour are not linked.
    Forked(ReceiptId),
}

impl Coverage {
    pub fn take(&mut self, id: &ReceiptId, link: &Link) -> Result<(), Conflict> {
        let number = link.number;
        let at = self.runs.partition_point(|run| run.last < number);
        if number == 0 || self.runs.get(at).is_some_and(|run| run.first <= number) {
            return Err(Conflict::NumberTaken);
        }
        let before = at
            .checked_sub(1)
            .filter(|it| self.runs[*it].last == number - 1);
        let end = self
            .end
            .as_ref()
            .filter(|end| end.0 == number - 1)
            .map(|end| &end.1);
        let known = before.map(|it| &self.runs[it].last_id).or(end);
        if let Some(known) = known.filter(|known| link.previous.as_ref() != Some(known)) {
            return Err(Conflict::Forked(known.clone()));
        }
        let next = self.runs.get(at).filter(|run| run.first - 1 == number);
        if let Some(next) = next.filter(|next| next.previous.as_ref() != Some(id)) {
            return Err(Conflict::Forked(next.last_id.clone()));
        }
        let has_next = next.is_some();
        self.reach(number, id)?;
        let (previous, last_id) = (link.previous.clone(), id.clone());
        self.runs.insert(
            at,
            Run {
                first: number,
                previous,
                last: number,
                last_id,
            },
        );
        self.count += 1;
        if has_next {
            self.join(at);
        }
        if let Some(before) = before {
            self.join(before);
        }
        if self.runs.len() > MAX_RUNS {
            self.abandoned
                .get_or_insert((self.runs[0].last + 1, self.runs[1].first - 1));
            self.join(0);
        }
        Ok(())
    }

    /// A checkpoint accounts for what lies between the chain's end so far and `head`, and for no earlier gap.
    pub fn prune(&mut self, head: &ChainHead) -> Result<(), Conflict> {
        let reached = self.end.as_ref().map_or(0, |end| end.0);
        match self.pruned.last_mut() {
            _ if head.number <= reached => {}
            Some(span) if span.1 == reached => span.1 = head.number,
            _ => self.pruned.push((reached + 1, head.number)),
        }
        self.reach(head.number, &head.id)
    }

    pub fn first(&self) -> Option<u64> {
        self.runs.front().map(|run| run.first)
    }

    pub fn pruned_count(&self) -> u64 {
        self.pruned
            .iter()
            .map(|(first, last)| last - first + 1)
            .sum()
    }

    /// The first and last number of the earliest gap. A continued chain may begin anywhere.
    pub fn first_gap(&self, is_continued: bool) -> Option<(u64, u64)> {
        let runs = self.runs.iter().map(|run| (run.first, run.last));
        let mut spans = Vec::from_iter(runs.chain(self.pruned.iter().copied()));
        spans.sort_unstable();
        let mut reached = if is_continued {
            spans.first()?.0 - 1
        } else {
            0
        };
        let open = spans.into_iter().find_map(|(first, last)| {
            let gap = (first - 1 > reached).then(|| (reached + 1, first - 1));
            reached = reached.max(last);
            gap
        });
        self.abandoned.or(open)
    }

    fn reach(&mut self, number: u64, id: &ReceiptId) -> Result<(), Conflict> {
        match &self.end {
            Some((end, known)) if *end == number && known != id => {
                return Err(Conflict::NumberTaken);
            }
            Some((end, _)) if *end >= number => {}
            _ => self.end = Some((number, id.clone())),
        }
        Ok(())
    }

    /// Makes one run of this one and the next.
    fn join(&mut self, at: usize) {
        if let Some(next) = self.runs.remove(at + 1) {
            (self.runs[at].last, self.runs[at].last_id) = (next.last, next.last_id);
        }
    }
}
