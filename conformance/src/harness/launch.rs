//! The command line of one edge.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::policy::with_admission_off;
use super::{Context, ControlPlane, StartError};
use crate::mode::{Child, State};

pub(crate) const SERVER_ID: &str = "conformance";
const STANDARD_POLICY: &str = include_str!("../../../fixtures/policies/standard.yaml");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    Sessions,
    Receipts,
    Authority,
    Seed,
    Revocations,
    Budgets,
}

impl Store {
    pub(crate) fn flag(self) -> &'static str {
        match self {
            Self::Sessions => "--session-db",
            Self::Receipts => "--receipt-db",
            Self::Authority => "--authority-db",
            Self::Seed => "--authority-seed-file",
            Self::Revocations => "--revocation-db",
            Self::Budgets => "--budget-db",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    IdleExpiry,
    DrainGrace,
    ReaperInterval,
    TombstoneRetention,
}

impl Timing {
    pub(crate) fn variable(self) -> &'static str {
        match self {
            Self::IdleExpiry => "CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS",
            Self::DrainGrace => "CHIO_MCP_SESSION_DRAIN_GRACE_MILLIS",
            Self::ReaperInterval => "CHIO_MCP_SESSION_REAPER_INTERVAL_MILLIS",
            Self::TombstoneRetention => "CHIO_MCP_SESSION_TOMBSTONE_RETENTION_MILLIS",
        }
    }
}

/// A command line with a state folder of its own. A clone shares that folder.
#[derive(Clone)]
pub(crate) struct Launch {
    pub(super) cx: Context,
    pub(super) folder: PathBuf,
    pub(super) server: PathBuf,
    policy: String,
    admission_is_off: bool,
    plane: Option<ControlPlane>,
    flags: Vec<(&'static str, Option<OsString>)>,
    pub(super) env: BTreeMap<&'static str, String>,
    numbered_tools: u16,
}

impl Context {
    /// An edge in the context's mode, on which every endpoint works.
    pub(crate) fn edge(&self) -> Launch {
        match self.mode().state {
            State::Forwarded => self.edge_without_authority(),
            _ => self.edge_without_authority().store(Store::Authority),
        }
    }

    /// The same, with no authority of its own. Each forwarding edge gets a plane of its own.
    pub(crate) fn edge_without_authority(&self) -> Launch {
        let launch = self.edge_without_stores().store(Store::Sessions);
        match self.mode().state {
            State::SessionDb => Launch {
                admission_is_off: false,
                ..launch.store(Store::Receipts)
            },
            State::Files => launch
                .store(Store::Receipts)
                .store(Store::Revocations)
                .store(Store::Budgets),
            State::Forwarded => match self.control_plane() {
                Ok(plane) => launch.forwarding_to(&plane),
                Err(error) => {
                    self.record_trouble(Some(format!("cannot start a control plane: {error}")));
                    launch
                }
            },
        }
    }

    /// The mode's bearer and child, no store and admission off: the least that an edge can run on.
    pub(crate) fn edge_without_stores(&self) -> Launch {
        let launch = Launch {
            cx: self.clone(),
            folder: self.new_path("edge"),
            server: self.settings().server.clone(),
            policy: STANDARD_POLICY.to_owned(),
            admission_is_off: true,
            plane: None,
            flags: Vec::new(),
            env: BTreeMap::new(),
            numbered_tools: 0,
        };
        let launch = launch.flag("--server-id", SERVER_ID);
        let mut launch = match self.provider() {
            Ok(provider) => provider.trusted_by(launch),
            Err(_) => launch.flag("--auth-token", self.mcp_token()),
        };
        if self.mode().child == Child::Shared {
            launch.flags.push(("--shared-hosted-owner", None));
        }
        launch.flag("--admin-token", self.admin_token())
    }
}

impl Launch {
    pub(crate) fn cx(&self) -> &Context {
        &self.cx
    }

    /// Sets a flag, in place of any earlier value.
    pub(crate) fn flag(self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.without(name).also(name, value)
    }

    /// Gives a flag once more.
    pub(crate) fn also(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.flags.push((name, Some(value.into())));
        self
    }

    pub(crate) fn value_of(&self, name: &str) -> Option<String> {
        let (_, value) = self.flags.iter().find(|(flag, _)| *flag == name)?;
        Some(value.as_ref()?.to_string_lossy().into_owned())
    }

