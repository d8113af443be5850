//! Tool definitions at a control plane.

use serde::de::DeserializeOwned;

use super::backend::Remote;
use super::client::{Request, Start};
use crate::error::TrustError;
use chio_types::api::plane::{ACCEPT_TOOLS, TOOLS, UNACCEPTED_TOOLS};
use chio_types::api::tools::{
    AcceptTools, AcceptedTools, ToolState, ToolSummaries, ToolSync, UnacceptedList, UnacceptedQuery,
};

impl Remote {
    pub(crate) async fn sync_tools(&self, sync: &ToolSync) -> Result<ToolState, TrustError> {
        self.ask_about_tools(Request::post(TOOLS, sync)).await
    }

    pub(crate) async fn accept_tools(
        &self,
        request: &AcceptTools,
    ) -> Result<AcceptedTools, TrustError> {
        let accepted = self
            .ask_about_tools(Request::post(ACCEPT_TOOLS, request))
            .await?;
        self.try_to_visit().await;
        Ok(accepted)
    }

    pub(crate) async fn tool_summaries(&self) -> Result<ToolSummaries, TrustError> {
        self.ask_about_tools(Request::get(TOOLS)).await
    }

    pub(crate) async fn unaccepted_tools(
        &self,
        query: &UnacceptedQuery,
    ) -> Result<UnacceptedList, TrustError> {
        self.ask_about_tools(Request::get(UNACCEPTED_TOOLS).query(query))
            .await
    }

    /// An older plane has other routes under `/ext`, and not these.
    async fn ask_about_tools<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<T, TrustError> {
        match self.link.ext(Start::LastGood, request).await {
            Err(TrustError::NotOffered) => Err(TrustError::ToolsNotKept),
            Err(TrustError::Plane(error)) if error.is_not_offered() => {
                Err(TrustError::ToolsNotKept)
            }
            answer => answer,
        }
    }
}
