//! A small process between the edge and each child. Whatever the child starts stays its
//! descendant, so it can end them all when the child exits or the edge dies, even by SIGKILL.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::OptionFuture;
use process_wrap::tokio::{CommandWrap, PropagateThreadDeath};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, kill_process_group,
    set_child_subreaper, set_parent_process_death_signal, wait,
};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

/// The first argument with which `chio` runs as a supervisor. The edge's id and the command follow.
pub const ARGUMENT: &str = "supervise-child";
/// Makes a supervisor kill all its descendants at once. SIGTERM is passed on to the child's group.
pub(super) const KILL_ALL: Signal = Signal::HUP;
/// How long a child may stay stopped by a signal, such as SIGSTOP. It is then known to do no work.
const STOPPED_PATIENCE: Duration = Duration::from_secs(10);

/// Runs the command, and exits as it did.
pub fn run(mut words: impl Iterator<Item = OsString>) -> ExitCode {
    let edge = words.next().and_then(|id| id.to_str()?.parse().ok());
    let command = Vec::from_iter(words);
    let supervised = end_with(edge.and_then(Pid::from_raw)).and_then(|()| supervise(&command));
    let code = supervised.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "cannot run {:?}: {error}", command.first());
        127
    });
    kill_descendants();
    ExitCode::from(code)
}

/// The edge could ask for this itself only in a fork, which copies the tables of all its memory.
fn end_with(edge: Option<Pid>) -> io::Result<()> {
    set_parent_process_death_signal(Some(KILL_ALL))?;
    match getppid() == edge {
        true => Ok(()),
        false => Err(io::Error::other("the edge has ended")),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn supervise(command: &[OsString]) -> io::Result<u8> {
    let (program, arguments) = command.split_first().ok_or(io::ErrorKind::NotFound)?;
    rustix::thread::set_name(c"chio-supervisor")?;
    set_child_subreaper(Some(getpid()))?;
    // With it, a child that runs as root could read the edge's memory. Other users never have it.
    let _ = remove_capability_from_bounding_set(CapabilitySet::SYS_PTRACE);
    let mut exits = signal(SignalKind::child())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut kill_all = signal(SignalKind::from_raw(KILL_ALL.as_raw()))?;

    let mut child = CommandWrap::with_new(program, |child| {
        child.args(arguments).process_group(0);
    });
    let child = child
        .wrap(PropagateThreadDeath::new(Signal::KILL.as_raw())?)
        .spawn()?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    let pid = pid.ok_or(io::ErrorKind::NotFound)?;
    // The pipes are the child's alone, so that the edge sees when it closes them.
    let null = File::open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    let mut stopped_until = None;
    loop {
        while let Some((changed, status)) =
            wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED)?
        {
            if changed == pid && (status.stopped() || status.continued()) {
                stopped_until = status.stopped().then(|| Instant::now() + STOPPED_PATIENCE);
            } else if changed == pid {
                let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                return Ok(status.exit_status().or(by_signal).unwrap_or(1) as u8);
            }
        }
        let order = tokio::select! {
            biased;
            _ = exits.recv() => continue,
            Some(()) = OptionFuture::from(stopped_until.map(sleep_until)) => {
                stopped_until = None;
                let _ = writeln!(io::stderr(), "a signal has stopped the server, so it is killed");
                Signal::KILL
            }
            _ = terminate.recv() => Signal::TERM,
            _ = kill_all.recv() => Signal::KILL,
        };
        // The child may have left its group.
        let _ = kill_process_group(pid, order).and(kill_process(pid, Signal::CONT));
        if order == Signal::KILL {
            let _ = kill_process(pid, order);
        }
    }
}

/// Each process that is killed leaves its own children to this one.
fn kill_descendants() {
    while !matches!(wait(WaitOptions::NOHANG), Err(Errno::CHILD)) {
        let killed = own_children().filter(|(pid, _)| kill_process(*pid, Signal::KILL).is_ok());
        if killed.count() == 0 || wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}

/// This process's children, and whether each is a zombie.
pub fn own_children() -> impl Iterator<Item = (Pid, bool)> {
    let own = getpid().as_raw_nonzero().to_string();
    let candidates = listed_children().unwrap_or_else(|_| all_processes());
    candidates.into_iter().filter_map(move |id| {
        let pid = Pid::from_raw(id)?;
        let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        // `PID (NAME) STATE PARENT …`, where the name may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let (state, parent) = (fields.next()?, fields.next()?);
        (parent == own).then_some((pid, state == "Z"))
    })
}

/// Not every kernel has these lists. Without them, each of many supervisors must look at all the others.
fn listed_children() -> io::Result<Vec<i32>> {
    let mut children = Vec::new();
    for thread in std::fs::read_dir("/proc/self/task")? {
        let list = std::fs::read_to_string(thread?.path().join("children"))?;
        children.extend(list.split_whitespace().flat_map(str::parse::<i32>));
    }
    Ok(children)
}

fn all_processes() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}
