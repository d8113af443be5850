//! `chio receipts verify`, on real exports.

use std::io::Write;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::sample;
use crate::support::{Edge, Ran, Setup, assert_contains, chio};

pub(crate) async fn verify(content: impl AsRef<[u8]>, flags: &str) -> Ran {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    let mut command = chio();
    command.args(["receipts", "verify"]).arg(file.path());
    command.args(flags.split_whitespace());
    command.args((!flags.contains("--key") && !flags.contains("--pins")).then_some("--any-key"));
    Ran::of(command).await
}

/// The flags that an export tells its user to verify it with.
pub(crate) fn advised_flags(export: &Ran) -> &str {
    let (_, rest) = export
        .stderr
        .split_once("chio receipts verify FILE")
        .unwrap();
    rest.split_once('`').unwrap().0
}

/// Five tool receipts of which the third is a denial, and two child receipts.
async fn worked_edge() -> Edge {
    let edge = Setup::new().start().await;
    let session = edge.open().await;
    sample(&session).await;
    session.call("echo", json!({"amount": 100})).await;
    session.call("hidden", json!({})).await;
    session.call("echo", json!({})).await;
    sample(&session).await;
    edge
}

struct Export(Vec<String>);

impl Export {
    async fn of(edge: &Edge, flags: &str) -> Self {
        let text = edge.shell().ok(&format!("receipts export {flags}")).await;
        Self(text.split_inclusive('\n').map(str::to_owned).collect())
    }

    fn pick(&self, numbers: &[usize]) -> String {
        numbers
            .iter()
            .map(|number| self.0[number - 1].as_str())
            .collect()
    }

    fn id(&self, number: usize) -> String {
        let receipt: Value = serde_json::from_str(&self.0[number - 1]).unwrap();
        receipt["id"].as_str().unwrap().to_owned()
    }

    fn name(&self, number: usize) -> String {
        format!("receipt number {number} ({})", self.id(number))
    }
}

#[tokio::test]
async fn both_chains_verify_offline_against_the_published_signer_and_heads() {
    let edge = worked_edge().await;
    let (tools, children) = (
        Export::of(&edge, "").await,
        Export::of(&edge, "--children").await,
    );
    let chains = edge.get("/admin/ext/chains").await;
    let key = chains["signer"].as_str().unwrap();
    let shown = edge.shell().ok("chains").await;
    drop(edge);
    for (export, route, summary) in [
        (&tools, "tools", "5 tool receipts, numbers 1 to 5\n"),
        (&children, "children", "2 child receipts, numbers 1 to 2\n"),
    ] {
        let head = chains[route]["id"].as_str().unwrap();
        assert!(shown.contains(key) && shown.contains(head), "{shown}");
        let pinned = verify(export.0.concat(), &format!("--key {key} --head {head}")).await;
        let report = pinned.succeeded().stdout;
        assert_contains(&report, summary);
        assert!(!report.contains("not checked"), "{report}");
    }
    let unpinned = verify(tools.0.concat(), "").await.succeeded().stdout;
    assert_contains(&unpinned, "not checked: whose key signed");
    assert_contains(&unpinned, "not checked: whether the tail was cut");
    let mixed = verify(tools.pick(&[1]) + &children.pick(&[2]), "").await;
    mixed.ended(1, &["line 2", &format!("{} is missing", children.name(1))]);
}

