//! The unit, the runbook and the scrape job fit each other and this build.

use std::process::Command;

use serde_json::{Value, json};

use crate::auth::provider::{Key, Provider};
use crate::support::{Ran, Setup, assert_contains};

const REPO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{REPO}/{path}")).unwrap()
}

fn scrape_job() -> Value {
    let scrapes: Value = serde_saphyr::from_str(&read("deploy/prometheus.yml")).unwrap();
    scrapes["scrape_configs"][0].clone()
}

#[test]
fn the_runbook_and_the_scrape_job_name_the_units_admin_port() {
    let (unit, job) = (read("deploy/chio.service"), scrape_job());
    let target = job["static_configs"][0]["targets"][0].as_str().unwrap();
    assert_contains(&unit, &format!("--admin-listen {target} "));
    assert_contains(&unit, "--tls-cert ");
    assert_eq!(job["scheme"], "https");
    let url = format!("CHIO_ADMIN_URL=https://{target}\n");
    assert_contains(&read("docs/server/runbook.md"), &url);
}

#[tokio::test]
async fn the_runbooks_commands_serve_a_team_under_the_unit() {
    let (setup, provider) = (Setup::new(), Provider::start().await);
    let token = Key(1).sign(&json!({
        "iss": provider.url,
        "aud": "https://mcp.example.com:8931/mcp",
        "sub": "carol",
        "groups": ["seniors"],
        "exp": jiff::Timestamp::now().as_second() + 600,
    }));
    let mut shell = Command::new("bash");
    shell
        .arg(format!("{REPO}/server/tests/edge/operator/runbook.sh"))
        .current_dir(setup.path(""))
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("REPO", REPO)
        .env("CHIO", env!("CARGO_BIN_EXE_chio"))
        .env("CHILD", setup.child_command().next().unwrap())
        .env(
            "METRICS_PATH",
            scrape_job()["metrics_path"].as_str().unwrap(),
        )
        .env("ISSUER", &provider.url)
        .env("JWT", token);
    Ran::of(shell).await.succeeded();
}
