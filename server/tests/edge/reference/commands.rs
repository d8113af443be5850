//! The exit code, stdout and stderr of each command.

use std::fs::File;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::transcript::command_line;
use super::{
    ALICE, READER_TOKEN, Transcript, held_call, metrics, servers_edge, team_edge, used_session,
    wait_for_calls,
};
use crate::support::{Edge, Plane, Ran, Session, Setup, Shell, chio, eventually, outcome};

/// How many digits of a session's id a table shows.
const SHORT_ID: usize = 12;

/// `chio` with the words of `line`, in the folder of `setup`.
fn command(setup: &Setup, line: &str) -> Command {
    let mut command = chio();
    command.args(shlex::split(line).unwrap());
    command.current_dir(setup.path("")).env("COLUMNS", "100");
    command
}

impl Transcript {
    async fn admin(&mut self, edge: &Edge, lines: &[&str]) {
        for line in lines {
            let mut command = edge.shell().command(line);
            command.current_dir(edge.setup.path(""));
            self.run(command).await;
        }
    }

    async fn chio(&mut self, setup: &Setup, lines: &[&str]) {
        for line in lines {
            self.run(command(setup, line)).await;
        }
    }

    /// Masks the id of this session, whole and cut short, and returns the short one.
    fn name_session(&mut self, session: &Session, number: u8) -> String {
        assert!(session.id.len() == 64 && hex::decode(&session.id).is_ok());
        self.alias(&session.id, &format!("[whole id {number}]"));
        self.alias(&session.id[..SHORT_ID], &format!("[short id {number}]"));
        session.id[..SHORT_ID].to_owned()
    }

    /// Starts a server, and sends it SIGTERM once it listens.
    async fn serve(&mut self, setup: &Setup, mut command: Command) {
        let (line, log) = (command_line(&command), setup.path("stderr"));
        command.stderr(File::create(&log).unwrap());
        command.stdout(std::process::Stdio::piped());
        let mut command = tokio::process::Command::from(command);
        let server = command.kill_on_drop(true).spawn().unwrap();
        let read_log = || std::fs::read_to_string(&log).unwrap();
        let url = eventually("the ready line", async || {
            let log = read_log();
            Some(
                log.split_once("listening on ")?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        });
        self.mask_port(&url.await);
        let pid = Pid::from_raw(server.id().unwrap().try_into().unwrap());
        kill_process(pid.unwrap(), Signal::TERM).unwrap();
        let mut ran = Ran::awaited(server).await;
        ran.stderr = read_log();
        self.ran(&line, &ran);
    }
}

#[tokio::test]
async fn admin_sessions() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    t.title("A fresh edge")
        .admin(&edge, &["health", "sessions"])
        .await;
    let alice = t.name_session(&used_session(&edge).await, 1);
    let bob = t.name_session(&edge.client_of("bob").open().await, 2);
    let steps = [
        "sessions",
        "sessions --wide",
        &format!("trust {alice}"),
        &format!("trust {alice} --json"),
        &format!("shutdown {bob}"),
        &format!("drain {alice}"),
        "sessions",
        "drain --all",
        "drain --all --wait --max-wait 0",
        &format!("shutdown {alice}"),
        "drain --all --wait",
        "health",
        "undrain",
        "trust unknown",
        "drain",
    ];
    wait_for_calls(&edge, 0).await;
    t.title("With two sessions").admin(&edge, &steps).await;
    t.assert_snapshot("command_admin_sessions");
}

#[tokio::test]
async fn admin_trust() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    let session = t.name_session(&used_session(&edge).await, 1);
    let (block, unblock) = (format!("block {ALICE}"), format!("unblock {ALICE}"));
    let steps = [
        "authority",
        "rotate",
        "budgets",
        "budgets --limit 0",
        &format!("revoke {session}"),
        "revocations",
        "revoke cap-other",
        "revoke --capability cap-other",
        &block,
        &block,
        "blocks",
        "block alice",
        &unblock,
        &unblock,
    ];
    t.admin(&edge, &steps).await;
    t.assert_snapshot("command_admin_trust");
}

#[tokio::test]
async fn admin_approvals() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    let session = edge.client_of("alice").open().await;
    t.admin(&edge, &["approvals"]).await;
    for (action, name) in [
        ("approve", "[approval:1]"),
        ("deny --reason 'not today'", "[approval:2]"),
    ] {
        let (id, result) = held_call(&edge, &session).await;
        t.mask_approval(&id, name);
        let decide = format!("{action} {id}");
        t.admin(&edge, &["approvals", &decide, &decide]).await;
        result.await.unwrap();
    }
    t.assert_snapshot("command_admin_approvals");
}

