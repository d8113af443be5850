//! The entries `start` and `reload` of the operators' chain, which say what has changed, and
//! those that a prune calls for.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::changes::{self, Change};
use super::edge::Audit;
use super::upkeep::INTERVAL;
use chio_receipt::{ActionOutcome, IsSecret, Kind};
use chio_store::{ConfigurationStore, ReceiptStore, StoreError};
use chio_types::configuration::{Configuration, Setting, Settings, Subject};
use chio_types::keys::SecretKey;
use chio_types::masking::masked;

/// `--keep-receipts` prunes every minute, and an entry for each would bury the operators' own.
const BETWEEN_PRUNE_ENTRIES: Duration = Duration::from_secs(3600);

/// A start or a reload.
pub struct Loaded<'a> {
    pub operation: &'a str,
    /// What is in force afterwards.
    pub configuration: Configuration,
    /// What could not be applied.
    pub faults: &'a [String],
    /// What is amiss, although the files were applied.
    pub warnings: &'a [String],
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
    #[serde(default)]
    before_baseline: u64,
    seed: String,
    settings: Vec<((Subject, String), Settings)>,
}

pub struct History {
    audit: Audit,
    receipts: ReceiptStore,
    store: ConfigurationStore,
    key: SecretKey,
    latest: Mutex<Latest>,
}

struct Latest {
    configuration: Configuration,
    /// The number of the entry before the latest that lists all of the configuration.
    before_baseline: u64,
    /// `None` until the start is recorded.
    is_secret: Option<IsSecret>,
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
        let history = Arc::new(Self {
            audit: audit.clone(),
            receipts: archive.store.clone(),
            store,
            key: key.unwrap_or_else(SecretKey::generate),
            latest: Mutex::new(Latest {
                before_baseline: recorded.as_ref().map_or(0, |it| it.before_baseline),
                configuration: recorded.into_iter().flat_map(|it| it.settings).collect(),
                is_secret: None,
                is_stored: true,
            }),
        });
        let closing = audit.upkeep.closing.clone();
        tokio::spawn(closing.run_until_cancelled_owned(history.clone().follow_retention()));
        Ok(Some(history))
    }

    /// What the store cannot take now is tried again.
    pub async fn record(self: &Arc<Self>, mut loaded: Loaded<'_>) {
        for settings in loaded.configuration.values_mut() {
            self.conceal(settings, &loaded.is_secret);
        }
        let remarks = masked(&[loaded.faults, loaded.warnings].concat().join("; "));
        let outcome = match remarks.as_str() {
            "" => ActionOutcome::Done,
            remarks => ActionOutcome::Loaded {
                has_failed: !loaded.faults.is_empty(),
                remarks,
            },
        };
        let mut latest = self.latest.lock().await;
        let all = changes::between(&latest.configuration, &loaded.configuration);
        for parameters in entries(all, loaded.ended_sessions) {
            (self.audit)
                .record_as_edge(loaded.operation, parameters, &loaded.is_secret, outcome)
                .await;
        }
        let has_changed = latest.configuration != loaded.configuration;
        (latest.configuration, latest.is_secret) = (loaded.configuration, Some(loaded.is_secret));
        if has_changed {
            self.store_soon(&mut latest).await;
        }
        drop(latest);
        self.keep_a_baseline().await;
    }

    /// Lists all of the configuration again, if a prune has removed the entry that did.
    pub async fn keep_a_baseline(self: &Arc<Self>) {
        let mut latest = self.latest.lock().await;
        let (Some(is_secret), Ok(marks)) = (
            latest.is_secret.clone(),
            self.receipts.marks(Kind::Operator).await,
        ) else {
            return;
        };
        if marks.pruned <= latest.before_baseline {
            return;
        }
        let end = self.receipts.end(Kind::Operator).await;
        latest.before_baseline = end.map_or(marks.pruned, |it| it.number);
        for parameters in entries(
            changes::between(&Configuration::new(), &latest.configuration),
            0,
        ) {
            (self.audit)
                .record_as_edge("baseline", parameters, &is_secret, ActionOutcome::Done)
                .await;
        }
        self.store_soon(&mut latest).await;
    }

    /// Records what `--keep-receipts` prunes.
    async fn follow_retention(self: Arc<Self>) {
        let expired = &self.audit.upkeep.expired;
        let baselines = async {
            let mut prunes = expired.subscribe();
            while prunes.changed().await.is_ok() {
                self.keep_a_baseline().await;
            }
        };
        let entries = async {
            let (mut prunes, mut recorded) = (expired.subscribe(), 0);
            while let Ok(now) = prunes
                .wait_for(|it| it.receipts > recorded)
                .await
                .map(|it| *it)
            {
                let receipts = now.receipts - std::mem::replace(&mut recorded, now.receipts);
                let parameters = serde_json::json!({"before": now.before, "receipts": receipts});
                self.audit.record_own("prune", parameters).await;
                tokio::time::sleep(BETWEEN_PRUNE_ENTRIES).await;
            }
        };
        tokio::join!(baselines, entries);
    }

    /// Leaves only a keyed hash of each hidden value, and of each other that holds a secret after all.
    fn conceal(&self, settings: &mut Settings, is_secret: &IsSecret) {
        settings.shown.retain(|name, setting| match setting {
            Setting::Text(text) if is_secret(text) => {
                *settings.hidden.entry(name.clone()).or_default() += text;
                false
            }
            _ => true,
        });
        let key = self.key.hash_key();
        for value in settings.hidden.values_mut() {
            *value = key.hash(value);
        }
    }

    async fn store_soon(self: &Arc<Self>, latest: &mut Latest) {
        let is_retrying = !std::mem::take(&mut latest.is_stored);
        if !self.store(latest).await && !is_retrying {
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
                before_baseline: latest.before_baseline,
                seed: self.key.expose_seed(),
                settings: Vec::from_iter(latest.configuration.clone()),
            });
            latest.is_stored = self.store.set_recorded(recorded.to_string()).await.is_ok();
        }
        latest.is_stored
    }
}

/// The parameters of each entry that these changes take.
fn entries(
    all: Vec<Vec<Change>>,
    ended_sessions: usize,
) -> impl Iterator<Item = serde_json::Value> {
    let parts = all.len();
    (1..).zip(all).map(move |(part, changes)| {
        serde_json::json!(Parameters {
            changes,
            ended_sessions: Some(ended_sessions).filter(|it| *it > 0 && part == 1),
            place: (parts > 1).then_some(Place { part, parts }),
        })
    })
}
