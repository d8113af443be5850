//! The patterns of a path allowlist that cover the paths which were used.

use std::collections::{BTreeMap, BTreeSet};

use crate::patterns::{PathPatterns, is_valid};

/// A longer list is shortened, as far as that needs no folder next to the root.
const SHORT_LIST: usize = 40;
/// The most that a policy's list may hold, and the most that is kept in memory.
const LONGEST_LIST: usize = 1024;
const MAX_PATTERN_BYTES: usize = 400;

#[derive(Default)]
pub(super) struct PathList {
    patterns: BTreeSet<String>,
    /// For each `folder/*`, the files that it stands for, unless they are too many to list.
    files: BTreeMap<String, Option<BTreeSet<String>>>,
    /// Whether some folders have been merged into the one above them.
    pub is_merged: bool,
}

impl PathList {
    /// A file stands for the files of its folder. Any other path stands for itself, since its
    /// neighbours may be other projects. So does a file in the root or in a home.
    pub(super) fn add(&mut self, path: &str, is_a_file: bool) {
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        let has_ending = name.trim_start_matches('.').contains('.');
        let mut pattern = match path {
            // The pattern `/` would be everything.
            "/" => "/*".to_owned(),
            _ if is_a_file && has_ending && !["", "~"].contains(&folder) => {
                format!("{}/*", literal(folder))
            }
            _ => literal(path),
        };
        if pattern.ends_with("/*") && path != "/" && self.files.len() < LONGEST_LIST {
            let files = self
                .files
                .entry(pattern.clone())
                .or_insert(Some(BTreeSet::new()));
            files.take_if(|it| it.insert(path.to_owned()) && it.len() > SHORT_LIST);
        }
        if pattern.len() > MAX_PATTERN_BYTES {
            let start = &pattern[..pattern.floor_char_boundary(MAX_PATTERN_BYTES)];
            pattern = format!("{}/**", start.rsplit_once('/').map_or(".", |it| it.0));
            self.is_merged = true;
        }
        if self.patterns.contains(&pattern) || self.covers(&pattern) {
            return;
        }
        let is_valid = |pattern: &str| is_valid::<PathPatterns>(serde_json::json!([pattern]));
        if !is_valid(&pattern) {
            let is_plain = |letter: char| letter.is_alphanumeric() || "/*._~-".contains(letter);
            pattern = pattern.replace(|letter| !is_plain(letter), "?");
        }
        self.patterns.insert(pattern);
        if self.patterns.len() > LONGEST_LIST {
            self.shorten(LONGEST_LIST / 2, 1);
        }
    }

    /// Lists a folder's files one by one where a call on another of its files was denied.
    pub(super) fn keep_out(&mut self, denied: &BTreeSet<String>) {
        for path in denied {
            let pattern = format!(
                "{}/*",
                literal(path.rsplit_once('/').map_or(".", |it| it.0))
            );
            if let Some(Some(files)) = self.files.remove(&pattern)
                && self.patterns.remove(&pattern)
            {
                files.iter().for_each(|file| self.add(file, false));
            }
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &String> {
        self.patterns.iter()
    }

    /// Whether another pattern covers all that this one does.
    fn covers(&self, pattern: &str) -> bool {
        let has = |folder: &str, rest: &str| self.patterns.contains(&format!("{folder}/{rest}"));
        let mut folders = pattern.match_indices('/').map(|(at, _)| &pattern[..at]);
        let is_a_file_of = |(folder, name): (&str, &str)| !name.contains('*') && has(folder, "*");
        folders.any(|folder| has(folder, "**") && pattern[folder.len()..] != *"/**")
            || pattern.rsplit_once('/').is_some_and(is_a_file_of)
    }

    /// Merges patterns into `folder/**`, the deepest and fullest folders first.
    fn shorten(&mut self, length: usize, least_depth: usize) {
        let deepest = self.patterns.iter().map(|it| it.matches('/').count()).max();
        for depth in (least_depth..=deepest.unwrap_or(0)).rev() {
            let mut groups = BTreeMap::<String, Vec<String>>::new();
            for pattern in &self.patterns {
                if let Some((at, _)) = pattern.match_indices('/').nth(depth - 1) {
                    let group = groups.entry(pattern[..at].to_owned()).or_default();
                    group.push(pattern.clone());
                }
            }
            let mut groups = Vec::from_iter(groups.into_iter().filter(|it| it.1.len() > 1));
            groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
            for (folder, members) in groups {
                if self.patterns.len() <= length {
                    return;
                }
                members.iter().for_each(|it| _ = self.patterns.remove(it));
                self.patterns.insert(format!("{folder}/**"));
                self.is_merged = true;
            }
        }
    }

    pub(super) fn finish(&mut self) -> Vec<String> {
        let needless = Vec::from_iter(self.patterns.iter().filter(|it| self.covers(it)).cloned());
        needless.iter().for_each(|it| _ = self.patterns.remove(it));
        self.shorten(SHORT_LIST, 3);
        self.patterns.iter().cloned().collect()
    }
}

/// A pattern for this very path. Patterns have no escapes, so `?` stands for a `*`.
fn literal(path: &str) -> String {
    let is_placed =
        path.starts_with('/') || matches!(path.split('/').next(), Some("~" | "." | ".."));
    let start = if is_placed { "" } else { "./" };
    format!("{start}{}", path.replace('*', "?"))
}
