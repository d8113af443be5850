//! A server's entry, ready to serve.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::access::{AccessRule, Caller};
use crate::callers::Names;
use crate::launch::{Filling, Launch};
use chio_policy::{Policy, PolicyError};
use chio_types::ids::Principal;
use chio_types::secret::Secret;

/// Past this many, one is dropped, and made again when its caller returns.
const MAX_CALLERS_POLICIES: usize = 1024;

pub struct ServerEntry {
    pub launch: Launch,
    pub access: Vec<AccessRule>,
    /// What the launch hands the server.
    pub secrets: Vec<Secret>,
    /// Whether a new or changed tool waits for an operator.
    pub pin: bool,
    /// By the rule's number and the caller's name, if the server's folders differ by caller.
    callers_policies: Mutex<HashMap<(usize, String), Arc<Policy>>>,
}

impl ServerEntry {
    pub(super) fn new(
        launch: Launch,
        access: Vec<AccessRule>,
        secrets: Vec<Secret>,
        pin: bool,
    ) -> Self {
        Self {
            launch,
            access,
            secrets,
            pin,
            callers_policies: Mutex::default(),
        }
    }

    /// The first rule that fits. A caller with none may not use the server.
    pub fn rule_for(&self, caller: &Caller<'_>) -> Option<&AccessRule> {
        self.access.iter().find(|rule| rule.condition.fits(caller))
    }

    /// The rule's policy, with paths that start where those of this caller's child do.
    pub fn policy_of(
        &self,
        rule: &AccessRule,
        caller: &Principal,
        names: &Names,
    ) -> Result<Arc<Policy>, PolicyError> {
        if !self.launch.folders_vary() {
            return Ok(rule.policy.clone());
        }
        let key = (rule.number, names.of(caller));
        if let Some(policy) = self.callers_policies.lock().get(&key) {
            return Ok(policy.clone());
        }
        let policy = rule
            .policy
            .in_folders(self.launch.folders(&Filling::named(&key.1)))?;
        let mut known = self.callers_policies.lock();
        if known.len() >= MAX_CALLERS_POLICIES {
            known.extract_if(|_, _| true).next();
        }
        Ok(known.entry(key).or_insert(Arc::new(policy)).clone())
    }
}
