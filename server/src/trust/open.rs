//! Choosing the stores, once, at start.

use std::path::PathBuf;
use std::sync::Arc;

use tracing::warn;

use super::authority::Authority;
use super::bodies::{ControlPlaneHealth, StoresHealth, TrustHealth};
use super::recorder::Recorder;
use super::remote::Remote;
use super::{Backend, Local, OpenError, SessionStore, StoreArgs, Trust, TrustArgs};
use crate::store::{
    AuthorityStore, BudgetStore, Database, Journal, Postgres, ReceiptStore, RevocationStore, Role,
    SessionRecords, Sqlite,
};
use crate::types::keys::{self, SecretKey};
use crate::types::secret::Secret;

/// What the policy's `kernel` block says about stores.
#[derive(Clone, Copy, Default)]
pub struct StoreRules {
    pub admission_off: bool,
    pub allow_ephemeral_receipts: Option<bool>,
    pub allow_ephemeral_revocations: Option<bool>,
}

impl StoreRules {
    fn revocation_flags(self) -> &'static str {
        if self.admission_off {
            "--revocation-db"
        } else {
            "--state-dir or --session-db"
        }
    }
}

/// Opens an edge's stores, warns of missing ones, and gives the calls of a crash their receipts.
pub async fn open(args: &TrustArgs, rules: StoreRules) -> Result<(Trust, SessionStore), OpenError> {
    let named = args.stores.clone().with_defaults();
    if !rules.admission_off && named.splits_session_state() {
        return Err(OpenError::SessionDatabaseOwnsState);
    }
    let (trust, sessions) = match &args.control_url {
        Some(urls) => open_forwarding(args, urls, rules).await?,
        None => open_local(args, named, rules).await?,
    };
    if sessions.is_none() {
        warn!(
            "sessions and tombstones will not survive a restart; give --state-dir or --session-db"
        );
    }
    Ok((trust, SessionStore(sessions.map(SessionRecords))))
}

async fn open_local(
    args: &TrustArgs,
    named: StoreArgs,
    rules: StoreRules,
) -> Result<(Trust, Option<Sqlite>), OpenError> {
    let health = health(args, &named, rules);
    if !health.stores.receipts_configured && rules.allow_ephemeral_receipts == Some(false) {
        return Err(OpenError::ReceiptsRequired);
    }
    if !health.stores.revocations_configured && rules.allow_ephemeral_revocations == Some(false) {
        return Err(OpenError::RevocationsRequired(rules.revocation_flags()));
    }
    let named = named.located()?;
    let sessions = file(&named.session_db, Role::Sessions)?;
    let receipts = file(&named.receipt_db, Role::Receipts)?;
    let state = sessions.clone().filter(|_| !rules.admission_off);
    let mut local = assemble(&named, receipts.clone(), state).await?;
    if local.budgets.is_none() {
        local.fleeting_budgets = Some(BudgetStore(Database::Sqlite(Sqlite::in_memory(
            Role::Budgets,
        )?)));
    }
    warn_of_missing(&local, rules);
    if let Some(sessions) = &sessions
        && Journal::owes_a_plane(sessions).await?
    {
        warn!(
            "the session database holds receipts for a control plane; they are kept until a start with --control-url"
        );
    }
    let recorder = match receipts {
        Some(file) => Some(Recorder::start(Journal::open(file).await?, None).await?),
        None => None,
    };
    let backend = Backend::Local(Box::new(local));
    Ok((
        Trust {
            backend,
            recorder,
            health,
            sessions: sessions.clone(),
        },
        sessions,
    ))
}

async fn open_forwarding(
    args: &TrustArgs,
    urls: &str,
    rules: StoreRules,
) -> Result<(Trust, Option<Sqlite>), OpenError> {
    let remote = Arc::new(Remote::new(urls, args.control_token.clone())?);
    if args.control_token.is_none() {
        warn!(
            "--control-url is set without --control-token: no session can open, and the routes that forward answer 409"
        );
    }
    let named = StoreArgs {
        session_db: args.stores.clone().sessions_only().session_db,
        state_dir: None,
        ..args.stores.clone()
    };
    if !(StoreArgs {
        session_db: None,
        ..named.clone()
    })
    .is_empty()
    {
        warn!(
            "the control plane takes the place of every local store but the session database; the others are not opened"
        );
    }
    let health = health(args, &named, rules);
    let sessions = file(&named.sessions_only().located()?.session_db, Role::Sessions)?;
    let journal = match &sessions {
        Some(file) => file.clone(),
        None => {
            warn!(
                "a restart will lose the receipts that the control plane does not have yet; give --state-dir or --session-db"
            );
            Sqlite::in_memory(Role::Sessions)?
        }
    };
    let recorder =
        Some(Recorder::start(Journal::open(journal).await?, Some(remote.clone())).await?);
    let backend = Backend::Remote(remote);
    Ok((
        Trust {
            backend,
            recorder,
            health,
            sessions: sessions.clone(),
        },
        sessions,
    ))
}

