//! A difference on one route, in words that are the same in every run.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Kind;
use super::compare::{Difference, What, type_of};
use crate::observed::{ID_LENGTHS, OUTCOMES, UNITS};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Variant {
    pub kind: Kind,
    /// Such as `GET /admin/health`.
    pub route: String,
    /// Such as `body/auth/mode`, `header/allow`, `status` or `outcome/HEALTH-8`.
    pub path: String,
    pub old: String,
    pub new: String,
    /// Variants that share one of these are one change.
    #[serde(skip)]
    pub(super) causes: Vec<String>,
    /// Whether a key is gone, renamed or of another type.
    #[serde(skip)]
    pub(super) reshapes: bool,
    /// Whether it only counts or numbers things, and so may follow from another change.
    #[serde(skip)]
    pub(super) is_a_tally: bool,
}

impl Variant {
    /// `None` where a requirement was checked for only one of the builds.
    pub(super) fn new(
        old_reply: &Value,
        difference: &Difference,
        now_varies: bool,
    ) -> Option<Self> {
        let route = old_reply["route"].as_str().unwrap_or_default();
        let (path, key) = (difference.path.as_str(), difference.key());
        // The series of one family change together, and so do the members of one header.
        let subject = match path.split('/').collect::<Vec<_>>()[..] {
            ["metrics" | "header", name, _, ..] => name.to_owned(),
            ["text"] => format!("the text of a {}", old_reply["status"]),
            _ => key.to_owned(),
        };
        let typed = |value: &Value| type_of(value).to_owned();
        let mut kind = Kind::Breaking;
        let (old, new, mut causes) = match &difference.what {
            What::Replaced { old, new } if route == OUTCOMES => {
                let [old, new] = [old, new].map(|it| it.as_str().unwrap_or_default().to_owned());
                if old != "passed" {
                    kind = Kind::Additive;
                }
                (old, new, vec![path.to_owned()])
            }
            _ if route == OUTCOMES => return None,
            What::Added(new) => {
                kind = Kind::Additive;
                ("absent".to_owned(), typed(new), vec![format!("+{subject}")])
            }
            What::NowServed => {
                kind = Kind::Additive;
                (
                    "unknown".to_owned(),
                    "served".to_owned(),
                    vec![route.to_owned()],
                )
            }
            What::Removed(old) => (typed(old), "absent".to_owned(), vec![format!("-{subject}")]),
            What::Renamed(name) => {
                let causes = vec![format!("{subject} renamed"), edit(key, name)];
                (format!("the key {key}"), format!("the key {name}"), causes)
            }
            What::Reordered => {
                let causes = vec![format!("{subject} reordered")];
                ("one order".to_owned(), "another".to_owned(), causes)
            }
            What::Rows { old, new } => {
                let causes = vec![format!("{subject} rows")];
                (format!("{old} rows"), format!("{new} rows"), causes)
            }
            What::Replaced { old, new } if path == "status" => (
                old.to_string(),
                new.to_string(),
                vec![format!("{old} -> {new}")],
            ),
            What::Replaced { old, new } if type_of(old) != type_of(new) && !new.is_null() => {
                (typed(old), typed(new), vec![format!("{subject} replaced")])
            }
            // The numbers would give the change another id in each run.
            What::Replaced { .. } if route == UNITS => {
                let causes = vec![format!("{subject} replaced")];
                ("one unit".to_owned(), "another".to_owned(), causes)
            }
            What::Replaced { old, new } if now_varies => {
                let new = format!("{} that varies", type_of(new));
                (old.to_string(), new, vec![format!("{subject} replaced")])
            }
            What::Replaced { old, new } => {
                let mut causes = vec![format!("{subject} replaced")];
                if route == ID_LENGTHS && new.as_u64() < old.as_u64() {
                    kind = Kind::Additive;
                }
                if let (Some(old), Some(new)) = (old.as_str(), new.as_str()) {
                    // Many texts share a key, and each is a change of its own.
                    if ["text", "message", "reason"].contains(&key) {
                        causes.clear();
                    }
                    causes.push(edit(old, new));
                    if key == "serverVersion" || path.ends_with("/serverInfo/version") {
                        kind = Kind::Additive;
                    }
                }
                (old.to_string(), new.to_string(), causes)
            }
        };
        if difference.shows_a_secret() {
            (kind, causes) = (Kind::Leak, vec![subject]);
        }
        Some(Self {
            kind,
            route: route.to_owned(),
            path: path.to_owned(),
            old,
            new,
            causes,
            is_a_tally: is_a_tally(difference),
            reshapes: difference.changes_the_shape(),
        })
    }

    /// Whether the edge now does something else with a request, which later counts will show.
    pub(super) fn is_another_course(&self) -> bool {
        let ends = [
            "status",
            "body/result",
            "body/error",
            "/isError",
            "/verdict",
            "/state",
        ];
        ends.iter().any(|end| self.path.ends_with(end))
    }

    pub(super) fn requirement(&self) -> Option<&str> {
        self.path.strip_prefix("outcome/")
    }
}

fn is_a_tally(difference: &Difference) -> bool {
    let (key, path) = (difference.key(), &difference.path);
    let is_numbered = |it: &Value| it.as_str().is_some_and(|it| it.starts_with("[session:"));
    match &difference.what {
        What::Rows { .. } => true,
        What::Replaced { old, new } if old.is_number() && new.is_number() => {
            path.contains("/series/") || key == "number" || key.to_lowercase().ends_with("count")
        }
        What::Replaced { old, new } => is_numbered(old) && is_numbered(new),
        _ => false,
    }
}

/// The words that differ, which are the same wherever one text is quoted.
fn edit<'a>(old: &'a str, new: &'a str) -> String {
    let words = |text: &'a str| {
        let words = text.split(|it: char| " ,={}".contains(it));
        Vec::from_iter(words.filter(|it| !it.is_empty()))
    };
    let (old, new) = (words(old), words(new));
    let alike = |(old, new): &(&&str, &&str)| old == new;
    let start = old.iter().zip(&new).take_while(alike).count();
    let (old, new) = (&old[start..], &new[start..]);
    let end = (old.iter().rev().zip(new.iter().rev()))
        .take_while(alike)
        .count();
    format!(
        "{:?} -> {:?}",
        &old[..old.len() - end],
        &new[..new.len() - end]
    )
}
