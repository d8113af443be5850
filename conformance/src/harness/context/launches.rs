//! The edges that a scenario has launched, and what a report shows of them.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::Context;
use crate::harness::process::Process;
use crate::harness::{Edge, lock};
use crate::text::shorten;

const KEPT_LOG_LINES: usize = 10;
const KEPT_LAUNCHES: usize = 2;

impl Context {
    /// Fails if an edge that the scenario left running no longer answers.
    pub(crate) async fn confirm_edges_alive(&self) -> Result<()> {
        let edges = lock(&self.0.edges).clone();
        for edge in edges {
            edge.confirm_alive().await?;
        }
        Ok(())
    }

    /// Ends what a launch has left outside its process group.
    pub(in crate::harness) async fn end_processes_of(&self, path: &Path) {
        let (cx, path) = (self.clone(), path.to_owned());
        let end = move || {
            cx.testbed()
                .janitor
                .census
                .end_processes(&path, &cx.0.bystanders)
        };
        let _ = tokio::task::spawn_blocking(end).await;
    }

    /// The command lines of the last launches, each said once.
    pub(crate) fn launches(&self) -> Vec<String> {
        if let Some((_, launches, _)) = self.0.testbed.unstartable.get() {
            return launches.clone();
        }
        let mut launches: Vec<_> = (self.last_processes().iter())
            .map(|(_, process)| shorten(&self.readable(process.command_line()), 2000))
            .collect();
        launches.dedup();
        launches
    }

    pub(crate) fn last_log_lines(&self) -> Vec<String> {
        if let Some((.., log)) = self.0.testbed.unstartable.get() {
            return log.clone();
        }
        let (processes, mut log) = (self.last_processes(), Vec::new());
        for (number, process) in &processes {
            let prefix = match processes.len() {
                1 => String::new(),
                _ => format!("[launch {number}] "),
            };
            let output = process.output();
            let last = &output[output.len().saturating_sub(KEPT_LOG_LINES)..];
            log.extend(
                last.iter()
                    .map(|line| format!("{prefix}{}", shorten(&self.mask(line), 300))),
            );
        }
        log
    }

    fn last_processes(&self) -> Vec<(usize, Arc<Process>)> {
        let mut numbered: Vec<_> = (1..).zip(lock(&self.0.processes).iter().cloned()).collect();
        // Later launches have nothing to do with it, unless one of them crashed or hung.
        if let (Some(count), None) = (
            self.0.watch.launches_at_first_problem.get(),
            self.0.watch.breakdown.get(),
        ) {
            numbered.truncate(*count);
        }
        numbered.split_off(numbered.len().saturating_sub(KEPT_LAUNCHES))
    }

    /// What a person needs to reach the edges and to start them again, with nothing masked.
    pub(crate) fn ways_in(&self) -> Vec<(&'static str, String)> {
        let mut ways = Vec::new();
        for edge in lock(&self.0.edges)
            .iter()
            .filter(|it| !it.was_told_to_stop())
        {
            ways.push(("the edge", format!("http://{}", edge.address())));
        }
        ways.push(("admin token", self.admin_token().to_owned()));
        ways.push(("MCP token", self.mcp_token().to_owned()));
        ways.push(("its files", self.0.folder.display().to_string()));
        let processes = self.last_processes().into_iter();
        ways.extend(processes.map(|(_, it)| ("launched as", it.command_line().to_owned())));
        ways
    }

    /// The outline of the launch that listens at `address`; without one, of the latest launch.
    pub(in crate::harness) fn launch_at(&self, address: Option<std::net::SocketAddr>) -> String {
        let edges = lock(&self.0.edges);
        let edge = edges.iter().rfind(|it| Some(it.address()) == address);
        (edge.or(edges.last())).map_or(String::new(), |it| it.launch().outline())
    }

    pub(in crate::harness) fn adopt_process(&self, process: Arc<Process>) {
        lock(&self.0.processes).push(process);
    }

    pub(in crate::harness) fn adopt_edge(&self, edge: Edge) {
        lock(&self.0.edges).push(edge);
    }
}
