//! What a set of requests has used.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;
use serde_json::value::RawValue;

use super::paths::PathList;
use crate::action::{Actions, PathUse};
use crate::budget::Budget;
use crate::guards::host_of;
use crate::location::Folders;
use crate::patterns::{HostPatterns, Name, Prefix, is_valid};
use crate::replaced::{Replaced, needs_listed_paths};
use crate::vocabulary::{Access, spaced_words};
use chio_types::scope::{Grants, Operation, ResourceGrant, Scope, Target};

const MAX_TOOLS: usize = 4096;
/// The most that a policy's list may hold.
const MAX_HOSTS: usize = 1024;
/// Past this many resources or prompts, the grants become prefixes.
const MAX_PREFIXES: usize = 256;
const MAX_DENIED_PATHS: usize = 4096;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("more than {MAX_TOOLS} different tools were used, which is too many to list")]
pub struct TooManyTools;

/// How a request came to pass its policy. The later ones tell more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passage {
    /// Its client gave it up, perhaps while it waited for an approval.
    Cancelled,
    Allowed,
    Approved,
}

pub(super) struct ToolUse {
    pub calls: u64,
    pub passage: Passage,
}

/// What the requests so far have used. Each name is kept as a policy can write it.
pub struct Usage {
    pub(super) requests: u64,
    /// By server, and then by tool.
    pub(super) tools: BTreeMap<(String, String), ToolUse>,
    pub(super) resources: Prefixes,
    pub(super) prompts: Prefixes,
    pub(super) read: PathList,
    pub(super) write: PathList,
    /// The paths of the calls that a path guard denied.
    pub(super) denied: BTreeSet<String>,
    pub(super) hosts: BTreeSet<String>,
    /// Some request would fail every path allowlist, or every list of hosts.
    pub(super) has_unlistable_path: bool,
    pub(super) has_unlistable_host: bool,
    /// The requests in which a replaced value may be a path or an address.
    pub(super) incomplete: u64,
    this_machine: Folders,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            requests: 0,
            tools: BTreeMap::new(),
            resources: Prefixes::default(),
            prompts: Prefixes::default(),
            read: PathList::default(),
            write: PathList::default(),
            denied: BTreeSet::new(),
            hosts: BTreeSet::new(),
            has_unlistable_path: false,
            has_unlistable_host: false,
            incomplete: 0,
            this_machine: Folders::of_this_process(),
        }
    }
}

impl Usage {
    pub fn add(
        &mut self,
        server: &str,
        target: &Target,
        arguments: &RawValue,
        replaced: Option<&Replaced>,
        passage: Passage,
    ) -> Result<(), TooManyTools> {
        self.requests += 1;
        match target {
            // Only `*` would cover an empty name, and one such call must not grant everything.
            Target::Tool(name) | Target::Prompt(name) | Target::Resource(name, _)
                if name.is_empty() =>
            {
                self.incomplete += 1;
                return Ok(());
            }
            Target::Tool(tool) => self.add_tool(server, tool, passage)?,
            Target::Resource(uri, _) => self.resources.add(if climbs(uri) { "" } else { uri }),
            Target::Prompt(name) => self.prompts.add(name),
        }
        if let (Some(replaced), Target::Tool(name) | Target::Prompt(name)) = (replaced, target) {
            let is_an_address = replaced.could_be(name, |it| !it.addresses.is_empty());
            let hosts = if is_an_address {
                &replaced.hosts[..]
            } else {
                &[]
            };
            hosts.iter().for_each(|host| self.add_address(host));
            let lacks_a_host = is_an_address && hosts.is_empty();
            self.incomplete +=
                u64::from(lacks_a_host || replaced.could_be(name, needs_listed_paths));
        }
        let kept = replaced.map(Replaced::kept);
        let arguments = kept.as_deref().unwrap_or(arguments);
        let is_about_a_file = match target {
            Target::Tool(name) | Target::Prompt(name) => spaced_words(name)
                .split(|it: char| !it.is_alphabetic())
                .any(|it| it == "file"),
            Target::Resource(..) => true,
        };
        Actions::of_request(target, arguments, |actions| {
            self.add_actions(actions, is_about_a_file)
        });
        Ok(())
    }

    /// For a request that a path guard denied, so that no pattern grants its paths in passing.
    pub fn add_denied(&mut self, target: &Target, arguments: &RawValue) {
        let mut budget = Budget::default();
        Actions::of_request(target, arguments, |actions| {
            for path in actions
                .paths
                .iter()
                .take(MAX_DENIED_PATHS.saturating_sub(self.denied.len()))
            {
                let readings = self.readings(path, &mut budget);
                self.denied.extend(readings);
            }
        });
    }

    /// For a request whose tool or resource the receipt does not name.
    pub fn add_unknown(&mut self) {
        self.requests += 1;
        self.incomplete += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.requests == 0
    }

