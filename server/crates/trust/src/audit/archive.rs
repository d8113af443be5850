//! The receipts that a store holds, on an edge or at a plane: listing, searching and pruning them.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::backend::Rows;
use crate::error::TrustError;
use chio_receipt::{Kind, canonical};
use chio_store::{ReceiptStore, Selection, StoreError};
use chio_types::api::query::ReceiptQuery;
use chio_types::api::receipts::{Chains, NumberedReceipt, Order, PageQuery, ReceiptPage};
use chio_types::clock::UnixSeconds;
use chio_types::jsonrpc::Object;
use chio_types::keys::SecretKey;

/// The most that one request searches. Its reply says where the next request should continue.
const MAX_SEARCHED_BYTES: usize = 16 << 20;
const SEARCH_STEP: u64 = 200;

pub struct Archive {
    pub store: ReceiptStore,
    /// Signs checkpoints.
    key: SecretKey,
}

impl Archive {
    pub(super) fn new(store: ReceiptStore, key: SecretKey) -> Self {
        Self { store, key }
    }

    pub async fn list<Query: ReceiptQuery>(
        &self,
        query: &Query,
    ) -> Result<Rows<Box<RawValue>>, TrustError> {
        let selection = Selection {
            facets: query.filters(),
            limit: query.limit(),
            ..Selection::default()
        };
        let rows = self.store.select(Query::KIND, &selection).await?;
        let receipts = rows.into_iter().map(|row| row.receipt).collect();
        Ok(Rows::new(&self.store.database, receipts))
    }

    pub async fn page(&self, kind: Kind, query: &PageQuery) -> Result<ReceiptPage, TrustError> {
        let (mut rows, next) = match &query.id {
            Some(id) => (self.store.find(kind, id).await?, None),
            _ if query.trial || query.search.is_some() => self.search(kind, query.clone()).await?,
            _ => (self.select(kind, query, query.limit.get()).await?, None),
        };
        let mut checkpoint = None;
        // Read the checkpoint after the rows, so that it covers any that a prune removed meanwhile.
        if query.order == Order::Oldest
            && let marks = self.store.marks(kind).await?
            && marks.pruned > query.after
        {
            rows.retain(|row| row.number > marks.pruned);
            let (number, receipt) = (marks.pruned, RawValue::from_string(marks.checkpoint).ok());
            checkpoint = receipt.map(|receipt| NumberedReceipt { number, receipt });
        }
        Ok(ReceiptPage {
            checkpoint,
            next,
            receipts: rows,
        })
    }

    /// For a plane: the end of each table, and of each edge's chain in it.
    pub async fn chains(&self) -> Result<Chains, TrustError> {
        let mut chains = Chains {
            signer: Some(self.key.public()),
            ..Chains::default()
        };
        for kind in Kind::ALL {
            let end = self.store.end(kind).await?;
            *chains.head(kind) = Some(end).filter(|end| end.number > 0);
        }
        Ok(chains)
    }

    /// Removes up to `most` receipts of each kind, and returns how many in all.
    pub(super) async fn prune_step(
        &self,
        before: UnixSeconds,
        most: u64,
    ) -> Result<u64, StoreError> {
        let mut pruned = 0;
        for kind in Kind::ALL {
            pruned += self.store.prune_step(kind, before, most, &self.key).await?;
        }
        Ok(pruned)
    }

    async fn select(
        &self,
        kind: Kind,
        query: &PageQuery,
        limit: u64,
    ) -> Result<Vec<NumberedReceipt>, StoreError> {
        let selection = Selection {
            facets: query.filters(),
            after: query.after,
            before: query.before,
            since: query.since,
            until: query.until,
            order: query.order,
            limit,
        };
        self.store.select(kind, &selection).await
    }

    async fn search(
        &self,
        kind: Kind,
        mut query: PageQuery,
    ) -> Result<(Vec<NumberedReceipt>, Option<u64>), StoreError> {
        // Escape the text as a receipt would.
        let quoted = canonical(&query.search.as_deref().unwrap_or_default().into());
        let (text, mut found, mut searched) = (&quoted[1..quoted.len() - 1], Vec::new(), 0);
        loop {
            let rows = self.select(kind, &query, SEARCH_STEP).await?;
            let Some(last) = rows.last().map(|row| row.number) else {
                return Ok((found, None));
            };
            for row in rows {
                searched += row.receipt.get().len();
                if (!query.trial || has_a_trial(&row.receipt)) && arguments_hold(&row.receipt, text)
                {
                    found.push(row);
                }
            }
            if found.len() as u64 >= query.limit.get() {
                found.truncate(query.limit.get() as usize);
                return Ok((found, None));
            }
            if searched >= MAX_SEARCHED_BYTES {
                return Ok((found, Some(last)));
            }
            query.go_past(last);
        }
    }
}

fn arguments_hold(receipt: &RawValue, text: &str) -> bool {
    #[derive(Deserialize)]
    struct Receipt<'a> {
        #[serde(borrow)]
        action: Action<'a>,
    }
    #[derive(Deserialize)]
    struct Action<'a> {
        #[serde(borrow)]
        parameters: &'a RawValue,
    }
    receipt.get().contains(text)
        && serde_json::from_str(receipt.get())
            .is_ok_and(|Receipt { action }| action.parameters.get().contains(text))
}

fn has_a_trial(receipt: &RawValue) -> bool {
    let metadata = || Object::from_json(receipt)?.object("metadata");
    receipt.get().contains(r#""trial":"#) && metadata().is_some_and(|it| it.has("trial"))
}
