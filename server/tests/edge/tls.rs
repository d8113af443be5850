//! `--tls-cert` and `--tls-key`, on an edge and on a plane.

use std::time::{Duration, Instant};

use reqwest::tls::TlsInfo;
use rustix::process::Signal;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::plane::CONTROL_TOKEN;
use crate::support::{
    PATIENCE, Plane, Ran, Setup, Shell, assert_contains, http_client, outcome, refusal,
    tls_fixture, until,
};

fn fixture(name: &str) -> String {
    std::fs::read_to_string(tls_fixture(name)).unwrap()
}

fn install(setup: &Setup, certificate: &str, key: &str) {
    setup.write("served", fixture(certificate));
    setup.write("private", fixture(key));
}

fn secure() -> Setup {
    let setup = Setup::new()
        .flag("--tls-cert", "served")
        .flag("--tls-key", "private");
    install(&setup, "ec.crt", "ec.key");
    setup
}

/// Whether a new connection to `url` is shown this certificate.
async fn serves(url: &str, certificate: &str) -> bool {
    let response = http_client().get(url).send().await.unwrap();
    let shown = response
        .extensions()
        .get::<TlsInfo>()
        .unwrap()
        .peer_certificate();
    let chain = chio_types::tls::read_certificates(tls_fixture(certificate).as_ref()).unwrap();
    shown == Some(&*chain[0])
}

#[tokio::test]
async fn both_sockets_speak_tls_and_no_tool_reads_the_key() {
    let edge = secure().flag("--admin-listen", "127.0.0.1:0").start().await;
    assert!(edge.url.starts_with("https://") && edge.admin_url.starts_with("https://"));
    let session = edge.open().await;
    let read = |name| session.call("read_file", json!({"path": edge.setup.path(name)}));
    assert_ne!(read("served").await["isError"], true);
    refusal(&read("private").await);
    assert_eq!(edge.tool_receipts().await.len(), 2);

    for url in [&edge.url, &edge.admin_url] {
        let plain = outcome(edge.http.get(url.replace("https", "http"))).await;
        assert_eq!(plain, (400, "this port speaks TLS; use https://\n".into()));
    }
}

#[tokio::test]
async fn the_default_public_url_says_https() {
    let setup = secure()
        .without("--auth-token")
        .flag("--auth-jwt-issuer", "https://issuer.example");
    let key = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
    let edge = setup.flag("--auth-jwt-public-key", key).start().await;
    let metadata = edge.get("/.well-known/oauth-protected-resource/mcp").await;
    assert_eq!(metadata["resource"], format!("{}/mcp", edge.url));
}

#[tokio::test]
async fn a_reload_takes_each_kind_of_pair_and_keeps_the_old_one_for_a_broken_one() {
    let edge = secure().start().await;
    let session = edge.open().await;
    let mut call = session.act(json!([{"gate": "go"}])).await;
    for (certificate, key) in [
        ("rsa.crt", "rsa-pkcs1.key"),
        ("chained.crt", "chained.key"),
        ("ec.crt", "ec-sec1.key"),
    ] {
        install(&edge.setup, certificate, key);
        edge.reload("policy reloaded").await;
        assert!(serves(&edge.url, certificate).await, "{certificate}");
    }

    install(&edge.setup, "rsa.crt", "ec.key");
    edge.reload("policy reloaded").await;
    assert!(serves(&edge.url, "ec.crt").await);
    assert_contains(
        &edge.get("/admin/ext/status").await["problems"].to_string(),
        "does not match",
    );

    // One file for both, as an editor on Windows saves it.
    let both = format!(
        "\u{feff}{}{}",
        fixture("chained.key").trim(),
        fixture("chained.crt")
    );
    for name in ["served", "private"] {
        edge.setup.write(name, both.replace('\n', " \r\n"));
    }
    edge.reload("policy reloaded").await;
    assert!(serves(&edge.url, "chained.crt").await);
    assert_eq!(edge.get("/admin/ext/status").await["problems"], json!([]));
    edge.children().open_gate("go");
    assert_ne!(call.result().await["isError"], true);
}

