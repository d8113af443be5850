//! What a policy does with the calls of a tool, judging only by its name and input schema.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::action::{Actions, has_network_scheme};
use crate::arguments::Arguments;
use crate::guards::{Guards, Otherwise, Rule, distinct_names};
use crate::policy::Policy;
use crate::vocabulary::Role;
use chio_types::guard::GuardName;
use chio_types::jsonrpc::json;
use chio_types::scope::{Operation, Target, ToolGrant};

/// Bounds for a schema that refers to itself, or whose references expand exponentially.
const MAX_DEPTH: usize = 12;
const MAX_NODES: usize = 10_000;

/// Why no call of a granted tool goes straight through.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("always denied by a grant without invoke")]
    NoInvoke,
    #[error("always denied by max_invocations: 0")]
    NoBudget,
    #[error("always denied by {0}")]
    Guard(GuardName),
    #[error("needs confirmation (denied without --approval-timeout)")]
    Confirmation,
}

impl Policy {
    /// The guards that would inspect the arguments of a tool with this input schema.
    pub fn guards_that_see(&self, tool: &str, schema: &Value) -> Vec<GuardName> {
        let Some(sample) = sample_arguments(schema, Fill::Everything) else {
            return Vec::new();
        };
        let actions = Actions::of_call(tool, sample.root());
        let guards = self.guards().flat_map(Guards::iter);
        distinct_names(guards.filter(|it| it.inspects(&actions)))
    }

    /// The first file of each layer.
    pub fn layer_files(&self) -> Vec<&Path> {
        self.layers.iter().map(|it| it.source().path()).collect()
    }

    /// A line for each rule on arguments.
    pub fn described_rules(&self) -> Vec<String> {
        let described = |rule: &Rule| {
            let tools = Vec::from_iter(rule.tools.iter()).join(", ");
            let is_confirmable = rule.otherwise == Otherwise::Confirm;
            let otherwise = if is_confirmable { "confirm" } else { "deny" };
            format!(
                "{tools}: {}, else {otherwise} ({})",
                rule.require.text, rule.place
            )
        };
        self.rules().map(described).collect()
    }

    /// The file and the line of each rule on this tool's arguments.
    pub fn places_of_rules(&self, tool: &str) -> Vec<&str> {
        self.rules_for(tool).map(|it| it.place.as_str()).collect()
    }

    /// The names and globs under which the rules on arguments list their tools.
    pub fn tools_of_rules(&self) -> impl Iterator<Item = &str> {
        self.rules().flat_map(|it| it.tools.iter())
    }

    pub fn has_velocity(&self) -> bool {
        self.guards().any(|it| it.velocity.is_some())
    }

    pub fn obstacle(&self, grant: &ToolGrant, tool: &str, schema: &Value) -> Option<Obstacle> {
        if !grant.operations.contains(&Operation::Invoke) {
            return Some(Obstacle::NoInvoke);
        }
        if grant.max_invocations == Some(0) {
            return Some(Obstacle::NoBudget);
        }
        if let Some(sample) = sample_arguments(schema, Fill::Required)
            && let actions = Actions::of_call(tool, sample.root())
            && let mut guards = self.guards().flat_map(Guards::iter)
            && let Some(guard) = guards.find(|guard| guard.denies_all(tool, &actions))
        {
            return Some(Obstacle::Guard(guard.name()));
        }
        (!self.offers_tool(tool, false)).then_some(Obstacle::Confirmation)
    }
}

impl Actions<'_> {
    /// Hands `read` what the guards see in a request. `None` if its arguments cannot be read.
    pub(crate) fn of_request<T>(
        target: &Target,
        arguments: &RawValue,
        read: impl FnOnce(&Actions<'_>) -> T,
    ) -> Option<T> {
        match target {
            Target::Tool(name) | Target::Prompt(name) => {
                let arguments = Arguments::parse(arguments).ok()?;
                Some(read(&Actions::of_call(name, arguments.root())))
            }
            Target::Resource(uri, _) if has_network_scheme(uri) => {
                let arguments = json(&serde_json::json!({"url": uri}));
                Actions::of_request(&Target::Tool("fetch".to_owned()), &arguments, read)
            }
            Target::Resource(uri, _) => Some(read(&Actions::of_resource(uri))),
        }
    }
}

/// Which of a schema's properties a sample has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fill {
    Everything,
    Required,
}

/// Arguments that fit the schema, with neutral values, so that only their keys matter.
fn sample_arguments(schema: &Value, fill: Fill) -> Option<Arguments> {
    let mut sampler = Sampler {
        fill,
        root: schema,
        nodes_left: MAX_NODES,
    };
    Arguments::parse(&json(&sampler.sample("", schema, 0))).ok()
}

struct Sampler<'a> {
    root: &'a Value,
    fill: Fill,
    nodes_left: usize,
}

impl Sampler<'_> {
    fn sample(&mut self, key: &str, schema: &Value, depth: usize) -> Value {
        if depth > MAX_DEPTH || self.nodes_left == 0 {
            return Value::Null;
        }
        self.nodes_left -= 1;
        let root = self.root;
        let referred = schema["$ref"]
            .as_str()
            .and_then(|name| root.pointer(name.strip_prefix('#')?));
        let choices = ["anyOf", "oneOf", "allOf"]
            .iter()
            .find_map(|word| schema[word].as_array());
        if let Some(inner) = referred.or(schema.get("items")) {
            self.sample(key, inner, depth + 1)
        } else if let Some(properties) = schema["properties"].as_object() {
            let required = schema["required"].as_array().into_iter().flatten();
            let required: HashSet<&str> = required.filter_map(Value::as_str).collect();
            let fills_all = self.fill == Fill::Everything;
            let entries = properties
                .iter()
                .filter(|(key, _)| fills_all || required.contains(key.as_str()));
            entries
                .map(|(key, inner)| (key.clone(), self.sample(key, inner, depth + 1)))
                .collect()
        } else if let Some(choices) = choices {
            choices
                .iter()
                .map(|choice| self.sample(key, choice, depth + 1))
                .collect()
        } else if matches!(
            schema["type"].as_str(),
            Some("number" | "integer" | "boolean" | "null" | "object")
        ) {
            Value::Null
        } else if Role::of(key) == Role::Url {
            "https://example.com".into()
        } else {
            "text".into()
        }
    }
}
