//! The files that a path may mean. Servers differ in whether they fold `..` before they follow
//! links, and in where a relative path starts, so the guards check every such "reading".

mod start;

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use self::start::Start;
use crate::budget::{Budget, PATH_MAX, TooCostly};
use crate::spellings::{composed, fold, spellings};

const MAX_LOOKUPS_FOR_A_PATH: usize = 256;

/// Where a server's paths start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folders {
    home: Option<String>,
    working: String,
    /// The folders on the server's command line, where a file server starts a relative path.
    served: Vec<String>,
    start: Start,
    /// Whether the paths are another machine's, of which this one's disk says nothing.
    pub(crate) is_remote: bool,
}

impl Folders {
    pub fn new(home: Option<&Path>, working: &Path) -> Self {
        Self {
            home: home.map(|home| home.to_string_lossy().into_owned()),
            working: fold(&format!("/{}", working.display())),
            served: Vec::new(),
            start: Start::AnyOfItsFolders,
            is_remote: false,
        }
    }

    /// A remote server's home and working folders are unknown, so they keep their short names.
    pub fn remote() -> Self {
        Self {
            home: Some("~".to_owned()),
            working: ".".to_owned(),
            served: Vec::new(),
            start: Start::Unknown,
            is_remote: true,
        }
    }

    pub fn serving(mut self, command: &[OsString]) -> Self {
        let unknown = (self.start, command.get(1..).unwrap_or_default());
        let arguments;
        (self.start, arguments) = Start::of_command(command).unwrap_or(unknown);
        let words = arguments.iter().filter_map(|word| word.to_str());
        if self.start == Start::FileServer {
            return words.fold(self, Self::serving_folder);
        }
        let values = words.map(|word| match word.split_once('=') {
            Some((flag, value)) if flag.starts_with('-') && !value.is_empty() => value,
            _ => word,
        });
        let folders = Vec::from_iter(values.filter(|word| self.path_of(word).is_dir()));
        folders.into_iter().fold(self, Self::serving_folder)
    }

    /// For an edge that passes a client's roots on, since a server may start its paths in those.
    pub fn with_client_roots(mut self, are_offered: bool) -> Self {
        if are_offered && self.start != Start::GitServer {
            self.start = Start::Unknown;
        }
        self
    }

    /// The folder need not exist yet.
    pub fn serving_folder(mut self, word: &str) -> Self {
        let folder = fold(&self.path_of(word).to_string_lossy());
        if !self.served.contains(&folder) {
            self.served.push(folder);
        }
        self
    }

    fn path_of(&self, word: &str) -> PathBuf {
        Path::new(&self.working).join(&*self.expand_home(word))
    }

    /// The edge's folders, which a child inherits unless it is given its own.
    pub(crate) fn of_this_process() -> Self {
        let home = std::env::var_os("HOME");
        Self::new(
            home.as_deref().map(Path::new),
            &std::env::current_dir().unwrap_or_default(),
        )
    }

    /// `base` is the working folder that the call names, if any.
    pub(crate) fn locate(
        &self,
        path: &str,
        base: Option<&str>,
        budget: &mut Budget,
    ) -> Result<Location, TooCostly> {
        let mut location = Location {
            is_remote: self.is_remote,
            ..Location::default()
        };
        let expand = |text: &str| self.expand_variables(&self.expand_home(text));
        for spelling in spellings(path, &expand, budget)? {
            let Some(base) = base.filter(|_| !spelling.text.starts_with('/')) else {
                self.add_spelling(&mut location, &spelling.text, spelling.is_likely, budget)?;
                continue;
            };
            for base in spellings(base, &expand, budget)? {
                let joined = format!("{}/{}", base.text, spelling.text);
                self.add_spelling(
                    &mut location,
                    &joined,
                    spelling.is_likely && base.is_likely,
                    budget,
                )?;
            }
        }
        location.starts_in_a_repository = self.start == Start::GitServer;
        location.has_known_start = match self.start {
            Start::FileServer => !self.served.is_empty(),
            Start::GitServer => {
                base.is_some() && location.likely_readings().all(|it| it.starts_with('/'))
            }
            Start::Unknown | Start::AnyOfItsFolders => false,
        };
        Ok(location)
    }

