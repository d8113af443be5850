//! What all scenarios of one run share: the settings, a folder, and the janitor.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};

use super::StartError;

#[derive(Clone)]
pub struct Settings {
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
}

pub struct Testbed {
    pub settings: Settings,
    /// Set when the server cannot be started, so that no scenario waits for it again. With the
    /// error come the server's last lines.
    pub unstartable: OnceLock<(StartError, Vec<String>)>,
    folder: PathBuf,
    janitor: Child,
}

impl Testbed {
    pub fn new(settings: Settings) -> Result<Arc<Self>> {
        super::install_tls_provider();
        // An edge may refuse a state folder that others can write, or that lies behind a link.
        let temporary = tempfile::Builder::new()
            .prefix("chio-conformance-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot create a temporary folder")?;
        let folder = temporary.path().canonicalize()?;
        let janitor = Command::new(&settings.suite)
            .arg("janitor")
            .arg(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", settings.suite.display()))?;
        // From here on, the janitor removes it.
        let _ = temporary.keep();
        Ok(Arc::new(Self {
            settings,
            unstartable: OnceLock::new(),
            folder,
            janitor,
        }))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        // Waiting closes its stdin first, which sets it to work.
        let _ = self.janitor.wait();
    }
}
