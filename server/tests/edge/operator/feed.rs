//! `receipts export --all --follow --cursor`, and the plane's read token.

use std::fs::{File, read_to_string};
use std::path::PathBuf;
use std::process::Stdio;

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Child;

use super::sample;
use super::verify::{advised_flags, verify};
use crate::support::plane::CONTROL_TOKEN;
use crate::support::{Edge, Plane, Ran, Setup, Shell, assert_contains, chio, http_client, until};

const READ_TOKEN: &str = "read-token-of-the-plane";

/// A folder with a cursor, and the file that exports append to.
struct Archive(TempDir);

impl Archive {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn text(&self) -> String {
        read_to_string(self.path("feed")).unwrap()
    }

    fn start(&self, shell: &Shell, flags: &str) -> Child {
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.path("feed"));
        self.start_into(shell, flags, file.unwrap().into())
    }

    fn start_into(&self, shell: &Shell, flags: &str, stdout: Stdio) -> Child {
        let command = shell.command(&format!("receipts export --cursor cursor {flags}"));
        let mut command = tokio::process::Command::from(command);
        command
            .current_dir(&self.0)
            .stdout(stdout)
            .stderr(Stdio::piped());
        command.kill_on_drop(true).spawn().unwrap()
    }

    async fn run(&self, shell: &Shell, flags: &str) -> Ran {
        Ran::awaited(self.start(shell, flags)).await
    }

    async fn gets(&self, text: &str) {
        until(text, async || self.text().contains(text)).await;
    }

    async fn report(&self, export: &Ran) -> String {
        verify(self.text(), advised_flags(export))
            .await
            .succeeded()
            .stdout
    }
}

async fn stop(exporter: Child) -> Ran {
    let pid = Pid::from_raw(exporter.id().unwrap().cast_signed()).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    Ran::awaited(exporter).await
}

async fn note(edge: &Edge, text: &str) {
    edge.open().await.call("echo", json!({"note": text})).await;
}

async fn plane_with_a_read_token(flags: &[&str]) -> Plane {
    let mut command = Plane::command(flags);
    command.env("CHIO_SERVICE_READ_TOKEN", READ_TOKEN);
    Plane::start(command).await
}

#[tokio::test]
async fn it_follows_every_chain_through_kills_of_either_side() {
    let (edge, archive) = (Setup::new().start().await, Archive::new());
    let shell = edge.shell();
    sample(&edge.open().await).await;
    let mut exporter = archive.start(&shell, "--all --follow");
    shell.ok("block static-bearer:nobody").await;
    archive.gets("nobody").await;
    archive
        .run(&shell, "--all")
        .await
        .ended(1, &["in use by another export"]);
    exporter.kill().await.unwrap();

    note(&edge, "while it was dead").await;
    let exporter = archive.start(&shell, "--all --follow");
    archive.gets("while it was dead").await;
    edge.signal(Signal::KILL);
    let address = shell.url.trim_start_matches("http://");
    let edge = edge
        .exited()
        .await
        .1
        .flag("--listen", address)
        .start()
        .await;
    note(&edge, "after the restart").await;
    archive.gets("after the restart").await;
    let report = archive.report(&stop(exporter).await.succeeded()).await;
    for part in ["(3 tool receipts", "(1 child receipt", " operator receipt"] {
        assert_contains(&report, part);
    }
    assert!(!report.contains("not checked"), "{report}");
}

#[tokio::test]
async fn a_kill_in_the_middle_of_a_line_leaves_a_file_that_verifies_and_replays() {
    let (edge, archive) = (Setup::new().start().await, Archive::new());
    let shell = edge.shell();
    note(&edge, "first").await;
    archive.run(&shell, "").await.succeeded();
    let noted = std::fs::read(archive.path("cursor")).unwrap();
    note(&edge, "second").await;
    note(&edge, "third").await;
    archive.run(&shell, "").await.succeeded();
    let whole = archive.text();
    let lines = Vec::from_iter(whole.split_inclusive('\n'));

    std::fs::write(archive.path("cursor"), noted).unwrap();
    std::fs::write(archive.path("feed"), &whole[..whole.len() - 200]).unwrap();
    let resumed = archive.run(&shell, "").await.ended(0, &["torn line"]);
    assert_eq!(archive.text(), [0, 1, 1, 2].map(|it| lines[it]).concat());
    assert_contains(&archive.report(&resumed).await, "verified 3 tool receipts");
    let cut = verify(lines[..2].concat(), advised_flags(&resumed)).await;
    cut.ended(1, &["is missing"]);

    let suggest = async |text: String| {
        std::fs::write(archive.path("calls"), text).unwrap();
        let mut command = chio();
        command
            .args(["policy", "suggest"])
            .arg(archive.path("calls"));
        Ran::of(command).await.succeeded().stdout
    };
    let through_a_pipe = format!("{}\n{}", &whole[..whole.len() - 200], lines[1..].concat());
    assert_eq!(suggest(through_a_pipe).await, suggest(whole.clone()).await);
}

