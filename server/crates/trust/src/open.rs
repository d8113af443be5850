//! Choosing the stores, once, at start.

use std::sync::Arc;

use tracing::warn;

use crate::authority::Authority;
use crate::config::{Configured, StoreConfig, StoreRules, TrustConfig};
use crate::error::{Missing, OpenError};
use crate::local::Local;
use crate::remote::{Client, Remote};
use crate::tools::ToolRecords;
use crate::trust::Trust;
use chio_store::{
    AuthorityStore, BudgetStore, Database, FileSet, RevocationStore, Role, SessionRecords,
    ToolStore,
};
use chio_types::keys::{self, SecretKey};
use chio_types::secret::Secret;

/// An edge's trust, and its backend, which is either `local` or `plane`.
pub(crate) struct Opened {
    pub trust: Trust,
    pub files: FileSet,
    pub local: Option<Arc<Local>>,
    pub plane: Option<Remote>,
}

/// Opens an edge's stores, and warns of missing ones.
pub(crate) async fn open(config: &TrustConfig, rules: StoreRules) -> Result<Opened, OpenError> {
    let named = config.stores.clone().with_defaults();
    if !rules.admission_off && named.splits_session_state() {
        return Err(OpenError::SessionDatabaseOwnsState);
    }
    if named.session_db.is_none() {
        warn!(
            "sessions and tombstones will not survive a restart; give --state-dir or --session-db"
        );
    }
    match &config.control_url {
        Some(urls) => open_forwarding(config, named, urls).await,
        None => open_local(config, named, rules).await,
    }
}

async fn open_local(
    config: &TrustConfig,
    named: StoreConfig,
    rules: StoreRules,
) -> Result<Opened, OpenError> {
    // Unless admission is off, the session database holds revocations and budgets too.
    let state_is_held = named.session_db.is_some() && !rules.admission_off;
    let flags_for = |own_flag| match rules.admission_off {
        true => own_flag,
        false => "--state-dir or --session-db",
    };
    let configured = configured(config, &named, state_is_held);
    if !configured.receipts && rules.allow_ephemeral_receipts == Some(false) {
        return Err(OpenError::ReceiptsRequired);
    }
    if !configured.revocations && rules.allow_ephemeral_revocations == Some(false) {
        return Err(OpenError::RevocationsRequired(flags_for("--revocation-db")));
    }
    let named = named.located()?;
    let files = named.open_files(Role::Sessions, Role::Receipts).await?;
    let state = Database::among(&files, Role::Sessions).filter(|_| state_is_held);
    let mut local = assemble(&named, &files, state).await?;
    if !local.authority.is_configured() {
        warn!(
            "the issuing key will not be kept, and cannot be rotated; give --state-dir or --authority-db"
        );
    }
    if !configured.receipts {
        warn!("no receipts will be kept; give --state-dir or --receipt-db");
    }
    if !configured.revocations {
        warn!(
            "nothing can be revoked; give {}",
            flags_for("--revocation-db")
        );
    }
    if !configured.budgets {
        warn!(
            "usage will not be kept, and max_invocations counts from zero after a restart; give {}",
            flags_for("--budget-db")
        );
        let memory = Database::in_memory(Role::Budgets)?;
        local.budgets_in_memory = Some(BudgetStore::new(memory, None));
    }
    let beside_revocations = local.revocations.as_ref().map(|store| store.0.clone());
    let tools = match beside_revocations.or_else(|| Database::among(&files, Role::Sessions)) {
        Some(database) => database,
        None => Database::in_memory(Role::Revocations)?,
    };
    let (local, tools) = (Arc::new(local), ToolRecords::Local(ToolStore(tools)));
    Ok(Opened {
        trust: Trust::new(
            local.clone(),
            configured,
            SessionRecords::among(&files),
            tools,
        ),
        files,
        local: Some(local),
        plane: None,
    })
}

