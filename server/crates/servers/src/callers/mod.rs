//! What differs from caller to caller: a name, and secrets.

mod name;
mod secrets;

use std::sync::Arc;

use parking_lot::RwLock;

pub use self::name::Names;
pub(crate) use self::secrets::is_a_secrets_name;
pub use self::secrets::{CallerSecrets, CallerSecretsError};
use chio_auth::Credential;
use chio_types::caller::CallerFacts;

/// The callers' names and secrets, as of one reload.
#[derive(Default)]
pub struct Roster {
    pub names: Names,
    pub secrets: CallerSecrets,
}

/// The roster in force. It is reloaded apart from the servers file, so that a mistake in that file
/// keeps no withdrawn secret in use.
#[derive(Clone, Default)]
pub struct Callers(Arc<RwLock<Arc<Roster>>>);

impl Callers {
    pub fn roster(&self) -> Arc<Roster> {
        self.0.read().clone()
    }

    pub fn facts_of(&self, caller: &Credential) -> CallerFacts {
        CallerFacts {
            groups: caller.groups().clone(),
            name: self.0.read().names.of(caller.principal()),
            principal: caller.principal().to_string(),
            roles: caller.roles().clone(),
            scopes: caller.scopes().clone(),
        }
    }

    /// Returns the one before.
    pub fn replace(&self, roster: Roster) -> Arc<Roster> {
        std::mem::replace(&mut *self.0.write(), Arc::new(roster))
    }
}