    fn add_tool(&mut self, server: &str, tool: &str, passage: Passage) -> Result<(), TooManyTools> {
        let is_exact = !server.contains(['*', '?']) && is_valid::<Name>(server.into());
        let server = if is_exact { server } else { "*" };
        let key = (server.to_owned(), tool_pattern(tool));
        let used = (self.tools.entry(key)).or_insert(ToolUse { calls: 0, passage });
        used.calls += 1;
        used.passage = used.passage.max(passage);
        match self.tools.len() {
            ..=MAX_TOOLS => Ok(()),
            _ => Err(TooManyTools),
        }
    }

    fn add_actions(&mut self, actions: &Actions<'_>, is_about_a_file: bool) {
        self.has_unlistable_path |= actions.has_unreadable_path;
        let mut budget = Budget::default();
        for path in (actions.paths.iter()).filter(|it| it.access != Access::Mention) {
            for reading in self.readings(path, &mut budget) {
                let is_a_file = is_about_a_file && !Path::new(&reading).is_dir();
                if matches!(path.access, Access::Read | Access::Unknown) {
                    self.read.add(&reading, is_a_file);
                }
                if path.access.may_write() {
                    self.write.add(&reading, is_a_file);
                }
            }
        }
        actions.addresses.iter().for_each(|it| self.add_address(it));
    }

    fn add_address(&mut self, address: &str) {
        let name = host_of(address).map(|it| it.to_string().trim_end_matches('.').to_owned());
        let is_listable = |name: &String| {
            self.hosts.contains(name)
                || self.hosts.len() < MAX_HOSTS
                    && !name.contains('*')
                    && is_valid::<HostPatterns>(json!([name]))
        };
        match name.filter(is_listable) {
            Some(name) => _ = self.hosts.insert(name),
            None => self.has_unlistable_host = true,
        }
    }

    /// The readings that an allowlist must cover. A relative path stays relative, and a link on
    /// this machine also gives the file that it leads to.
    fn readings(&self, path: &PathUse<'_>, budget: &mut Budget) -> BTreeSet<String> {
        let mut locations = vec![Folders::remote().locate(&path.path, path.base, budget)];
        if path.path.starts_with(['~', '$']) {
            // A server that expands the home ignores the call's folder, and `..` can leave the home.
            locations.push(Folders::remote().locate(&path.path, None, budget));
            if path.path.contains("..") {
                locations.push(self.this_machine.locate(&path.path, path.base, budget));
            }
        }
        let readings = locations
            .iter()
            .flatten()
            .flat_map(|it| it.likely_readings());
        let with_links = |reading: &str| match reading.starts_with('/') {
            true => self.this_machine.resolve(reading),
            false => vec![reading.to_owned()],
        };
        readings.flat_map(with_links).collect()
    }
}

/// The tool's name, with `?` for each character that a policy cannot write or reads as a wildcard.
fn tool_pattern(tool: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "._-".contains(letter);
    let start = &tool[..tool.floor_char_boundary(MAX_NAME_BYTES)];
    let pattern = match start.replace('*', "?") {
        name if name.chars().all(is_plain) || is_valid::<Name>(name.as_str().into()) => name,
        name => name.replace(|letter| !is_plain(letter), "?"),
    };
    let is_cut = start.len() < tool.len();
    pattern + if is_cut { "*" } else { "" }
}

/// Whether only a grant of every resource covers this one, as for a URI with `..`.
fn climbs(uri: &str) -> bool {
    let grant = ResourceGrant {
        uri_pattern: uri.to_owned(),
        operations: vec![Operation::Read],
    };
    let grants = Grants {
        resource_grants: vec![grant],
        ..Grants::default()
    };
    !Scope::from(grants).grants_resource(uri, Operation::Read)
}

/// Grants of resources or prompts: whole names, or a start and `*`.
#[derive(Default)]
pub(super) struct Prefixes(pub BTreeSet<String>);

impl Prefixes {
    fn add(&mut self, name: &str) {
        let covers = |it: &String| it.strip_suffix('*').is_some_and(|it| name.starts_with(it));
        if self.0.contains(name) || self.0.iter().any(covers) {
            return;
        }
        let is_exact = !name.contains('*') && is_valid::<Prefix>(name.into());
        let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || ":/._".contains(*letter);
        let start = name.chars().take_while(is_plain).take(MAX_NAME_BYTES);
        if is_exact {
            self.0.insert(name.to_owned());
        } else {
            let start = String::from_iter(start);
            self.0.retain(|it| !it.starts_with(&start));
            self.0.insert(start + "*");
        }
        while self.0.len() > MAX_PREFIXES {
            self.shorten_the_deepest();
        }
    }

    fn shorten_the_deepest(&mut self) {
        let depth = |name: &str| name.trim_end_matches("/*").matches('/').count();
        let deepest = self.0.iter().map(|it| depth(it)).max();
        let shortened = |name: &String| match name.trim_end_matches("/*").rsplit_once('/') {
            _ if Some(depth(name)) != deepest => name.clone(),
            Some((start, _)) => format!("{start}/*"),
            None => "*".to_owned(),
        };
        self.0 = self.0.iter().map(shortened).collect();
    }
}
