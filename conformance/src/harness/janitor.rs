//! Finds and ends the processes that a run started, even after the suite itself was killed.
//!
//! A process is known in any of three ways, as a wrapper can defeat each one: by the process group
//! of its launch, by a variable that names a path in the run's folder, or as an edge or a mock child
//! with such a path among its arguments. The last two need `/proc`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::lock;
use crate::text::lossy;

pub(crate) const MARKER: &str = "CONFORMANCE_LAUNCH";

/// A process that cleans up once its stdin closes, as that does however the suite ends.
pub(crate) struct Janitor {
    process: Child,
    groups: Groups,
    pub census: Census,
}

/// Tells the janitor which process groups are running: a line `+ID` or `-ID` for each change.
#[derive(Clone)]
pub(crate) struct Groups(Arc<Mutex<Option<std::process::ChildStdin>>>);

impl Janitor {
    pub(crate) fn start(suite: &Path, folder: &Path) -> io::Result<Self> {
        let mut process = Command::new(suite)
            .arg("janitor")
            .arg(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let groups = Groups(Arc::new(Mutex::new(process.stdin.take())));
        Ok(Self {
            process,
            groups,
            census: Census::of(folder),
        })
    }

    pub(crate) fn groups(&self) -> Groups {
        self.groups.clone()
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        lock(&self.groups.0).take();
        let _ = self.process.wait();
    }
}

impl Groups {
    pub(crate) fn started(&self, group: Pid) {
        self.tell('+', group);
    }

    pub(crate) fn ended(&self, group: Pid) {
        self.tell('-', group);
    }

    fn tell(&self, sign: char, group: Pid) {
        if let Some(pipe) = &mut *lock(&self.0) {
            // Without a janitor, each scenario still ends its own processes.
            let _ = pipe.write_all(format!("{sign}{}\n", group.as_raw_pid()).as_bytes());
        }
    }
}

/// The hidden `janitor` command.
pub(crate) fn outlive_the_suite(folder: &Path) -> io::Result<()> {
    let mut groups = BTreeSet::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match line.parse::<i32>() {
            Ok(id @ 2..) => groups.insert(id),
            Ok(id) => groups.remove(&id.saturating_neg()),
            Err(_) => false,
        };
    }
    for group in groups.into_iter().filter_map(Pid::from_raw) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    Census::of(folder).end_processes(folder, &Bystanders::default());
    fs::remove_dir_all(folder)
}

/// The processes that ran before a scenario began, and so need not be searched for its own. If one
/// of their ids is used again meanwhile, the last search of the run finds it.
#[derive(Clone, Default)]
pub(crate) struct Bystanders(BTreeSet<i32>);

impl Bystanders {
    pub(crate) fn now() -> Self {
        Self(process_ids().collect())
    }
}

/// Whose each process is. Scenarios that run side by side meet the same ones, so each is read once.
pub(crate) struct Census {
    folder: PathBuf,
    /// The paths in `folder` that each process belongs to, until it is seen to be gone.
    known: Mutex<BTreeMap<i32, Vec<PathBuf>>>,
}

impl Census {
    fn of(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            known: Mutex::default(),
        }
    }

    /// Kills every process that belongs to `path` or a path under it, and waits until they are gone.
    pub(crate) fn end_processes(&self, path: &Path, bystanders: &Bystanders) {
        let deadline = Instant::now() + Duration::from_secs(5);
        loop {
            let running = self.processes_of(path, bystanders);
            if running.is_empty() || Instant::now() > deadline {
                return;
            }
            for pid in running {
                // It may have exited since the search.
                let _ = kill_process(pid, Signal::KILL);
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    fn processes_of(&self, path: &Path, bystanders: &Bystanders) -> Vec<Pid> {
        let mut ids = BTreeSet::from_iter(process_ids());
        lock(&self.known).retain(|id, _| ids.contains(id));
        let is_inside = |paths: &[PathBuf]| paths.iter().any(|it| it.starts_with(path));
        ids.retain(|id| {
            let is_anothers = lock(&self.known).get(id).is_some_and(|it| !is_inside(it));
            if is_anothers || bystanders.0.contains(id) {
                return false;
            }
            // Read anew before any kill, as it may have ended, or its id be another's by now.
            let (has_marker, paths) = paths_of(*id, &self.folder);
            let belongs = is_inside(&paths);
            // In the midst of an `exec`, a process can show its arguments and no variables.
            if has_marker {
                lock(&self.known).insert(*id, paths);
            }
            belongs
        });
        ids.into_iter().filter_map(Pid::from_raw).collect()
    }
}

/// A TCP port on which one of the processes of `path` listens.
pub(crate) fn listening_port(path: &Path) -> Option<u16> {
    const LISTEN: &str = "0A";
    Census::of(path)
        .processes_of(path, &Bystanders::default())
        .into_iter()
        .find_map(|pid| {
            let process = Path::new("/proc").join(pid.as_raw_pid().to_string());
            let open_files: Vec<_> = fs::read_dir(process.join("fd"))
                .ok()?
                .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
                .collect();
            let sockets = fs::read_to_string(process.join("net/tcp")).ok()?;
            sockets.lines().find_map(|line| {
                let columns: Vec<_> = line.split_whitespace().collect();
                let socket = format!("socket:[{}]", columns.get(9)?);
                let owned = open_files.iter().any(|file| file == Path::new(&socket));
                let port = u16::from_str_radix(columns[1].rsplit(':').next()?, 16).ok()?;
                (owned && columns[3] == LISTEN).then_some(port)
            })
        })
}

fn process_ids() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Whether a process has a marker in `folder`, and the paths there that it belongs to: that marker's,
/// and its arguments if it is an edge or a mock.
fn paths_of(id: i32, folder: &Path) -> (bool, Vec<PathBuf>) {
    let read = |file: &str| lossy(fs::read(format!("/proc/{id}/{file}")).unwrap_or_default());
    let (variables, arguments) = (read("environ"), read("cmdline"));
    let markers =
        (variables.split('\0')).filter_map(|it| it.strip_prefix(MARKER)?.strip_prefix('='));
    // A person's editor or pager may have such a path among its arguments too.
    let is_ours = (arguments.split('\0')).any(|it| it == "serve-http" || it == "mock-child");
    let has_marker = markers.clone().any(|it| Path::new(it).starts_with(folder));
    let words = markers.chain(arguments.split('\0').filter(|_| is_ours));
    let inside = words.map(Path::new).filter(|it| it.starts_with(folder));
    (has_marker, inside.map(Path::to_owned).collect())
}
