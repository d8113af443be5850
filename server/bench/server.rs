//! A server under measurement, and what the kernel says of its process. Children are not counted.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::{Duration, Instant};

use reqwest::Url;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::Result;

pub(crate) const TOKEN: &str = "bench-token";
const START_PATIENCE: Duration = Duration::from_secs(30);
/// Linux reports CPU time in hundredths of a second.
const MICROS_PER_TICK: f64 = 10_000.0;
/// Fields of proc_pid_stat(5).
const USER_TIME: usize = 14;
const CHILDRENS_USER_TIME: usize = 16;

pub(crate) struct Server {
    process: Child,
    pid: u32,
    /// Changes when the log tells of a reload.
    reloaded: watch::Sender<()>,
    pub url: Url,
    pub http: reqwest::Client,
    /// From the spawn to the ready line.
    pub start_up: Duration,
}

impl Server {
    /// For a program that says on stderr where it listens.
    pub(crate) async fn start(mut command: Command) -> Result<Self> {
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
        let server = Self::new(process, url, spawned)?;
        let reloaded = server.reloaded.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                reloaded.send_if_modified(|()| line.contains("servers reloaded"));
            }
        });
        Ok(server)
    }

    /// For one that is told where to listen.
    pub(crate) async fn start_at(mut command: Command, address: SocketAddr) -> Result<Self> {
        let spawned = Instant::now();
        let mut process = command.stdout(Stdio::null()).kill_on_drop(true).spawn()?;
        while TcpStream::connect(address).await.is_err() {
            if process.try_wait()?.is_some() || spawned.elapsed() > START_PATIENCE {
                return Err("the server did not start".into());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Self::new(process, format!("http://{address}/").parse()?, spawned)
    }

    fn new(process: Child, url: Url, spawned: Instant) -> Result<Self> {
        Ok(Self {
            start_up: spawned.elapsed(),
            pid: process.id().ok_or("the server has exited")?,
            http: reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()?,
            process,
            reloaded: watch::Sender::default(),
            url,
        })
    }

    pub(crate) async fn stop(mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
        self.process.wait().await?;
        Ok(())
    }

    /// For an edge under `--servers`.
    pub(crate) async fn reload(&self) -> Result<Duration> {
        let (mut reloaded, start) = (self.reloaded.subscribe(), Instant::now());
        self.signal(Signal::HUP)?;
        tokio::time::timeout(START_PATIENCE, reloaded.changed()).await??;
        Ok(start.elapsed())
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.pid.try_into()?).ok_or("no pid")?;
        Ok(kill_process(pid, signal)?)
    }

    pub(crate) async fn admin(&self, path: &str) -> Result<String> {
        let request = self.http.get(self.url.join(path)?).bearer_auth(TOKEN);
        Ok(request.send().await?.error_for_status()?.text().await?)
    }

    /// User and system time of all its threads.
    pub(crate) fn cpu_micros(&self) -> Result<f64> {
        cpu_micros(self.pid, USER_TIME)
    }

    pub(crate) fn resident_kib(&self) -> Result<f64> {
        status_kib(self.pid, "VmRSS:")
    }

    /// Of an edge's own children, without the pages of the program, which they all share.
    pub(crate) fn supervisors_kib(&self) -> Result<f64> {
        let mut sum = 0.0;
        for task in std::fs::read_dir(format!("/proc/{}/task", self.pid))? {
            let children = std::fs::read_to_string(task?.path().join("children"))?;
            for child in children.split_whitespace() {
                sum +=
                    status_kib(child.parse()?, "RssAnon:")? + status_kib(child.parse()?, "VmPTE:")?;
            }
        }
        Ok(sum)
    }
}

/// Of the commands that the benchmark has run.
pub(crate) fn cpu_micros_of_ended_children() -> Result<f64> {
    cpu_micros(std::process::id(), CHILDRENS_USER_TIME)
}

/// A user time, and the system time that follows it.
fn cpu_micros(pid: u32, field: usize) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The name in brackets is field 2.
    let (_, fields) = stat.rsplit_once(") ").ok_or("unreadable stat")?;
    let ticks = fields
        .split(' ')
        .skip(field - 3)
        .take(2)
        .map(str::parse::<f64>);
    Ok(ticks.sum::<std::result::Result<f64, _>>()? * MICROS_PER_TICK)
}

fn status_kib(pid: u32, label: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(label));
    Ok(line.ok_or(label)?.trim_end_matches("kB").trim().parse()?)
}