async fn open_forwarding(
    config: &TrustConfig,
    named: StoreConfig,
    urls: &str,
) -> Result<Opened, OpenError> {
    let client = Client::new(urls, config.control_token.clone())?;
    if config.control_token.is_none() {
        warn!(
            "--control-url is set without --control-token: no session can open, and the routes that forward answer 409"
        );
    }
    let given = StoreConfig {
        session_db: named.session_db.clone(),
        ..config.stores.clone()
    };
    let has_authority = given.authority_db.is_some() || given.authority_seed_file.is_some();
    if has_authority || given.revocation_db.is_some() || given.budget_db.is_some() {
        warn!(
            "the control plane takes the place of every local store but the session and receipt databases; the others are not opened"
        );
    }
    let kept = StoreConfig {
        session_db: named.session_db,
        receipt_db: named.receipt_db,
        recreate_store: named.recreate_store,
        ..StoreConfig::default()
    };
    let kept = kept.located()?;
    let files = kept.open_files(Role::Sessions, Role::Receipts).await?;
    let sessions = SessionRecords::among(&files);
    let plane = Remote::open(client, sessions.clone()).await?;
    let configured = configured(config, &given, true);
    Ok(Opened {
        trust: Trust::new(
            Arc::new(plane.clone()),
            configured,
            sessions,
            ToolRecords::Plane(plane.clone()),
        ),
        files,
        local: None,
        plane: Some(plane),
    })
}

/// A plane's trust, its files, and the database of its receipts. Other planes may share them all.
pub(crate) async fn open_plane(
    config: &StoreConfig,
    url: Option<&Secret>,
) -> Result<(Local, FileSet, Option<Database>), OpenError> {
    let named = config.clone().with_defaults();
    if let Some(url) = url {
        if named.paths().next().is_some() {
            warn!("--database-url is used, and the flags that name files are not");
        }
        let database = Database::connect(url).await?;
        let local = Local {
            authority: Authority::Database(AuthorityStore::open(database.clone()).await?),
            revocations: Some(RevocationStore(database.clone())),
            budgets: Some(BudgetStore::new(database.clone(), None)),
            budgets_in_memory: None,
        };
        return Ok((local, FileSet::default(), Some(database)));
    }
    if named.splits_session_state() {
        return Err(OpenError::SessionDatabaseOwnsState);
    }
    let named = named.located()?;
    let files = named
        .open_files(Role::PlaneState, Role::PlaneReceipts)
        .await?;
    let state = Database::among(&files, Role::PlaneState);
    let local = assemble(&named, &files, state).await?;
    let receipts = Database::among(&files, Role::PlaneReceipts);
    let missing = [
        receipts.is_none().then_some(Missing::Receipts),
        local.revocation_store().err(),
        local.budget_store().err(),
        (!local.authority.is_configured()).then_some(Missing::Authority),
    ];
    for flags in missing.into_iter().flatten().map(Missing::flags) {
        warn!("the routes of one store answer 409 without {flags}");
    }
    Ok((local, files, receipts))
}

/// `state` holds revocations and budgets, unless they have files of their own.
async fn assemble(
    named: &StoreConfig,
    files: &FileSet,
    state: Option<Database>,
) -> Result<Local, OpenError> {
    let file = |role| Database::among(files, role);
    // Charge in the receipt file only if the totals are this edge's own: a budget file may be shared.
    let journal = state.as_ref().and(file(Role::Receipts));
    let budgets = file(Role::Budgets).or(state.clone());
    let budgets = budgets.map(|file| BudgetStore::new(file, journal));
    // The log's counts may be older than the totals, as when only the receipt file was restored.
    if let Some(budgets) = &budgets {
        budgets.settle().await?;
    }
    Ok(Local {
        authority: authority(named, files).await?,
        revocations: file(Role::Revocations).or(state).map(RevocationStore),
        budgets,
        budgets_in_memory: None,
    })
}

async fn authority(named: &StoreConfig, files: &FileSet) -> Result<Authority, OpenError> {
    if let Some(file) = Database::among(files, Role::Authority) {
        if named.authority_seed_file.is_some() {
            warn!("--authority-db is used, and --authority-seed-file is not");
        }
        return Ok(Authority::Database(AuthorityStore::open(file).await?));
    }
    let Some(path) = &named.authority_seed_file else {
        return Ok(Authority::Ephemeral(Box::new(SecretKey::generate())));
    };
    keys::read_seed(path)?;
    Ok(Authority::SeedFile(path.as_path().into()))
}

fn configured(config: &TrustConfig, named: &StoreConfig, state_is_held: bool) -> Configured {
    Configured {
        control_url: config.control_url.clone(),
        control_token: config.control_token.is_some(),
        authority_db: named.authority_db.is_some(),
        authority_seed: named.authority_seed_file.is_some(),
        budgets: state_is_held || named.budget_db.is_some(),
        receipts: named.receipt_db.is_some(),
        revocations: state_is_held || named.revocation_db.is_some(),
        sessions: named.session_db.is_some(),
    }
}
