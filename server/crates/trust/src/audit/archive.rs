//! The receipts that a store holds, on an edge or at a plane: listing, searching and pruning them.

use serde_json::value::RawValue;

use super::scan::Scan;
use crate::backend::Rows;
use crate::error::TrustError;
use chio_receipt::Kind;
use chio_store::{ActivityCounter, ConfigurationStore, ReceiptStore, Selection, StoreError};
use chio_types::api::query::ReceiptQuery;
use chio_types::api::receipts::{Chains, NumberedReceipt, Order, PageQuery, ReceiptPage};
use chio_types::api::status::Activity;
use chio_types::clock::UnixSeconds;
use chio_types::keys::SecretKey;

/// The most that one request searches. Its reply says where the next request should continue.
const MAX_SEARCHED_BYTES: usize = 16 << 20;
const SEARCH_STEP: u64 = 200;

pub struct Archive {
    pub store: ReceiptStore,
    /// Signs checkpoints.
    key: SecretKey,
    activity: tokio::sync::Mutex<ActivityCounter>,
}

impl Archive {
    pub(super) fn new(store: ReceiptStore, key: SecretKey) -> Self {
        Self {
            store,
            key,
            activity: Default::default(),
        }
    }

    pub async fn activity(&self) -> Result<Activity, StoreError> {
        let mut counter = self.activity.lock().await;
        counter.count(&self.store, UnixSeconds::now()).await
    }

    /// The policies that the receipts name are kept beside them.
    pub fn policies(&self) -> ConfigurationStore {
        ConfigurationStore(self.store.database.clone())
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
        let mut indexed = query.clone();
        let (mut rows, next) = match (&query.id, Scan::take_from(&mut indexed, kind)) {
            (Some(id), _) => (self.store.find(kind, id).await?, None),
            (None, Some(scan)) => self.search(kind, indexed, &scan).await?,
            (None, None) => {
                let selection = selection(query, query.limit.get());
                (self.store.select(kind, &selection).await?, None)
            }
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

    async fn search(
        &self,
        kind: Kind,
        mut query: PageQuery,
        scan: &Scan,
    ) -> Result<(Vec<NumberedReceipt>, Option<u64>), StoreError> {
        let (mut found, mut searched) = (Vec::new(), 0);
        loop {
            let step = selection(&query, SEARCH_STEP);
            let rows = self.store.select_texts(kind, &step).await?;
            let Some(&(last, _)) = rows.last() else {
                return Ok((found, None));
            };
            for (number, text) in rows {
                searched += text.len();
                if scan.accepts(&text) {
                    found.push(self.store.parse((number, text))?);
                }
                if found.len() as u64 >= query.limit.get() {
                    return Ok((found, None));
                }
            }
            if searched >= MAX_SEARCHED_BYTES {
                return Ok((found, Some(last)));
            }
            query.go_past(last);
        }
    }
}

fn selection(query: &PageQuery, limit: u64) -> Selection {
    Selection {
        facets: query.filters(),
        after: query.after,
        before: query.before,
        since: query.since,
        until: query.until,
        order: query.order,
        limit,
    }
}
