//! Where an edge keeps its servers' tool definitions.

use crate::error::TrustError;
use crate::remote::Remote;
use chio_store::ToolStore;
use chio_types::api::tools::{
    AcceptTools, AcceptedTools, ToolState, ToolSummaries, ToolSync, UnacceptedList, UnacceptedQuery,
};

/// An edge in a fleet never falls back on its own files: it would take any list for the first.
#[derive(Clone)]
pub enum ToolRecords {
    Local(ToolStore),
    Plane(Remote),
}

impl ToolRecords {
    pub async fn sync(&self, sync: ToolSync) -> Result<ToolState, TrustError> {
        match self {
            Self::Local(store) => Ok(store.sync(sync).await?),
            Self::Plane(plane) => plane.sync_tools(&sync).await,
        }
    }

    pub async fn accept(&self, request: &AcceptTools) -> Result<AcceptedTools, TrustError> {
        match self {
            Self::Local(store) => Ok(store.accept(request).await?),
            Self::Plane(plane) => plane.accept_tools(request).await,
        }
    }

    pub async fn summaries(&self) -> Result<ToolSummaries, TrustError> {
        match self {
            Self::Local(store) => Ok(store.summaries().await?),
            Self::Plane(plane) => plane.tool_summaries().await,
        }
    }

    pub async fn unaccepted(&self, query: &UnacceptedQuery) -> Result<UnacceptedList, TrustError> {
        match self {
            Self::Local(store) => Ok(store.unaccepted(query).await?),
            Self::Plane(plane) => plane.unaccepted_tools(query).await,
        }
    }
}
