//! What all scenarios of one run share: the settings, a folder, and the janitor.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
use rustix::fs::Access;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::Semaphore;

use super::janitor::Janitor;
use super::{Allowances, Context, StartError};
use crate::record::ScenarioReport;

/// Enough for the most `--jobs`.
const DESCRIPTORS: u64 = 16_384;
/// Many times what a run writes, and more than a container has by default.
const ROOM_IN_MEMORY: u64 = 1 << 30;

type OnProblem = Box<dyn Fn(&Context, ScenarioReport) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    /// The implementation under test.
    pub server: PathBuf,
    /// The `chio-conformance` binary, which is also the mock child and the janitor.
    pub suite: PathBuf,
    /// Scales every deadline.
    pub patience: f64,
    /// Variables that the server gets beside its clean environment.
    pub passed_env: Vec<(String, OsString)>,
    /// Whether a key that a snapshot lacks is a failure.
    pub strict: bool,
    /// False under `cargo test`, where insta does the comparing.
    pub compare_snapshots: bool,
    /// Whether every reply is kept, for the comparison of two builds.
    pub observes: bool,
    /// The implementation's own routes, which the survey reads too.
    pub further_paths: Vec<String>,
}

pub(crate) struct Testbed {
    pub settings: Settings,
    /// Set when the server cannot be started, so that no scenario waits for it again. With the
    /// error come the command lines and the server's last lines.
    pub unstartable: OnceLock<(StartError, Vec<String>, Vec<String>)>,
    /// Set by the trial of manners, in a run that makes one.
    pub allowances: OnceLock<Allowances>,
    /// Gets the findings so far at each failure or blockage, before the scenario goes on.
    pub on_problem: OnceLock<OnProblem>,
    /// Scenarios mostly wait, but a start keeps a core busy. Too many at once would all be late.
    pub(super) starts: Semaphore,
    pub(super) janitor: Janitor,
    folder: PathBuf,
}

impl Testbed {
    pub(crate) fn new(settings: Settings) -> Result<Arc<Self>> {
        super::install_tls_provider();
        let mut limit = getrlimit(Resource::Nofile);
        limit.current =
            (limit.current).map(|it| it.max(DESCRIPTORS.min(limit.maximum.unwrap_or(u64::MAX))));
        // If that is refused, a shortage is reported when it comes.
        let _ = setrlimit(Resource::Nofile, limit);
        // An edge may refuse a state folder that others can write, or that lies behind a link.
        let temporary = tempfile::Builder::new()
            .prefix("chio-conformance-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(temporary_root())
            .context("cannot create a temporary folder")?;
        let folder = temporary.path().canonicalize()?;
        let janitor = Janitor::start(&settings.suite, &folder)
            .with_context(|| format!("cannot start {}", settings.suite.display()))?;
        // From here on, the janitor removes it.
        let _ = temporary.keep();
        Ok(Arc::new(Self {
            settings,
            unstartable: OnceLock::new(),
            allowances: OnceLock::new(),
            on_problem: OnceLock::new(),
            starts: Semaphore::new(4 * std::thread::available_parallelism().map_or(1, usize::from)),
            folder,
            janitor,
        }))
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }
}

/// `TMPDIR`, else a folder in memory: an edge syncs its stores often, and no scenario cuts the power.
fn temporary_root() -> PathBuf {
    let memory = Path::new("/dev/shm");
    let has_room = rustix::fs::statvfs(memory)
        .is_ok_and(|it| it.f_bavail.saturating_mul(it.f_frsize) >= ROOM_IN_MEMORY);
    let is_usable = has_room && rustix::fs::access(memory, Access::WRITE_OK).is_ok();
    match std::env::var_os("TMPDIR") {
        None if is_usable => memory.to_owned(),
        _ => std::env::temp_dir(),
    }
}
