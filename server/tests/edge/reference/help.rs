//! `--help` of every command, which is found through the help of the command above it.

use std::collections::BTreeMap;

use super::Transcript;
use crate::support::{Ran, chio};

pub(super) struct Help {
    /// Such as `admin receipts export`; empty for `chio` itself.
    pub command: String,
    /// Whether it does something without a subcommand.
    pub runs: bool,
    ran: Ran,
}

pub(super) async fn of_every_command() -> Vec<Help> {
    let (mut all, mut waiting) = (Vec::new(), vec![String::new()]);
    while let Some(command) = waiting.pop() {
        let mut program = chio();
        program.args(command.split_whitespace()).arg("--help");
        // Help is otherwise as wide as the terminal in which the tests run.
        program.env("COLUMNS", "100");
        let ran = Ran::of(program).await.succeeded();
        let listed = ran.stdout.lines().skip_while(|line| *line != "Commands:");
        let names = (listed.skip(1).take_while(|line| !line.is_empty()))
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name));
        let below = Vec::from_iter(names.map(|name| format!("{command} {name}").trim().to_owned()));
        waiting.extend(below.into_iter().rev());
        let usage = ran.stdout.lines().find(|line| line.starts_with("Usage:"));
        let runs = !usage.unwrap().ends_with(" <COMMAND>");
        all.push(Help { command, runs, ran });
    }
    all
}

#[tokio::test]
async fn every_command() {
    let mut files = BTreeMap::<String, Transcript>::new();
    for Help { command, ran, .. } in of_every_command().await {
        let group = command.split_whitespace().next().unwrap_or("chio");
        let line = format!("chio {command} --help").replace("  ", " ");
        let file = files.entry(format!("help_{group}")).or_default();
        file.ran(&line, &ran);
    }
    for (name, transcript) in files {
        transcript.assert_snapshot(&name);
    }
}