impl Local {
    /// A plane's stores, in SQLite files that other planes may share.
    pub async fn on_files(args: &StoreArgs) -> Result<Self, OpenError> {
        let named = args.clone().with_defaults();
        if named.splits_session_state() {
            return Err(OpenError::SessionDatabaseOwnsState);
        }
        let named = named.located()?;
        let receipts = file(&named.receipt_db, Role::PlaneReceipts)?;
        let local = assemble(&named, receipts, file(&named.session_db, Role::PlaneState)?).await?;
        for missing in local.missing() {
            warn!(
                "the routes of one store answer 409 without {}",
                missing.flags()
            );
        }
        Ok(local)
    }

    pub async fn on_postgres(url: &Secret) -> Result<Self, OpenError> {
        let database = Database::Postgres(Postgres::open(url).await?);
        Ok(Self {
            authority: Authority::Database(AuthorityStore::open(database.clone()).await?),
            receipts: Some(ReceiptStore(database.clone())),
            revocations: Some(RevocationStore(database.clone())),
            budgets: Some(BudgetStore(database)),
            fleeting_budgets: None,
        })
    }
}

/// `state` holds revocations and budgets, unless they have files of their own.
async fn assemble(
    named: &StoreArgs,
    receipts: Option<Sqlite>,
    state: Option<Sqlite>,
) -> Result<Local, OpenError> {
    let revocations = file(&named.revocation_db, Role::Revocations)?.or(state.clone());
    let budgets = file(&named.budget_db, Role::Budgets)?.or(state);
    Ok(Local {
        authority: authority(named).await?,
        receipts: receipts.map(Database::Sqlite).map(ReceiptStore),
        revocations: revocations.map(Database::Sqlite).map(RevocationStore),
        budgets: budgets.map(Database::Sqlite).map(BudgetStore),
        fleeting_budgets: None,
    })
}

async fn authority(named: &StoreArgs) -> Result<Authority, OpenError> {
    if let Some(file) = file(&named.authority_db, Role::Authority)? {
        if named.authority_seed_file.is_some() {
            warn!("--authority-db is used, and --authority-seed-file is not");
        }
        return Ok(Authority::Database(
            AuthorityStore::open(Database::Sqlite(file)).await?,
        ));
    }
    let Some(path) = &named.authority_seed_file else {
        return Ok(Authority::Unlisted(Box::new(SecretKey::generate())));
    };
    keys::read_seed(path)?;
    Ok(Authority::SeedFile(path.as_path().into()))
}

fn file(path: &Option<PathBuf>, role: Role) -> Result<Option<Sqlite>, OpenError> {
    let open = |path: &PathBuf| {
        Sqlite::open(path, role).map_err(|fault| OpenError::File {
            store: role.name(),
            path: path.clone(),
            fault,
        })
    };
    path.as_ref().map(open).transpose()
}

fn warn_of_missing(local: &Local, rules: StoreRules) {
    use super::Missing::*;
    for missing in local.missing() {
        match missing {
            Authority => warn!(
                "the issuing key will not be kept, and cannot be rotated; give --state-dir or --authority-db"
            ),
            Receipts => warn!("no receipts will be kept; give --state-dir or --receipt-db"),
            Revocations => warn!("nothing can be revoked; give {}", rules.revocation_flags()),
            Budgets => warn!(
                "usage will not be kept, and max_invocations counts from zero after a restart; give {}",
                if rules.admission_off {
                    "--budget-db"
                } else {
                    rules.revocation_flags()
                }
            ),
        }
    }
}

fn health(args: &TrustArgs, named: &StoreArgs, rules: StoreRules) -> TrustHealth {
    let proxied = args.control_url.is_some();
    let held_elsewhere = proxied || (named.session_db.is_some() && !rules.admission_off);
    TrustHealth {
        control_plane: ControlPlaneHealth {
            control_token_configured: args.control_token.is_some(),
            control_url: args.control_url.clone(),
            proxied,
        },
        stores: StoresHealth {
            authority_db_configured: named.authority_db.is_some(),
            authority_seed_configured: named.authority_seed_file.is_some(),
            budgets_configured: held_elsewhere || named.budget_db.is_some(),
            receipts_configured: named.receipt_db.is_some(),
            revocations_configured: held_elsewhere || named.revocation_db.is_some(),
            session_tombstones_configured: named.session_db.is_some(),
        },
    }
}
