//! Choosing between a plane's core routes and those under `/ext`.
//!
//! Another implementation's plane has no `/ext`, and then nobody is blocked. Once a plane has
//! offered it, a 404 is a fault, such as a broken proxy, and calls are denied.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;

use super::client::{Client, Request, Start};
use super::witness::{KnownPlane, Witness};
use crate::backend::Charged;
use crate::error::{PlaneError, TrustError};
use chio_store::{SessionRecords, StoreError};
use chio_types::api::plane::{
    self, Charges, ChargesReply, HeldCharge, Holder, Increment, Standing, StandingQuery, Standings,
};
use chio_types::api::query::CapabilityQuery;
use chio_types::ids::CapabilityId;

pub(super) struct Link {
    pub client: Arc<Client>,
    pub witness: Witness,
}

impl Link {
    pub(super) async fn open(
        client: Client,
        file: Option<SessionRecords>,
    ) -> Result<Self, StoreError> {
        let client = Arc::new(client);
        let witness = Witness::open(client.clone(), file).await?;
        Ok(Self { client, witness })
    }

    pub(super) fn has_offered_ext(&self) -> bool {
        self.witness.knows_a_plane()
    }

    /// Sends a request to a route under `/ext`. The first success marks the plane as offering them.
    pub(super) async fn ext<T: DeserializeOwned>(
        &self,
        start: Start,
        request: Request,
    ) -> Result<T, TrustError> {
        match self.client.send(start, request).await {
            Err(TrustError::Plane(error)) if error.is_not_offered() && !self.has_offered_ext() => {
                Err(TrustError::NotOffered)
            }
            Ok(answer) if !self.has_offered_ext() => self.witness.visit().await.map(|()| answer),
            answer => answer,
        }
    }

    /// Sends a request for several items. `None` means that they must go to the core routes one by
    /// one: the plane has no `/ext` or no store for them, or it rejects the batch.
    pub(super) async fn batch<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Option<Result<T, TrustError>> {
        if !self.has_offered_ext() {
            return None;
        }
        match self.client.send(Start::LastGood, request).await {
            Err(TrustError::Plane(it)) if it.lacks_store() || it.is_about_the_request() => None,
            answer => Some(answer),
        }
    }

    pub(super) async fn standings(&self, items: Vec<Holder>) -> Vec<Result<Standing, TrustError>> {
        let Some(KnownPlane { edge, stamp: known }) = self.witness.known() else {
            let standing = async |item: Holder| {
                let revoked = self.is_revoked(item.capability_id).await?;
                Ok(Standing {
                    blocked: false,
                    revoked,
                })
            };
            return join_all(items.into_iter().map(standing)).await;
        };
        let count = items.len();
        let answers = async {
            let request = Request::post(plane::STANDING, &StandingQuery { edge, items });
            let standings = self.client.send(Start::LastGood, request).await?;
            self.heed(known, standings, count).await
        };
        for_each(answers.await, count)
    }

    /// Notices from the answers' stamp if the plane's store has gone back in time.
    async fn heed(
        &self,
        known: Option<plane::Stamp>,
        Standings { answers, stamp }: Standings,
        count: usize,
    ) -> Result<Vec<Standing>, TrustError> {
        if known.is_none_or(|known| known.era != stamp.era || known.sightings > stamp.sightings) {
            self.witness.visit().await?;
        } else if answers.iter().any(|it| it.is_cut_off()) {
            // A visit makes sure that a restore cannot lift this refusal unnoticed.
            drop(self.witness.visit().await);
        }
        one_each(answers, count)
    }

    /// At a plane with `/ext`, it checks each call's standing too.
    pub(super) async fn charge_all(
        &self,
        items: Vec<HeldCharge>,
    ) -> Vec<Result<Charged, TrustError>> {
        let (count, mut standings) = (items.len(), vec![Ok(Standing::default()); items.len()]);
        if let Some(KnownPlane { edge, stamp }) = self.witness.known() {
            let (edge, items) = (Some(edge), items.clone());
            let charges = Charges { edge, items };
            if let Some(reply) = (self.batch(Request::post(plane::CHARGES, &charges).once())).await
            {
                let charged = async {
                    let ChargesReply { answers, standings } = reply?;
                    let standings = standings.ok_or(PlaneError::missing_key("standings"))?;
                    let standings = self.heed(stamp, standings, count).await?;
                    let pairs = standings.into_iter().zip(one_each(answers, count)?);
                    let charged = pairs.map(|(standing, is_charged)| match standing.is_cut_off() {
                        true => Charged::CutOff(standing),
                        false => Charged::if_within_budget(is_charged),
                    });
                    Ok(charged.collect())
                };
                return for_each(charged.await, count);
            }
            let holders = charges.items.iter().map(HeldCharge::holder);
            standings = self.standings(holders.collect()).await;
        }
        let alone = async |(item, standing): (HeldCharge, Result<Standing, _>)| match standing? {
            standing if standing.is_cut_off() => Ok(Charged::CutOff(standing)),
            _ => (self.charge(&item.charge).await).map(Charged::if_within_budget),
        };
        join_all(items.into_iter().zip(standings).map(alone)).await
    }

    pub(super) async fn is_revoked(&self, capability: CapabilityId) -> Result<bool, TrustError> {
        let query = CapabilityQuery {
            capability_id: Some(capability),
            limit: 1.into(),
        };
        let request = Request::get(plane::REVOCATIONS).query(&query);
        let list: plane::RevocationList = self.client.send(Start::LastGood, request).await?;
        let missing = || PlaneError::missing_key("revoked").into();
        list.revoked.ok_or_else(missing)
    }

    async fn charge(&self, charge: &Increment) -> Result<bool, TrustError> {
        let request = Request::post(plane::INCREMENT, charge).once();
        match self.client.send(Start::LastGood, request).await {
            Ok(plane::Charged { allowed, .. }) => Ok(allowed),
            // A plane without budgets can still serve a grant that has no limit.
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

pub(super) fn one_each<T>(answers: Vec<T>, count: usize) -> Result<Vec<T>, TrustError> {
    match answers.len() == count {
        true => Ok(answers),
        false => Err(PlaneError::missing_key("answers").into()),
    }
}

/// Gives each item its answer, or the error of the whole batch.
fn for_each<T: Clone>(
    answers: Result<Vec<T>, TrustError>,
    count: usize,
) -> Vec<Result<T, TrustError>> {
    match answers {
        Ok(answers) => answers.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error); count],
    }
}
