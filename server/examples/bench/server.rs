//! A server under measurement, and what the kernel says of its process. Children are not counted.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use reqwest::Url;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::Result;

pub const TOKEN: &str = "bench-token";
/// Linux reports CPU time in hundredths of a second.
const MICROS_PER_TICK: f64 = 10_000.0;

/// The secret and path guards are on, as they are by default in a HushSpec policy.
const POLICY: &str = r#"
guards:
  forbidden_path: {enabled: true}
  secret_patterns: {enabled: true}
capabilities:
  default:
    tools:
      - {server: bench, tool: echo, operations: [invoke], ttl: 3600}
      - {server: bench, tool: ask, operations: [invoke], ttl: 3600}
      - {server: bench, tool: rare, operations: [invoke], ttl: 3600}
"#;

pub struct Server {
    process: Child,
    pid: u32,
    pub url: Url,
    pub http: reqwest::Client,
    /// From the spawn to the ready line.
    pub start_up: Duration,
}

impl Server {
    /// With every store, in `folder`.
    pub async fn edge(chio: &Path, folder: &Path) -> Result<Self> {
        std::fs::write(folder.join("policy.yaml"), POLICY)?;
        let mut command = Command::new(chio);
        command
            .args([
                "mcp",
                "serve-http",
                "--server-id",
                "bench",
                "--listen",
                "127.0.0.1:0",
            ])
            .args(["--auth-token", TOKEN, "--mcp-rate-limit", "0"])
            .arg("--policy")
            .arg(folder.join("policy.yaml"))
            .arg("--state-dir")
            .arg(folder.join("state"))
            .arg("--")
            .arg(std::env::current_exe()?)
            .arg("child");
        Self::start(command).await
    }

    /// supergateway, as installed in `folder`, with a child for each session and no logging.
    pub async fn bridge(folder: &Path) -> Result<Self> {
        let mut command = Command::new("node");
        command
            .current_dir(folder)
            .args([
                "--require",
                "./loopback.cjs",
                "node_modules/supergateway/dist/index.js",
            ])
            .args([
                "--outputTransport",
                "streamableHttp",
                "--stateful",
                "--logLevel",
                "none",
            ])
            .args(["--stdio", r#"exec "$BENCH" child"#])
            .env("BENCH", std::env::current_exe()?)
            // It stops at the end of its input.
            .stdin(Stdio::piped());
        Self::start(command).await
    }

    async fn start(mut command: Command) -> Result<Self> {
        let spawned = Instant::now();
        let mut process = command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(process.stderr.take().ok_or("no stderr")?).lines();
        let mut earlier = String::new();
        let url = loop {
            let line = lines.next_line().await?;
            let line = line.ok_or_else(|| format!("the server did not start: {earlier}"))?;
            match line.split_once("listening on ") {
                Some((_, url)) => break url.parse()?,
                None => earlier += &line,
            }
        };
        let start_up = spawned.elapsed();
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        Ok(Self {
            pid: process.id().ok_or("the server has exited")?,
            http: reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()?,
            process,
            url,
            start_up,
        })
    }

    pub async fn stop(mut self) -> Result<()> {
        kill_process(
            Pid::from_raw(self.pid.try_into()?).ok_or("no pid")?,
            Signal::TERM,
        )?;
        self.process.wait().await?;
        Ok(())
    }

    pub async fn admin(&self, path: &str) -> Result<String> {
        let request = self.http.get(self.url.join(path)?).bearer_auth(TOKEN);
        Ok(request.send().await?.error_for_status()?.text().await?)
    }

    /// User and system time of all its threads.
    pub fn cpu_micros(&self) -> Result<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid))?;
        let (_, fields) = stat.rsplit_once(") ").ok_or("unreadable stat")?;
        let ticks = fields.split(' ').skip(11).take(2).map(str::parse::<f64>);
        Ok(ticks.sum::<std::result::Result<f64, _>>()? * MICROS_PER_TICK)
    }

    pub fn resident_kib(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        Ok(line
            .ok_or("no VmRSS")?
            .trim_end_matches("kB")
            .trim()
            .parse()?)
    }
}
