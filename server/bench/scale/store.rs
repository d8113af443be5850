//! Lists, start-up and memory as real calls fill the stores.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::Value;

use crate::client::Session;
use crate::server::Server;
use crate::{Result, Site, contender, median, micros, print_ratio};

const SESSIONS: usize = 16;
const LIST_SAMPLES: usize = 101;
const START_SAMPLES: usize = 21;
const CHURNED_SESSIONS: usize = 5000;

pub(super) async fn run(site: &Site, calls: usize) -> Result<()> {
    let folder = tempfile::tempdir_in(&site.disk)?;
    let empty_start = start_up(&site.chio, folder.path()).await?;
    let edge = contender::with_all_stores(&site.chio, folder.path()).await?;
    let lists = oldest_rows(&edge).await?;
    let mut sessions = Session::open_many(&edge, SESSIONS).await?;

    fill(&mut sessions, calls / 10).await?;
    let (small, small_resident) = (time_lists(&edge, &lists).await?, edge.resident_kib()?);
    fill(&mut sessions, calls - calls / 10).await?;
    let (large, large_resident) = (time_lists(&edge, &lists).await?, edge.resident_kib()?);
    println!(
        "| | {} calls | {calls} calls | Ratio | Target |",
        calls / 10
    );
    println!("| --- | ---: | ---: | ---: | --- |");
    for ((list, small), large) in lists.iter().zip(small).zip(large) {
        print_ratio(&format!("`{list:.60}` (µs)"), small, large, "at most 2");
    }
    print_ratio(
        "Resident memory (KiB)",
        small_resident,
        large_resident,
        "flat",
    );

    println!("\n| | Before | After | Ratio | Target |\n| --- | ---: | ---: | ---: | --- |");
    let (alone, beside) = latency_beside_lists(&edge, &mut sessions[0], &lists).await?;
    print_ratio(
        "Median call, alone and beside constant listing (µs)",
        alone,
        beside,
        "no stall",
    );
    try_join_all(sessions.into_iter().map(Session::end)).await?;
    edge.stop().await?;
    let full_start = start_up(&site.chio, folder.path()).await?;
    print_ratio(
        "Start-up, empty and full (µs)",
        empty_start,
        full_start,
        "at most 2",
    );
    let (early, late) = churn(site).await?;
    print_ratio(
        "Resident memory, after 500 and 5,000 sessions (KiB)",
        early,
        late,
        "flat",
    );
    Ok(())
}

/// Writes the rows that every later one buries, and returns lists that look for them, for
/// common rows and for none.
async fn oldest_rows(edge: &Server) -> Result<Vec<String>> {
    let mut session = Session::open(edge).await?;
    session.call("rare").await?;
    session.answer_to("ungranted").await?;
    session.call("ask").await?;
    let newest = async |kind: &str| -> Result<Value> {
        loop {
            let page = edge.admin(&format!("/admin/receipts/{kind}")).await?;
            if let Some(receipt) = serde_json::from_str::<Value>(&page)?["receipts"].get(0) {
                return Ok(receipt.clone());
            }
        }
    };
    let (tool, child) = (newest("tools").await?, newest("children").await?);
    let like =
        |receipt: &Value, key: &str| format!("{key}={}", receipt[key].as_str().unwrap_or_default());
    let tools = [
        "limit=50",
        "tool_server=bench",
        "tool_server=none",
        "tool_name=ask",
        "tool_name=rare",
        "decision=allow",
        "decision=deny",
    ];
    let tools = tools
        .map(String::from)
        .into_iter()
        .chain([like(&tool, "capability_id")]);
    let children = [
        "limit=50",
        "operation_kind=list_roots",
        "operation_kind=create_message",
        "terminal_state=completed",
        "terminal_state=cancelled",
    ];
    let by_id = ["session_id", "parent_request_id", "request_id"].map(|key| like(&child, key));
    let children = children.map(String::from).into_iter().chain(by_id);
    session.end().await?;
    Ok(tools
        .map(|query| format!("receipts/tools?{query}"))
        .chain(children.map(|query| format!("receipts/children?{query}")))
        .chain([
            "budgets".to_owned(),
            format!("budgets?{}", like(&tool, "capability_id")),
        ])
        .collect())
}

async fn fill(sessions: &mut [Session], calls: usize) -> Result<()> {
    let each = calls / sessions.len();
    let loads = sessions.iter_mut().map(async |session| {
        for _ in 0..each {
            session.call("ask").await?;
        }
        Ok(())
    });
    try_join_all(loads).await.map(drop)
}

async fn time_lists(edge: &Server, lists: &[String]) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); lists.len()];
    for _ in 0..LIST_SAMPLES {
        for (list, samples) in lists.iter().zip(&mut samples) {
            let start = Instant::now();
            edge.admin(&format!("/admin/{list}")).await?;
            samples.push(micros(start.elapsed()));
        }
    }
    Ok(samples.into_iter().map(median).collect())
}

async fn latency_beside_lists(
    edge: &Server,
    session: &mut Session,
    lists: &[String],
) -> Result<(f64, f64)> {
    let period = Duration::from_secs(3);
    let alone = session.call_for("echo", period).await?;
    let keep_listing = async {
        loop {
            if let Err(error) = time_lists(edge, lists).await {
                return error;
            }
        }
    };
    tokio::select! {
        beside = session.call_for("echo", period) => Ok((median(alone), median(beside?))),
        error = keep_listing => Err(error),
    }
}

async fn start_up(chio: &Path, folder: &Path) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..START_SAMPLES {
        let edge = contender::with_all_stores(chio, folder).await?;
        samples.push(micros(edge.start_up));
        edge.stop().await?;
    }
    Ok(median(samples))
}

/// Resident memory after a tenth of the sessions, and after all.
async fn churn(site: &Site) -> Result<(f64, f64)> {
    let folder = tempfile::tempdir_in(&site.disk)?;
    let edge = contender::with_all_stores(&site.chio, folder.path()).await?;
    let resident_after = async |count| {
        for _ in 0..count {
            let mut session = Session::open(&edge).await?;
            session.call("echo").await?;
            session.end().await?;
        }
        edge.resident_kib()
    };
    let early = resident_after(CHURNED_SESSIONS / 10).await?;
    let late = resident_after(CHURNED_SESSIONS - CHURNED_SESSIONS / 10).await?;
    edge.stop().await?;
    Ok((early, late))
}