#[tokio::test]
async fn admin_receipts_and_their_verification() {
    let edge = team_edge().start().await;
    let mut t = Transcript::of(&edge);
    t.name_session(&used_session(&edge).await, 1);
    edge.post("/admin/authority").await;
    let lists = [
        "receipts",
        "receipts --limit 1",
        "receipts --csv",
        "receipts --children",
        "receipts --reads",
        "receipts --operators",
        "receipts --tool absent",
        "receipts --since yesterday",
        "receipts export --decision deny",
        "receipts export --csv",
        "receipts export --all",
        "chains",
    ];
    t.title("Reading").admin(&edge, &lists).await;

    let export = edge.shell().ok("receipts export").await;
    edge.setup.write("whole.jsonl", &export);
    edge.setup
        .write("altered.jsonl", export.replace("hello", "hullo"));
    edge.setup
        .write("gap.jsonl", export.split_once('\n').unwrap().1);
    let chains = edge.get("/admin/ext/chains").await;
    let [key, head] = [&chains["signer"], &chains["tools"]["id"]].map(|it| it.as_str().unwrap());
    let verifications = [
        &format!("receipts verify whole.jsonl --key {key} --head {head}"),
        "receipts verify whole.jsonl --any-key",
        "receipts verify altered.jsonl --any-key",
        "receipts verify gap.jsonl --any-key",
        "receipts verify absent.jsonl --any-key",
        "receipts verify whole.jsonl",
    ];
    t.title("Verifying").chio(&edge.setup, &verifications).await;
    let upkeep = [
        "backup copy",
        "backup copy",
        "receipts prune --before 2999-01-01",
    ];
    t.title("Upkeep").admin(&edge, &upkeep).await;
    t.assert_snapshot("command_admin_receipts");
}

#[tokio::test]
async fn admin_metrics_and_failures() {
    let edge = servers_edge().start().await;
    let mut t = Transcript::of(&edge);
    t.title("Under --servers").admin(&edge, &["health"]).await;
    let mut ran = edge.shell().run("metrics").await;
    let (_, body) = outcome(edge.admin(reqwest::Method::GET, "/admin/metrics")).await;
    ran.stdout = metrics::steady(&ran.stdout).replace(
        &metrics::steady(&body),
        "(the body of GET /admin/metrics)\n",
    );
    t.ran("chio admin metrics", &ran);

    let plane = Plane::new().await;
    let url = plane.url.clone();
    t.mask_port(&url);
    t.title("A wrong token")
        .run(Shell::new(&edge.url, "wrong").command("health"))
        .await;
    let reader = Shell::new(&edge.url, READER_TOKEN);
    t.title("A token that only reads")
        .run(reader.command("rotate"))
        .await;
    t.title("No token")
        .chio(&edge.setup, &[&format!("admin health --url {}", edge.url)])
        .await;
    let elsewhere = Shell::new(&url, READER_TOKEN);
    t.title("A server that is no edge")
        .run(elsewhere.command("sessions"))
        .await;
    let _port = plane.kill();
    t.title("Nothing listens")
        .run(elsewhere.command("sessions"))
        .await;
    let bare = Setup::new().without("--state-dir").start().await;
    t.mask_edge(&bare);
    t.title("An edge without stores")
        .admin(&bare, &["health", "receipts"])
        .await;
    t.assert_snapshot("command_admin_failures");
}

#[tokio::test]
async fn policy_check() {
    let (setup, mut t) = (servers_edge(), Transcript::default());
    t.mask_paths(&setup);
    setup.write("typo.yaml", "capabilities: {default: {tool: []}}\n");
    let child = team_edge();
    t.mask_paths(&child);
    let child_command = shlex::try_join(child.child_command()).unwrap();
    let lines = [
        "policy check policy.yaml",
        &format!("policy check policy.yaml --server-id demo -- {child_command}"),
        "policy check policy.yaml --server-id demo --tool echo --arguments {}",
        "policy check policy.yaml --server-id demo --tool hidden",
        "policy check servers.yaml",
        "policy check servers.yaml --server files --group interns --tool echo",
        "policy check typo.yaml",
        "policy check absent.yaml",
    ];
    t.chio(&setup, &lines).await;
    t.assert_snapshot("command_policy_check");
}

#[tokio::test]
async fn the_two_servers() {
    let mut t = Transcript::default();
    for (title, setup) in [
        ("A plain edge", Setup::new()),
        ("--servers", servers_edge()),
    ] {
        t.mask_paths(&setup);
        t.title(&format!("{title}, up to SIGTERM"));
        t.serve(&setup, setup.command()).await;
    }
    t.title("Edges that do not start");
    for setup in [
        Setup::new()
            .without("--auth-token")
            .without("--admin-token"),
        Setup::new().flag("--policy", "absent.yaml"),
        Setup::new().flag("--max-sessions", "many"),
    ] {
        t.mask_paths(&setup);
        t.run(setup.command()).await;
    }
    let setup = Setup::new();
    t.mask_paths(&setup);
    let plane = "trust serve --listen 127.0.0.1:0 --service-token control-token-of-the-tests";
    t.title("A plane, up to SIGTERM");
    t.serve(
        &setup,
        command(&setup, &format!("{plane} --state-dir state")),
    )
    .await;
    t.title("A plane that does not start");
    t.chio(&setup, &["trust serve --listen 127.0.0.1:0"]).await;
    t.assert_snapshot("command_serve");
}

#[tokio::test]
async fn version_completions_and_bad_usage() {
    let (setup, mut t) = (Setup::new(), Transcript::default());
    t.chio(&setup, &["--version", "admn", "completions tcsh"])
        .await;
    // The rest is made from the flags, which the snapshots of `--help` show.
    let mut ran = Ran::of(command(&setup, "completions bash")).await;
    ran.stdout = ran.stdout.split_inclusive('\n').take(5).collect();
    t.ran("chio completions bash | head -n 5", &ran);
    t.assert_snapshot("command_other");
}
