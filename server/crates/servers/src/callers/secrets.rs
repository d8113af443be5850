//! The file of `--caller-secrets`: for each principal, its secrets by name.

use std::collections::BTreeMap;
use std::path::Path;

use crate::handed::Handed;
use chio_policy::{PolicyError, Source};
use chio_types::configuration::{Configuration, Settings, Subject};
use chio_types::ids::Principal;
use chio_types::secret::Secret;

/// Linux starts no program with a variable of over 128 KiB.
const MAX_SECRET_BYTES: usize = 64 << 10;
const EXPECTED: &str =
    "expected each principal once, and indented below it `NAME: 'VALUE'` for each of its secrets";

#[derive(Debug, thiserror::Error)]
#[error("invalid --caller-secrets file: {0}")]
pub struct CallerSecretsError(String);

impl From<PolicyError> for CallerSecretsError {
    fn from(error: PolicyError) -> Self {
        Self(error.into_problem())
    }
}

type Written = BTreeMap<String, Option<BTreeMap<String, Option<String>>>>;

#[derive(Clone, Default)]
pub struct CallerSecrets {
    by_principal: BTreeMap<Principal, BTreeMap<String, Secret>>,
    /// All of them, and each part that a server may print on its own.
    pub masked: Vec<Secret>,
}

impl CallerSecrets {
    pub fn load(file: &Path) -> Result<Self, CallerSecretsError> {
        let source = Source::read_secrets(file, EXPECTED)?;
        let (mut by_principal, mut handed) = (BTreeMap::new(), Handed::default());
        for (principal, written) in source.parse::<Option<Written>>()?.into_iter().flatten() {
            let key = Source::key_of(&principal);
            if !is_a_principal(&principal) {
                let problem = "write a principal as `chio admin sessions` shows it, such as `static-bearer:NAME` or `oidc:ISSUER#sub:SUBJECT`";
                return Err(source.invalid(&key, problem).into());
            }
            let mut secrets = BTreeMap::new();
            for (name, value) in written.into_iter().flatten() {
                let value = value.unwrap_or_default();
                if let Some(problem) = problem_with(&name, &value) {
                    let key = format!("{key}.{}", Source::key_of(&name));
                    return Err(source.invalid(&key, problem).into());
                }
                handed.add(&name, &value);
                handed.search(&name, &value);
                secrets.insert(name, Secret::new(&value));
            }
            // An issuer is often written with a closing slash, which its principals lack.
            if by_principal
                .insert(principal.replacen("/#", "#", 1).into(), secrets)
                .is_some()
            {
                return Err(source.invalid(&key, EXPECTED).into());
            }
        }
        Ok(Self {
            by_principal,
            masked: handed.finish(),
        })
    }

    /// Who has which secrets.
    pub fn configuration(&self) -> Configuration {
        let each = self.by_principal.iter().map(|(principal, secrets)| {
            let names = Settings::default().list("names", secrets.keys());
            let settings = (secrets.iter()).fold(names, |all, (name, it)| {
                all.hide(name, [it.expose().to_owned()])
            });
            ((Subject::CallerSecrets, principal.to_string()), settings)
        });
        each.collect()
    }

    pub(crate) fn get(&self, principal: &Principal, name: &str) -> Option<&str> {
        Some(self.by_principal.get(principal)?.get(name)?.expose())
    }
}

pub(crate) fn is_a_secrets_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=128).contains(&name.len()) && name.bytes().all(is_allowed)
}

fn is_a_principal(text: &str) -> bool {
    text.starts_with("static-bearer:") || text.starts_with("oidc:") && text.contains('#')
}

fn problem_with(name: &str, value: &str) -> Option<&'static str> {
    if !is_a_secrets_name(name) {
        Some("a secret's name is up to 128 letters, digits, `_` and `-`: write `NAME: 'VALUE'`")
    } else if value.trim().is_empty() {
        Some("the secret has no value: give one in quotes, or remove the line")
    } else if value.len() > MAX_SECRET_BYTES || value.contains('\0') {
        Some("a secret is up to 64 KiB of text, with no NUL character")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<CallerSecrets, CallerSecretsError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        CallerSecrets::load(file.path())
    }

    #[test]
    fn a_value_is_taken_as_it_is_written() {
        let text = "\u{feff}static-bearer:bob:\r\n\r\noidc:https://id.example/#sub:a|1:\r\n  A: 007\r\n  B: ${C}\r\n";
        let (secrets, ann) = (
            load(text).unwrap(),
            "oidc:https://id.example#sub:a|1".into(),
        );
        assert_eq!(
            ["A", "B", "C"].map(|it| secrets.get(&ann, it)),
            [Some("007"), Some("${C}"), None]
        );
        assert!(load("# Nobody yet.\n").unwrap().masked.is_empty());
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_quotes_nothing() {
        for wrong in [
            "  B:s3cret",
            "  B=s3cret: a",
            "  B: [s3cret]",
            "  B: *s3cret",
            "  B: !s3cret a",
            "  B: &s3cret",
            "  B: 'a' s3cret",
            "  A: s3cret",
            "  B: //s3cret",
            "s3cret: {B: a}",
            "static-bearer:bob: s3cret",
            "static-bearer:ann: {B: s3cret}",
        ] {
            let error = load(&format!("static-bearer:ann:\n  A: a\n{wrong}"));
            let error = error.err().map(|it| it.to_string()).unwrap_or_default();
            assert!(
                error.contains("line 3") && !error.contains("s3cret"),
                "{wrong}: {error}"
            );
        }
    }
}