    /// Adds the readings of one spelling, from each folder in which the server may start it.
    fn add_spelling(
        &self,
        location: &mut Location,
        path: &str,
        is_likely: bool,
        budget: &mut Budget,
    ) -> Result<(), TooCostly> {
        if self.is_remote || path.starts_with('/') {
            return self.add_readings(location, path, is_likely, budget);
        }
        let is_file_server = self.start == Start::FileServer;
        let may_start_anywhere = match is_file_server {
            true => self.served.is_empty(),
            // The server may expand a variable or a user's name that the edge cannot.
            false => self.start == Start::Unknown || path.starts_with(['$', '~']),
        };
        budget.spend_bytes(path.len())?;
        let folded = fold(path);
        location.push(&folded, is_likely && may_start_anywhere);
        let from = |folder: &str| format!("{folder}/{path}");
        let is_served = |path: &str| {
            let path = fold(path);
            self.served
                .iter()
                .any(|folder| folder == "/" || is_within(&path, folder))
        };
        // Early versions of the file server start in the working folder.
        if !is_file_server || may_start_anywhere || is_served(&from(&self.working)) {
            self.add_readings(location, &from(&self.working), is_likely, budget)?;
        }
        let mut is_first = true;
        for folder in &self.served {
            let joined = from(folder);
            let may_start_here = match self.start {
                Start::AnyOfItsFolders => true,
                Start::FileServer => is_first || folded.starts_with("..") && is_served(&joined),
                Start::Unknown | Start::GitServer => false,
            };
            self.add_readings(location, &joined, is_likely && may_start_here, budget)?;
            // The file server skips a folder that is missing.
            is_first = is_first && is_file_server && !Path::new(folder).is_dir();
        }
        Ok(())
    }

    /// The readings of a path that the operator wrote. No other spellings of it are tried.
    pub(crate) fn resolve(&self, path: &str) -> Vec<String> {
        let mut location = Location::default();
        // A loop of links leads to no file, so the readings found before it are enough.
        let _ = self.add_readings(&mut location, path, true, &mut Budget::default());
        location.readings().map(str::to_owned).collect()
    }

    fn add_readings(
        &self,
        location: &mut Location,
        path: &str,
        is_likely: bool,
        budget: &mut Budget,
    ) -> Result<(), TooCostly> {
        let mut absolute = Cow::Borrowed(path);
        if self.is_remote {
            budget.spend_bytes(path.len())?;
            location.push(&fold(path), is_likely);
            return Ok(());
        }
        if !path.starts_with('/') {
            budget.spend_bytes(path.len())?;
            location.push(&fold(path), is_likely);
            absolute = format!("{}/{path}", self.working).into();
        }
        budget.spend_bytes(absolute.len())?;
        let folded = fold(&absolute);
        location.push(&folded, is_likely);
        if !is_free_of_links(&folded) {
            location.push(&follow_links(&folded, budget)?, is_likely);
        }
        if absolute.contains("..") {
            location.push(&follow_links(&absolute, budget)?, is_likely);
        }
        Ok(())
    }

    /// Expands `$HOME` and `$PWD` anywhere in a path. The edge knows no other variable of a server.
    fn expand_variables(&self, path: &str) -> String {
        let mut path = path.to_owned();
        // A longer path cannot be opened, and expanding it would only cost memory.
        if path.contains('$') && path.len() <= PATH_MAX {
            for (names, value) in [
                (["${HOME}", "$HOME"], self.home.as_ref()),
                (["${PWD}", "$PWD"], Some(&self.working)),
            ] {
                for (name, value) in names.into_iter().zip(value.into_iter().cycle()) {
                    path = path.replace(name, value);
                }
            }
        }
        path
    }

    /// Expands `~`, `$HOME` and `~name` at the start of a path.
    pub(crate) fn expand_home<'a>(&self, path: &'a str) -> Cow<'a, str> {
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        match (first, self.home.as_deref()) {
            ("~" | "$HOME" | "${HOME}", Some(home)) => format!("{home}{rest}").into(),
            ("~root", _) => format!("/root{rest}").into(),
            _ => match first.strip_prefix('~') {
                Some(user) if !user.is_empty() && !rest.is_empty() => {
                    format!("/home/{user}{rest}").into()
                }
                _ => path.into(),
            },
        }
    }
}

#[derive(Default)]
pub(crate) struct Location {
    readings: Vec<Reading>,
    /// Whether the readings hold every file that a relative path can mean.
    has_known_start: bool,
    /// Whether a relative path starts at the top of some repository, as those in a diff do.
    starts_in_a_repository: bool,
    is_remote: bool,
}

struct Reading {
    /// With `.` and `..` folded.
    path: String,
    is_likely: bool,
}

impl Location {
    fn push(&mut self, path: &str, is_likely: bool) {
        let path = composed(path);
        match self.readings.iter_mut().find(|known| known.path == path) {
            Some(known) => known.is_likely |= is_likely,
            None => self.readings.push(Reading {
                path: path.into(),
                is_likely,
            }),
        }
    }

