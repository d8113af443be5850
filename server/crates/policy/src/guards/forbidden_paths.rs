//! Paths that no call may touch.

use serde::Deserialize;

use super::block::{Block, Inheritance, Loaded, Loader, on};
use super::guard::{Call, Guard};
use crate::action::{Actions, PathUse};
use crate::budget::{Budget, TooCostly};
use crate::built_in::{FORBIDDEN_NAMES, FORBIDDEN_PLACES, HARMLESS_NAMES};
use crate::location::Location;
use crate::patterns::{Effect, Globs, PathPatterns};
use crate::verdict::{Checked, Violation};
use crate::vocabulary::Reach;
use chio_types::guard::GuardName;

pub(super) const NAME: GuardName = GuardName::Policy("forbidden-path");

pub(crate) struct ForbiddenPaths {
    patterns: Globs,
    exceptions: Globs,
    /// The built-in file names and their exceptions, which do not apply to `patterns`.
    built_in_names: Option<(Globs, Globs)>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Native {
    #[serde(default = "on")]
    enabled: bool,
    patterns: PathPatterns,
    additional_patterns: PathPatterns,
    #[serde(default = "on")]
    built_in: bool,
    exceptions: PathPatterns,
}

impl Block<ForbiddenPaths> for Native {
    fn compile(mut self, guard: &mut Option<ForbiddenPaths>, loader: &mut Loader<'_>) -> Loaded {
        self.patterns.0.extend(self.additional_patterns.0);
        let block = HushSpec {
            enabled: self.enabled,
            patterns: self.patterns,
            built_in: self.built_in,
            exceptions: self.exceptions,
        };
        block.compile(guard, loader)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HushSpec {
    #[serde(default = "on")]
    enabled: bool,
    patterns: PathPatterns,
    #[serde(default = "on")]
    built_in: bool,
    exceptions: PathPatterns,
}

impl Block<ForbiddenPaths> for HushSpec {
    fn compile(mut self, guard: &mut Option<ForbiddenPaths>, loader: &mut Loader<'_>) -> Loaded {
        if !self.enabled {
            return Ok(());
        }
        let mut built_in_names = None;
        if self.built_in {
            // `Permits` matches only the name itself: a folder `.env` is a Python environment.
            let mut exactly = |list| loader.globs(&PathPatterns::built_in(list), Effect::Permits);
            built_in_names = Some((exactly(FORBIDDEN_NAMES)?, exactly(HARMLESS_NAMES)?));
            let places = PathPatterns::built_in(FORBIDDEN_PLACES);
            self.patterns.0.extend(places.0);
        }
        *guard = Some(ForbiddenPaths {
            patterns: loader.globs(&self.patterns, Effect::Refuses)?,
            exceptions: loader.globs(&self.exceptions, Effect::Permits)?,
            built_in_names,
        });
        Ok(())
    }

    fn inherit(&mut self, parent: &mut Self, inheritance: &Inheritance<'_>) -> Loaded {
        if parent.enabled && inheritance.keeps("patterns") {
            self.patterns.0.append(&mut parent.patterns.0);
        }
        Ok(())
    }
}

impl ForbiddenPaths {
    fn forbidding(&self, path: &str) -> Option<&str> {
        let pattern = self.patterns.first_match(path).or_else(|| {
            let (names, harmless) = self.built_in_names.as_ref()?;
            names.first_match(path).filter(|_| !harmless.is_match(path))
        });
        pattern.filter(|_| !self.exceptions.is_match(path))
    }
}

impl Guard for ForbiddenPaths {
    fn name(&self) -> GuardName {
        NAME
    }

    fn inspects(&self, actions: &Actions<'_>) -> bool {
        !actions.paths.is_empty() || !actions.diffs.is_empty() || !actions.commands.is_empty()
    }

    fn check_call(&self, call: &Call<'_>) -> Checked {
        match call.actions.has_git_option {
            true => self.deny("a revision or a branch starts with `-`, so git would read it as an option, which can name any file"),
            false => Ok(()),
        }
    }

    fn check_path(&self, path: &PathUse<'_>, location: &Location, budget: &mut Budget) -> Checked {
        if let Some(pattern) = location.readings().find_map(|path| self.forbidding(path)) {
            return self.deny(&format!(
                "the path matches the forbidden pattern `{pattern}`"
            ));
        }
        // Git takes a folder with a HEAD file for a repository, and runs commands from its config.
        let as_git_folder = |path: &str| {
            let folder = path
                .strip_suffix("HEAD")
                .filter(|it| it.is_empty() || it.ends_with('/'))?;
            self.forbidding(&format!("{folder}.git/HEAD"))
        };
        if path.access.may_write()
            && let Some(pattern) = location.readings().find_map(as_git_folder)
        {
            return self.deny(&format!(
                "a file named HEAD makes a git folder, which `{pattern}` forbids"
            ));
        }
        let folders = self.patterns.folders();
        let mut guess = String::new();
        for tail in location
            .tails()
            .filter(|tail| self.patterns.may_match_below_a_folder(tail))
        {
            for folder in folders {
                guess.clear();
                guess.extend([folder.trim_end_matches('/'), "/", tail]);
                budget.spend_bytes(guess.len())?;
                if let Some(pattern) = self
                    .patterns
                    .first_match(&guess)
                    .filter(|_| !self.exceptions.is_match(&guess) && location.may_start_in(folder))
                {
                    return self.deny(&format!(
                        "the relative path could match the forbidden pattern `{pattern}` (give an absolute path)"
                    ));
                }
            }
        }
        if path.reach == Reach::Tree && location.may_be_one_of(folders) {
            return self.deny("the folder holds forbidden paths");
        }
        if matches!(path.reach, Reach::Tree | Reach::NewName)
            && location
                .readings()
                .any(|path| self.patterns.goes_through(path))
        {
            return self.deny("a folder of this name can hold forbidden paths");
        }
        Ok(())
    }
}

impl From<TooCostly> for Violation {
    fn from(excess: TooCostly) -> Self {
        Self::new(NAME, excess.to_string())
    }
}
