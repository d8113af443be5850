//! The texts of policies at a control plane.

use super::backend::Remote;
use super::client::{Request, Start};
use crate::error::TrustError;
use chio_types::api::plane::POLICIES;
use chio_types::api::policies::{HashPrefix, KeptPolicy, NoPolicy, PolicyText};

impl Remote {
    /// False if the plane has no place for it.
    pub(crate) async fn keep_policy(&self, text: &PolicyText) -> Result<bool, TrustError> {
        let request = Request::post(POLICIES, text);
        match self.link.ext::<KeptPolicy>(Start::LastGood, request).await {
            Err(TrustError::Plane(error))
                if error.is_not_offered() || error.is_about_the_request() =>
            {
                Ok(false)
            }
            kept => kept.map(|_| true),
        }
    }

    pub(crate) async fn policy(
        &self,
        prefix: &HashPrefix,
    ) -> Result<Result<PolicyText, NoPolicy>, TrustError> {
        let request = Request::get(format!("{POLICIES}/{}", prefix.as_str()));
        match self.link.ext(Start::LastGood, request).await {
            Err(TrustError::NotOffered) => Ok(Err(NoPolicy::Unknown)),
            Err(TrustError::Plane(error)) if error.is_not_offered() => Ok(Err(NoPolicy::Unknown)),
            Err(TrustError::Plane(error)) if error.is_about_the_request() => {
                Ok(Err(NoPolicy::Ambiguous))
            }
            text => text.map(Ok),
        }
    }
}
