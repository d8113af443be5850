//! Runs the real server, and relays its output, its signals and its exit.

use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context as _, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::{Connection, Watching};
use crate::fault::Fault;
use crate::launch::{Launch, READY_PREFIX, RUNNING};
use crate::proxy::Proxy;

pub(crate) async fn run(asked: Launch, fault: Fault) -> Result<ExitCode> {
    let mut launch = asked.clone();
    fault.change_launch(&mut launch);
    launch.edit("--listen", |_| "127.0.0.1:0".into());
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let mut server = spawn(&launch)?;
    let pid = server.id().and_then(|id| Pid::from_raw(id as i32));
    let pid = pid.context("the server has no process id")?;
    let (relays, stopping) = (TaskTracker::new(), CancellationToken::new());
    let (announce, mut announced) = mpsc::unbounded_channel();
    let stdout = server.stdout.take().context("no stdout")?;
    let stderr = server.stderr.take().context("no stderr")?;
    let reword = launch.reword;
    relays.spawn(relay(stdout, announce.clone(), move |line| {
        println!("{}", reword(line))
    }));
    relays.spawn(relay(stderr, announce, move |line| {
        eprintln!("{}", reword(line))
    }));

    if let Some(upstream) = announced.recv().await {
        let listener = TcpListener::bind(asked.flag("--listen").unwrap_or("127.0.0.1:0")).await?;
        let address = listener.local_addr()?.to_string();
        let router = Proxy::router(asked, &launch, fault, upstream)?;
        let router = router.into_make_service_with_connect_info::<Connection>();
        if launch.has("--session-db") {
            fs::write(RUNNING, "")?;
        }
        let stopped = stopping.clone().cancelled_owned();
        let serving = axum::serve(Watching(listener), router).with_graceful_shutdown(stopped);
        relays.spawn(serving.into_future());
        let ready_line = launch.ready_line.replace("{address}", &address);
        match launch.ready_on_stdout {
            true => println!("{ready_line}"),
            false => eprintln!("{ready_line}"),
        }
    }

    let overdue = async {
        stopping.cancelled().await;
        sleep(launch.kill_after.unwrap_or(Duration::MAX)).await;
    };
    let mut overdue = Box::pin(futures_util::FutureExt::fuse(overdue));
    let status = loop {
        let signal = tokio::select! {
            status = server.wait() => break status?,
            _ = terminate.recv() => Signal::TERM,
            _ = interrupt.recv() => Signal::INT,
            () = &mut overdue => Signal::KILL,
        };
        stopping.cancel();
        kill_process(pid, signal)?;
    };
    stopping.cancel();
    relays.close();
    let _ = fs::remove_file(RUNNING);
    let _ = timeout(launch.last_words, relays.wait()).await;
    sleep(launch.linger).await;
    let code = status.code().or(status.signal().map(|number| 128 + number));
    Ok((launch.exit_code)(code.unwrap_or(1) as u8).into())
}

/// The server is the `chio` that cargo builds one folder above its examples.
fn spawn(launch: &Launch) -> Result<Child> {
    let server = env::current_exe()?.with_file_name("../chio");
    Command::new(&server)
        .args(&launch.arguments)
        .env_clear()
        .envs(&launch.env)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("the saboteur cannot start {}", server.display()))
}

/// Prints every line but the ready line, whose address it announces.
async fn relay(
    stream: impl AsyncRead + Unpin,
    announce: mpsc::UnboundedSender<SocketAddr>,
    print: impl Fn(String),
) {
    let mut lines = BufReader::new(stream).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        match address_in(&line) {
            Some(address) => drop(announce.send(address)),
            None => print(line),
        }
    }
}

fn address_in(line: &str) -> Option<SocketAddr> {
    let url = line.strip_prefix(READY_PREFIX)?.strip_prefix("http://")?;
    url.strip_suffix("/mcp")?.parse().ok()
}
