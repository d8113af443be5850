//! The rules that give each caller of a server its policy.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use super::variables::Reader;
use chio_auth::Credential;
use chio_policy::{Policy, PolicyError, check_plain_typing};

/// What a caller's token says of it.
pub struct Caller<'a> {
    pub principal: &'a str,
    pub groups: &'a BTreeSet<String>,
    pub roles: &'a BTreeSet<String>,
    pub scopes: &'a BTreeSet<String>,
    pub tenant: Option<&'a str>,
}

impl<'a> From<&'a Credential> for Caller<'a> {
    fn from(credential: &'a Credential) -> Self {
        Self {
            principal: credential.principal().as_str(),
            groups: credential.groups(),
            roles: credential.roles(),
            scopes: credential.scopes(),
            tenant: credential.tenant(),
        }
    }
}

#[derive(Clone)]
pub struct AccessRule {
    /// Its place among the server's rules, from 1, and its line in the file.
    pub number: usize,
    pub line: u64,
    pub condition: Condition,
    pub files: PolicyFiles,
    pub policy: Arc<Policy>,
    /// The operators who alone may decide its held calls. If it names none, any may.
    pub approvers: BTreeSet<String>,
}

/// The files that a rule names.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyFiles {
    pub policy: Vec<PathBuf>,
    pub trial: Vec<PathBuf>,
}

const KEYS: [&str; 5] = ["principals", "groups", "roles", "scopes", "tenants"];

/// For each of `KEYS`, the values of which a caller must have one. Any caller fits a key with none.
#[derive(Clone, PartialEq, Eq)]
pub struct Condition([BTreeSet<String>; 5]);

impl Condition {
    pub fn fits(&self, caller: &Caller<'_>) -> bool {
        let scopes = self.scopes();
        self.fits_but_for_scopes(caller)
            && (scopes.is_empty() || !scopes.is_disjoint(caller.scopes))
    }

    pub(crate) fn scopes(&self) -> &BTreeSet<String> {
        let [.., scopes, _] = &self.0;
        scopes
    }

    pub(crate) fn fits_but_for_scopes(&self, caller: &Caller<'_>) -> bool {
        let [principals, groups, roles, _, tenants] = &self.0;
        let shares =
            |wanted: &BTreeSet<String>, held| wanted.is_empty() || !wanted.is_disjoint(held);
        (principals.is_empty() || principals.contains(caller.principal))
            && shares(groups, caller.groups)
            && shares(roles, caller.roles)
            && (tenants.is_empty() || caller.tenant.is_some_and(|tenant| tenants.contains(tenant)))
    }

    /// Each key, with its values.
    pub fn lists(&self) -> impl Iterator<Item = (&'static str, &BTreeSet<String>)> {
        KEYS.into_iter().zip(&self.0)
    }

    /// Whether it names groups, roles or scopes.
    pub fn names_claims(&self) -> bool {
        let [_, claims @ .., _] = &self.0;
        claims.iter().any(|values| !values.is_empty())
    }

    pub(super) fn names_tenants_or_principals(&self) -> bool {
        let [principals, .., tenants] = &self.0;
        !principals.is_empty() || !tenants.is_empty()
    }

    /// Whether every caller that fits `other` fits this one.
    pub(super) fn includes(&self, other: &Self) -> bool {
        let mut keys = self.0.iter().zip(&other.0);
        keys.all(|(wide, narrow)| wide.is_empty() || !narrow.is_empty() && narrow.is_subset(wide))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.lists().filter(|(_, values)| !values.is_empty());
        let parts: Vec<String> = named
            .map(|(key, values)| {
                format!(
                    "{key} {}",
                    Vec::from_iter(values.iter().cloned()).join(" or ")
                )
            })
            .collect();
        match parts.is_empty() {
            true => formatter.write_str("everyone"),
            false => formatter.write_str(&parts.join(", and ")),
        }
    }
}

/// A rule as the file has it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenRule {
    principals: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    roles: Option<Vec<String>>,
    scopes: Option<Vec<String>>,
    tenants: Option<Vec<String>>,
    policy: FileList,
    trial: Option<FileList>,
    approvers: Option<Vec<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "expected the name of a policy file, or a list of them"
)]
enum FileList {
    One(String),
    Several(Vec<String>),
}

impl FileList {
    fn paths(&self, reader: &Reader<'_>, key: &str) -> Result<Vec<PathBuf>, PolicyError> {
        let path = |key: &str, name| reader.path(key, name, reader.context.folder);
        match self {
            Self::One(name) => Ok(vec![path(key, name)?]),
            Self::Several(names) if names.is_empty() => {
                Err(reader.invalid(key, "the list is empty: name a policy file"))
            }
            Self::Several(names) => (names.iter().enumerate())
                .map(|(index, name)| path(&format!("{key}[{index}]"), name))
                .collect(),
        }
    }
}

impl WrittenRule {
    pub(super) fn files(
        &self,
        reader: &Reader<'_>,
        rule_key: &str,
    ) -> Result<PolicyFiles, PolicyError> {
        let trial = self
            .trial
            .as_ref()
            .map(|it| it.paths(reader, &format!("{rule_key}.trial")));
        Ok(PolicyFiles {
            policy: self.policy.paths(reader, &format!("{rule_key}.policy"))?,
            trial: trial.transpose()?.unwrap_or_default(),
        })
    }

    pub(super) fn approvers(
        &self,
        reader: &Reader<'_>,
        rule_key: &str,
    ) -> Result<BTreeSet<String>, PolicyError> {
        let key = format!("{rule_key}.approvers");
        if self.approvers.as_ref().is_some_and(Vec::is_empty) {
            return Err(reader.invalid(
                &key,
                "an empty list could mean everyone or nobody: name an operator, or remove the key",
            ));
        }
        let read = |(index, name): (usize, &String)| {
            let key = format!("{key}[{index}]");
            let name = reader.text(&key, name)?;
            check_plain_typing(&name).map_err(|problem| reader.invalid(&key, problem))?;
            Ok(name)
        };
        self.approvers
            .iter()
            .flatten()
            .enumerate()
            .map(read)
            .collect()
    }

    /// A slip here would send a caller on to a later rule, which may allow more.
    pub(super) fn condition(
        self,
        reader: &Reader<'_>,
        rule_key: &str,
    ) -> Result<Condition, PolicyError> {
        let lists = [
            self.principals,
            self.groups,
            self.roles,
            self.scopes,
            self.tenants,
        ];
        let mut condition = Condition(Default::default());
        for ((name, list), values) in KEYS.into_iter().zip(lists).zip(&mut condition.0) {
            if list.as_ref().is_some_and(Vec::is_empty) {
                let problem =
                    "an empty list could mean everyone or nobody: remove the key, or the rule";
                return Err(reader.invalid(&format!("{rule_key}.{name}"), problem));
            }
            for (index, value) in list.iter().flatten().enumerate() {
                let key = format!("{rule_key}.{name}[{index}]");
                let value = reader.text(&key, value)?;
                check_plain_typing(&value).map_err(|problem| reader.invalid(&key, problem))?;
                let problem = if reader.lacks_a_comma(&key) {
                    "the entry holds a space: add the missing comma, or put it in quotes"
                } else if value == "*" {
                    "values are exact: leave the key out to fit everyone"
                } else if name == "principals" && !value.contains(':') && !value.contains("${") {
                    "write a principal as `chio admin sessions` shows it, such as `static-bearer:NAME`"
                } else {
                    values.insert(value);
                    continue;
                };
                return Err(reader.invalid(&key, problem));
            }
        }
        Ok(condition)
    }
}
