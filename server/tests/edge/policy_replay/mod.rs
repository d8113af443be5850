//! `chio policy replay` and `chio policy suggest`, on real exports and on made-up receipts.

mod replay;
mod suggest;

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Ran, chio};

const ANN: &str = "static-bearer:ann";

/// The receipt of an allowed call, with as much as the two commands read.
fn allowed(tool: &str, arguments: Value) -> Value {
    json!({
        "id": "0123", "tool_server": "demo", "tool_name": tool, "policy_hash": "earlier",
        "action": {"parameters": arguments},
        "decision": {"verdict": "allow"},
        "metadata": {"principal": ANN, "caller": {"name": "ann"}, "session_id": "s", "started_at": 1000},
    })
}

/// The receipt, with `value` at a path such as `metadata.approval`.
fn with(mut receipt: Value, path: &str, value: impl Into<Value>) -> Value {
    *path.split('.').fold(&mut receipt, |it, key| &mut it[key]) = value.into();
    receipt
}

fn denied(receipt: Value, guard: &str, reason: &str) -> Value {
    let decision = json!({"verdict": "deny", "guard": guard, "reason": reason});
    with(receipt, "decision", decision)
}

fn approved(receipt: Value) -> Value {
    with(
        receipt,
        "metadata.approval",
        json!({"by": "admin", "id": "1"}),
    )
}

/// A folder with an `export.jsonl`.
struct Export(TempDir);

impl Export {
    fn of(receipts: &[Value]) -> Self {
        let export = Self(TempDir::new().unwrap());
        // Real receipts differ in their place in the chain, and identical lines are repeats.
        let numbered = (1..)
            .zip(receipts)
            .map(|(number, it): (u64, _)| with(it.clone(), "metadata.chain.number", number));
        let lines = numbered.map(|it| format!("{it}\n"));
        export.write("export.jsonl", &String::from_iter(lines));
        export
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    async fn run(&self, line: &str) -> Ran {
        policy_command(self.0.path(), line).await
    }

    /// The JSON report on `draft`. The exit code must agree with it.
    async fn replay(&self, draft: &str, flags: &str) -> Value {
        self.write("draft.yaml", draft);
        let line = format!("replay draft.yaml export.jsonl --json {flags}");
        report_of(&self.run(&line).await)
    }
}

async fn policy_command(folder: &Path, line: &str) -> Ran {
    let mut command = chio();
    command.arg("policy").args(shlex::split(line).unwrap());
    command.current_dir(folder).env("HOME", "/home/ann");
    Ran::of(command).await
}

fn report_of(ran: &Ran) -> Value {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let code = if report["newly_denied"] == 0 { 0 } else { 3 };
    assert_eq!(ran.code, Some(code), "{ran:?}");
    report
}

/// The report's counts, as `1 unchanged, 2 allow to deny, 1 replaced_value`.
fn counts(report: &Value) -> String {
    let list = |key: &str| report[key].as_array().unwrap().iter();
    let unchanged =
        (report["unchanged"] != 0).then(|| format!("{} unchanged", report["unchanged"]));
    let changes =
        list("changes").map(|it| format!("{} {} to {}", it["calls"], it["from"], it["to"]));
    let apart = list("not_judged_by_cause").map(|it| format!("{} {}", it["calls"], it["cause"]));
    let parts = Vec::from_iter(unchanged.into_iter().chain(changes).chain(apart));
    parts.join(", ").replace('"', "")
}
