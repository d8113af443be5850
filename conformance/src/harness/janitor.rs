//! Finds and ends the processes that a run started, whichever process group they moved to.
//!
//! Every launch carries a variable that names a path inside the run's own folder, and its
//! descendants inherit it. The search reads `/proc`; elsewhere it finds nothing, and only the
//! process group of each launch is ended.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub const MARKER: &str = "CONFORMANCE_LAUNCH";

/// The hidden `janitor` command. Its stdin closes when the suite ends, however it ends.
pub fn outlive_the_suite(folder: &Path) -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    end_processes(folder);
    fs::remove_dir_all(folder)
}

/// Kills every process whose marker lies at or under `path`, and waits until they are gone.
pub fn end_processes(path: &Path) {
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        let marked = marked_processes(path);
        if marked.is_empty() || Instant::now() > deadline {
            return;
        }
        for pid in marked {
            // It may have exited since the search.
            let _ = kill_process(pid, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A TCP port on which one of the marked processes listens.
pub fn listening_port(path: &Path) -> Option<u16> {
    const LISTEN: &str = "0A";
    marked_processes(path).into_iter().find_map(|pid| {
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

fn marked_processes(path: &Path) -> Vec<Pid> {
    let prefix = format!("{MARKER}=");
    let is_marker = |variable: &[u8]| {
        variable
            .strip_prefix(prefix.as_bytes())
            .is_some_and(|value| Path::new(std::ffi::OsStr::from_bytes(value)).starts_with(path))
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let environment = fs::read(entry.path().join("environ")).ok()?;
            environment
                .split(|byte| *byte == 0)
                .any(is_marker)
                .then_some(pid)
        })
        .collect()
}
