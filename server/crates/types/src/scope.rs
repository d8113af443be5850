//! What a capability grants, and which grant a request falls under.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::hash::Hash;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize, Serializer};

use crate::interner::{Interner, Key};
use crate::tool_globs::{ToolGlobs, is_glob};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Invoke,
    ReadResult,
    Read,
    Subscribe,
    Get,
    Delegate,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ToolGrant {
    pub server_id: String,
    pub tool_name: String,
    pub operations: Vec<Operation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_invocations: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResourceGrant {
    pub uri_pattern: String,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PromptGrant {
    pub prompt_name: String,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grants {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<ToolGrant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_grants: Vec<ResourceGrant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompt_grants: Vec<PromptGrant>,
}

impl Grants {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// One capability that a policy gives to each new session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapabilityTemplate {
    pub ttl_seconds: u64,
    pub scope: Scope,
}

/// Grants with an index, so that a lookup takes no longer for many of them. Equal scopes share both,
/// whether they come from a policy, a stored session or a plane.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Grants")]
pub struct Scope(Arc<Indexed>);

#[derive(Debug, Default)]
struct Indexed {
    grants: Grants,
    index: OnceLock<Index>,
}

impl From<Grants> for Scope {
    fn from(grants: Grants) -> Self {
        static SCOPES: Interner<Indexed> = Interner::empty();
        let Ok(shared) = SCOPES.get_or_make(Key::of(&grants), || {
            let index = OnceLock::new();
            Ok::<_, Infallible>(Indexed { grants, index })
        });
        Self(shared)
    }
}

impl Serialize for Scope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.grants.serialize(serializer)
    }
}

impl Deref for Scope {
    type Target = Grants;

    fn deref(&self) -> &Grants {
        &self.0.grants
    }
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.grants == other.0.grants
    }
}

impl Eq for Scope {}

impl Scope {
    /// The grant for a call, and its index. An exact server wins; then an exact tool, the first glob, and `*`.
    pub fn tool_grant(&self, server_id: &str, tool: &str) -> Option<(u32, &ToolGrant)> {
        let servers = [server_id, "*"].map(|server| self.index().tools.get(server));
        let index = *servers.into_iter().flatten().find_map(|(names, globs)| {
            (names.get(tool).or_else(|| globs.find(tool))).or_else(|| names.get("*"))
        })?;
        Some((index, &self.grants[index as usize]))
    }

    /// Only a grant of everything covers a URI that could climb out of a granted prefix.
    pub fn grants_resource(&self, uri: &str, operation: Operation) -> bool {
        let uri = if climbs(uri) { "" } else { uri };
        let uris = self.index().resources.get(&operation);
        uris.is_some_and(|uris| uris.cover(uri))
    }

    /// Whether it grants a read of some URI that an RFC 6570 `template` can stand for.
    pub fn grants_under(&self, template: &str) -> bool {
        let fits = |pattern: &str| match (pattern.strip_suffix('*'), template.split_once('{')) {
            (Some(prefix), Some((start, _))) => prefix.starts_with(start),
            (Some(_), None) => false,
            (None, _) => fits_template(template, pattern),
        };
        let mut reads =
            (self.resource_grants.iter()).filter(|it| it.operations.contains(&Operation::Read));
        self.grants_resource(template, Operation::Read) || reads.any(|it| fits(&it.uri_pattern))
    }

    pub fn grants_prompt(&self, name: &str) -> bool {
        self.index().prompts.cover(name)
    }

    /// The grants that `held` lacks. A tool's call limit does not make its grant another one.
    pub fn without(&self, held: &Self) -> Self {
        fn missing<'a, T: Clone, K: Eq + Hash>(
            all: &'a [T],
            held: &'a [T],
            key: impl Fn(&'a T) -> K,
        ) -> Vec<T> {
            let held: HashSet<K> = held.iter().map(&key).collect();
            all.iter()
                .filter(|grant| !held.contains(&key(grant)))
                .cloned()
                .collect()
        }
        Self::from(Grants {
            grants: missing(&self.grants, &held.grants, |grant| {
                (&grant.server_id, &grant.tool_name, &grant.operations)
            }),
            resource_grants: missing(&self.resource_grants, &held.resource_grants, |grant| {
                (&grant.uri_pattern, &grant.operations)
            }),
            prompt_grants: missing(&self.prompt_grants, &held.prompt_grants, |grant| {
                (&grant.prompt_name, &grant.operations)
            }),
        })
    }

    fn index(&self) -> &Index {
        self.0.index.get_or_init(|| Index::of(self))
    }
}

/// Whether an RFC 6570 `template` can stand for `uri`, if each of its variables can be any text.
pub fn fits_template(template: &str, uri: &str) -> bool {
    let mut literals = template
        .split('{')
        .map(|it| it.split_once('}').map_or(it, |it| it.1));
    let (start, end) = (literals.next().unwrap_or_default(), literals.next_back());
    let middle = end.and_then(|end| uri.strip_prefix(start)?.strip_suffix(end));
    let rest =
        middle.and_then(|rest| literals.try_fold(rest, |rest, it| Some(rest.split_once(it)?.1)));
    rest.is_some() || template == uri
}

fn climbs(uri: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(uri).decode_utf8_lossy();
    // URL parsers drop tabs and line breaks, and trim spaces.
    let decoded = decoded.replace(|mark: char| mark <= ' ', "");
    decoded
        .split(['/', '\\', '?', '#'])
        .any(|segment| segment == "..")
}

type ToolIndex = (HashMap<String, u32>, ToolGlobs<u32>);

