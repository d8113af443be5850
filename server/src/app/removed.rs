//! Ends the sessions of callers who were removed: from the tokens file, from every access rule, with
//! their identity provider, or by their token's end date.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::servers::Definition;
use chio_auth::{AuthMethod, Authenticator};
use chio_gateway::session::{Event, Ledger, Session};
use chio_servers::Caller;
use chio_types::ids::Principal;

const END_DATE_INTERVAL: Duration = Duration::from_secs(1);

type StaticGroups = HashMap<Principal, BTreeSet<String>>;

/// Returns how many it ended.
pub(super) fn end_sessions(
    definition: &Definition,
    auth: &Authenticator,
    ledger: &Ledger,
) -> usize {
    let groups = auth.static_groups();
    end_each(ledger, |session| match &session.identity.method {
        AuthMethod::OAuth(bearer) if !auth.trusts_issuer(&bearer.issuer) => true,
        _ => !has_access(session, definition, groups.as_ref()),
    })
}

pub(super) async fn watch_end_dates(auth: &Authenticator, ledger: &Ledger) {
    loop {
        let expired = auth.expired_principals();
        if !expired.is_empty() {
            end_each(ledger, |it| {
                expired.contains(it.identity.method.principal())
            });
        }
        tokio::time::sleep(END_DATE_INTERVAL).await;
    }
}

fn end_each(ledger: &Ledger, is_removed: impl Fn(&Session) -> bool) -> usize {
    let mut sessions = ledger.live();
    sessions.retain(|it| !it.state().has_ended() && is_removed(it));
    for session in &sessions {
        let principal = session.identity.method.principal().as_str();
        tracing::info!(session = %session.id(), ?principal, "ending the session of a caller who was removed");
        ledger.apply(session, Event::Close);
    }
    sessions.len()
}

/// Without `groups`, the tokens file cannot be trusted to say who was removed.
fn has_access(session: &Session, definition: &Definition, groups: Option<&StaticGroups>) -> bool {
    let (identity, none) = (&session.identity, BTreeSet::new());
    let has_a_rule = |caller: &Caller<'_>| {
        let Definition::Several(file) = definition else {
            return true;
        };
        let mut servers = file.servers.iter().filter(|(name, _)| {
            identity.is_combined() || identity.server.iter().any(|it| it.as_str() == *name)
        });
        servers.any(|(_, entry)| entry.rule_for(caller).is_some())
    };
    let caller = |groups, roles, scopes| Caller {
        principal: identity.method.principal().as_str(),
        groups,
        roles,
        scopes,
        tenant: identity.method.tenant_id(),
    };
    match (&identity.method, groups) {
        (AuthMethod::Static(bearer), _) if bearer.is_unnamed() => {
            has_a_rule(&caller(&none, &none, &none))
        }
        (AuthMethod::Static(_), None) => true,
        (AuthMethod::Static(bearer), Some(groups)) => {
            (groups.get(&bearer.principal)).is_some_and(|it| has_a_rule(&caller(it, &none, &none)))
        }
        // A later token may have other claims than the one that opened the session.
        (AuthMethod::OAuth(bearer), _) => {
            let (claims, latest) = (&bearer.federated_claims, session.caller.lock().clone());
            has_a_rule(&caller(&claims.groups, &claims.roles, &bearer.scopes))
                || latest.is_some_and(|it| has_a_rule(&(&it).into()))
        }
    }
}
