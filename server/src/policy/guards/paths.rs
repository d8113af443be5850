//! Paths that no call may touch, and paths outside which none may go.

use serde::Deserialize;

use super::Refusal;
use crate::policy::location::{Folders, Location};
use crate::policy::patterns::{Anchor, Globs, PathPatterns};
use crate::policy::vocabulary::{Access, Reach};
use crate::types::guard::GuardName;

const BUILT_IN: &[&str] = &[
    "**/.ssh/**",
    "**/id_rsa*",
    "**/id_ed25519*",
    "**/id_ecdsa*",
    "**/.aws/**",
    "**/.env",
    "**/.env.*",
    "**/.git-credentials",
    "**/.gitconfig",
    "**/.gnupg/**",
    "**/.kube/**",
    "**/.docker/**",
    "**/.npmrc",
    "**/.password-store/**",
    "**/pass/**",
    "**/.1password/**",
    "/etc/shadow",
    "/etc/passwd",
    "/etc/sudoers",
];

pub struct ForbiddenPaths {
    patterns: Globs,
    exceptions: Globs,
}

impl ForbiddenPaths {
    /// The built-in list stands in for empty `patterns`.
    pub fn new(
        mut patterns: PathPatterns,
        additional: PathPatterns,
        exceptions: &PathPatterns,
        folders: &Folders,
    ) -> Result<Self, globset::Error> {
        if patterns.0.is_empty() {
            patterns = PathPatterns::built_in(BUILT_IN);
        }
        patterns.0.extend(additional.0);
        Ok(Self {
            patterns: Globs::new(&patterns, Anchor::Anywhere, folders)?,
            exceptions: Globs::new(exceptions, Anchor::WorkingDirectory, folders)?,
        })
    }

    pub fn check(&self, location: &Location, reach: Reach) -> Result<(), Refusal> {
        let refuse = |rule: String| Err(Refusal::new(GuardName::ForbiddenPath, rule));
        let forbidding = |path: &str| {
            self.patterns
                .first_match(path)
                .filter(|_| !self.exceptions.is_match(path))
        };
        if let Some(pattern) = location.readings().find_map(forbidding) {
            return refuse(format!(
                "the path matches the forbidden pattern `{pattern}`"
            ));
        }
        let folders = self.patterns.folders();
        if let Some(pattern) = location.guesses(folders).find_map(|path| forbidding(&path)) {
            return refuse(format!(
                "the relative path could match the forbidden pattern `{pattern}` (give an absolute path)"
            ));
        }
        if reach == Reach::Tree && location.may_be_one_of(folders) {
            return refuse("the folder holds forbidden paths".to_owned());
        }
        Ok(())
    }
}

/// `path_allowlist`, the same in both formats but for the default of `enabled`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AllowlistBlock {
    pub enabled: Option<bool>,
    read: PathPatterns,
    write: PathPatterns,
    patch: PathPatterns,
}

pub struct PathAllowlist {
    read: Globs,
    write: Globs,
    patch: Globs,
}

impl PathAllowlist {
    pub fn new(block: &AllowlistBlock, folders: &Folders) -> Result<Self, globset::Error> {
        let globs = |patterns| Globs::new(patterns, Anchor::WorkingDirectory, folders);
        Ok(Self {
            read: globs(&block.read)?,
            write: globs(&block.write)?,
            patch: globs(&block.patch)?,
        })
    }

    pub fn check(&self, location: &Location, access: Access) -> Result<(), Refusal> {
        let (read, write) = (("read", &self.read), ("write", &self.write));
        let needed: &[(&str, &Globs)] = match access {
            Access::Mention => &[],
            Access::Read => &[read],
            Access::Patch if !self.patch.is_empty() => &[("patch", &self.patch)],
            Access::Write | Access::Patch => &[write],
            Access::Unknown => &[read, write],
        };
        let Some((list, _)) = needed.iter().find(|(_, globs)| !globs.covers(location)) else {
            return Ok(());
        };
        let hint = if location.is_relative() {
            " (give an absolute path)"
        } else {
            ""
        };
        Err(Refusal::new(
            GuardName::PathAllowlist,
            format!("the path is outside path_allowlist.{list}{hint}"),
        ))
    }
}