    pub(crate) fn readings(&self) -> impl Iterator<Item = &str> {
        self.readings.iter().map(|reading| reading.path.as_str())
    }

    pub(crate) fn likely_readings(&self) -> impl Iterator<Item = &str> {
        let likely = self.readings.iter().filter(|reading| reading.is_likely);
        likely.map(|reading| reading.path.as_str())
    }

    /// Whether it is relative, and the server may start it in more folders than one.
    pub(crate) fn is_relative(&self) -> bool {
        !self.has_known_start && self.readings().any(|path| !path.starts_with('/'))
    }

    /// The file that the path means, if all its likely readings agree.
    pub(crate) fn file_on_this_machine(&self) -> Option<&str> {
        let real = |path: &str| std::fs::canonicalize(path).ok();
        let first = self.likely_readings().next().filter(|_| !self.is_remote)?;
        let file = Some(real(first)?);
        let is_same = |path: &str| path.starts_with('/') && real(path) == file;
        self.likely_readings().all(is_same).then_some(first)
    }

    /// Each relative reading without its leading `../`: the part that is known, wherever a server
    /// starts the path. It is empty for `.` and `..`. There are none if the start is known.
    pub(crate) fn tails(&self) -> impl Iterator<Item = &str> {
        let relative = self.readings().filter(|path| {
            !self.has_known_start && !path.starts_with('/') && path.len() <= PATH_MAX
        });
        relative.map(|path| match path.trim_start_matches("../") {
            "." | ".." => "",
            tail => tail,
        })
    }

    /// Whether the `tails` could start in this folder.
    pub(crate) fn may_start_in(&self, folder: &str) -> bool {
        !self.starts_in_a_repository || Path::new(folder).join(".git").exists()
    }

    /// Whether the path is one of `folders`, or is relative and could resolve to one.
    pub(crate) fn may_be_one_of(&self, folders: &[String]) -> bool {
        folders.iter().any(|folder| {
            let ends_in = |tail: &str| {
                tail.is_empty()
                    || folder
                        .strip_suffix(tail)
                        .is_some_and(|start| start.ends_with('/'))
            };
            self.readings().any(|path| path == folder) || self.tails().any(ends_in)
        })
    }
}

/// Takes one system call, instead of one for each folder. False also if the kernel cannot tell.
fn is_free_of_links(folded: &str) -> bool {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let opened = openat2(CWD, folded, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    matches!(opened, Ok(_) | Err(rustix::io::Errno::NOENT))
}

/// The folders above an absolute path, from the root down.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let slashes = path.match_indices('/').filter(|_| path.starts_with('/'));
    slashes.map(|(index, _)| &path[..index.max(1)])
}

pub(crate) fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Like `canonicalize`, but also for a file yet to be made, even through a dangling link.
fn follow_links(absolute: &str, budget: &mut Budget) -> Result<String, TooCostly> {
    let mut reached = String::new();
    let mut ahead = Cow::Borrowed(absolute);
    let mut offset = 0;
    // Below a name that does not exist there are no links to look for.
    let mut missing_from = usize::MAX;
    let mut lookups = 0;
    while offset < ahead.len() {
        let segment = ahead[offset..].split('/').next().unwrap_or_default();
        offset += segment.len() + 1;
        let parent = reached.len();
        match segment {
            "" | "." => continue,
            ".." => {
                reached.truncate(reached.rfind('/').unwrap_or(0));
                continue;
            }
            _ => reached.extend(["/", segment]),
        }
        if reached == "/proc" {
            // Links such as `/proc/self` lead elsewhere for the child than for the edge.
            return Ok(reached);
        }
        if parent > missing_from {
            continue;
        }
        missing_from = usize::MAX;
        lookups += 1;
        if lookups > MAX_LOOKUPS_FOR_A_PATH {
            return Err(TooCostly::Links);
        }
        budget.spend_lookup(&reached)?;
        match std::fs::read_link(&reached) {
            Ok(target) => {
                reached.truncate(if target.is_absolute() { 0 } else { parent });
                let rest = ahead.get(offset..).unwrap_or_default();
                ahead = format!("{}/{rest}", target.to_str().ok_or(TooCostly::Links)?).into();
                budget.spend_bytes(ahead.len())?;
                offset = 0;
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput && reached.len() < PATH_MAX => {}
            Err(_) => missing_from = parent,
        }
    }
    Ok(if reached.is_empty() {
        "/".to_owned()
    } else {
        reached
    })
}
