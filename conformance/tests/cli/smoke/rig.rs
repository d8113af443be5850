//! A live edge, and a front to stand before it that records requests and can answer in its place.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context as _, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use crate::support::{server, suite};

pub(crate) const TOKEN: &str = r#"s3cret"of-the-test"#;
pub(crate) const CERTIFICATE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/conformance/tests/cli/smoke/loopback.pem"
);
const POLICIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/policies");

/// An edge or a control plane of the reference server.
pub(crate) struct Server {
    process: Child,
    address: String,
    _folder: TempDir,
}

impl Server {
    /// With no store but those that the flags give.
    pub(crate) fn edge(flags: &[&str]) -> Result<Self> {
        Self::edge_under("admission-off.yaml", flags)
    }

    fn edge_under(policy: &str, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(server());
        command.args(["mcp", "serve-http", "--server-id", "live"]);
        command.args(["--listen", "127.0.0.1:0", "--policy"]);
        command.arg(Path::new(POLICIES).join(policy));
        command.args(["--auth-token", "mcp", "--admin-token", TOKEN]);
        command.args(flags).arg("--").arg(suite()).arg("mock-child");
        Self::start(command)
    }

    /// With every store, and one session.
    pub(crate) fn edge_in_use() -> Result<Self> {
        let edge = Self::edge_under("standard.yaml", &["--state-dir", "state"])?;
        edge.open_session()?;
        Ok(edge)
    }

    pub(crate) fn plane(token: &str) -> Result<Self> {
        let mut command = Command::new(server());
        command.args(["trust", "serve", "--listen", "127.0.0.1:0"]);
        command.args(["--service-token", token, "--state-dir", "state"]);
        Self::start(command)
    }

    fn start(mut command: Command) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        command.current_dir(&folder).env_clear();
        let mut process = command.stderr(Stdio::piped()).spawn()?;
        let log = BufReader::new(process.stderr.take().context("no stderr")?);
        let (ready, addresses) = mpsc::channel();
        thread::spawn(move || {
            for line in log.lines().map_while(Result::ok) {
                if let Some((_, url)) = line.split_once("listening on http://") {
                    let _ = ready.send(url.trim_end_matches("/mcp").to_owned());
                }
            }
        });
        let mut server = Self {
            process,
            address: String::new(),
            _folder: folder,
        };
        server.address = addresses.recv_timeout(Duration::from_secs(60))?;
        Ok(server)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The whole answer to an admin read.
    pub(crate) fn read(&self, path: &str) -> Result<String> {
        let head =
            format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n");
        Ok(exchange(&self.address, &head, "")?)
    }

    pub(crate) fn open_session(&self) -> Result<()> {
        let body = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}"#;
        let head = format!(
            "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer mcp\r\n\
             content-type: application/json\r\naccept: application/json, text/event-stream\r\n\
             content-length: {}\r\n",
            body.len()
        );
        let answer = exchange(&self.address, &head, body)?;
        anyhow::ensure!(answer.contains("mcp-session-id"), "{answer}");
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// `head` is all but the blank line that ends it.
fn exchange(address: &str, head: &str, body: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(format!("{head}connection: close\r\n\r\n{body}").as_bytes())?;
    io::read_to_string(stream)
}

pub(crate) fn reply(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} Any\r\n{headers}connection: close\r\n\r\n{body}")
}

/// The same answer with a change in its text. The end of the connection then ends its body.
pub(crate) fn edited(answer: &str, from: &str, to: &str) -> String {
    let changed = answer.replace(from, to);
    changed.replacen("content-length:", "x-former-length:", 1)
}

pub(crate) struct Front {
    pub url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Front {
    /// `change` gets each request's head and the edge's answer, and returns the answer to give.
    pub(crate) fn new(
        edge: &Server,
        change: impl FnMut(&str, String) -> String + Send + 'static,
    ) -> Result<Self> {
        Self::start(edge, None, change)
    }

    pub(crate) fn with_tls(edge: &Server) -> Result<Self> {
        let pem = Path::new(CERTIFICATE);
        #[expect(deprecated, reason = "only for its lack of post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(pem)?],
                PrivateKeyDer::from_pem_file(pem)?,
            )?;
        Self::start(edge, Some(Arc::new(config)), |_, answer| answer)
    }

    fn start(
        edge: &Server,
        tls: Option<Arc<ServerConfig>>,
        mut change: impl FnMut(&str, String) -> String + Send + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let front = Self {
            url: format!("{scheme}://{}", listener.local_addr()?),
            heads: Arc::default(),
        };
        let (heads, address) = (front.heads.clone(), edge.address.clone());
        let mut answer = move |head: String, body: String| {
            heads.lock().expect("no panic").push(head.clone());
            Ok(change(&head, exchange(&address, &head, &body)?))
        };
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                // A client that refuses the certificate just hangs up.
                let _ = match tls.clone().map(ServerConnection::new) {
                    Some(Ok(tls)) => serve(StreamOwned::new(tls, stream), &mut answer),
                    _ => serve(stream, &mut answer),
                };
            }
        });
        Ok(front)
    }

    pub(crate) fn heads(&self) -> Vec<String> {
        self.heads.lock().expect("no panic").clone()
    }
}

fn serve(
    mut stream: impl Read + Write,
    answer: &mut impl FnMut(String, String) -> io::Result<String>,
) -> io::Result<()> {
    let (mut reader, mut head, mut length) = (BufReader::new(&mut stream), String::new(), 0);
    for line in reader.by_ref().lines() {
        let line = line?;
        if line.is_empty() {
            break;
        }
        length = (line
            .strip_prefix("content-length: ")
            .and_then(|it| it.parse().ok()))
        .unwrap_or(length);
        head += &format!("{line}\r\n");
    }
    let body = io::read_to_string(reader.take(length))?;
    stream.write_all(answer(head, body)?.as_bytes())?;
    stream.flush()
}

/// A port that refuses every connection, and that nobody else can take meanwhile.
pub(crate) fn closed_port() -> Result<(tokio::net::TcpSocket, String)> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", socket.local_addr()?);
    Ok((socket, url))
}
