//! The text behind each `policy_hash`: in the edge's receipt file, and at its plane for the fleet.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::edge::Audit;
use super::upkeep::INTERVAL;
use crate::error::TrustError;
use crate::remote::Remote;
use chio_store::{ConfigurationStore, Database, Role, StoreError};
use chio_types::api::policies::{HashPrefix, NoPolicy, PolicyText};

/// How long a stalled store or plane may hold up a new policy.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct PolicyTexts {
    store: ConfigurationStore,
    plane: Option<Remote>,
    /// By hash: the texts that the store has not taken yet.
    unstored: Mutex<BTreeMap<String, PolicyText>>,
    failure: Mutex<Option<String>>,
    /// Whether the plane may lack a text.
    has_unsent: AtomicBool,
    sending: tokio::sync::Mutex<()>,
}

impl PolicyTexts {
    pub fn open(audit: &Audit) -> Result<Arc<Self>, StoreError> {
        let texts = Arc::new(Self {
            store: match audit.upkeep.archive() {
                Ok(archive) => archive.policies(),
                Err(_) => ConfigurationStore(Database::in_memory(Role::Receipts)?),
            },
            plane: audit.plane.clone(),
            unstored: Mutex::default(),
            failure: Mutex::default(),
            has_unsent: false.into(),
            sending: tokio::sync::Mutex::default(),
        });
        tokio::spawn(retry_forever(Arc::downgrade(&texts)));
        Ok(texts)
    }

    /// Call this before the policies judge a call. It does not wait for a plane.
    pub async fn keep(self: &Arc<Self>, texts: BTreeMap<String, PolicyText>) {
        self.unstored.lock().extend(texts);
        self.store_waiting().await;
        if let Some(failure) = self.failure() {
            tracing::error!("{failure}");
        }
    }

    /// Gives the plane a moment to take the texts. Those that it does not take are sent later.
    pub async fn share(self: &Arc<Self>) {
        let texts = self.clone();
        let sending = tokio::spawn(async move { texts.send_waiting().await });
        let _ = timeout(PATIENCE, sending).await;
    }

    /// Why the text of some policy is not stored.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    pub async fn find(
        &self,
        prefix: &HashPrefix,
    ) -> Result<Result<PolicyText, NoPolicy>, TrustError> {
        if let Some(text) = self.unstored.lock().get(prefix.as_str()) {
            return Ok(Ok(text.clone()));
        }
        let here = self.store.policy(prefix).await?;
        let is_certain = prefix.is_whole() && here.is_ok();
        let Some(plane) = self.plane.as_ref().filter(|_| !is_certain) else {
            return Ok(here);
        };
        Ok(match (here, plane.policy(prefix).await) {
            (Err(NoPolicy::Unknown), there) => there?,
            (Ok(here), Ok(Ok(there))) if here.hash() != there.hash() => Err(NoPolicy::Ambiguous),
            (_, Ok(Err(NoPolicy::Ambiguous))) => Err(NoPolicy::Ambiguous),
            (here, _) => here,
        })
    }

    async fn store_waiting(self: &Arc<Self>) {
        let (hashes, texts): (Vec<_>, Vec<_>) = self.unstored.lock().clone().into_iter().unzip();
        if texts.is_empty() {
            return;
        }
        let cause = match timeout(PATIENCE, self.store.keep_policies(&texts)).await {
            Ok(stored) => stored.err().map(|error| error.to_string()),
            Err(_) => Some("the store does not answer".to_owned()),
        };
        if cause.is_none() {
            self.unstored
                .lock()
                .retain(|hash, _| !hashes.contains(hash));
            self.has_unsent.store(true, SeqCst);
            let texts = self.clone();
            tokio::spawn(async move { texts.send_waiting().await });
        }
        *self.failure.lock() =
            cause.map(|it| format!("the text of a policy is not stored yet: {it}"));
    }

    async fn send_waiting(&self) {
        let Some(plane) = self.plane.as_ref().filter(|it| it.has_offered_ext()) else {
            return;
        };
        let _sending = self.sending.lock().await;
        if self.has_unsent.swap(false, SeqCst) && self.send_each(plane).await.is_err() {
            self.has_unsent.store(true, SeqCst);
        }
    }

    async fn send_each(&self, plane: &Remote) -> Result<(), TrustError> {
        while let Some(text) = self.store.next_unsent_policy().await? {
            if !plane.keep_policy(&text).await? {
                tracing::warn!(
                    "the control plane keeps no policy texts, so only this edge can show its own"
                );
                break;
            }
            self.store.mark_sent(&text).await?;
        }
        Ok(())
    }
}

async fn retry_forever(texts: Weak<PolicyTexts>) {
    loop {
        sleep(INTERVAL).await;
        let Some(texts) = texts.upgrade() else { return };
        texts.store_waiting().await;
        texts.send_waiting().await;
    }
}
