//! The processes and files of a case: one edge, or two and their plane.

mod admin;
mod files;
mod node;
mod tokens;
mod traces;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::process::Command;

use self::node::Node;
use self::tokens::{ISSUER, signing_key};
use crate::bridge::Bridge;
use crate::mock;
use crate::plan::{Case, Credentials, Endpoint, Event, Protocol, Server, Setup, State, Tokens};
use crate::relay::Relay;

/// Only a broken promise waits this long. A stall that ends by a default timeout takes longer.
pub(crate) const PATIENCE: Duration = Duration::from_secs(25);
pub(crate) const ADMIN_TOKEN: &str = "secret-of-the-operator-0123456789";
const CONTROL_TOKEN: &str = "secret-of-the-plane-0123456789";
/// A caller that only lists tools, and that no event cuts off.
pub(crate) const REVIEWER: &str = "dave";
pub(crate) const METERED_CALLS: usize = 3;
pub(crate) const RATE_LIMIT: usize = 400;
/// The idle expiry and every `ttl`, in a case with a pause.
pub(crate) const BRIEF_LIFE: Duration = Duration::from_secs(2);

/// Polls `probe` until it succeeds, and gives its last error if it never does.
pub(crate) async fn eventually<T>(mut probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(2));
    loop {
        match probe().await {
            Err(_) if start.elapsed() < PATIENCE => tokio::time::sleep(pause).await,
            result => return result,
        }
        pause = Duration::from_millis(250).min(pause * 3 / 2);
    }
}

pub(crate) struct Rig {
    chio: PathBuf,
    pub setup: Setup,
    pub http: reqwest::Client,
    pub edges: Vec<Node>,
    pub plane: Option<(Node, Relay)>,
    /// The remote server of each edge, if they have one.
    remotes: Vec<Bridge>,
    pub has_brief_lives: bool,
    has_brief_calls: bool,
    /// Whether the policy grants the tool `metered`.
    pub meters: bool,
    /// Whether the later layer allows a large amount. The trial says the opposite.
    pub allows_much: bool,
    /// Each grows by one when those secrets are replaced.
    pub key_generation: u32,
    pub token_generation: u32,
    pub folder: TempDir,
}

impl Rig {
    pub(crate) async fn start(chio: &Path, case: &Case) -> Result<Self> {
        let folder = TempDir::with_prefix("chio-promises-")?;
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        let count = if case.setup.state == State::Fleet {
            2
        } else {
            1
        };
        let edges =
            (0..count).map(|number| Node::new(folder.path().join(format!("edge-{number}"))));
        let mut rig = Self {
            chio: chio.to_owned(),
            setup: case.setup,
            edges: edges.collect::<Result<_>>()?,
            plane: None,
            remotes: Vec::new(),
            has_brief_lives: case.count(Event::Pause) > 0,
            has_brief_calls: case.count(Event::ServerFreezes) + case.count(Event::ServerNeverLists)
                > 0,
            meters: true,
            allows_much: false,
            key_generation: 0,
            token_generation: 0,
            http,
            folder,
        };
        if case.setup.state == State::Fleet {
            let plane = Node::new(rig.folder.path().join("plane"))?;
            rig.plane = Some((plane, Relay::start(rig.http.clone()).await?));
            rig.start_plane().await?;
        }
        for edge in (0..count).filter(|_| case.setup.server == Server::Remote) {
            let command = rig.mock_command(&rig.edges[edge].mock())?;
            rig.remotes.push(Bridge::start(command).await?);
        }
        rig.write_files()?;
        for edge in 0..count {
            rig.start_edge(edge, &[]).await?;
        }
        Ok(rig)
    }