#[test]
fn a_bad_file_stops_the_start_with_its_cause() {
    let setup = secure();
    for (certificate, key, cause) in [
        (
            "ec.key",
            "ec.crt",
            "--tls-cert served: it holds no certificate",
        ),
        (
            "ec.crt",
            "ec.crt",
            "--tls-key private: it holds no private key",
        ),
        ("ec.crt", "ec-encrypted.key", "the key is encrypted"),
        (
            "ec.crt",
            "chained.key",
            "does not match the first certificate",
        ),
        (
            "expired.crt",
            "localhost.key",
            "expired at 2021-01-01T00:00:00Z",
        ),
        ("version-1.crt", "localhost.key", "X.509 version 1"),
    ] {
        install(&setup, certificate, key);
        assert_contains(&setup.refusal(), cause);
    }
    install(&setup, "ec.crt", "ec.key");
    setup.write("private", &fixture("ec.key")[..100]);
    assert_contains(&setup.refusal(), "damaged or cut short");
    assert_contains(
        &setup.flag("--tls-key", "absent").refusal(),
        "--tls-key absent: No such file",
    );
}

async fn stalled_handshake(url: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("https://"))
        .await
        .unwrap();
    stream.write_all(&[0x16, 3, 1]).await.unwrap();
    stream
}

#[tokio::test]
async fn a_stalled_handshake_takes_one_connection_and_holds_up_no_other_nor_a_stop() {
    let edge = secure()
        .flag("--max-connections", 2)
        .flag("--request-timeout", 600)
        .start()
        .await;
    let _first = stalled_handshake(&edge.url).await;
    let _second = stalled_handshake(&edge.url).await;
    assert_eq!(edge.client().knock().await.0, 503);
    assert_eq!(edge.get("/admin/health").await["ok"], true);

    edge.signal(Signal::TERM);
    let (status, setup) = edge.exited().await;
    let log = std::fs::read_to_string(setup.path("edge.log")).unwrap();
    assert!(status.success() && !log.contains("still open"), "{log}");
}

#[tokio::test]
async fn a_stalled_handshake_ends_at_the_request_timeout() {
    let edge = secure().flag("--request-timeout", 1).start().await;
    let began = Instant::now();
    let mut stream = stalled_handshake(&edge.url).await;
    let closed = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn edges_and_operators_reach_a_plane_under_a_private_root_and_it_reloads() {
    let files = secure();
    let mut command = Plane::command(&["--state-dir", "state"]);
    command.arg("--tls-cert").arg(files.path("served"));
    command.arg("--tls-key").arg(files.path("private"));
    let plane = Plane::start(command).await;
    assert!(plane.url.starts_with("https://"));

    let setup = Setup::new().forwarding_to(&plane.url);
    let edge = setup
        .variable("SSL_CERT_FILE", tls_fixture("root.crt"))
        .start()
        .await;
    edge.open().await.call("echo", json!({})).await;
    assert_eq!(edge.tool_receipts().await.len(), 1);
    assert_eq!(plane.tool_receipts().await.len(), 1);
    let admin = async |root| {
        let mut command = Shell::new(&plane.url, CONTROL_TOKEN).command("receipts");
        command.env("SSL_CERT_FILE", tls_fixture(root));
        Ran::of(command).await
    };
    assert_contains(&admin("root.crt").await.succeeded().stdout, "echo");
    let hint = "hint: the host in CHIO_ADMIN_URL must be a name in the edge's certificate";
    let untrusted = admin("localhost.crt").await;
    untrusted.ended(1, &["cannot trust https://", "SSL_CERT_FILE", hint]);

    for (key, health, served) in [
        (
            "ec.key",
            json!({"ok": true, "tlsReloadFailed": true}),
            "ec.crt",
        ),
        ("rsa-pkcs1.key", json!({"ok": true}), "rsa.crt"),
    ] {
        install(&files, "rsa.crt", key);
        plane.signal(Signal::HUP);
        until("the reload", async || plane.get("/health").await == health).await;
        assert!(serves(&plane.url, served).await);
    }
}
