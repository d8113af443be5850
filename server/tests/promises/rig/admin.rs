//! Acting as an operator, by the admin API or the command line.

use std::process::Output;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::Value;

use super::{ADMIN_TOKEN, CONTROL_TOKEN};
use crate::rig::{PATIENCE, Rig};

impl Rig {
    /// A `POST` if there is a body.
    pub(crate) async fn admin_text(
        &self,
        edge: usize,
        path: &str,
        body: Option<Value>,
    ) -> Result<String> {
        let method = if body.is_some() {
            Method::POST
        } else {
            Method::GET
        };
        let request = self
            .http
            .request(method, format!("{}/admin/{path}", self.edges[edge].url));
        let request = body
            .iter()
            .fold(request, |request, body| request.json(body));
        let response = request
            .bearer_auth(ADMIN_TOKEN)
            .timeout(PATIENCE)
            .send()
            .await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "/admin/{path} gave {status}: {text}");
        Ok(text)
    }

    pub(crate) async fn get(&self, edge: usize, path: &str) -> Result<Value> {
        Ok(self.admin_text(edge, path, None).await?.parse()?)
    }

    pub(crate) async fn post(&self, edge: usize, path: &str, body: Value) -> Result<Value> {
        Ok(self.admin_text(edge, path, Some(body)).await?.parse()?)
    }

    /// Runs `chio`, as an operator of the plane if there is one, and else of the edge.
    pub(crate) async fn run(&self, line: &str) -> Result<(String, String)> {
        let (url, token) = match &self.plane {
            Some((plane, _)) => (&plane.url, CONTROL_TOKEN),
            None => (&self.edges[0].url, ADMIN_TOKEN),
        };
        let mut command = self.chio();
        command
            .args(shlex::split(line).context("bad quotes")?)
            .current_dir(&self.folder);
        command
            .env("CHIO_ADMIN_URL", url)
            .env("CHIO_ADMIN_TOKEN", token);
        let Output {
            status,
            stdout,
            stderr,
        } = command.output().await?;
        let (stdout, stderr) = (String::from_utf8(stdout)?, String::from_utf8(stderr)?);
        if !status.success() {
            bail!("`chio {line:.60}` ended with {status}: {stderr}");
        }
        Ok((stdout, stderr))
    }
}