#[tokio::test]
async fn it_names_the_first_altered_receipt() {
    let edge = worked_edge().await;
    let (tools, children) = (
        Export::of(&edge, "").await,
        Export::of(&edge, "--children").await,
    );
    let signature = |number: usize| {
        let receipt: Value = serde_json::from_str(&tools.0[number - 1]).unwrap();
        receipt["signature"].to_string()
    };
    for (export, from, to, first) in [
        (&tools, r#""amount":100"#, r#""amount":101"#, 2),
        (&tools, r#""verdict":"deny""#, r#""verdict":"allow""#, 3),
        (&tools, r#""tool_name":"echo""#, r#""tool_name":"ohce""#, 1),
        (
            &tools,
            r#""tool_name":"hidden""#,
            r#""tool_name":"x","tool_name":"hidden""#,
            3,
        ),
        (&tools, &signature(4), &signature(5), 4),
        (&children, "create_message", "list_roots", 1),
    ] {
        let altered = verify(export.0.concat().replace(from, to), "--allow-gaps").await;
        let named = format!("line {first}: {} was altered", export.name(first));
        assert_eq!(altered.ended(1, &[&named]).stdout, "");
    }
    let hostile = tools.0.concat().replace(&tools.id(1), r"\u001b[2J");
    verify(hostile, "")
        .await
        .ended(1, &[r"(\u001b[2J) was altered"]);
}

#[tokio::test]
async fn it_names_the_first_missing_or_misplaced_receipt() {
    let export = Export::of(&worked_edge().await, "").await;
    let head = |number| format!("--head {}", export.id(number));
    let missing = |number| format!("{} is missing", export.name(number));
    for (numbers, flags, cause) in [
        (&[1, 2, 4][..], String::new(), missing(3)),
        (&[2, 3, 5], String::new(), missing(1)),
        (&[1, 3, 2], String::new(), missing(2)),
        (
            &[1, 5],
            String::new(),
            "receipts number 2 to 4 are missing".to_owned(),
        ),
        (
            &[1, 2, 2],
            String::new(),
            "is repeated or out of order".to_owned(),
        ),
        (
            &[1, 3, 2],
            "--allow-gaps".to_owned(),
            "is repeated or out of order".to_owned(),
        ),
        (&[4, 5], "--after 2".to_owned(), missing(3)),
        (
            &[1, 2, 3],
            "--after 2".to_owned(),
            "is not past --after".to_owned(),
        ),
        (
            &[1, 2, 3, 4],
            head(5),
            format!("{}, a pinned head, is missing", export.id(5)),
        ),
        (&[1, 2, 3], head(2), "goes on past --head".to_owned()),
        (&[], String::new(), "holds no receipt".to_owned()),
        (
            &[],
            "--allow-gaps".to_owned(),
            "holds no receipt".to_owned(),
        ),
    ] {
        verify(export.pick(numbers), &flags)
            .await
            .ended(1, &[&cause]);
    }
}

#[tokio::test]
async fn another_signers_receipts_do_not_pass() {
    let (edge, other) = (worked_edge().await, worked_edge().await);
    let (ours, theirs) = (Export::of(&edge, "").await, Export::of(&other, "").await);
    let key = edge.get("/admin/ext/chains").await["signer"].take();
    let replaced = verify(
        theirs.0.concat(),
        &format!("--key {}", key.as_str().unwrap()),
    )
    .await;
    replaced.ended(1, &[&theirs.name(1), "which no --key names"]);
    let spliced = verify(ours.pick(&[1]) + &theirs.pick(&[2]), "").await;
    spliced.ended(1, &[&format!("{} is missing", theirs.name(1))]);
    let mut unpinned = chio();
    unpinned.args(["receipts", "verify", "-"]);
    Ran::of(unpinned).await.ended(2, &["--key", "--any-key"]);
    verify(ours.0.concat(), "--key abc")
        .await
        .ended(2, &["--key"]);
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir(to).unwrap();
    for file in from.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[tokio::test]
async fn a_restored_backup_goes_on_with_its_chain_and_the_fork_shows() {
    let edge = worked_edge().await;
    edge.signal(Signal::TERM);
    let mut setup = edge.exited().await.1;
    copy_folder(&setup.path("state"), &setup.path("backup"));
    let mut exports = Vec::new();
    for folder in ["state", "backup"] {
        let edge = setup.flag("--state-dir", folder).start().await;
        let session = edge.open().await;
        sample(&session).await;
        sample(&session).await;
        let export = Export::of(&edge, "").await;
        assert_contains(
            &verify(export.0.concat(), "").await.succeeded().stdout,
            "1 to 7",
        );
        exports.push(export);
        edge.signal(Signal::TERM);
        setup = edge.exited().await.1;
    }
    let joined = exports[0].pick(&[1, 2, 3, 4, 5, 6]) + &exports[1].pick(&[7]);
    verify(joined, "").await.ended(1, &["line 7", "forked"]);
}

#[tokio::test]
async fn each_export_passes_with_the_flags_that_it_advises_and_a_part_never_passes_for_the_whole() {
    let edge = worked_edge().await;
    for (flags, said, whole) in [
        ("", "numbers 1 to 5", true),
        (
            "--after 2",
            "not checked: the receipts up to --after",
            false,
        ),
        (
            "--decision allow",
            "not checked: 1 receipt of the chain",
            false,
        ),
    ] {
        let export = edge.shell().run(&format!("receipts export {flags}")).await;
        let checked = verify(&export.stdout, advised_flags(&export)).await;
        assert_contains(&checked.succeeded().stdout, said);
        assert_eq!(verify(&export.stdout, "").await.code == Some(0), whole);
    }
}

#[tokio::test]
async fn it_reads_stdin_and_a_file_as_people_save_it() {
    let edge = worked_edge().await;
    let clean = Export::of(&edge, "").await.0.concat();
    let report = verify(&clean, "").await.succeeded().stdout;
    let saved = format!("\u{feff}{}", clean.trim_end().replace('\n', " \r\n\r\n"));
    assert_eq!(verify(&saved, "").await.succeeded().stdout, report);

    edge.setup.write("export", &clean);
    let mut command = chio();
    command.args(["receipts", "verify", "-", "--any-key"]);
    command.stdin(std::fs::File::open(edge.setup.path("export")).unwrap());
    assert_eq!(Ran::of(command).await.succeeded().stdout, report);

    let utf16 = format!("\u{feff}{clean}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, cause) in [
        (&b"\xef\xbb\xbf\r\n\n"[..], "holds no receipt"),
        (
            &clean.as_bytes()[..clean.len() - 9],
            "line 5: this is no receipt, after receipt number 4",
        ),
        (b"{}", "line 1: this is no receipt"),
        (&utf16, "line 1 is not UTF-8"),
        (&vec![b'['; 17 << 20], "line 1 is longer than"),
    ] {
        verify(content, "").await.ended(1, &[cause]);
    }
    let mut command = chio();
    command
        .args(["receipts", "verify", "--any-key"])
        .arg(edge.setup.path("absent"));
    Ran::of(command).await.ended(1, &["cannot read", "absent"]);
}

#[tokio::test]
async fn an_appended_file_may_have_repeats_tears_and_late_receipts_but_no_gap() {
    let edge = worked_edge().await;
    let (tools, children) = (
        Export::of(&edge, "").await,
        Export::of(&edge, "--children").await,
    );
    let torn = format!("{}\n", &tools.0[4][..90]);
    let file = tools.pick(&[1, 4]) + &children.pick(&[1, 2]) + &torn + &tools.pick(&[4, 5, 3, 2]);
    let report = verify(&file, "--appended").await.succeeded().stdout;
    for part in [
        "verified 7 receipts, in 2 chains",
        "1 identical repeat",
        "1 torn line",
    ] {
        assert_contains(&report, part);
    }
    let altered = file
        + &tools
            .pick(&[2])
            .replace(r#""amount":100"#, r#""amount":101"#);
    verify(altered, "--appended")
        .await
        .ended(1, &["line 10", "was altered"]);
    for (numbers, cause) in [
        (&[1, 4, 2][..], "number 3 is missing"),
        (&[3, 3], "1 to 2 are missing"),
    ] {
        verify(tools.pick(numbers), "--appended")
            .await
            .ended(1, &[cause]);
    }
}

#[tokio::test]
async fn keys_and_heads_come_from_a_file() {
    let edge = worked_edge().await;
    let tools = Export::of(&edge, "").await;
    let chains = edge.shell().ok("chains --json").await;
    let key = edge.get("/admin/ext/chains").await["signer"].take();
    let (key, head) = (key.as_str().unwrap(), tools.id(5));
    let flags = format!("--pins {}", edge.setup.path("pins").display());
    let saved = format!("\u{feff}# Ours\r\n\r\n key {key} # the edge\r\nhead\t{head}");
    for pins in [
        saved.replace("\r\n", "\r"),
        saved,
        chains.clone(),
        format!("\u{feff}{chains}\r\n{chains}"),
    ] {
        edge.setup.write("pins", pins);
        verify(tools.0.concat(), &flags).await.succeeded();
        verify(tools.pick(&[1, 2]), &flags)
            .await
            .ended(1, &[&head, "is missing"]);
    }
    for (pins, cause) in [
        ("# none", "no key is pinned"),
        ("\nkey abc", "line 2"),
        ("{}", "neither a cursor"),
    ] {
        edge.setup.write("pins", pins);
        verify(tools.0.concat(), &flags).await.ended(1, &[cause]);
    }
}

#[tokio::test]
async fn earlier_pins_pass_a_later_export_but_none_that_lacks_a_chain() {
    let edge = worked_edge().await;
    let chains = edge.shell().ok("chains --json").await;
    edge.setup.write("pins", chains);
    let pins = format!("--pins {}", edge.setup.path("pins").display());
    edge.open().await.call("echo", json!({})).await;
    let tools = Export::of(&edge, "").await.0.concat();
    let report = verify(&tools, &pins).await.succeeded().stdout;
    assert_contains(&report, "not checked: whether the tail was cut");
    assert_contains(&report, "not checked: the pinned operator chain of");

    let (all, appended) = (
        Export::of(&edge, "--all").await.0,
        format!("{pins} --appended"),
    );
    verify(all.concat(), &appended).await.succeeded();
    let rest = String::from_iter(all.into_iter().filter(|it| !it.contains("operator_action")));
    for flags in [&pins, &appended] {
        verify(&rest, flags)
            .await
            .ended(1, &["nothing of the pinned operator chain"]);
    }
    verify(&tools, &appended)
        .await
        .ended(1, &["nothing of the pinned"]);
}
