//! The receipts at a plane: sending, listing and pruning them.

use serde_json::value::RawValue;

use super::backend::Remote;
use super::client::{Object, Request, Start};
use super::link::one_each;
use crate::error::{PlaneError, TrustError};
use chio_receipt::Kind;
use chio_types::api::plane;
use chio_types::api::query::ReceiptQuery;
use chio_types::api::receipts::{PageQuery, Prune, Pruned, ReceiptPage};
use chio_types::api::status::Activity;

impl Remote {
    /// Sends receipts in one request. Returns false if they must be sent one by one.
    pub(crate) async fn send_receipts(&self, receipts: &[&str]) -> Result<bool, TrustError> {
        let batch = format!(r#"{{"items":[{}]}}"#, receipts.join(","));
        let request = Request::post_text(plane::RECEIPTS, batch);
        match self.link.batch::<plane::BatchReply>(request).await {
            Some(reply) => one_each(reply?.answers, receipts.len()).map(|_| true),
            None => Ok(false),
        }
    }

    pub(crate) async fn send_receipt(&self, kind: Kind, receipt: &str) -> Result<(), TrustError> {
        let request = Request::post_text(plane::accept_path(kind), receipt.to_owned());
        self.for_client::<Object>(request).await.map(drop)
    }

    /// Returns the plane's list byte for byte, so that no receipt changes.
    pub(crate) async fn receipts<Query: ReceiptQuery>(
        &self,
        query: &Query,
    ) -> Result<Box<RawValue>, TrustError> {
        let request = Request::get(plane::accept_path(Query::KIND)).query(query);
        let request = request.query(&[("limit", query.limit())]);
        let list: Box<RawValue> = self.for_admin(request).await?;
        let keys: Object = serde_json::from_str(list.get()).map_err(PlaneError::from)?;
        let required = [
            "configured",
            "backend",
            "kind",
            "count",
            "filters",
            "receipts",
        ];
        match required.into_iter().find(|key| !keys.contains_key(*key)) {
            Some(key) => Err(PlaneError::missing_key(key).into()),
            None => Ok(list),
        }
    }

    pub(crate) async fn receipt_page(
        &self,
        kind: Kind,
        query: &PageQuery,
    ) -> Result<ReceiptPage, TrustError> {
        let request = Request::get(plane::page_path(kind)).query(query);
        self.link.ext(Start::First, request).await
    }

    pub(crate) async fn activity(&self) -> Result<Activity, TrustError> {
        let request = Request::get(plane::ACTIVITY);
        self.link.ext(Start::LastGood, request).await
    }

    pub(crate) async fn prune(&self, prune: Prune) -> Result<Pruned, TrustError> {
        let request = Request::post(plane::PRUNE, &prune);
        self.link.ext(Start::First, request).await
    }
}