    /// Its variables and flags for a snapshot. A word stands for each value that varies by run.
    pub(super) fn outline(&self) -> String {
        let kind = |name: &str, value: &str| match name.to_lowercase().rsplit(['-', '_']).next() {
            Some(kind @ ("token" | "key" | "millis")) => kind.to_uppercase(),
            _ if value.contains("://") => "URL".to_owned(),
            _ if value.starts_with('/') => "PATH".to_owned(),
            _ => crate::text::quoted(value),
        };
        let variables = (self.env.iter()).map(|(name, it)| format!("{name}={}", kind(name, it)));
        let flags = self.flags.iter().map(|(name, value)| match value {
            Some(value) => format!("{name} {}", kind(name, &value.to_string_lossy())),
            None => (*name).to_owned(),
        });
        let admission = (self.admission_is_off).then(|| "(admission off)".to_owned());
        Vec::from_iter(variables.chain(flags).chain(admission)).join(" ")
    }

    pub(crate) fn forwarding_to(mut self, plane: &ControlPlane) -> Self {
        self.plane = Some(plane.clone());
        self.flag("--control-url", plane.url())
            .flag("--control-token", plane.token())
    }

    pub(crate) fn plane(&self) -> Option<&ControlPlane> {
        self.plane.as_ref()
    }

    /// Launches another executable than the one under test.
    pub(crate) fn server(mut self, server: &Path) -> Self {
        server.clone_into(&mut self.server);
        self
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.flags.retain(|(flag, _)| *flag != name);
        self
    }

    pub(crate) fn store(self, store: Store) -> Self {
        let path = self.path(store);
        self.flag(store.flag(), path)
    }

    pub(crate) fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.env.insert(name, value.into());
        self
    }

    pub(crate) fn timing(self, timing: Timing, millis: u64) -> Self {
        // Such a deadline may pass between any two requests.
        if millis < 60_000 && timing != Timing::ReaperInterval {
            self.cx.race();
        }
        self.env(timing.variable(), millis.to_string())
    }

    /// Where admission is off, the keys that say so are added to it.
    pub(crate) fn policy(mut self, yaml: impl Into<String>) -> Self {
        self.policy = yaml.into();
        self
    }

    /// Has the mock child offer this many more tools, each of which samples.
    pub(crate) fn numbered_tools(mut self, count: u16) -> Self {
        self.numbered_tools = count;
        self
    }

    /// Where this launch keeps a store.
    pub(crate) fn path(&self, store: Store) -> PathBuf {
        self.folder.join(store.flag().trim_start_matches('-'))
    }

    /// Writes a file into the state folder, and returns its path.
    pub(crate) fn write(&self, name: impl AsRef<Path>, contents: &str) -> io::Result<PathBuf> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)?;
        let path = self.folder.join(name);
        fs::write(&path, contents)?;
        Ok(path)
    }

    pub(super) fn child_log(&self) -> PathBuf {
        self.folder.join("child.log")
    }

    pub(super) fn release_file(&self) -> PathBuf {
        self.folder.join("release")
    }

    /// Writes the policy file, and returns what follows `mcp serve-http`.
    pub(super) fn arguments(&self) -> Result<Vec<OsString>, StartError> {
        let yaml = match self.admission_is_off {
            true => &with_admission_off(&self.policy),
            false => &self.policy,
        };
        let policy = self
            .write("policy.yaml", yaml)
            .map_err(|error| StartError::NotExecutable(format!("no policy file: {error}")))?;
        let mut arguments: Vec<OsString> = vec![
            "--listen".into(),
            "127.0.0.1:0".into(),
            "--policy".into(),
            policy.into(),
        ];
        for (name, value) in &self.flags {
            arguments.push(name.into());
            arguments.extend(value.clone());
        }
        arguments.extend([
            "--".into(),
            self.cx.settings().suite.clone().into(),
            "mock-child".into(),
        ]);
        arguments.extend(["--log".into(), self.child_log().into()]);
        arguments.extend(["--release".into(), self.release_file().into()]);
        arguments.extend([
            "--numbered-tools".into(),
            self.numbered_tools.to_string().into(),
        ]);
        Ok(arguments)
    }
}
