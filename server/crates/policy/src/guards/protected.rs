//! The edge's own files, which are forbidden under every policy. The child runs as the edge's
//! user, so a file tool could otherwise read the signing key or rewrite its own rules.

use std::path::{Path, PathBuf};

use super::forbidden_paths::NAME;
use crate::location::{self, Folders, Location};
use crate::verdict::{Checked, Violation};
use crate::vocabulary::Reach;
use chio_types::guard::BACKUP_NOTE;

/// The files that SQLite and the edge keep beside a store.
const COMPANIONS: &[&str] = &["", "-wal", "-shm", "-journal", ".lock", "-lock"];

#[derive(Clone)]
pub struct Protected {
    files: Vec<String>,
    /// The path of each file relative to each folder above it.
    tails: Vec<String>,
    /// Every folder above one of the files.
    folders: Vec<String>,
    /// Every folder above a store or a key. A search may read the policy, but not those.
    secret_folders: Vec<String>,
}

impl Protected {
    pub(crate) fn new(secret_files: &[PathBuf]) -> Self {
        let files = absolute_names(secret_files.iter().map(PathBuf::as_path));
        let secret_folders = folders_above(&files);
        Self {
            files,
            tails: Vec::new(),
            folders: Vec::new(),
            secret_folders,
        }
        .with_policies(std::iter::empty())
    }

    pub(crate) fn with_policies<'a>(mut self, files: impl Iterator<Item = &'a Path>) -> Self {
        self.files.extend(absolute_names(files));
        self.files.sort();
        self.files.dedup();
        self.folders = folders_above(&self.files);
        let tails = self.files.iter().flat_map(|file| {
            let slashes = file.match_indices('/');
            slashes.map(|(index, _)| file[index + 1..].to_owned())
        });
        self.tails = tails.collect();
        self
    }

    /// A remote server has none of the edge's files, but its own secrets are in its `/proc`.
    pub(crate) fn check(&self, location: &Location, reach: Reach, start: &Folders) -> Checked {
        let is_in_proc = |path: &str| location::is_within(path, "/proc");
        let holders: &[String] = match reach {
            Reach::Itself | Reach::NewName => &[],
            Reach::Contents => &self.secret_folders,
            Reach::Tree => &self.folders,
        };
        // Source trees have folders named `proc`, so `proc/x` counts only if `/proc/x` exists.
        let is_likely = |tail: &str| {
            let leads_to_a_file = |folder: &String| {
                let path = format!("{}/{tail}", folder.trim_end_matches('/'));
                is_one_of(&self.files, &path) && location.may_start_in(folder)
            };
            is_one_of(&self.tails, tail) && self.folders.iter().any(leads_to_a_file)
                || location::is_within(tail, "proc")
                    && location.may_start_in("/")
                    && Path::new("/").join(tail).exists()
        };
        let rule = if location.readings().any(is_in_proc) {
            "/proc is always forbidden"
        } else if start.is_remote {
            return Ok(());
        } else if location.readings().any(|path| is_one_of(&self.files, path)) {
            "the edge's own files are always forbidden"
        } else if location.readings().any(is_in_a_backup) {
            "a backup of the edge's own files is always forbidden"
        } else if location.tails().any(is_likely) {
            "the relative path could lead to the edge's own files (give an absolute path)"
        } else if location.may_be_one_of(holders) {
            match location.is_relative() {
                true => "the folder could hold the edge's own files (give an absolute path)",
                false => "the folder holds the edge's own files",
            }
        } else {
            return Ok(());
        };
        Err(Violation::new(NAME, rule))
    }
}

/// Looks at the disk only for the file names that a backup contains. The marker file is protected
/// too: a call that created one would close its folder to every sandbox.
fn is_in_a_backup(path: &str) -> bool {
    let is_named_so = [".db", ".seed"].iter().any(|it| path.ends_with(it));
    path.rsplit('/').next() == Some(BACKUP_NOTE)
        || is_named_so
            && path.starts_with('/')
            && Path::new(path).with_file_name(BACKUP_NOTE).exists()
}

fn is_one_of(files: &[String], path: &str) -> bool {
    files.iter().any(|file| {
        // Ignore case, as some file systems do.
        path.split_at_checked(file.len())
            .is_some_and(|(start, rest)| {
                start.eq_ignore_ascii_case(file)
                    && (rest.starts_with('/')
                        || COMPANIONS
                            .iter()
                            .any(|name| rest.eq_ignore_ascii_case(name)))
            })
    })
}

fn absolute_names<'a>(files: impl Iterator<Item = &'a Path>) -> Vec<String> {
    let edge = Folders::of_this_process();
    let names = files.flat_map(|file| edge.resolve(&file.to_string_lossy()));
    names.filter(|path| path.starts_with('/')).collect()
}

fn folders_above(files: &[String]) -> Vec<String> {
    let mut folders: Vec<String> = files
        .iter()
        .flat_map(|file| location::ancestors(file))
        .map(str::to_owned)
        .collect();
    folders.sort();
    folders.dedup();
    folders
}
