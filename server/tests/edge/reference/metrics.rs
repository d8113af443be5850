//! Every family of `/admin/metrics`, with its help, its labels and its counts.

use regex::Regex;
use reqwest::Method;

use super::{Transcript, servers_edge, team_edge, used_session, wait_for_calls};
use crate::support::{Edge, until};

/// Sorts the series of each family, whose order is a hash map's, and masks how long calls took.
pub(super) fn steady(text: &str) -> String {
    let labels = Regex::new(r#"^\w+|,?le="[^"]*"|[{}]| \S+$"#).unwrap();
    let timed =
        r#"^(chio_\w+_seconds_(?:sum(?:\{.*\})?|bucket\{.*le="[0-9.]+".*\})) [0-9][0-9.e-]*$"#;
    let timed = Regex::new(timed).unwrap();
    let mut lines = Vec::from_iter(text.lines());
    for series in lines.chunk_by_mut(|a, b| a.starts_with("chio_") && b.starts_with("chio_")) {
        series.sort_by_cached_key(|line| labels.replace_all(line, "").into_owned());
    }
    let masked = lines.iter().map(|line| timed.replace(line, "$1 [by time]"));
    masked.map(|line| format!("{line}\n")).collect()
}

async fn scrape(edge: &Edge, title: &str, name: &str) {
    let mut t = Transcript::of(edge);
    let request = edge.admin(Method::GET, "/admin/metrics");
    t.title(title).http_with(request, steady).await;
    t.assert_snapshot(name);
}

#[tokio::test]
async fn of_a_plain_edge() {
    let edge = team_edge().start().await;
    // The memory of an open session would count, and is no behaviour to pin.
    let used = used_session(&edge).await;
    edge.post(&used.admin_path("shutdown")).await;
    until("the memory to be free", async || {
        edge.metric("chio_edge_bytes_in_flight").await == 0.0
    })
    .await;
    wait_for_calls(&edge, 0).await;
    edge.client_of("nobody").knock().await;
    let title = "After a call that samples, a refused call, a read, a shutdown and a wrong token";
    scrape(&edge, title, "metrics_plain").await;
}

#[tokio::test]
async fn of_a_fresh_edge_under_servers() {
    let edge = servers_edge().start().await;
    scrape(&edge, "A fresh edge under --servers", "metrics_servers").await;
}
