//! Why a replay gives no report.

use std::io;

use crate::cli::policy_check::LoadError;
use chio_export::ExportError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReplayError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error("a servers file has each server's command, so leave --server-command out")]
    NeedlessCommand,
    #[error("the export holds no call, so it shows nothing of the policy")]
    NoCalls,
    #[error("the export holds no call of the server {0:?}")]
    NoCallsOf(String),
    #[error("cannot write the report: {0}")]
    Output(io::Error),
}
