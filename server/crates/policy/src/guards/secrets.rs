//! Credentials in a call's arguments. A "shape" is a pattern that recognises one kind of them.

use std::collections::HashSet;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::block::{Block, Inheritance, Loaded, Loader, on};
use super::guard::{Call, Guard};
use crate::action::Actions;
use crate::arguments::Node;
use crate::blobs;
use crate::built_in::{CREDENTIALS, JSON_WEB_TOKEN, SECRETS, SHORTEST_SECRET};
use crate::diff::{self, Line};
use crate::location::Location;
use crate::patterns::{Effect, Globs, List, MAX_REGEXES, PathPatterns, Pattern, Regexes};
use crate::shapes::Shape;
use crate::spellings::split_scheme;
use crate::verdict::{Checked, Violation};
use chio_types::guard::GuardName;
use chio_types::secret_names::{names_a_cursor, names_a_secret};

pub(super) const NAME: GuardName = GuardName::Policy("secret-leak");

static BUILT_IN: LazyLock<Regexes> = LazyLock::new(|| Regexes::built_in(SECRETS));
static KEPT_FROM_RECEIPTS: LazyLock<Regexes> =
    LazyLock::new(|| Regexes::built_in(SECRETS.iter().chain(CREDENTIALS)));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretPattern {
    name: String,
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

pub(crate) struct Secrets {
    errors: Regexes,
    /// A call that matches only these needs confirmation.
    warnings: Regexes,
    pub has_built_ins: bool,
    skip_paths: Globs,
}

pub(crate) fn built_in_shapes<'a>(text: &str) -> impl Iterator<Item = &'a Pattern> {
    let shapes = (text.len() >= SHORTEST_SECRET).then(|| BUILT_IN.matching(text));
    shapes.into_iter().flatten()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Native {
    #[serde(default = "on")]
    enabled: bool,
    skip_paths: PathPatterns,
}

impl Block<Secrets> for Native {
    fn compile(self, guard: &mut Option<Secrets>, loader: &mut Loader<'_>) -> Loaded {
        let block = HushSpec {
            enabled: self.enabled,
            patterns: List::default(),
            built_in: true,
            skip_paths: self.skip_paths,
        };
        block.compile(guard, loader)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HushSpec {
    #[serde(default = "on")]
    enabled: bool,
    patterns: List<SecretPattern, MAX_REGEXES>,
    #[serde(default = "on")]
    built_in: bool,
    skip_paths: PathPatterns,
}

impl Block<Secrets> for HushSpec {
    fn compile(self, guard: &mut Option<Secrets>, loader: &mut Loader<'_>) -> Loaded {
        if !self.enabled {
            return Ok(());
        }
        let (mut errors, mut warnings, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, mut secret) in self.patterns.0.into_iter().enumerate() {
            if !names.insert(secret.name.clone()) {
                let key = format!("patterns[{index}].name");
                return Err(loader.invalid_at(&key, "another pattern has this name"));
            }
            secret.pattern.name = secret.name;
            match secret.severity {
                Severity::Critical | Severity::Error => errors.push(secret.pattern),
                Severity::Warn => warnings.push(secret.pattern),
            }
        }
        let regexes = |list| Regexes::try_from(List(list)).map_err(|error| loader.invalid(error));
        *guard = Some(Secrets {
            errors: regexes(errors)?,
            warnings: regexes(warnings)?,
            has_built_ins: self.built_in,
            skip_paths: loader.globs(&self.skip_paths.below_folders(), Effect::Permits)?,
        });
        Ok(())
    }

    fn inherit(&mut self, parent: &mut Self, inheritance: &Inheritance<'_>) -> Loaded {
        if parent.enabled && inheritance.keeps("patterns") {
            let (own, inherited) = (&mut self.patterns.0, &mut parent.patterns.0);
            inherited.retain(|pattern| own.iter().all(|it| it.name != pattern.name));
            own.append(inherited);
        }
        Ok(())
    }
}

impl Guard for Secrets {
    fn name(&self) -> GuardName {
        NAME
    }

    fn check_call(&self, call: &Call<'_>) -> Checked {
        let stays_local = call.actions.addresses.is_empty() && call.actions.commands.is_empty();
        match call.writes_only_skipped_paths && stays_local {
            true => Ok(()),
            false => self.search(call.arguments, call.actions),
        }
    }

    fn inspects(&self, _: &Actions<'_>) -> bool {
        true
    }
}

impl Secrets {
    /// The guard's shapes whose patterns match in a text under this key.
    pub(crate) fn shapes_in<'a>(
        &'a self,
        key: &str,
        text: &str,
    ) -> impl Iterator<Item = Shape<'a>> {
        self.denied_shapes_in(key, text)
            .chain(self.warnings.matching(text).map(Shape::own))
    }

    pub(crate) fn own_shapes_in<'a>(&'a self, text: &str) -> impl Iterator<Item = &'a Pattern> {
        self.errors
            .matching(text)
            .chain(self.warnings.matching(text))
    }

    fn denied_shapes_in<'a>(&'a self, key: &str, text: &str) -> impl Iterator<Item = Shape<'a>> {
        let built_in = self.has_built_ins.then(|| built_in_shapes(text));
        let built_in = built_in.into_iter().flatten();
        let counts = |shape: &&Pattern| shape.name != JSON_WEB_TOKEN || !names_a_cursor(key);
        let own = self.errors.matching(text).map(Shape::own);
        own.chain(built_in.filter(counts).map(Shape::built_in))
    }

    pub(crate) fn skips(&self, location: &Location) -> bool {
        self.skip_paths.covers(location)
    }

    /// Text that a call removes from a file is not searched, or a leak could never be cleaned up.
    pub(super) fn search(&self, arguments: Node<'_>, actions: &Actions<'_>) -> Checked {
        // The actions borrow their strings from the arguments, so a pointer identifies each.
        let [old_texts, diffs] = [&actions.old_texts, &actions.diffs]
            .map(|texts| HashSet::<_>::from_iter(texts.iter().map(|text| text.as_ptr())));
        let deny = |shape: Shape<'_>| {
            let name = &shape.pattern.name;
            self.deny(&format!("the arguments match the secret pattern `{name}`"))
        };
        let mut warning = None;
        let error = arguments.find_in_texts("", &mut |key, text| {
            if old_texts.contains(&text.as_ptr()) {
                return None;
            }
            let kept = diffs
                .contains(&text.as_ptr())
                .then(|| without_removed_lines(text));
            let text = kept.as_deref().unwrap_or(text);
            let in_url = decoded_url(text);
            [Some(text), in_url.as_deref()]
                .into_iter()
                .flatten()
                .find_map(|text| {
                    let is_found =
                        |shape: &Shape<'_>| shape.is_in(text, &blobs::in_data_uris(text));
                    warning = warning
                        .or_else(|| self.warnings.matching(text).map(Shape::own).find(is_found));
                    self.denied_shapes_in(key, text).find(is_found)
                })
        });
        error.map_or(Ok(()), deny)?;
        warning.map_or(Ok(()), deny).map_err(Violation::confirmable)
    }
}

