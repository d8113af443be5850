//! Background work on an edge's or a plane's stores: probing, indexing, retention and backup.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::archive::Archive;
use crate::error::{Missing, TrustError};
use crate::local::Local;
use chio_store::{BackupError, BudgetStore, Database, FileSet, Role, StoreError};
use chio_types::api::receipts::Pruned;
use chio_types::clock::UnixSeconds;

/// The pause between runs of a background task.
pub(super) const INTERVAL: Duration = Duration::from_millis(500);
/// One request prunes for this long, which is within an edge's deadline for the plane.
const PRUNE_FOR: Duration = Duration::from_millis(1500);
const PRUNE_STEP: u64 = 256;
const MAX_RETENTION_INTERVAL: Duration = Duration::from_secs(60);

/// What `--keep-receipts` has pruned since the start.
#[derive(Clone, Copy)]
pub(super) struct Expired {
    pub before: UnixSeconds,
    pub receipts: u64,
}

pub(super) struct Upkeep {
    pub files: FileSet,
    trust: Option<Arc<Local>>,
    archive: Option<Archive>,
    /// Held by a prune and by a backup, so that no backup is of a half-pruned state.
    exclusive: tokio::sync::Mutex<()>,
    pub closing: CancellationToken,
    pub expired: watch::Sender<Expired>,
}

impl Upkeep {
    pub(super) fn start(
        files: FileSet,
        trust: Option<Arc<Local>>,
        archive: Option<Archive>,
        keep: Option<Duration>,
    ) -> Arc<Self> {
        let upkeep = Arc::new(Self {
            files,
            trust,
            archive,
            exclusive: Default::default(),
            closing: CancellationToken::new(),
            expired: watch::Sender::new(Expired {
                before: UnixSeconds(0),
                receipts: 0,
            }),
        });
        upkeep.repeat("probing the stores", INTERVAL, |upkeep| async move {
            upkeep.files.probe().await;
            Ok(upkeep.settle_budgets().await?)
        });
        upkeep.repeat("indexing receipts", INTERVAL, |upkeep| async move {
            match &upkeep.archive {
                Some(archive) => Ok(archive.store.index_new().await?),
                None => Ok(()),
            }
        });
        if let Some(keep) = keep {
            let interval = (keep / 10).clamp(INTERVAL, MAX_RETENTION_INTERVAL);
            let before = move || UnixSeconds(UnixSeconds::now().0.saturating_sub(keep.as_secs()));
            upkeep.repeat(
                "pruning (--keep-receipts)",
                interval,
                move |it| async move {
                    while it.expire(before()).await?.more {
                        tokio::time::sleep(INTERVAL).await;
                    }
                    Ok(())
                },
            );
        }
        upkeep
    }

    /// Runs a task once the start is over, and then after each `interval`. Of a run of failures,
    /// only the first is logged.
    fn repeat<Task>(
        self: &Arc<Self>,
        what: &'static str,
        interval: Duration,
        task: impl Fn(Arc<Self>) -> Task + Send + 'static,
    ) where
        Task: Future<Output = Result<(), TrustError>> + Send,
    {
        let upkeep = self.clone();
        tokio::spawn(self.closing.clone().run_until_cancelled_owned(async move {
            let mut failing = false;
            tokio::time::sleep(INTERVAL).await;
            loop {
                let done = task(upkeep.clone()).await;
                if let (Err(error), false) = (&done, failing) {
                    tracing::warn!(%error, "{what} failed, and is tried again");
                }
                failing = done.is_err();
                tokio::time::sleep(interval).await;
            }
        }));
    }

    pub(super) fn archive(&self) -> Result<&Archive, Missing> {
        self.archive.as_ref().ok_or(Missing::Receipts)
    }

    pub(super) fn budgets(&self) -> Option<&BudgetStore> {
        self.trust.as_ref()?.budgets.as_ref()
    }

