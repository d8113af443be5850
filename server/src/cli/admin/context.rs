//! What every `chio admin` command works with: the client, and the form of the output.

use serde::de::DeserializeOwned;

use super::client::{Body, Client, Request};
use super::error::Failure;
use crate::cli::terminal::print_lines;
use chio_types::ids::SessionId;

pub(crate) struct Admin {
    pub client: Client,
    pub json: bool,
    pub wide: bool,
}

impl Admin {
    pub(crate) async fn fetch<T: DeserializeOwned>(&self, request: Request) -> Result<T, Failure> {
        self.client.send(request).await?.parse()
    }

    /// Sends a request, and prints its reply.
    pub(crate) async fn show<T: DeserializeOwned>(
        &self,
        request: Request,
        describe: impl FnOnce(&T) -> Vec<String>,
    ) -> Result<T, Failure> {
        self.print(&self.client.send(request).await?, describe)
    }

    /// Prints a reply as `describe` words it, or the body itself under `--json`.
    pub(crate) fn print<T: DeserializeOwned>(
        &self,
        body: &Body,
        describe: impl FnOnce(&T) -> Vec<String>,
    ) -> Result<T, Failure> {
        let reply = body.parse()?;
        match self.json {
            true => print_lines(body.lines())?,
            false => print_lines(describe(&reply))?,
        }
        Ok(reply)
    }

    pub(crate) fn session_label(&self, id: &str) -> String {
        let length = if self.wide {
            id.len()
        } else {
            SessionId::SHOWN_LENGTH
        };
        id.chars().take(length).collect()
    }
}
