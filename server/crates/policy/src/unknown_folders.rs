//! Judging a call without knowing the home and the working folder of its server.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::action::Actions;
use crate::budget::Budget;
use crate::hushspec::PolicyOptions;
use crate::location::Folders;
use crate::policy::{Policy, Surroundings};
use crate::verdict::Verdict;
use chio_syntax::source::PolicyError;
use chio_types::scope::Target;

/// Where a path or a pattern starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Start {
    Root,
    Home,
    Working,
    AboveWorking,
}

impl Start {
    fn of(path: &str) -> Self {
        match path.split('/').next() {
            Some("") => Self::Root,
            Some("~" | "$HOME" | "${HOME}") => Self::Home,
            Some("..") => Self::AboveWorking,
            _ => Self::Working,
        }
    }
}

/// A policy for a server whose folders are unknown.
pub struct UnknownFolders {
    /// It follows this machine's links, and its home and working folders match no real path.
    pub policy: Policy,
    /// It reads no disk, and takes any user's folder for the home.
    remote: Policy,
    /// Where the patterns of its path allowlists start.
    starts: BTreeSet<Start>,
}

impl UnknownFolders {
    pub fn load(files: &[PathBuf], options: &PolicyOptions) -> Result<Self, PolicyError> {
        let (home, working) = ("/unknown-folder/home", "/unknown-folder/working");
        let surroundings = Surroundings {
            folders: Folders::new(Some(Path::new(home)), Path::new(working)),
            protected_files: Vec::new(),
        };
        let policy = Policy::load(files, options, &surroundings)?;
        let mut starts = BTreeSet::new();
        for source in policy.layers.iter().flat_map(|it| &*it.sources) {
            let written: Value = source.parse().unwrap_or_default();
            let blocks = ["guards", "rules"].map(|it| written[it]["path_allowlist"].as_object());
            let lists = blocks.into_iter().flatten().flat_map(|it| it.values());
            let patterns = lists.filter_map(Value::as_array).flatten();
            let placed = (patterns.filter_map(Value::as_str)).filter(|it| !it.starts_with("**"));
            starts.extend(placed.map(Start::of));
        }
        Ok(Self {
            remote: policy.in_folders(Folders::remote())?,
            policy,
            starts,
        })
    }

    /// What `decide` gives for the policy, or `None` if the server's folders could change that.
    pub fn settle<E>(
        &self,
        target: &Target,
        arguments: &RawValue,
        decide: impl Fn(&Policy) -> Result<Option<Verdict>, E>,
    ) -> Option<Result<Option<Verdict>, E>> {
        let here = match decide(&self.policy) {
            Ok(Some(verdict)) => verdict,
            other => return Some(other),
        };
        let starts = starts_of_paths(target, arguments);
        if starts.is_empty() {
            return Some(Ok(Some(here)));
        }
        let anywhere = match decide(&self.remote) {
            Ok(Some(verdict)) => verdict,
            other => return Some(other),
        };
        // The draft will lie elsewhere once it binds, so its own file is not protected here.
        let is_own_file = matches!(&here, Verdict::Deny(it) if is_about_own_files(&it.reason));
        if !is_own_file && std::mem::discriminant(&here) != std::mem::discriminant(&anywhere) {
            return None;
        }
        let is_in_doubt = match &anywhere {
            Verdict::Deny(denial) if denial.guard.as_str() == "path-allowlist" => {
                !self.starts.is_empty() && starts.union(&self.starts).count() > 1
            }
            Verdict::Deny(denial) if denial.guard.as_str() == "forbidden-path" => {
                starts.contains(&Start::Working) || starts.contains(&Start::AboveWorking)
            }
            _ => false,
        };
        let is_by_name = |verdict: &Verdict| matches!(verdict, Verdict::Deny(it) if it.reason.contains("the path matches the forbidden pattern"));
        (!is_in_doubt || is_by_name(&anywhere)).then_some(Ok(Some(anywhere)))
    }
}

/// Whether a denial is for the edge's stores, keys or policies, which no policy can allow.
pub fn is_about_own_files(reason: &str) -> bool {
    let rule = reason.split(": \"").next().unwrap_or_default();
    rule.contains("the edge's own files")
}

fn starts_of_paths(target: &Target, arguments: &RawValue) -> BTreeSet<Start> {
    let (folders, mut budget) = (Folders::remote(), Budget::default());
    let starts = Actions::of_request(target, arguments, |actions| {
        let locations = (actions.paths.iter())
            .filter_map(|it| folders.locate(&it.path, it.base, &mut budget).ok());
        let starts = locations.flat_map(|it| Vec::from_iter(it.likely_readings().map(Start::of)));
        starts.collect()
    });
    starts.unwrap_or_default()
}
