//! The newest receipts that fit a query. A search can take many requests to fill a page.

use std::pin::pin;

use futures_util::future::maybe_done;

use super::context::Admin;
use super::error::Failure;
use super::filters::page;
use chio_receipt::Kind;
use chio_types::api::receipts::{NumberedReceipt, Order, PageQuery, ReceiptPage};

type Found = Result<Vec<NumberedReceipt>, Failure>;

pub(super) async fn newest(
    admin: &Admin,
    kind: Kind,
    mut query: PageQuery,
) -> Result<ReceiptPage, Failure> {
    let mut receipts = Vec::new();
    if let Some(next) = step(admin, kind, &mut query, &mut receipts).await? {
        let room = query.limit.get() - receipts.len() as u64;
        query.limit = room.into();
        receipts.extend(in_halves(admin, kind, query, next).await?);
    }
    Ok(ReceiptPage {
        receipts,
        ..ReceiptPage::default()
    })
}

/// A request keeps one of the server's cores busy, so two search at once among the numbers below `end`.
async fn in_halves(admin: &Admin, kind: Kind, query: PageQuery, end: u64) -> Found {
    let first = PageQuery {
        order: Order::Oldest,
        limit: 1_u64.into(),
        since: query.since,
        ..PageQuery::default()
    };
    let first: ReceiptPage = admin.fetch(page(kind, &first)).await?;
    let start = first.receipts.first().map_or(0, |it| it.number.min(end));
    let (middle, limit) = (start.midpoint(end), query.limit.get() as usize);
    let (mut newer, mut older) = (query.clone(), query);
    newer.after = middle.saturating_sub(1);
    older.go_past(middle);

    let mut older = pin!(maybe_done(in_steps(admin, kind, older)));
    let mut newer = pin!(in_steps(admin, kind, newer));
    let mut found = tokio::select! {
        found = &mut newer => found?,
        () = &mut older => newer.await?,
    };
    if found.len() < limit {
        older.as_mut().await;
        found.extend(older.take_output().transpose()?.unwrap_or_default());
        found.truncate(limit);
    }
    Ok(found)
}

async fn in_steps(admin: &Admin, kind: Kind, mut query: PageQuery) -> Found {
    let mut found = Vec::new();
    while step(admin, kind, &mut query, &mut found).await?.is_some() {}
    Ok(found)
}

/// Adds what one request finds. If there is room and more to search, it moves `query` on, and returns its new end.
async fn step(
    admin: &Admin,
    kind: Kind,
    query: &mut PageQuery,
    found: &mut Vec<NumberedReceipt>,
) -> Result<Option<u64>, Failure> {
    let ReceiptPage { receipts, next, .. } = admin.fetch(page(kind, query)).await?;
    let limit = query.limit.get() as usize;
    found.extend(receipts);
    found.truncate(limit);
    let advances = |next: &u64| query.before.is_none_or(|before| *next < before);
    let next = next.filter(|next| found.len() < limit && advances(next));
    Ok(next.inspect(|next| query.go_past(*next)))
}
