//! The file of `--servers`: how each server is started, and which policy each caller gets.

mod access;
mod child;
mod client_keys;
mod draft;
mod entry;
mod env_file;
mod inputs;
mod remote;
mod served;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

pub use self::access::{AccessRule, Caller};
use self::client_keys::OtherKeys;
use self::draft::Draft;
use self::entry::{Defaults, WrittenServer, refuse_nulls};
use self::inputs::Input;
pub use self::served::ServerEntry;
pub use self::variables::Environment;
use self::variables::{Context, Purpose, Reader};
use chio_policy::{PolicyError, PolicyOptions, PolicyReader, Source};

const MAX_SERVERS: usize = 256;
const MAX_NAME_BYTES: usize = 64;
/// Clients call the section by the second name.
const SECTIONS: [&str; 2] = ["servers", "mcpServers"];

#[derive(Debug, thiserror::Error)]
#[error("invalid servers file: {0}")]
pub struct ServersError(String);

impl From<PolicyError> for ServersError {
    fn from(error: PolicyError) -> Self {
        Self(error.into_problem())
    }
}

pub struct ServersFile {
    /// By the `NAME` of `/mcp/NAME`.
    pub servers: BTreeMap<String, Arc<ServerEntry>>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(alias = "mcpServers")]
    servers: BTreeMap<String, WrittenServer>,
    #[serde(default)]
    defaults: Defaults,
    inputs: Option<Vec<Input>>,
    #[serde(flatten)]
    other: OtherKeys,
}

impl ServersFile {
    /// Whether the file is meant as one of these, and not as a policy, even if it is broken.
    pub fn is_one(file: &Path) -> bool {
        let is_its_key = |word: &str| SECTIONS.iter().any(|it| it.eq_ignore_ascii_case(word));
        if let Ok(source) = Source::read(file) {
            let keys = [
                "mcp.servers",
                "mcpservers",
                "mcp_servers",
                "inputs",
                "defaults",
            ];
            return SECTIONS.iter().chain(&keys).any(|key| source.has_key(key));
        }
        let bytes = Source::read_bytes(file).unwrap_or_default();
        // Without its NULs, UTF-16 is legible too.
        let text = String::from_utf8_lossy(&bytes).replace(['\0', '\u{feff}', '\u{fffd}'], "");
        let lines = text
            .split(['\r', '\n'])
            .filter(|it| !it.trim_start().starts_with('#'));
        let mut pieces = lines.flat_map(|line| line.split(['{', ',']));
        pieces.any(|piece| {
            let key = piece.split(':').next().unwrap_or_default();
            is_its_key(key.trim().trim_matches(['"', '\'', '“', '”']))
        })
    }

    /// Reads the file and every policy that it names. No server may touch the `protected` files,
    /// this file, or any server's policy. It does not look for the servers' commands and folders,
    /// since one that is missing must not stop the others.
    pub fn load(
        file: &Path,
        options: &PolicyOptions,
        protected: &[PathBuf],
        environment: Environment<'_>,
    ) -> Result<Self, ServersError> {
        Self::read(
            file,
            options,
            protected,
            environment,
            None,
            Purpose::Serving,
        )
    }

    /// As `load`, but a missing variable, input, `envFile` or `ca_file` is only a warning.
    pub fn check(
        file: &Path,
        options: &PolicyOptions,
        environment: Environment<'_>,
    ) -> Result<Self, ServersError> {
        Self::read(file, options, &[], environment, None, Purpose::Checking)
    }

    /// As `load`, with each policy readied to take the place of its earlier version.
    pub fn reload(
        file: &Path,
        options: &PolicyOptions,
        protected: &[PathBuf],
        environment: Environment<'_>,
        previous: &Self,
    ) -> Result<Self, ServersError> {
        Self::read(
            file,
            options,
            protected,
            environment,
            Some(previous),
            Purpose::Serving,
        )
    }

