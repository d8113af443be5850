//! The entries `start` and `reload` of the operators' chain, which say what has changed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::changes::{self, Change};
use super::edge::Audit;
use super::upkeep::INTERVAL;
use chio_receipt::{ActionOutcome, IsSecret};
use chio_store::{ConfigurationStore, StoreError};
use chio_types::configuration::{Configuration, Settings, Subject};
use chio_types::keys::SecretKey;

/// A start or a reload.
pub struct Loaded<'a> {
    pub operation: &'a str,
    /// What is in force afterwards.
    pub configuration: Configuration,
    /// What could not be applied.
    pub faults: &'a [String],
    pub ended_sessions: usize,
    pub is_secret: IsSecret,
}

#[derive(Serialize)]
struct Parameters {
    changes: Vec<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ended_sessions: Option<usize>,
    /// Only if the changes need several entries.
    #[serde(flatten)]
    place: Option<Place>,
}

#[derive(Serialize)]
struct Place {
    part: usize,
    parts: usize,
}

/// The configuration that the latest entry left. Each hidden value is a hash under `seed`.
#[derive(Serialize, Deserialize)]
struct Recorded {
    seed: String,
    settings: Vec<((Subject, String), Settings)>,
}

pub struct History {
    audit: Audit,
    store: ConfigurationStore,
    key: SecretKey,
    latest: Mutex<Latest>,
}

struct Latest {
    configuration: Configuration,
    is_stored: bool,
}

impl History {
    /// `None` if the edge keeps no operators' chain.
    pub async fn open(audit: &Audit) -> Result<Option<Arc<Self>>, StoreError> {
        let Ok(archive) = audit.upkeep.archive() else {
            return Ok(None);
        };
        let store = archive.policies();
        let recorded: Option<Recorded> = store.recorded().await?;
        let key = recorded.as_ref().and_then(|it| it.seed.parse().ok());
        Ok(Some(Arc::new(Self {
            audit: audit.clone(),
            store,
            key: key.unwrap_or_else(SecretKey::generate),
            latest: Mutex::new(Latest {
                configuration: recorded.into_iter().flat_map(|it| it.settings).collect(),
                is_stored: true,
            }),
        })))
    }

    /// What the store cannot take now is tried again.
    pub async fn record(self: &Arc<Self>, mut loaded: Loaded<'_>) {
        let key = self.key.hash_key();
        for value in (loaded.configuration.values_mut()).flat_map(|it| it.hidden.values_mut()) {
            *value = key.hash(value);
        }
        let faults = loaded.faults.join("; ");
        let outcome = match loaded.faults {
            [] => ActionOutcome::Done,
            _ => ActionOutcome::Failed(&faults),
        };
        let mut latest = self.latest.lock().await;
        let all = changes::between(&latest.configuration, &loaded.configuration);
        let parts = all.len();
        for (part, changes) in (1..).zip(all) {
            let parameters = serde_json::json!(Parameters {
                changes,
                ended_sessions: Some(loaded.ended_sessions).filter(|it| *it > 0 && part == 1),
                place: (parts > 1).then_some(Place { part, parts }),
            });
            (self.audit)
                .record_as_edge(loaded.operation, parameters, &loaded.is_secret, outcome)
                .await;
        }
        let is_retrying = !latest.is_stored;
        latest.is_stored &= latest.configuration == loaded.configuration;
        latest.configuration = loaded.configuration;
        if !self.store(&mut latest).await && !is_retrying {
            let history = self.clone();
            tokio::spawn(async move {
                while !history.store(&mut *history.latest.lock().await).await {
                    tokio::time::sleep(INTERVAL).await;
                }
            });
        }
    }

    /// The entries go first, so that a crash can repeat a change but never lose it.
    async fn store(&self, latest: &mut Latest) -> bool {
        if !latest.is_stored && self.audit.local.iter().all(|it| it.unconfirmed() == 0) {
            let recorded = serde_json::json!(Recorded {
                seed: self.key.expose_seed(),
                settings: Vec::from_iter(latest.configuration.clone()),
            });
            latest.is_stored = self.store.set_recorded(recorded.to_string()).await.is_ok();
        }
        latest.is_stored
    }
}
