//! An edge under `--servers` in a folder of its own, and the commands that a user runs there.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::Figures;
use crate::contender::ChildKind;
use crate::server::{Server, TOKEN, cpu_micros_of_ended_children};
use crate::{Result, Site, median};

const ADMIN_TOKEN: &str = "bench-admin-token";
pub(super) const USUAL_POLICY: &str = include_str!("policy.yaml");

pub(super) struct Team {
    chio: PathBuf,
    folder: TempDir,
}

pub(super) fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// The entry of the trivial child, with a rule for each policy. The last admits everyone.
pub(super) fn entry(policies: &[String]) -> Result<Value> {
    let [program, argument] = ChildKind::Compiled.command()?;
    let rules = policies
        .iter()
        .enumerate()
        .map(|(index, policy)| match index + 1 {
            number if number < policies.len() => {
                json!({"groups": [format!("g{number}")], "policy": policy})
            }
            _ => json!({"policy": policy}),
        });
    Ok(json!({"command": program, "args": [argument], "access": Vec::from_iter(rules)}))
}

impl Team {
    /// With one caller, and one server whose sessions share its child or not.
    pub(super) fn new(site: &Site, policy: &str, shared: bool) -> Result<Self> {
        let team = Self {
            chio: site.chio.clone(),
            folder: tempfile::tempdir_in(&site.disk)?,
        };
        let mut entry = entry(&["policy.yaml".to_owned()])?;
        entry["shared"] = shared.into();
        team.write_servers(Map::from_iter([("s0".to_owned(), entry)]))?;
        team.write("policy.yaml", policy)?;
        team.write("tokens", "ann 0123456789abcdef0123\n")?;
        Ok(team)
    }

    pub(super) fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(std::fs::write(self.folder.path().join(name), text)?)
    }

    pub(super) fn write_servers(&self, servers: Map<String, Value>) -> Result<()> {
        self.write("servers.json", &json!({"servers": servers}).to_string())
    }

    /// Its URL is that of the server `s0`.
    pub(super) async fn start(&self) -> Result<Server> {
        let mut command = self.command(
            "mcp serve-http --servers servers.json --state-dir state --auth-tokens-file tokens \
             --listen 127.0.0.1:0 --mcp-rate-limit 0",
        );
        command.env("CHIO_AUTH_TOKEN", TOKEN);
        let mut edge = Server::start(command).await?;
        edge.url.set_path("/mcp/s0");
        Ok(edge)
    }

    /// The median of some runs. The CPU time is the command's and the edge's together.
    /// A line may end in `> FILE`.
    pub(super) async fn time(&self, edge: &Server, line: &str, runs: usize) -> Result<Figures> {
        let (line, output) = line.split_once(" > ").unwrap_or((line, "output"));
        let cpu = || Result::Ok(edge.cpu_micros()? + cpu_micros_of_ended_children()?);
        let (mut times, mut cpu_times) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            let mut command = self.command(line);
            command.env("CHIO_ADMIN_URL", edge.url.join("/")?.as_str());
            command.stdout(File::create(self.folder.path().join(output))?);
            command.stderr(std::process::Stdio::piped());
            let (cpu_before, start) = (cpu()?, Instant::now());
            let ended = command.spawn()?.wait_with_output().await?;
            times.push(millis(start.elapsed()));
            cpu_times.push((cpu()? - cpu_before) / 1e3);
            if !ended.status.success() {
                let stderr = String::from_utf8_lossy(&ended.stderr);
                return Err(format!("`chio {line}` failed: {stderr}").into());
            }
        }
        Ok(vec![
            (format!("`{line}` (ms)"), median(times)),
            ("Its CPU time (ms)".to_owned(), median(cpu_times)),
        ])
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.chio);
        command
            .current_dir(&self.folder)
            .args(line.split_whitespace());
        command.env("CHIO_ADMIN_TOKEN", ADMIN_TOKEN);
        command
    }
}
