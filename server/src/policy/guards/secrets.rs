//! Text with the shape of a credential.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::Value;

use super::{Located, Refusal};
use crate::policy::action::Actions;
use crate::policy::diff::{self, Line};
use crate::policy::location::Folders;
use crate::policy::patterns::{Anchor, Globs, List, MAX_REGEXES, PathPatterns, Pattern};
use crate::policy::vocabulary::{Access, squashed};
use crate::types::guard::GuardName;

const SHAPES: &[(&str, &str)] = &[
    ("aws_access_key", r"A[KS]IA[0-9A-Z]{16}"),
    (
        "aws_secret_key",
        r#"(?i:secret_?access_?key)["']?\s*[:=]\s*["']?[A-Za-z0-9/+]{40}"#,
    ),
    ("private_key", r"-----BEGIN [A-Z ]*PRIVATE KEY"),
    (
        "github_token",
        r"gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{22}",
    ),
    ("gitlab_token", r"glpat-[\w-]{20}"),
    (
        "slack_token",
        r"xox[abprs]-[0-9]{8}|hooks\.slack\.com/services/T\w+/B\w+/\w{16}",
    ),
    ("stripe_key", r"[sr]k_(?:live|test)_[A-Za-z0-9]{16}"),
    ("npm_token", r"npm_[A-Za-z0-9]{36}"),
    (
        "ai_vendor_key",
        r"\bsk-(?:(?:ant|proj|svcacct)-[\w-]{20}|[A-Za-z0-9]{32})|\bhf_[A-Za-z0-9]{34}",
    ),
    ("google_api_key", r"AIza[\w-]{35}"),
    ("azure_account_key", r"AccountKey=[A-Za-z0-9/+]{40}"),
    ("json_web_token", r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16}"),
    // Literals only: `password = ask()`, `password=$SECRET` and `api_key: <yours>` are code.
    (
        "password_assignment",
        r#"(?i:passw(?:or)?d)(?:["']?\s*[:=]\s*["'][^\s"'$<{%]{8,}["']|=[\w!@#%^*+/-]{8,}(?:[\s&;"']|$))"#,
    ),
    (
        "api_key_assignment",
        r#"(?i:api[_-]?key)(?:["']?\s*[:=]\s*(?:["'][\w-]{16,}["']|[A-Za-z0-9]{32})|=[\w-]{16,}(?:[\s&;"']|$))"#,
    ),
];

/// No shape is shorter, so most arguments need no search, and many edges never compile one.
const SHORTEST_SHAPE: usize = 13;

/// One search for all shapes; the number of the group that matched says which it was.
static BUILT_IN: LazyLock<Regex> = LazyLock::new(|| {
    let groups: Vec<String> = SHAPES
        .iter()
        .map(|(_, shape)| format!("({shape})"))
        .collect();
    let built = RegexBuilder::new(&groups.join("|")).unicode(false).build();
    built.expect("the built-in shapes are valid")
});

fn built_in_shape(text: &str) -> Option<&'static str> {
    if text.len() < SHORTEST_SHAPE {
        return None;
    }
    let start = BUILT_IN.find(text.as_bytes())?.start();
    let groups = BUILT_IN.captures_at(text.as_bytes(), start)?;
    let index = groups.iter().skip(1).position(|group| group.is_some())?;
    Some(SHAPES[index].0)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretPattern {
    pub name: String,
    pattern: Pattern,
    /// Every severity refuses.
    #[serde(rename = "severity")]
    _severity: Severity,
    #[serde(rename = "description")]
    _description: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Critical,
    Error,
    Warn,
}

pub type SecretPatterns = List<SecretPattern, MAX_REGEXES>;

pub struct Secrets {
    /// The built-in shapes stand in for an empty list.
    patterns: SecretPatterns,
    skip_paths: Globs,
}