    fn chio(&self) -> Command {
        let mut command = Command::new(&self.chio);
        command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Some setups have traces, so that both ways are tried.
    pub(crate) fn is_traced(&self) -> bool {
        self.setup.tokens == Tokens::Jwt
    }

    pub(crate) fn relay(&self) -> Result<&Relay> {
        Ok(&self.plane.as_ref().context("there is no plane")?.1)
    }

    pub(crate) fn plane(&mut self) -> Result<&mut Node> {
        Ok(&mut self.plane.as_mut().context("there is no plane")?.0)
    }

    pub(crate) async fn start_plane(&mut self) -> Result<()> {
        let mut command = self.chio();
        command
            .args(["trust", "serve"])
            .env("CHIO_SERVICE_TOKEN", CONTROL_TOKEN);
        self.plane()?.start(command, &[]).await?;
        let url = self.plane()?.url.clone();
        self.relay()?.way.send_modify(|way| way.plane = Some(url));
        Ok(())
    }

    fn mock_command(&self, folder: &Path) -> Result<Vec<String>> {
        let program = std::env::current_exe()?;
        let mut words = Vec::from(
            [program.as_path(), mock::ARGUMENT.as_ref(), folder].map(|it| it.display().to_string()),
        );
        words.extend((self.setup.protocol == Protocol::Revision2026).then(|| "2026".to_owned()));
        words.extend((self.setup.server == Server::SharedChild).then(|| "shared".to_owned()));
        words.extend((self.setup.server == Server::Remote).then(|| "remote".to_owned()));
        Ok(words)
    }

    pub(crate) async fn start_edge(&mut self, edge: usize, flags: &[&str]) -> Result<()> {
        let (mut command, setup) = (self.chio(), self.setup);
        let line = "mcp serve-http --sessionless --approval-timeout 600 --max-request-bytes 1000000 \
                    --max-child-line-bytes 8000000 --max-bytes-in-flight 32000000";
        command
            .args(line.split_whitespace())
            .args(flags)
            .env("CHIO_ADMIN_TOKEN", ADMIN_TOKEN);
        command.args([
            "--call-timeout",
            if self.has_brief_calls { "3" } else { "600" },
        ]);
        if self.is_traced() {
            command.env("OTEL_EXPORTER_OTLP_ENDPOINT", traces::dead_collector()?);
        }
        if self.has_brief_lives {
            command.env(
                "CHIO_MCP_SESSION_IDLE_EXPIRY_MILLIS",
                BRIEF_LIFE.as_millis().to_string(),
            );
        }
        if let Some((_, relay)) = &self.plane {
            command
                .args(["--control-url", &relay.url])
                .env("CHIO_CONTROL_TOKEN", CONTROL_TOKEN);
        }
        let key = hex::encode(signing_key().verifying_key().as_bytes());
        match setup.tokens {
            Tokens::File => command.args(["--auth-tokens-file", "tokens"]),
            Tokens::Jwt => command.args([
                "--auth-jwt-public-key",
                &key,
                "--auth-jwt-issuer",
                ISSUER,
                "--auth-jwt-audience",
                "notes",
            ]),
        };
        let mut tail = Vec::new();
        if setup.credentials == Credentials::EachCallers {
            command.args(["--caller-secrets", "secrets.json"]);
        }
        if setup.endpoint != Endpoint::PlainEdge {
            command.args([
                "--servers",
                "servers.json",
                "--mcp-rate-limit",
                &RATE_LIMIT.to_string(),
            ]);
        } else {
            // There the callers at one address share an allowance.
            command.args(["--server-id", "notes", "--mcp-rate-limit", "0"]);
            command.args(self.policy_files().iter().flat_map(|it| ["--policy", it]));
            command.args(
                self.trial_files()
                    .iter()
                    .flat_map(|it| ["--trial-policy", it]),
            );
            command.args((setup.server == Server::SharedChild).then_some("--shared-hosted-owner"));
            command.env(mock::KEY_VARIABLE, self.key("alice"));
            tail = [
                vec!["--".to_owned()],
                self.mock_command(&self.edges[edge].mock())?,
            ]
            .concat();
        }
        self.edges[edge].start(command, &tail).await
    }

    /// The name under which a client calls the tool.
    pub(crate) fn tool_name(&self, tool: &str) -> String {
        match self.setup.endpoint {
            Endpoint::Combined => format!("notes__{tool}"),
            Endpoint::PlainEdge | Endpoint::Named => tool.to_owned(),
        }
    }

    pub(crate) fn mcp_url(&self, edge: usize) -> String {
        let name = if self.setup.endpoint == Endpoint::Named {
            "/notes"
        } else {
            ""
        };
        format!("{}/mcp{name}", self.edges[edge].url)
    }
}
