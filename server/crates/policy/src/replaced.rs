//! Judging arguments as a receipt keeps them, with some values replaced by their size and a hash.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::action::Actions;
use crate::arguments::Arguments;
use crate::guards::{Guards, Rule};
use crate::policy::Policy;
use crate::verdict::{Denial, Verdict};
use crate::vocabulary::{Access, Role};
use chio_types::caller::CallerFacts;
use chio_types::jsonrpc::{Json, json};
use chio_types::scope::Target;

/// Stands in for a replaced value, to find out what the guards would take that value for.
const PROBE: &str = "replaced.invalid";
/// Bounds the stand-ins that give a call its true size again.
const MAX_PADDING_BYTES: usize = 64 << 20;

/// The arguments of a receipt that lacks some of their values or keys.
pub struct Replaced {
    arguments: Value,
    /// For each gap, the keys and indexes that lead to it.
    places: Vec<Vec<String>>,
    /// Of the replaced values that were URLs.
    pub hosts: Vec<String>,
    bytes: usize,
    may_be_nested: bool,
}

/// The verdict depends on a value that was replaced.
pub struct NeedsValue;

/// The size of the value that this one replaces.
fn replaced_bytes(value: &Value) -> Option<usize> {
    let members = value.as_object().filter(|it| it.len() == 2)?;
    members.get("hmac_sha256")?.as_str()?;
    members.get("bytes")?.as_u64()?.try_into().ok()
}

impl Replaced {
    /// `None` if nothing is replaced. `may_be_nested` says that a whole list or object may be.
    pub fn find(arguments: &RawValue, may_be_nested: bool) -> Option<Self> {
        let text = Some(arguments.get()).filter(|it| it.contains("hmac_sha256"))?;
        let arguments = serde_json::from_str(text).ok()?;
        let mut found = Self {
            arguments: Value::Null,
            places: Vec::new(),
            hosts: Vec::new(),
            bytes: 0,
            may_be_nested,
        };
        found.search(&arguments, &mut Vec::new());
        (!found.places.is_empty()).then_some(Self { arguments, ..found })
    }

    fn search(&mut self, value: &Value, place: &mut Vec<String>) {
        if let Some(bytes) = replaced_bytes(value) {
            self.bytes = self.bytes.saturating_add(bytes);
            self.places.push(place.clone());
            return;
        }
        let entries = value.as_object().into_iter().flatten();
        let items = value.as_array().into_iter().flatten().enumerate();
        let members = (entries.map(|(key, inner)| (key.clone(), inner)))
            .chain(items.map(|(index, inner)| (index.to_string(), inner)));
        for (key, inner) in members {
            if key.starts_with("hmac_sha256:") {
                self.places
                    .push([place, std::slice::from_ref(&key)].concat());
            }
            place.push(key);
            self.search(inner, place);
            place.pop();
        }
    }

    /// `fill` gets the nearest key and the size of each replaced value.
    fn filled(&self, fill: &dyn Fn(&str, usize) -> Value) -> Json {
        fn copy(key: &str, value: &Value, fill: &dyn Fn(&str, usize) -> Value) -> Value {
            match (replaced_bytes(value), value) {
                (Some(bytes), _) => fill(key, bytes),
                (_, Value::Array(items)) => items.iter().map(|it| copy(key, it, fill)).collect(),
                (_, Value::Object(entries)) => (entries.iter())
                    .map(|(key, it)| (key.clone(), copy(key, it, fill)))
                    .collect(),
                _ => value.clone(),
            }
        }
        json(&copy("", &self.arguments, fill))
    }

    /// Only the values that were kept. A file's content stays a text, since that makes a call a write.
    pub fn kept(&self) -> Json {
        self.filled(&|key, _| match Role::of(key) {
            Role::Content => "".into(),
            _ => Value::Null,
        })
    }

