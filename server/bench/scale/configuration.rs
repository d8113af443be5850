//! Start, reload, stop and memory, as what an edge serves grows.

use std::time::{Duration, Instant};

use serde_json::Map;
use sha2::{Digest, Sha256};

use super::Figures;
use super::team::{Team, USUAL_POLICY, entry, millis};
use crate::client::Session;
use crate::server::Server;
use crate::{Result, Site, median};

const RUNS: usize = 5;
const RESUMED_SESSIONS: usize = 400;
/// The allocator gives freed memory back a second later.
const SETTLING: Duration = Duration::from_secs(3);

pub(super) async fn servers(site: &Site, count: usize) -> Result<Figures> {
    let mut figures = Figures::new();
    for (case, sets) in [("Three files for all", 1), ("Three files each", count)] {
        let (team, mut servers) = (Team::new(site, USUAL_POLICY, false)?, Map::new());
        for number in 0..count {
            let files = ["a", "b", "c"].map(|it| format!("{it}{}.yaml", number % sets));
            for file in &files {
                let folder = format!("/srv/{}", file.replace('.', "-"));
                team.write(file, &USUAL_POLICY.replace("/workspace", &folder))?;
            }
            servers.insert(format!("s{number}"), entry(&files)?);
        }
        team.write_servers(servers)?;
        let (edge, mut of_case) = start_and_reload(&team).await?;
        of_case.extend(team.time(&edge, "policy check servers.json", 3).await?);
        figures.extend((of_case.into_iter()).map(|(what, it)| (format!("{case}: {what}"), it)));
        edge.stop().await?;
    }
    Ok(figures)
}

pub(super) async fn principals(site: &Site, count: usize) -> Result<Figures> {
    let team = Team::new(site, USUAL_POLICY, false)?;
    let line = |number: usize| {
        let token = hex::encode(Sha256::digest(number.to_le_bytes()));
        format!("u{number} {token} g{}\n", number % 20)
    };
    team.write("tokens", &String::from_iter((0..count).map(line)))?;
    let (edge, figures) = start_and_reload(&team).await?;
    edge.stop().await?;
    Ok(figures)
}

pub(super) async fn grants(site: &Site, count: usize) -> Result<Figures> {
    let grant =
        |it| format!("      - {{server: s0, tool: t{it}, operations: [invoke], ttl: 3600}}\n");
    let grants = String::from_iter((0..count).map(grant));
    let policy = format!("capabilities:\n  default:\n    tools:\n{grants}");
    let team = Team::new(site, &policy, true)?;
    let edge = team.start().await?;
    let mut figures = team.time(&edge, "policy check policy.yaml", 3).await?;
    let (without, start) = (settled_kib(&edge).await?, Instant::now());
    for _ in 0..RESUMED_SESSIONS {
        Session::open(&edge).await?.call("t0").await?;
    }
    let opening = 1e3 * millis(start.elapsed()) / RESUMED_SESSIONS as f64;
    edge.stop().await?;
    let edge = team.start().await?;
    let each = (settled_kib(&edge).await? - without) / RESUMED_SESSIONS as f64;
    figures.extend([
        (
            "Opening a session, and its first call (µs)".to_owned(),
            opening,
        ),
        (
            format!("Start with {RESUMED_SESSIONS} sessions (ms)"),
            millis(edge.start_up),
        ),
        ("Memory with no session (KiB)".to_owned(), without),
        ("Memory of a resumed session (KiB)".to_owned(), each),
    ]);
    edge.stop().await?;
    Ok(figures)
}

pub(super) async fn children(site: &Site, count: usize) -> Result<Figures> {
    let (mut stops, mut figures) = (Vec::new(), Figures::new());
    for run in 0..RUNS {
        let team = Team::new(site, USUAL_POLICY, false)?;
        let edge = team.start().await?;
        for _ in 0..count {
            Session::open(&edge).await?.call("echo").await?;
        }
        if run == 0 {
            figures.push((
                "Memory of the edge (KiB)".to_owned(),
                settled_kib(&edge).await?,
            ));
            figures.push((
                "Memory of the supervisors (KiB)".to_owned(),
                edge.supervisors_kib()?,
            ));
            figures.extend(team.time(&edge, "admin sessions", RUNS).await?);
        }
        let start = Instant::now();
        edge.stop().await?;
        stops.push(millis(start.elapsed()));
    }
    figures.push(("Stop (ms)".to_owned(), median(stops)));
    Ok(figures)
}

/// The first start creates the stores, and records the whole configuration.
async fn start_and_reload(team: &Team) -> Result<(Server, Figures)> {
    let mut edge = team.start().await?;
    let (first, mut starts, mut cpu_times) = (millis(edge.start_up), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        edge.stop().await?;
        edge = team.start().await?;
        starts.push(millis(edge.start_up));
        cpu_times.push(edge.cpu_micros()? / 1e3);
    }
    let (at_start, mut reloads) = (settled_kib(&edge).await?, Vec::new());
    for _ in 0..RUNS {
        reloads.push(millis(edge.reload().await?));
    }
    let figures = [
        ("First start (ms)", first),
        ("Start (ms)", median(starts)),
        ("Its CPU time (ms)", median(cpu_times)),
        ("Reload (ms)", median(reloads)),
        ("Memory (KiB)", at_start),
        ("Memory after reloads (KiB)", settled_kib(&edge).await?),
    ];
    Ok((edge, figures.map(|(what, it)| (what.to_owned(), it)).into()))
}

async fn settled_kib(edge: &Server) -> Result<f64> {
    tokio::time::sleep(SETTLING).await;
    edge.resident_kib()
}
