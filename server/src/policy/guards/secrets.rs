//! Text with the shape of a credential.

use std::collections::HashSet;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::Refusal;
use crate::policy::action::{Actions, PathUse};
use crate::policy::arguments::Node;
use crate::policy::built_in::{CREDENTIALS, SECRETS, SHORTEST_SECRET};
use crate::policy::diff::{self, Line};
use crate::policy::location::{Folders, Location};
use crate::policy::mask::MASK;
use crate::policy::patterns::{Effect, Globs, List, MAX_REGEXES, PathPatterns, Pattern, Regexes};
use crate::policy::spellings::split_scheme;
use crate::policy::vocabulary::{Access, names_a_credential};
use crate::types::guard::GuardName;

static BUILT_IN: LazyLock<Regexes> = LazyLock::new(|| Regexes::built_in(SECRETS));
static KEPT_FROM_RECEIPTS: LazyLock<Regexes> =
    LazyLock::new(|| Regexes::built_in(SECRETS.iter().chain(CREDENTIALS)));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SecretPattern {
    pub name: String,
    pattern: Pattern,
    severity: Severity,
    #[serde(rename = "description")]
    _description: Option<String>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Critical,
    Error,
    /// The call needs confirmation.
    Warn,
}

pub(crate) type SecretPatterns = List<SecretPattern, MAX_REGEXES>;

pub(crate) struct Secrets {
    /// The gravest come first. The built-in shapes stand in for an empty list.
    own: Regexes,
    /// The names of the patterns that only warn.
    warnings: HashSet<String>,
    skip_paths: Globs,
}

impl Secrets {
    pub(crate) fn new(
        List(mut patterns): SecretPatterns,
        skip_paths: &PathPatterns,
        folders: &Folders,
    ) -> Result<Self, regex::Error> {
        patterns.sort_by_key(|secret| secret.severity == Severity::Warn);
        let (mut own, mut warnings) = (Vec::new(), HashSet::new());
        for SecretPattern {
            name,
            mut pattern,
            severity,
            ..
        } in patterns
        {
            warnings.extend((severity == Severity::Warn).then(|| name.clone()));
            pattern.name = name;
            own.push(pattern);
        }
        Ok(Self {
            own: List(own).try_into()?,
            warnings,
            skip_paths: Globs::new(&skip_paths.below_folders(), Effect::Permits, folders)?,
        })
    }

    /// The guard's shapes that occur in a text.
    pub(crate) fn shapes_in<'a>(&'a self, text: &str) -> impl Iterator<Item = &'a Pattern> {
        let is_built_in = self.own.is_empty() && text.len() >= SHORTEST_SECRET;
        let shapes: &Regexes = if is_built_in { &BUILT_IN } else { &self.own };
        shapes.matching(text)
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.own.is_empty()
    }

    pub(crate) fn skips(&self, location: &Location) -> bool {
        self.skip_paths.covers(location)
    }

    /// `Ok` holds the refusal of a call that only needs confirmation. Text that a call takes out
    /// of a file is not searched, or a leak could never be removed.
    pub(crate) fn check(
        &self,
        arguments: Node<'_>,
        actions: &Actions<'_>,
    ) -> Result<Option<Refusal>, Refusal> {
        // The actions borrow from the arguments, so an address tells which string is which.
        let addresses = |texts: &[&str]| {
            texts
                .iter()
                .map(|text| text.as_ptr())
                .collect::<HashSet<_>>()
        };
        let (old_texts, diffs) = (addresses(&actions.old_texts), addresses(&actions.diffs));
        let refusal = |name: &str| {
            Refusal::new(
                GuardName::SecretLeak,
                format!("the arguments match the secret pattern `{name}`"),
            )
        };
        let mut warning = None;
        let grave = arguments.find_in_texts("", &mut |_, text| {
            if old_texts.contains(&text.as_ptr()) {
                return None;
            }
            let in_url = || self.shapes_in(&decoded_url(text)?).next();
            let mut shape = self.shapes_in(text).next().or_else(in_url)?;
            if diffs.contains(&text.as_ptr()) {
                let kept = text
                    .lines()
                    .zip(diff::lines(text))
                    .filter(|(_, kind)| !matches!(kind, Line::Removed));
                let kept: String = kept.flat_map(|(line, _)| ["\n", line]).skip(1).collect();
                shape = self.shapes_in(&kept).next()?;
            }
            if self.warnings.contains(&shape.name) {
                warning.get_or_insert(&shape.name);
                return None;
            }
            Some(&shape.name)
        });
        match grave {
            Some(name) => Err(refusal(name)),
            None => Ok(warning.map(|name| refusal(name))),
        }
    }
}

/// For receipts, where hiding too much costs little: every shape counts, and so does a value
/// that its key calls a credential.
pub(crate) fn is_secret(key: &str, text: &str, secrets: Option<&Secrets>) -> bool {
    let may_have_a_shape = text.len() >= SHORTEST_SECRET || text.contains(['=', '@']);
    may_have_a_shape && KEPT_FROM_RECEIPTS.first_match(text).is_some()
        || secrets.is_some_and(|secrets| secrets.own.may_match(text))
        || !text.is_empty() && names_a_credential(key)
        || decoded_url(text).is_some_and(|url| KEPT_FROM_RECEIPTS.first_match(&url).is_some())
}

/// A URL as its receiver reads it, if that differs. URL parsers drop tabs and line breaks.
fn decoded_url(text: &str) -> Option<String> {
    const DROPPED: [char; 3] = ['\t', '\r', '\n'];
    split_scheme(text).filter(|_| text.contains('%') || text.contains(DROPPED))?;
    let joined = text.replace(DROPPED, "");
    Some(percent_decode_str(&joined).decode_utf8_lossy().into_owned())
}

/// Refuses to write back what was masked in a result.
pub(super) fn refuse_mask(arguments: Node<'_>, actions: &Actions<'_>) -> Result<(), Refusal> {
    let writes = |path: &PathUse<'_>| matches!(path.access, Access::Write | Access::Patch);
    let mut find = |_: &str, text: &str| text.contains(MASK).then_some(());
    match actions.paths.iter().any(writes) && arguments.find_in_texts("", &mut find).is_some() {
        true => Err(Refusal::new(
            GuardName::SecretLeak,
            format!("{MASK} stands for a secret that would be lost; edit only the lines around it"),
        )),
        false => Ok(()),
    }
}

pub(crate) fn holds_secret(arguments: Node<'_>, secrets: Option<&Secrets>) -> bool {
    arguments
        .find_in_texts("", &mut |key, text| {
            is_secret(key, text, secrets).then_some(())
        })
        .is_some()
}
