//! The names of tools, servers, resources and prompts in a policy.

use std::collections::HashSet;

use serde::Deserialize;

use crate::spellings::composed;
use chio_syntax::list::MAX_GLOBS;
use chio_syntax::typos::{RUN_TOGETHER, check_plain_typing};
use chio_types::tool_globs::{ToolGlobs, is_glob};

/// An exact name, or `*` for every one.
#[derive(PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_plain_typing(&text)?;
        if text != "*" && text.contains(['*', '?', '|', '(']) {
            return Err(format!(
                "`{text}` would match nothing: give whole names, or `*` alone; only tools in the native format can be globs"
            ));
        }
        ToolGlob::try_from(text).map(|it| Self(it.0))
    }
}

/// A tool's name in the native format, which may hold `*` and `?`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ToolGlob(pub String);

impl TryFrom<String> for ToolGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_plain_typing(&text)?;
        // `git.*` is a fair glob for tools named like `git.add`, but no tool is named `git_.add`.
        let is_a_regex = text.contains(['|', '('])
            || text.starts_with(".*")
            || ["_.*", "-.*"].iter().any(|it| text.contains(it));
        if is_a_regex || is_glob(&text) && text.contains(['[', '{', '^', '$', '\\']) {
            return Err(format!(
                "`{text}` would match nothing, as it is no regex: `*` stands for any text, and `?` for one character"
            ));
        }
        if text.contains([',', ';', '"', '\'', '#']) {
            return Err(RUN_TOGETHER.to_owned());
        }
        Ok(Self(text))
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<ToolGlob>")]
pub(crate) struct Names {
    in_order: Vec<String>,
    exact: HashSet<String>,
    globs: ToolGlobs<()>,
}

impl FromIterator<String> for Names {
    fn from_iter<I: IntoIterator<Item = String>>(names: I) -> Self {
        let mut all = Self::default();
        for name in names {
            match is_glob(&name) {
                true => all.globs.push(&composed(&name), ()),
                false => drop(all.exact.insert(composed(&name).into())),
            }
            all.in_order.push(name);
        }
        all
    }
}

impl From<Vec<Name>> for Names {
    fn from(names: Vec<Name>) -> Self {
        names.into_iter().map(|it| it.0).collect()
    }
}

impl TryFrom<Vec<ToolGlob>> for Names {
    type Error = String;

    fn try_from(names: Vec<ToolGlob>) -> Result<Self, String> {
        check_glob_count(names.iter())?;
        Ok(names.into_iter().map(|it| it.0).collect())
    }
}

/// Each glob of a list is tried at each call.
pub(crate) fn check_glob_count<'a>(
    names: impl Iterator<Item = &'a ToolGlob>,
) -> Result<(), String> {
    match names.filter(|it| it.0 != "*" && is_glob(&it.0)).count() > MAX_GLOBS {
        true => Err(format!("the list may hold at most {MAX_GLOBS} globs")),
        false => Ok(()),
    }
}

impl Names {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.in_order.iter().map(String::as_str)
    }

    pub(crate) fn covers(&self, tool: &str) -> bool {
        let tool = composed(tool);
        self.exact.contains(&*tool) || self.globs.find(&tool).is_some()
    }

    /// Whether it surely covers every tool that `name` stands for.
    pub(crate) fn includes(&self, name: &str) -> bool {
        match is_glob(name) {
            true => self.iter().any(|it| it == "*" || it == name),
            false => self.covers(name),
        }
    }
}

/// A whole name, or the start of one followed by `*`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Prefix(pub String);

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        check_plain_typing(&text)?;
        if text.strip_suffix('*').unwrap_or(&text).contains('*') {
            return Err("`*` may stand only once, at the end".to_owned());
        }
        Ok(Self(text))
    }
}