#[derive(Debug)]
struct Index {
    /// By server and then by tool: the first grant that allows a call.
    tools: HashMap<String, ToolIndex>,
    resources: HashMap<Operation, Names>,
    prompts: Names,
}

impl Index {
    fn of(grants: &Grants) -> Self {
        let mut tools: HashMap<String, ToolIndex> = HashMap::new();
        for (index, grant) in (0..).zip(&grants.grants) {
            if grant.operations.contains(&Operation::Invoke) {
                let (names, globs) = tools.entry(grant.server_id.clone()).or_default();
                match grant.tool_name.as_str() {
                    name if name != "*" && is_glob(name) => globs.push(name, index),
                    name => drop(names.entry(name.to_owned()).or_insert(index)),
                }
            }
        }
        let mut uris: HashMap<Operation, Vec<&str>> = HashMap::new();
        for grant in &grants.resource_grants {
            for operation in &grant.operations {
                uris.entry(*operation).or_default().push(&grant.uri_pattern);
            }
        }
        let prompts = grants.prompt_grants.iter();
        let prompts = prompts.filter(|grant| grant.operations.contains(&Operation::Get));
        Self {
            tools,
            resources: uris
                .into_iter()
                .map(|(operation, uris)| (operation, Names::of(uris)))
                .collect(),
            prompts: Names::of(prompts.map(|grant| grant.prompt_name.as_str())),
        }
    }
}

/// Whole names, and the prefixes of patterns that end in `*`.
#[derive(Debug, Default)]
struct Names {
    exact: HashSet<String>,
    /// Sorted, and none starts with another, so only the last one before a name can cover it.
    prefixes: Vec<String>,
}

impl Names {
    fn of<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        let mut names = Self::default();
        for pattern in patterns {
            match pattern.strip_suffix('*') {
                Some(prefix) => names.prefixes.push(prefix.to_owned()),
                None => drop(names.exact.insert(pattern.to_owned())),
            }
        }
        names.prefixes.sort();
        names
            .prefixes
            .dedup_by(|later, earlier| later.starts_with(earlier.as_str()));
        names
    }

    fn cover(&self, name: &str) -> bool {
        let after = self.prefixes.partition_point(|it| it.as_str() <= name);
        let nearest = self.prefixes[..after].last();
        self.exact.contains(name) || nearest.is_some_and(|prefix| name.starts_with(prefix))
    }
}

/// What a request needs a grant for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Tool(String),
    Resource(String, Operation),
    Prompt(String),
}

impl Target {
    pub fn is_in(&self, scope: &Scope, server: &str) -> bool {
        match self {
            Self::Tool(tool) => scope.tool_grant(server, tool).is_some(),
            Self::Resource(uri, operation) => scope.grants_resource(uri, *operation),
            Self::Prompt(name) => scope.grants_prompt(name),
        }
    }

    /// How the message begins for a client that has no grant of this target.
    pub fn refusal(&self) -> String {
        match self {
            Self::Tool(tool) => {
                let shown = &tool[..tool.floor_char_boundary(200)];
                format!("tool is not authorized by the active capability set: {shown:?}")
            }
            Self::Resource(..) => "Resource not found".to_owned(),
            Self::Prompt(_) => "unknown prompt".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_stands_for_any_text_between_its_literals() {
        for (template, uri, fits) in [
            ("a://{x}", "a://1/2", true),
            ("a://{x}/b/{y}.md", "a://1/b/2.md", true),
            ("a://{x}/b/{y}.md", "a://1/c/2.md", false),
            ("a://{x}.md", "a://1.txt", false),
            ("ab{x}ba", "aba", false),
            ("a://plain", "a://plain", true),
            ("a://plain", "a://plainer", false),
        ] {
            assert_eq!(fits_template(template, uri), fits, "{template} {uri}");
        }
    }

    #[test]
    fn the_most_exact_grant_wins() {
        let grant = |server, tool, operation| json!({"server_id": server, "tool_name": tool, "operations": [operation]});
        let grants = json!({"grants": [
            grant("*", "*", "invoke"),
            grant("*", "a", "invoke"),
            grant("s", "*", "invoke"),
            grant("s", "b", "read_result"),
            grant("s", "b", "invoke"),
            grant("s", "b", "invoke"),
        ]});
        let scope: Scope = serde_json::from_value(grants.clone()).unwrap();
        for (server, tool, index) in [("t", "b", 0), ("t", "a", 1), ("s", "a", 2), ("s", "b", 4)] {
            assert_eq!(scope.tool_grant(server, tool).unwrap().0, index);
        }
        assert_eq!(json!(scope), grants);
    }

    #[test]
    fn equal_scopes_are_held_once() {
        let read = |limit: u32| -> Scope {
            let grant = json!({"server_id": "s", "tool_name": "t", "operations": ["invoke"], "max_invocations": limit});
            serde_json::from_value(json!({"grants": [grant]})).unwrap()
        };
        let (first, other) = (read(1), read(2));
        assert!(Arc::ptr_eq(&first.0, &read(1).0));
        assert_eq!(other.grants[0].max_invocations, Some(2));
    }

    #[test]
    fn a_prefix_covers_what_starts_with_it() {
        let names = Names::of(["a/b/*", "a/*", "a/b/c", "c", "d*"]);
        for (name, covered) in [
            ("a/c", true),
            ("a/b/d", true),
            ("a", false),
            ("b", false),
            ("c", true),
            ("cc", false),
            ("d", true),
        ] {
            assert_eq!(names.cover(name), covered, "{name}");
        }
    }
}
