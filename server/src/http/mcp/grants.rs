//! Which of a session's capabilities covers a request, and whether it still holds.

use crate::app::Edge;
use crate::receipt::GrantUse;
use crate::session::Session;
use crate::trust::{Capability, TrustError};
use crate::types::clock::UnixSeconds;
use crate::types::ids::CapabilityId;
use crate::types::scope::{Operation, Scope};

#[derive(Debug, thiserror::Error)]
pub enum Lapsed {
    #[error("capability has been revoked: {0}")]
    Revoked(CapabilityId),
    #[error("capability verification failed: capability has expired")]
    Expired,
    #[error("internal error: {0}")]
    Unknown(#[from] TrustError),
}

/// The first capability that `covers`. A later one never stands in for it.
pub fn capability(session: &Session, covers: impl Fn(&Scope) -> bool) -> Option<&Capability> {
    let mut capabilities = session.terms.capabilities.iter();
    capabilities.find(|capability| covers(&capability.scope))
}

pub fn tool<'a>(
    edge: &Edge,
    session: &'a Session,
    name: &str,
) -> Option<(&'a Capability, GrantUse)> {
    session.terms.capabilities.iter().find_map(|capability| {
        let (index, grant) = capability.scope.tool_grant(&edge.config.server_id, name)?;
        let grant = GrantUse {
            capability: capability.id.clone(),
            issuer: capability.issuer,
            subject: capability.subject,
            index,
            max_invocations: grant.max_invocations,
        };
        Some((capability, grant))
    })
}

pub fn resource<'a>(
    session: &'a Session,
    uri: &str,
    operation: Operation,
) -> Option<&'a Capability> {
    // Only a grant of everything covers a URI that could climb out of a granted prefix.
    let uri = if climbs(uri) { "" } else { uri };
    capability(session, |scope| scope.grants_resource(uri, operation))
}

fn climbs(uri: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(uri).decode_utf8_lossy();
    // URL parsers drop tabs and line breaks, and trim spaces.
    let decoded = decoded.replace(|mark: char| mark <= ' ', "");
    decoded
        .split(['/', '\\', '?', '#'])
        .any(|segment| segment == "..")
}

pub async fn holds(edge: &Edge, capability: &Capability) -> Result<(), Lapsed> {
    if edge.trust.is_revoked(&capability.id).await? {
        return Err(Lapsed::Revoked(capability.id.clone()));
    }
    if capability.expires_at <= UnixSeconds::now() {
        return Err(Lapsed::Expired);
    }
    Ok(())
}
