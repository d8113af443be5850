//! The files that a path may mean. Servers differ in whether they fold `..` before they follow
//! links, and in where a relative path starts, so the guards judge every reading.

use std::borrow::Cow;
use std::io::ErrorKind;
use std::path::Path;

/// Linux's PATH_MAX.
const PATH_MAX: usize = 4096;
const MAX_LOOKUPS: usize = 256;

/// Where a server's paths start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folders {
    home: Option<String>,
    working: String,
}

pub struct Location {
    /// The path with `.` and `..` folded, and then each other file that it may mean.
    readings: Vec<String>,
    /// False if its links go round in a circle, or too far to follow.
    pub is_followed: bool,
}

impl Folders {
    pub fn new(home: Option<&Path>, working: &Path) -> Self {
        Self {
            home: home.map(|home| home.to_string_lossy().into_owned()),
            working: fold(&format!("/{}", working.display())),
        }
    }

    /// Those of the edge, which a child inherits unless it is given its own.
    pub fn of_this_process() -> Self {
        let home = std::env::var_os("HOME");
        Self::new(
            home.as_deref().map(Path::new),
            &std::env::current_dir().unwrap_or_default(),
        )
    }

    /// `base` is the folder in which the call says that it works.
    pub(super) fn locate(&self, path: &str, base: Option<&str>) -> Location {
        let mut location = Location {
            readings: Vec::new(),
            is_followed: true,
        };
        // Some servers strip the quotes and spaces that a model leaves around a path.
        let bare = path.trim().trim_matches(['"', '\'']);
        location.add(bare, base, self);
        if bare != path {
            location.add(path, base, self);
        }
        location
    }

    /// `~`, `$HOME` and `~name` at the start of a path.
    pub(super) fn expand_home<'a>(&self, path: &'a str) -> Cow<'a, str> {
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

impl Location {
    fn add(&mut self, path: &str, base: Option<&str>, folders: &Folders) {
        let mut path = folders.expand_home(path);
        if let Some(base) = base.filter(|_| !path.starts_with('/')) {
            path = format!("{}/{path}", folders.expand_home(base)).into();
        }
        self.push(fold(&path));
        if !path.starts_with('/') {
            path = format!("{}/{path}", folders.working).into();
        }
        let folded = fold(&path);
        let unfolded = path.contains("..").then_some(&*path);
        for spelling in unfolded.into_iter().chain([folded.as_str()]) {
            match follow_links(spelling) {
                Some(target) => self.push(target),
                None => self.is_followed = false,
            }
        }
        self.push(folded);
    }

    fn push(&mut self, reading: String) {
        if !self.readings.contains(&reading) {
            self.readings.push(reading);
        }
    }

    pub fn readings(&self) -> impl Iterator<Item = &str> {
        self.readings.iter().map(String::as_str)
    }

    pub fn is_relative(&self) -> bool {
        self.readings().any(|path| !path.starts_with('/'))
    }

    /// `folders` holds the ancestors of each of its members, so any of them may be the start.
    pub fn may_be_one_of(&self, folders: &[String]) -> bool {
        self.readings()
            .any(|path| folders.iter().any(|folder| folder == path))
            || self.guesses(folders).any(|path| folders.contains(&path))
    }

    /// What a relative path would mean to a server that started it in one of `folders`.
    pub fn guesses<'a>(&'a self, folders: &'a [String]) -> impl Iterator<Item = String> + 'a {
        let relative = |path: &&str| !path.starts_with('/') && path.len() <= PATH_MAX;
        self.readings().filter(relative).flat_map(move |path| {
            let path = path.trim_start_matches("../");
            folders
                .iter()
                .map(move |folder| fold(&format!("{folder}/{path}")))
        })
    }
}

/// Removes `.`, `..` and repeated slashes, without a look at the disk.
pub fn fold(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut kept: Vec<&str> = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." if is_absolute || kept.last().is_some_and(|last| *last != "..") => {
                kept.pop();
            }
            _ => kept.push(segment),
        }
    }
    match (is_absolute, kept.is_empty()) {
        (true, _) => format!("/{}", kept.join("/")),
        (false, true) => ".".to_owned(),
        (false, false) => kept.join("/"),
    }
}

/// The folders above an absolute path, from the root down.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    let slashes = path.match_indices('/').filter(|_| path.starts_with('/'));
    slashes.map(|(index, _)| &path[..index.max(1)])
}

pub fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Like `canonicalize`, but also for a file yet to be made, even through a dangling link.
fn follow_links(absolute: &str) -> Option<String> {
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
            // Its links mean one thing to the edge and another to the child.
            return Some(reached);
        }
        if parent > missing_from {
            continue;
        }
        missing_from = usize::MAX;
        lookups += 1;
        if lookups > MAX_LOOKUPS {
            return None;
        }
        match std::fs::read_link(&reached) {
            Ok(target) => {
                reached.truncate(if target.is_absolute() { 0 } else { parent });
                let rest = ahead.get(offset..).unwrap_or_default();
                ahead = format!("{}/{rest}", target.to_str()?).into();
                offset = 0;
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput && reached.len() < PATH_MAX => {}
            Err(_) => missing_from = parent,
        }
    }
    Some(if reached.is_empty() {
        "/".to_owned()
    } else {
        reached
    })
}
