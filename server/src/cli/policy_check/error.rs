//! Why `chio policy check` gives no report.

use std::io;
use std::path::PathBuf;

use chio_policy::PolicyError;
use chio_servers::ServersError;
use chio_upstream::{MissingCommand, UpstreamError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error(transparent)]
    Servers(#[from] ServersError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error("{0:?} is a servers file, which cannot be one of several layers")]
    ServersAsLayer(PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CheckError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("name one of the file's servers with --server: {0}")]
    NoSuchServer(String),
    #[error("only the access rules of a servers file read --tenant")]
    TenantWithoutRules,
    #[error(transparent)]
    MissingCommand(#[from] MissingCommand),
    #[error(transparent)]
    Child(#[from] UpstreamError),
    #[error("the MCP server did not list its tools: {0}")]
    NoTools(String),
    #[error("cannot write the report: {0}")]
    Output(#[from] io::Error),
}