fn without_removed_lines(diff: &str) -> String {
    let lines = diff.lines().zip(diff::lines(diff));
    let kept = lines.filter(|(_, kind)| !matches!(kind, Line::Removed));
    kept.flat_map(|(line, _)| ["\n", line]).skip(1).collect()
}

/// Whether a receipt must hide a string. Hiding too much costs little there, so every shape counts,
/// and so does any value under a key such as `password`.
pub(crate) fn is_secret(key: &str, text: &str) -> bool {
    let may_have_a_shape = text.len() >= SHORTEST_SECRET || text.contains(['=', '@']);
    may_have_a_shape && KEPT_FROM_RECEIPTS.first_match(text).is_some()
        || !text.is_empty() && names_a_secret(key)
        || decoded_url(text).is_some_and(|url| KEPT_FROM_RECEIPTS.first_match(&url).is_some())
}

/// A URL as its receiver reads it, if that differs. URL parsers drop tabs and line breaks.
fn decoded_url(text: &str) -> Option<String> {
    const DROPPED: [char; 3] = ['\t', '\r', '\n'];
    split_scheme(text).filter(|_| text.contains('%') || text.contains(DROPPED))?;
    let joined = text.replace(DROPPED, "");
    Some(percent_decode_str(&joined).decode_utf8_lossy().into_owned())
}