impl Secrets {
    pub fn new(
        patterns: SecretPatterns,
        skip_paths: &PathPatterns,
        folders: &Folders,
    ) -> Result<Self, globset::Error> {
        Ok(Self {
            patterns,
            skip_paths: Globs::new(skip_paths, Anchor::Anywhere, folders)?,
        })
    }

    fn own_shape(&self, text: &str) -> Option<&str> {
        let found = self
            .patterns
            .0
            .iter()
            .find(|secret| secret.pattern.is_match(text));
        found.map(|secret| secret.name.as_str())
    }

    fn shape(&self, text: &str) -> Option<&str> {
        if self.patterns.0.is_empty() {
            built_in_shape(text)
        } else {
            self.own_shape(text)
        }
    }

    /// Text that a call takes out of a file is not searched, or a leak could never be removed.
    pub fn check(
        &self,
        arguments: &Value,
        actions: &Actions<'_>,
        paths: &[Located<'_>],
    ) -> Result<(), Refusal> {
        if self.skips(actions, paths) {
            return Ok(());
        }
        let addresses = |texts: &[&str]| {
            texts
                .iter()
                .map(|text| text.as_ptr())
                .collect::<HashSet<_>>()
        };
        let (old_texts, diffs) = (addresses(&actions.old_texts), addresses(&actions.diffs));
        let found = find_in_texts(arguments, &|_, text| {
            let shape = self
                .shape(text)
                .filter(|_| !old_texts.contains(&text.as_ptr()))?;
            if !diffs.contains(&text.as_ptr()) {
                return Some(shape);
            }
            let kept = text
                .lines()
                .zip(diff::lines(text))
                .filter(|(_, kind)| !matches!(kind, Line::Removed));
            self.shape(&kept.map(|(line, _)| line).collect::<Vec<_>>().join("\n"))
        });
        match found {
            Some(name) => Err(Refusal::new(
                GuardName::SecretLeak,
                format!("the arguments match the secret pattern `{name}`"),
            )),
            None => Ok(()),
        }
    }

    fn skips(&self, actions: &Actions<'_>, paths: &[Located<'_>]) -> bool {
        let mut written = paths
            .iter()
            .filter(|(path, _)| !matches!(path.access, Access::Read | Access::Mention))
            .peekable();
        actions.addresses.is_empty()
            && actions.commands.is_empty()
            && written.peek().is_some()
            && written.all(|(_, location)| self.skip_paths.covers(location))
    }
}

/// For receipts, where hiding too much costs little: every shape counts, and so does a value
/// that its key calls a credential.
pub fn holds_secret(arguments: &Value, secrets: Option<&Secrets>) -> bool {
    let found = find_in_texts(arguments, &|key, text| {
        let is_secret = built_in_shape(text).is_some()
            || secrets.is_some_and(|secrets| secrets.own_shape(text).is_some())
            || !text.is_empty() && names_a_credential(key);
        is_secret.then_some(())
    });
    found.is_some()
}

fn names_a_credential(key: &str) -> bool {
    const ENDINGS: &[&str] = &[
        "password",
        "passwd",
        "passphrase",
        "secret",
        "apikey",
        "privatekey",
        "accesstoken",
        "refreshtoken",
        "authtoken",
        "authorization",
    ];
    let key = squashed(key);
    ENDINGS.iter().any(|ending| key.ends_with(ending))
}

/// Offers every key and string to `find`, a string together with the key that holds it.
fn find_in_texts<T>(value: &Value, find: &impl Fn(&str, &str) -> Option<T>) -> Option<T> {
    match value {
        Value::String(text) => find("", text),
        Value::Array(items) => items.iter().find_map(|item| find_in_texts(item, find)),
        Value::Object(entries) => entries.iter().find_map(|(key, value)| {
            find("", key).or_else(|| match value {
                Value::String(text) => find(key, text),
                _ => find_in_texts(value, find),
            })
        }),
        _ => None,
    }
}
