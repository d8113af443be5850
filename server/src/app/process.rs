//! The edge as a process: what its children can learn of it, its descriptors, and orphans.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustix::process::{
    DumpableBehavior, Resource, WaitOptions, getpid, getrlimit, set_dumpable_behavior, setrlimit,
    waitpid,
};
use tokio::signal::unix::{SignalKind, signal};

use chio_types::traces::{is_a_collectors_key, marks_credentials};
use chio_upstream::supervisor::own_children;

const WANTED_DESCRIPTORS: u64 = 65_536;
/// Three pipes, and the handle that the edge waits on.
const DESCRIPTORS_PER_CHILD: usize = 4;
/// The connection's socket, and one for a request on its behalf to a plane or an identity provider.
const DESCRIPTORS_PER_CONNECTION: usize = 2;
/// For the stores, the sockets and the runtime.
const RESERVED_DESCRIPTORS: usize = 64;
const MOST_SPARE_CONNECTIONS: usize = 128;

/// Where the command line and the environment begin, as fields of proc_pid_stat(5).
const ARG_START: usize = 48;
const ENV_START: usize = 50;

/// Keeps the edge's memory, environment and tokens from other processes of the same user.
pub(crate) fn hide_secrets() -> io::Result<()> {
    // Blank first: once the process is not dumpable, its files in `/proc` belong to root.
    let blanked = rewrite("/proc/self/cmdline", ARG_START, blank_arguments)
        .and_then(|()| rewrite("/proc/self/environ", ENV_START, blank_variables));
    if let Err(error) = blanked {
        tracing::warn!(%error, "/proc still shows the edge's tokens; give them in files");
    }
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Overwrites the process memory that the kernel shows as `file`. Any user can read a command line there, and
/// root an environment.
fn rewrite(file: &str, start_field: usize, blank: fn(&mut [u8])) -> io::Result<()> {
    let sent = std::fs::read(file)?;
    let mut shown = sent.clone();
    blank(&mut shown);
    if shown == sent {
        return Ok(());
    }
    // The name in brackets is field 2.
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let field = stat
        .rsplit_once(") ")
        .and_then(|(_, rest)| rest.split(' ').nth(start_field - 3));
    let start = field
        .and_then(|it| it.parse().ok())
        .ok_or(io::ErrorKind::InvalidData)?;
    OpenOptions::new()
        .write(true)
        .open("/proc/self/mem")?
        .write_all_at(&shown, start)
}

fn blank_arguments(command_line: &mut [u8]) {
    let words = command_line.split_mut(|byte| *byte == 0);
    let mut follows_flag = false;
    for word in words.take_while(|word| *word != b"--") {
        if std::mem::take(&mut follows_flag) {
            word.fill(b'*');
        } else if let Some(value) = secret_value(word, "--") {
            follows_flag = value.is_empty();
            value.iter_mut().skip(1).for_each(|byte| *byte = b'*');
        }
    }
}

fn blank_variables(environment: &mut [u8]) {
    for variable in environment.split_mut(|byte| *byte == 0) {
        let mut halves = variable.splitn_mut(2, |byte| *byte == b'=');
        if let (Some(name), Some(value)) = (halves.next(), halves.next())
            && is_a_collectors_key(name, value)
        {
            // The marks stay, so that the variable is still kept from children.
            let hidden = value.iter_mut().filter(|byte| !marks_credentials(byte));
            hidden.for_each(|byte| *byte = b'*');
        }
    }
    let variables = environment.split_mut(|byte| *byte == 0);
    for value in variables.filter_map(|variable| secret_value(variable, "chio-")) {
        value.iter_mut().skip(1).for_each(|byte| *byte = b'*');
    }
}

/// The `=VALUE` part of a flag or a variable, if its name is that of a secret.
fn secret_value<'a>(word: &'a mut [u8], prefix: &str) -> Option<&'a mut [u8]> {
    let equals = word.iter().position(|byte| *byte == b'=');
    let (name, value) = word.split_at_mut(equals.unwrap_or(word.len()));
    let name = str::from_utf8(name).ok()?.to_lowercase().replace('_', "-");
    let is_secret = ["-token", "-secret", "database-url"]
        .iter()
        .any(|it| name.ends_with(it));
    (name.starts_with(prefix) && is_secret).then_some(value)
}

/// How many sessions and connections the open-file limit allows, with spare connections for operators.
pub(crate) struct Capacity {
    pub sessions: usize,
    pub connections: usize,
    pub spare_connections: usize,
}

/// Raises the limit on open files, whose usual 1,024 would bind long before our own limits do.
pub(crate) fn fit_descriptors(
    sessions: usize,
    each_has_a_child: bool,
    connections: usize,
) -> Capacity {
    let per_session = usize::from(each_has_a_child) * DESCRIPTORS_PER_CHILD;
    let needed = sessions * per_session + connections * DESCRIPTORS_PER_CONNECTION;
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = WANTED_DESCRIPTORS
        .max(2 * needed as u64)
        .min(limit.maximum.unwrap_or(u64::MAX));
    limit.current = limit.current.map(|current| current.max(wanted));
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::warn!(%error, "the limit on open files was not raised");
    }
    let limit = getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |it| it as usize);
    let spare_connections = MOST_SPARE_CONNECTIONS.min(limit / 16);
    let free = limit.saturating_sub(RESERVED_DESCRIPTORS + 2 * spare_connections);
    let mut capacity = Capacity {
        sessions,
        connections,
        spare_connections,
    };
    if needed > free {
        // Children get half, or what the connections leave.
        let left = free.saturating_sub(connections * DESCRIPTORS_PER_CONNECTION);
        let for_children = (sessions * per_session).min(left.max(free / 2));
        let sessions = for_children.checked_div(per_session).unwrap_or(sessions);
        let connections = connections.min((free - for_children) / DESCRIPTORS_PER_CONNECTION);
        (capacity.sessions, capacity.connections) = (sessions.max(1), connections.max(1));
        tracing::warn!(
            limit,
            sessions = capacity.sessions,
            connections = capacity.connections,
            "the limit on open files allows only so much; raise it with `ulimit -n`"
        );
    }
    capacity
}

/// A container's first process inherits every orphan, which stays a zombie unless it is awaited.
pub(crate) async fn reap_orphans() -> io::Result<()> {
    let mut exits = signal(SignalKind::child())?;
    while getpid().is_init() && exits.recv().await.is_some() {
        let zombies: Vec<_> = own_children().filter(|(_, is_zombie)| *is_zombie).collect();
        // Give the tasks that wait for the edge's own children time to collect their exit status first.
        tokio::time::sleep(Duration::from_secs(1)).await;
        for (pid, _) in zombies {
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
    }
    Ok(())
}
