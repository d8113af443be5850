//! The unit, the scrape job and the runbook's policy fit each other and this build.

use serde_json::Value;

use crate::support::{Setup, assert_contains, outcome};

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> &'a str {
    let (_, rest) = text.split_once(before).unwrap();
    rest.split_once(after).unwrap().0
}

#[tokio::test]
async fn the_units_flags_start_an_edge_that_the_scrape_job_can_read() {
    let (unit, runbook) = (read("deploy/chio.service"), read("docs/server/runbook.md"));
    let scrapes: Value = serde_saphyr::from_str(&read("deploy/prometheus.yml")).unwrap();
    let job = &scrapes["scrape_configs"][0];
    let target = job["static_configs"][0]["targets"][0].as_str().unwrap();
    assert_contains(&unit, &format!("--admin-listen {target} "));
    assert_contains(&runbook, &format!("CHIO_ADMIN_URL=http://{target}\n"));

    let mut setup = Setup::new()
        .policy(&read(between(&runbook, "notes|' ", " >")))
        .variable("CHIO_ADMIN_READ_TOKEN", "read-token-of-the-tests");
    let flags = between(&unit, "chio mcp serve-http", " -- ").replace("\\\n", "");
    let flags: Vec<_> = flags.split_whitespace().collect();
    for [flag, value] in flags.as_chunks().0 {
        // The same flags, on ports and files of the test's own.
        setup = match flag.ends_with("listen") {
            true => setup.flag(flag, "127.0.0.1:0"),
            false => setup.flag(flag, value.rsplit('/').next().unwrap()),
        };
    }
    let edge = setup.start().await;
    assert!(!edge.log().contains("WARN"), "{}", edge.log());
    let url = format!(
        "{}{}",
        edge.admin_url,
        job["metrics_path"].as_str().unwrap()
    );
    let (status, metrics) =
        outcome(edge.http.get(url).bearer_auth("read-token-of-the-tests")).await;
    assert_eq!(status, 200);
    assert_contains(&metrics, "chio_edge_store_failing 0");
}
