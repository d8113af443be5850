//! The exit code, stdout and stderr of `chio policy suggest` and `chio policy replay`.

use serde_json::json;

use super::Transcript;
use crate::support::{Setup, chio};

#[tokio::test]
async fn policy_suggest_and_replay() {
    let (setup, mut t) = (Setup::new(), Transcript::default());
    let receipt = |path: &str| {
        json!({
            "id": "1", "tool_server": "demo", "tool_name": "read_file",
            "action": {"parameters": {"path": path}},
            "decision": {"verdict": "allow"},
            "metadata": {"principal": "static-bearer:alice", "caller": {"name": "alice"}},
        })
    };
    let paths = ["/srv/notes/a.md", "/srv/hr/pay.csv", "b.md"];
    let lines = paths.map(|it| format!("{}\n", receipt(it)));
    setup.write("export.jsonl", lines.concat());
    setup.write(
        "notes.yaml",
        "guards:\n  path_allowlist: {read: ['/srv/notes/**']}\n",
    );
    setup.write("cut.jsonl", &lines[0][..40]);
    for line in [
        "suggest export.jsonl",
        "suggest export.jsonl --server absent",
        "replay policy.yaml export.jsonl",
        "replay policy.yaml notes.yaml export.jsonl",
        "replay policy.yaml notes.yaml export.jsonl --json",
        "replay policy.yaml cut.jsonl",
        "replay policy.yaml absent.jsonl",
    ] {
        let mut command = chio();
        command.arg("policy").args(line.split(' '));
        command.current_dir(setup.path(""));
        t.run(command).await;
    }
    t.assert_snapshot("command_policy_replay");
}
