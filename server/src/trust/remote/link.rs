//! The routes of a plane beyond its core, and what their absence means.
//!
//! Another implementation's plane has no `/ext`, and then nobody is blocked. Once a plane has
//! offered it, a 404 is a fault, such as a broken proxy, and denies.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::client::{Client, Request, Start};
use super::lacks;
use crate::api::plane::{self, Answers, Batch, Charged, Increment};
use crate::api::query::CapabilityQuery;
use crate::store::{Durability, Sqlite, StoreError};
use crate::trust::TrustError;
use crate::types::ids::CapabilityId;

pub(crate) struct Link {
    pub client: Client,
    has_offered_ext: AtomicBool,
    /// Remembers that across restarts.
    file: Option<Sqlite>,
}

fn setting_name(url: &str) -> String {
    format!("offers /ext: {url}")
}

impl Link {
    pub(crate) async fn open(client: Client, file: Option<Sqlite>) -> Result<Self, StoreError> {
        let mut offered = false;
        if let Some(file) = &file {
            for url in client.urls() {
                offered |= file.setting(&setting_name(url)).await?.is_some();
            }
        }
        Ok(Self {
            client,
            has_offered_ext: offered.into(),
            file,
        })
    }

    pub(crate) fn has_offered_ext(&self) -> bool {
        self.has_offered_ext.load(Relaxed)
    }

    pub(crate) async fn ext<T: DeserializeOwned>(
        &self,
        start: Start,
        request: Request,
    ) -> Result<T, TrustError> {
        match self.client.send(start, request).await {
            Err(TrustError::Plane(error)) if error.is_not_offered() && !self.has_offered_ext() => {
                Err(TrustError::NotOffered)
            }
            Ok(answer) if !self.has_offered_ext() => {
                if let Some(file) = &self.file {
                    for url in self.client.urls() {
                        file.set_setting(&setting_name(url), Some(""), Durability::Synced)
                            .await?;
                    }
                }
                self.has_offered_ext.store(true, Relaxed);
                Ok(answer)
            }
            answer => answer,
        }
    }

    /// `None` if the items must go one by one: to the core routes, which are just as strict.
    pub(crate) async fn batch<T: Serialize>(
        &self,
        request: impl FnOnce(&Batch<&T>) -> Request,
        items: &[T],
    ) -> Option<Result<Vec<bool>, TrustError>> {
        if !self.has_offered_ext() {
            return None;
        }
        let request = request(&Batch {
            items: items.iter().collect(),
        });
        match self.client.send(Start::LastGood, request).await {
            Err(TrustError::Plane(error))
                if error.is_not_offered() || error.is_about_the_request() =>
            {
                None
            }
            Ok(Answers { answers }) if answers.len() == items.len() => Some(Ok(answers)),
            Ok(_) => Some(Err(lacks("answers"))),
            Err(error) => Some(Err(error)),
        }
    }

    pub(crate) async fn are_revoked(
        &self,
        ids: Vec<CapabilityId>,
    ) -> Vec<Result<bool, TrustError>> {
        if ids.len() > 1
            && let Some(answers) = self
                .batch(|batch| Request::post(plane::ARE_REVOKED, batch), &ids)
                .await
        {
            return for_each(answers, ids.len());
        }
        join_all(ids.into_iter().map(|id| self.is_revoked(id))).await
    }

    pub(crate) async fn charge_all(
        &self,
        charges: Vec<Increment>,
    ) -> Vec<Result<bool, TrustError>> {
        if charges.len() > 1
            && let Some(answers) = self
                .batch(
                    |batch| Request::post(plane::CHARGES, batch).once(),
                    &charges,
                )
                .await
        {
            return for_each(answers, charges.len());
        }
        join_all(charges.iter().map(|charge| self.charge(charge))).await
    }

    async fn is_revoked(&self, capability: CapabilityId) -> Result<bool, TrustError> {
        let query = CapabilityQuery {
            capability_id: Some(capability),
            limit: 1.into(),
        };
        let request = Request::get(plane::REVOCATIONS).query(&query);
        let list: plane::RevocationList = self.client.send(Start::LastGood, request).await?;
        list.revoked.ok_or_else(|| lacks("revoked"))
    }

    async fn charge(&self, charge: &Increment) -> Result<bool, TrustError> {
        match self
            .client
            .send(
                Start::LastGood,
                Request::post(plane::INCREMENT, charge).once(),
            )
            .await
        {
            Ok(Charged { allowed, .. }) => Ok(allowed),
            // A plane that counts nothing can still serve a grant that has no limit.
            Err(TrustError::Plane(error))
                if charge.max_invocations.is_none()
                    && (error.lacks_store()
                        || error.is_not_offered() && !self.has_offered_ext()) =>
            {
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }
}

fn for_each(answers: Result<Vec<bool>, TrustError>, count: usize) -> Vec<Result<bool, TrustError>> {
    match answers {
        Ok(answers) => answers.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error); count],
    }
}