    /// Whether `test` holds for the actions that a replaced value could be.
    pub(crate) fn could_be(&self, name: &str, test: impl Fn(&Actions<'_>) -> bool) -> bool {
        let (path, url) = (format!("/{PROBE}"), format!("https://{PROBE}/"));
        let nested = json!({"path": path, "url": url, "command": path, "diff": path});
        let probes = [path.into(), url.into()].into_iter();
        let mut probes = probes.chain(self.may_be_nested.then_some(nested));
        probes.any(|probe: Value| {
            let Ok(arguments) = Arguments::parse(&self.filled(&|_, _| probe.clone())) else {
                return true;
            };
            let mut actions = Actions::of_call(name, arguments.root());
            actions.paths.retain(|it| it.path.contains(PROBE));
            actions.commands.retain(|it| it.contains(PROBE));
            for texts in [
                &mut actions.addresses,
                &mut actions.diffs,
                &mut actions.new_texts,
            ] {
                texts.retain(|it| it.contains(PROBE));
            }
            test(&actions)
        })
    }

    /// Whether some gap lies at, above or below this place.
    fn touches(&self, place: &[String]) -> bool {
        let is_on_the_way = |gap: &Vec<String>| gap.iter().zip(place).all(|(a, b)| a == b);
        self.places.iter().any(is_on_the_way)
    }

    /// Whether a replaced value is the folder in which the call's other paths start.
    fn hides_a_base(&self) -> bool {
        let mut keys = self.places.iter().filter_map(|place| place.last());
        keys.any(|key| matches!(Role::of(key), Role::WorkingDirectory | Role::Repository))
    }
}

/// Whether the actions hold a path that an allowlist must cover.
pub(crate) fn needs_listed_paths(actions: &Actions<'_>) -> bool {
    !actions.diffs.is_empty() || actions.paths.iter().any(|it| it.access != Access::Mention)
}

impl Policy {
    /// `decide`, if its answer is the same whatever the replaced values were.
    pub fn decide_without(
        &self,
        server: &str,
        target: &Target,
        replaced: &Replaced,
        caller: &CallerFacts,
    ) -> Result<Option<Verdict>, NeedsValue> {
        let name = match target {
            Target::Tool(name) | Target::Prompt(name) => name,
            Target::Resource(..) => return Err(NeedsValue),
        };
        let rules = self
            .rules_for(name)
            .filter(|_| matches!(target, Target::Tool(_)));
        let reads_a_gap = |rule: &&Rule| rule.require.paths().iter().any(|it| replaced.touches(it));
        let in_doubt = Vec::from_iter(rules.filter(reads_a_gap));
        let verdict = self.decide(server, target, &replaced.kept(), caller);
        let stands = |denial: &Denial| match denial.guard.as_str() {
            "arguments" => !in_doubt
                .iter()
                .any(|it| denial.rule.as_ref() == Some(&it.place)),
            "path-allowlist" | "forbidden-path" => !replaced.hides_a_base(),
            // A replaced side of an edit could restore its balance.
            "patch-integrity" => !replaced.may_be_nested,
            _ => true,
        };
        match &verdict {
            None => return Ok(None),
            Some(Verdict::Deny(denial)) if stands(denial) => return Ok(verdict),
            Some(Verdict::Deny(_)) => return Err(NeedsValue),
            Some(_) => {}
        }
        if let Some(verdict) = self.denial_for_size(target, replaced)? {
            return Ok(Some(verdict));
        }
        let is_seen = |actions: &Actions<'_>| {
            let mut guards = self.guards().flat_map(Guards::iter);
            guards.any(|guard| match guard.name().as_str() {
                "path-allowlist" => needs_listed_paths(actions),
                _ => guard.inspects(actions),
            })
        };
        match !in_doubt.is_empty() || replaced.could_be(name, is_seen) {
            true => Err(NeedsValue),
            false => Ok(verdict),
        }
    }

    /// A receipt keeps the size of each value that it replaces, so `max_args_size` is exact.
    fn denial_for_size(
        &self,
        target: &Target,
        replaced: &Replaced,
    ) -> Result<Option<Verdict>, NeedsValue> {
        let has_tool_access = self.guards().any(|it| it.tool_access.is_some());
        let (Target::Tool(tool), true) = (target, has_tool_access) else {
            return Ok(None);
        };
        if replaced.bytes > MAX_PADDING_BYTES {
            return Err(NeedsValue);
        }
        let padded = replaced.filled(&|_, bytes| " ".repeat(bytes.saturating_sub(2)).into());
        let denial = self.guards().find_map(|guards| {
            let mut checks = guards.iter().map(|it| it.check_tool(tool, &padded));
            let violation = checks.find_map(|it| it.err().filter(|it| !it.is_confirmable))?;
            Some(violation.at(guards.places.tool_access.as_deref()))
        });
        Ok(denial.map(|it| Verdict::Deny(it.into_denial(false))))
    }
}
