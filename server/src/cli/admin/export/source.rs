//! What a feed asks of an edge or a plane: which chains it has, and their next pages.

use super::once::PAGE_SIZE;
use crate::cli::admin::client::get;
use crate::cli::admin::context::Admin;
use crate::cli::admin::error::Failure;
use crate::cli::admin::filters::page;
use crate::cli::terminal::printable;
use chio_export::{Anchor, Place};
use chio_receipt::{Checkpoint, Kind};
use chio_types::api::receipts::{Chains, NumberedReceipt, Order, PageQuery, ReceiptPage};

pub(super) struct Source<'a> {
    pub admin: &'a Admin,
    /// `None` if every receipt is wanted.
    pub filters: Option<PageQuery>,
}

pub(super) struct Survey {
    /// The last number of each kind, or `None` for a kind that is kept elsewhere.
    pub ends: Vec<Option<u64>>,
    /// The URL of the plane, if that has the later receipts of one of the kinds.
    pub plane: Option<String>,
}

pub(super) struct Batch {
    pub page: ReceiptPage,
    /// The last receipt that the filters have looked at, if they left it out.
    pub scanned: Option<Anchor>,
    pub has_more: bool,
}

impl Source<'_> {
    pub(super) async fn survey(&self, kinds: &[Kind]) -> Result<Survey, Failure> {
        let mut chains: Chains = self.admin.fetch(get(&["ext", "chains"])).await?;
        let mut earlier = chains.before_the_fleet.take().unwrap_or_default();
        let mut survey = Survey {
            ends: Vec::new(),
            plane: None,
        };
        for &kind in kinds {
            let end = |chains: &mut Chains| chains.head(kind).as_ref().map(|head| head.number);
            survey.ends.push(match &chains.control_url {
                Some(url) if !chains.kept_here.contains(&kind) => {
                    survey.plane = Some(printable(url));
                    end(&mut earlier)
                }
                _ if kind == Kind::Operator && self.admin.client.is_at_plane() => None,
                _ => Some(end(&mut chains).unwrap_or(0)),
            });
        }
        Ok(survey)
    }

    /// The receipts that follow `place`, up to the number `last`.
    pub(super) async fn next(&self, place: &Place, last: Option<u64>) -> Result<Batch, Failure> {
        let mut query = PageQuery {
            after: place.after,
            before: last.map(|last| last.saturating_add(1)),
            order: Order::Oldest,
            limit: PAGE_SIZE.into(),
            ..self.filters.clone().unwrap_or_default()
        };
        // Note how far the filters will have looked, or each poll would scan the same receipts again.
        let mut scanned = None;
        if self.filters.is_some() {
            let newest = self
                .one(place.kind, Order::Newest, place.after, query.before)
                .await?;
            scanned = newest.receipts.first().and_then(Anchor::of);
            let end = scanned.as_ref().map_or(place.after, |it| it.number);
            query.before = Some(end.saturating_add(1));
        }
        let page = self.page(place.kind, query).await?;
        let numbers = page
            .checkpoint
            .iter()
            .chain(&page.receipts)
            .map(|row| row.number);
        let numbers = [place.after].into_iter().chain(numbers);
        if !numbers.is_sorted_by(|one, next| one < next) {
            return Err(Failure::Junk("its receipts are out of order".to_owned()));
        }
        let has_more = page.next.is_some()
            || page.receipts.len() as u64 >= PAGE_SIZE
            || page.checkpoint.is_some();
        Ok(Batch {
            scanned: scanned.filter(|_| !has_more),
            page,
            has_more,
        })
    }

    /// Fails unless the store has the last receipt that was exported, or has pruned it.
    pub(super) async fn confirm(&self, place: &Place) -> Result<(), Failure> {
        let Some(anchor) = &place.anchor else {
            return Ok(());
        };
        let before = anchor.number.saturating_sub(1);
        let page = self.one(place.kind, Order::Oldest, before, None).await?;
        let is_known = match &page.checkpoint {
            Some(checkpoint) => was_pruned(anchor, checkpoint),
            None => page.receipts.first().and_then(Anchor::of).as_ref() == Some(anchor),
        };
        is_known.then_some(()).ok_or(place_is_lost(place))
    }

    async fn one(
        &self,
        kind: Kind,
        order: Order,
        after: u64,
        before: Option<u64>,
    ) -> Result<ReceiptPage, Failure> {
        let limit = 1_u64.into();
        self.page(
            kind,
            PageQuery {
                after,
                before,
                order,
                limit,
                ..PageQuery::default()
            },
        )
        .await
    }

    /// Asks for the edge's own store, whose numbers stay the same if the edge joins a fleet.
    async fn page(&self, kind: Kind, query: PageQuery) -> Result<ReceiptPage, Failure> {
        self.admin
            .fetch(page(
                kind,
                &PageQuery {
                    local: true,
                    ..query
                },
            ))
            .await
    }
}

pub(super) fn place_is_lost(place: &Place) -> Failure {
    Failure::OtherHistory {
        kind: place.kind.name(),
        number: place.after,
    }
}

fn was_pruned(anchor: &Anchor, checkpoint: &NumberedReceipt) -> bool {
    let Some(number) = anchor.in_chain else {
        return true;
    };
    let heads = Checkpoint::read(checkpoint.receipt.get())
        .into_iter()
        .flat_map(|it| it.chains);
    let mut heads = heads.filter(|head| head.signer == anchor.signer);
    heads.any(|head| head.number > number || head.id == anchor.id)
}