#[tokio::test]
async fn it_says_when_its_cursor_cannot_be_followed() {
    let (edge, other) = (Setup::new().start().await, Setup::new().start().await);
    let (shell, archive) = (edge.shell(), Archive::new());
    note(&edge, "ours").await;
    archive.run(&shell, "--all").await.succeeded();
    let (text, cursor) = (
        archive.text(),
        read_to_string(archive.path("cursor")).unwrap(),
    );
    archive
        .run(&shell, "--reads")
        .await
        .ended(1, &["other flags"]);
    for _ in 0..3 {
        archive
            .run(&other.shell(), "--all --follow")
            .await
            .ended(1, &["another store"]);
        note(&other, "theirs").await;
    }
    for damaged in [
        "",
        &cursor[..40],
        &cursor.replace(r#""after":1"#, r#""after":2"#),
    ] {
        std::fs::write(archive.path("cursor"), damaged).unwrap();
        archive.run(&shell, "--all").await.ended(1, &["is damaged"]);
    }
    assert_eq!(archive.text(), text);

    std::fs::write(archive.path("cursor"), cursor).unwrap();
    note(&edge, "never exported").await;
    // Receipts count whole seconds.
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    shell.ok("receipts prune --before 0s").await;
    note(&edge, "after the prune").await;
    let passed = archive
        .run(&shell, "--all")
        .await
        .ended(0, &["lacks tool receipts 2 to 2"]);
    assert_contains(
        &archive.report(&passed).await,
        "not checked: 1 receipt, pruned",
    );
}

#[tokio::test]
async fn a_filtered_feed_resumes_and_an_idle_one_ends_with_its_pipe() {
    let (edge, archive) = (Setup::new().start().await, Archive::new());
    let (shell, flags) = (edge.shell(), "--search wanted --since 1h");
    for (text, lines) in [("wanted", 1), ("other", 1), ("wanted too", 2)] {
        note(&edge, text).await;
        let export = archive.run(&shell, flags).await.succeeded();
        assert_eq!(archive.text().lines().count(), lines);
        archive.report(&export).await;
    }
    let mut idle = archive.start_into(&shell, &format!("{flags} --follow"), Stdio::piped());
    drop(idle.stdout.take());
    Ran::awaited(idle).await.succeeded();
}

#[tokio::test]
async fn a_fleet_is_exported_with_the_read_token_and_its_command_stays_short() {
    let plane = plane_with_a_read_token(&["--state-dir", "state"]).await;
    let (shell, archive) = (Shell::new(&plane.url, READ_TOKEN), Archive::new());
    let exporter = archive.start(&shell, "--all --follow");
    for index in 0..7 {
        let edge = Setup::new().forwarding_to(&plane.url).start().await;
        note(&edge, &format!("edge {index}")).await;
        edge.shell()
            .run("receipts export --all")
            .await
            .ended(0, &[&plane.url]);
    }
    archive.gets("edge 6").await;
    let stopped = stop(exporter).await.ended(0, &["no operators' chain"]);
    assert_contains(
        &archive.report(&stopped).await,
        "7 tool receipts, in 7 chains",
    );

    let mut once = shell.command("receipts export");
    once.env("TMPDIR", archive.0.path());
    let once = Ran::of(once).await.succeeded();
    assert_eq!(advised_flags(&once).split_whitespace().count(), 2);
    let report = verify(&once.stdout, advised_flags(&once))
        .await
        .succeeded()
        .stdout;
    assert!(!report.contains("not checked"), "{report}");
}

#[tokio::test]
async fn the_planes_read_token_opens_no_write() {
    let plane = plane_with_a_read_token(&["--state-dir", "state"]).await;
    let paths = "authority capabilities/issue lineage receipts/tools budgets/increment revocations \
        ext/blocks ext/unblock ext/witness ext/callers ext/refund ext/receipts ext/prune ext/backup ext/tools";
    for path in paths.split_whitespace() {
        for method in [Method::POST, Method::PUT, Method::DELETE] {
            let request = http_client().request(method, format!("{}/v1/{path}", plane.url));
            let reply = request
                .bearer_auth(READ_TOKEN)
                .json(&json!({}))
                .send()
                .await;
            assert_eq!(reply.unwrap().status(), 403, "{path}");
        }
    }
    let prune = Shell::new(&plane.url, READ_TOKEN)
        .run("receipts prune --before 1d")
        .await;
    prune.ended(1, &["cannot write", "the plane's read token"]);
    let same = Plane::command(&["--service-read-token", CONTROL_TOKEN]);
    assert_contains(&Plane::refusal(same), "must differ");
}

#[tokio::test]
async fn a_cursor_may_be_reformatted_and_never_moves_while_the_output_is_discarded() {
    let (edge, archive) = (Setup::new().start().await, Archive::new());
    let shell = edge.shell();
    archive.run(&shell, "--all").await.succeeded();
    let cursor = read_to_string(archive.path("cursor")).unwrap();
    let cursor: serde_json::Value = serde_json::from_str(&cursor).unwrap();
    let pretty = format!("\u{feff}{cursor:#}\n").replace('\n', "\r\n");
    std::fs::write(archive.path("cursor"), pretty).unwrap();

    note(&edge, "not to be lost").await;
    let discarding = archive.start_into(&shell, "--all", Stdio::null());
    Ran::awaited(discarding)
        .await
        .ended(1, &["stdout is closed"]);
    let export = archive.run(&shell, "--all").await.succeeded();
    assert_contains(&archive.report(&export).await, "verified 2 receipts");
}