    async fn settle_budgets(&self) -> Result<(), StoreError> {
        match self.budgets() {
            Some(budgets) => budgets.settle().await,
            None => Ok(()),
        }
    }

    async fn expire(&self, before: UnixSeconds) -> Result<Pruned, TrustError> {
        let pruned = self.prune(before).await?;
        if pruned.receipts > 0 {
            self.expired.send_modify(|it| {
                (it.before, it.receipts) = (before, it.receipts + pruned.receipts)
            });
        }
        Ok(pruned)
    }

    /// Prunes in small commits, so that calls do not wait long.
    pub(super) async fn prune(&self, before: UnixSeconds) -> Result<Pruned, TrustError> {
        let _exclusive = self.exclusive.lock().await;
        let pruned = self.prune_for_a_while(before).await;
        if pruned.as_ref().is_ok_and(|it| !it.more) {
            self.files.keep_reserve();
        }
        pruned
    }

    async fn prune_for_a_while(&self, before: UnixSeconds) -> Result<Pruned, TrustError> {
        let (start, mut pruned, mut most) = (Instant::now(), Pruned::default(), PRUNE_STEP);
        let mut has_made_room = false;
        loop {
            let step = async {
                let receipts = match &self.archive {
                    Some(archive) => archive.prune_step(before, most).await?,
                    None => 0,
                };
                Ok::<_, StoreError>((receipts, self.forget_expired(before).await?))
            };
            let (receipts, capabilities) = match step.await {
                // Make room and try again. If the step fails a second time, make it smaller.
                Err(error) if error.is_a_full_disk() && most > 1 => {
                    self.files.make_room().await;
                    most /= if has_made_room { 4 } else { 1 };
                    has_made_room = true;
                    continue;
                }
                step => step?,
            };
            has_made_room = false;
            pruned.receipts += receipts;
            pruned.capabilities += capabilities;
            if receipts + capabilities == 0 {
                break;
            }
            if start.elapsed() > PRUNE_FOR {
                pruned.more = true;
                return Ok(pruned);
            }
        }
        pruned.more = !self.files.erase_pruned().await;
        Ok(pruned)
    }

    /// Forgets expired capabilities. The revocation store is cleared last, since only it lists them.
    async fn forget_expired(&self, before: UnixSeconds) -> Result<u64, StoreError> {
        let Some(revocations) = self.trust.as_ref().and_then(|it| it.revocations.as_ref()) else {
            return Ok(0);
        };
        let expired = revocations.long_expired(before, UnixSeconds::now()).await?;
        if expired.is_empty() {
            return Ok(0);
        }
        let ids = Vec::from_iter(expired.iter().map(|holding| holding.capability_id.clone()));
        if let Some(budgets) = self.budgets() {
            budgets.forget(&ids).await?;
        }
        let is_a_plane = Database::among(&self.files, Role::Receipts).is_none();
        if let Some(archive) = self.archive.as_ref().filter(|_| is_a_plane) {
            archive.store.forget_capabilities(&ids).await?;
        }
        revocations.forget(&expired).await?;
        Ok(ids.len() as u64)
    }

    pub(super) async fn back_up(&self, folder: &Path) -> Result<Vec<String>, TrustError> {
        let _exclusive = self.exclusive.lock().await;
        let seed = self.trust.as_ref().and_then(|it| it.authority.seed_file());
        let names = self.files.back_up(folder, seed).await;
        names.map_err(|error| match error {
            BackupError::Store(error) => error.into(),
            cause => TrustError::Backup(format!("cannot back up to {folder:?}: {cause}")),
        })
    }

    pub(super) async fn close(&self) {
        self.closing.cancel();
        if let Err(error) = self.settle_budgets().await {
            tracing::warn!(%error, "recent usage stays in the receipt database until the next start");
        }
        if let Some(archive) = &self.archive {
            archive.store.database.close().await;
        }
        self.files.close().await;
    }
}