    /// The first rule that names neither tenants nor principals.
    pub fn rule_open_to_strangers(&self) -> Option<String> {
        self.servers.iter().find_map(|(name, server)| {
            let mut rules = server.access.iter();
            let AccessRule { number, line, .. } =
                rules.find(|it| !it.condition.names_tenants_or_principals())?;
            Some(format!(
                "rule {number} of the server `{name}`, on line {line},"
            ))
        })
    }

    fn read(
        file: &Path,
        options: &PolicyOptions,
        protected: &[PathBuf],
        environment: Environment<'_>,
        previous: Option<&Self>,
        purpose: Purpose,
    ) -> Result<Self, ServersError> {
        let source = Source::read(file)?;
        let (section, document) = Document::read(&source)?;
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let file = absolute(file);
        let context = Context {
            source: &source,
            folder: file.parent().unwrap_or(&file),
            environment,
            inputs: &document.inputs.unwrap_or_default(),
            purpose,
        };

        let mut drafts = BTreeMap::new();
        for (written, entry) in document
            .servers
            .into_iter()
            .filter(|(_, it)| it.is_enabled())
        {
            let key = format!("{section}.{written}");
            let name = route_name(&written);
            if written.len() > MAX_NAME_BYTES || !is_a_name(&name) {
                let problem = format!(
                    "a name is part of a URL: use up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`, with a letter or digit first"
                );
                return Err(source.invalid(&key, problem).into());
            }
            if drafts.contains_key(&name) {
                return Err(source
                    .invalid(
                        &key,
                        format!("another server is at /mcp/{name} too: rename one"),
                    )
                    .into());
            }
            refuse_nulls(&source, &key)?;
            let _span = tracing::warn_span!("policy", server = name).entered();
            let reader = Reader::new(&context, key);
            entry.check(&reader)?;
            let draft = Draft::read(entry.or(document.defaults.clone()), &reader)?;
            drafts.insert(name, (draft, reader));
        }

        let named = drafts.values().filter_map(|(draft, _)| draft.file.clone());
        let mut protected: Vec<PathBuf> = protected.iter().map(|path| absolute(path)).collect();
        protected.push(file.clone());
        protected.extend(BTreeSet::from_iter(named));
        let mut policy_reader = PolicyReader::new(options, &protected);
        for (name, (draft, reader)) in &mut drafts {
            let earlier = previous.and_then(|previous| previous.servers.get(name));
            let _span = tracing::warn_span!("policy", server = name).entered();
            draft.read_rules(name, reader, &mut policy_reader, earlier.map(Arc::as_ref))?;
        }
        let policy_files = drafts.values().flat_map(|(draft, _)| draft.policy_files());
        protected.extend(BTreeSet::from_iter(policy_files.map(absolute)));
        let from_calls = policy_reader.protected();
        let servers = drafts
            .into_iter()
            .map(|(name, (draft, _))| (name, Arc::new(draft.finish(&from_calls, &protected))));
        Ok(Self {
            servers: servers.collect(),
        })
    }
}

impl Document {
    /// With the key that its servers are under.
    fn read(source: &Source) -> Result<(&'static str, Self), PolicyError> {
        let section = SECTIONS.into_iter().find(|key| source.has_key(key));
        let section = section.ok_or_else(|| {
            source.invalid(
                "servers",
                "the key is missing: put each server under it, by name",
            )
        })?;
        source.refuse_nulls(|key| key != section)?;
        refuse_nulls(source, "defaults")?;
        let document: Self = source.parse()?;
        for key in document.other.keys() {
            if let Some(problem) = client_keys::problem_in_the_file(key) {
                return Err(source.invalid(&Source::key_of(key), problem));
            }
        }
        if document.servers.len() > MAX_SERVERS {
            return Err(source.invalid(
                section,
                format!("an edge may have at most {MAX_SERVERS} servers"),
            ));
        }
        Ok((section, document))
    }
}

/// The `NAME` of `/mcp/NAME` for a name as clients allow it, such as `Google Drive` or `@acme/notes`.
pub fn route_name(written: &str) -> String {
    let words = written.split(|it: char| it.is_whitespace() || "/@:()".contains(it));
    Vec::from_iter(words.filter(|word| !word.is_empty())).join("-")
}

fn is_a_name(name: &str) -> bool {
    name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
