//! A plane numbers receipts as they arrive, and one may arrive late, or be lost in a restore.
//! An export follows each chain, to put a late one in its place and to say what it lacks.

use std::collections::{BTreeMap, HashSet};

use crate::cli::admin::context::Admin;
use crate::cli::admin::error::Failure;
use crate::cli::admin::filters::page;
use chio_receipt::{Checkpoint, Claims, Kind, Link};
use chio_types::api::receipts::{NumberedReceipt, PageQuery, ReceiptPage};
use chio_types::keys::PublicKey;

/// Past this many, a late receipt stays where it arrived.
const MAX_BROUGHT_FORWARD: usize = 10_000;
const MAX_NAMED_GAPS: usize = 20;

pub(super) struct ChainOrder {
    kind: Kind,
    /// The export covers the numbers after the first of these, up to the second.
    span: (u64, u64),
    /// How far each chain has been written.
    reached: BTreeMap<PublicKey, u64>,
    brought_forward: HashSet<u64>,
    /// A description of each of the first few gaps.
    pub gaps: Vec<String>,
    pub has_late: bool,
}

impl ChainOrder {
    pub(super) fn new(kind: Kind, span: (u64, u64)) -> Self {
        Self {
            kind,
            span,
            reached: BTreeMap::new(),
            brought_forward: HashSet::new(),
            gaps: Vec::new(),
            has_late: false,
        }
    }

    pub(super) fn begin_after(&mut self, checkpoint: &str) {
        let heads = Checkpoint::read(checkpoint)
            .into_iter()
            .flat_map(|it| it.chains);
        self.reached
            .extend(heads.map(|head| (head.signer, head.number)));
    }

    /// What to write in the place of this row.
    pub(super) async fn arrange(
        &mut self,
        admin: &Admin,
        row: NumberedReceipt,
    ) -> Result<Vec<NumberedReceipt>, Failure> {
        if self.brought_forward.remove(&row.number) {
            return Ok(Vec::new());
        }
        let claims = Claims::read(row.receipt.get());
        let Some((signer, mut link)) =
            claims.and_then(|it| Some((it.kernel_key, it.link()?.clone())))
        else {
            return Ok(vec![row]);
        };
        let start = match self.span.0 {
            0 => 0,
            _ => link.number.saturating_sub(1),
        };
        let reached = *self.reached.entry(signer).or_insert(start);
        self.reached.insert(signer, reached.max(link.number));
        self.has_late |= link.number <= reached;
        let mut rows = vec![row];
        while link.number > reached + 1 {
            let Some((late, its_link)) = self.fetch_late(admin, &link, rows[0].number).await?
            else {
                let which = match (reached + 1, link.number - 1) {
                    (first, last) if first == last => format!("receipt {first}"),
                    (first, last) => format!("receipts {first} to {last}"),
                };
                let gap = format!("the export lacks {which} of the chain of {signer}");
                self.gaps
                    .extend((self.gaps.len() < MAX_NAMED_GAPS).then_some(gap));
                break;
            };
            self.brought_forward.insert(late.number);
            rows.push(late);
            link = its_link;
        }
        rows.reverse();
        Ok(rows)
    }

    /// The receipt before `link`, if the export would meet it after the row `current`.
    async fn fetch_late(
        &self,
        admin: &Admin,
        link: &Link,
        current: u64,
    ) -> Result<Option<(NumberedReceipt, Link)>, Failure> {
        let has_room = self.brought_forward.len() < MAX_BROUGHT_FORWARD;
        let Some(id) = link.previous.as_ref().filter(|_| has_room) else {
            return Ok(None);
        };
        let query = PageQuery {
            id: Some(id.to_string()),
            ..PageQuery::default()
        };
        let ReceiptPage { mut receipts, .. } = admin.fetch(page(self.kind, &query)).await?;
        let is_ahead = |row: &NumberedReceipt| (current + 1..=self.span.1).contains(&row.number);
        let late = receipts.pop().filter(is_ahead);
        let claims = late.as_ref().and_then(|it| Claims::read(it.receipt.get()));
        let its_link = (claims.filter(|it| it.id == *id)).and_then(|it| it.link().cloned());
        Ok(late.zip(its_link.filter(|it| it.number + 1 == link.number)))
    }
}
