//! A launch as the operators' chain records it. Whatever may hold a secret is hidden.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;

use super::child::Child;
use super::remote::Address;
use super::template::{PathTemplate, Template};
use crate::handed::Handed;
use chio_policy::has_a_secrets_shape;
use chio_types::configuration::Settings;

/// Stands for an argument that may be a secret.
const LEFT_OUT: &str = "…";

/// For the command of an edge without a servers file.
pub fn command_settings(command: &[OsString]) -> Settings {
    let handed = Handed::read(Path::new("."), command, [].into_iter());
    let mut words = command.iter().map(|it| it.display().to_string());
    let program = words.next().unwrap_or_default();
    with_arguments(program, words.map(|it| (handed.may_be_in(&it), it)))
}

/// Each argument comes with whether it is hidden.
fn with_arguments(program: String, args: impl Iterator<Item = (bool, String)>) -> Settings {
    // With anything after it, a flag such as `--password` would make the whole line look like a secret.
    let announces_a_secret = |word: &str| has_a_secrets_shape(&format!("{word} something"));
    let args = args.map(|(is_hidden, word)| (is_hidden || announces_a_secret(&word), word));
    let args = Vec::from_iter(args);
    let shown = args.iter().map(|(is_hidden, word)| match is_hidden {
        true => Cow::from(LEFT_OUT),
        false if word.is_empty() || word.contains([' ', '"']) => format!("{word:?}").into(),
        false => word.into(),
    });
    Settings::default()
        .text("command", program)
        .text("args", Vec::from_iter(shown).join(" "))
        .hide("args", args.into_iter().filter(|it| it.0).map(|it| it.1))
}

fn spelled(path: &PathTemplate) -> String {
    path.start.join(path.path.spelled()).display().to_string()
}

impl Child {
    pub(super) fn settings(&self) -> Settings {
        let env = (self.env.iter()).flat_map(|(name, value)| [name.clone(), value.spelled()]);
        let args = self.args.iter().map(Template::spelled);
        let args = self.hidden_args.iter().copied().zip(args);
        let cwd = self.cwd.start.join(self.cwd.path.spelled());
        let settings = with_arguments(self.program.display().to_string(), args)
            .text("cwd", cwd.components().as_path().display())
            .hide("env", env);
        match &self.sandbox {
            None => settings,
            Some(sandbox) => settings
                .switch("sandbox", true)
                .switch("sandbox_network", sandbox.common.network)
                .list("sandbox_read", sandbox.read.iter().map(spelled))
                .list("sandbox_write", sandbox.write.iter().map(spelled)),
        }
    }
}

impl Address {
    pub(super) fn settings(&self) -> Settings {
        let headers = (self.headers.iter()).flat_map(|(name, it)| [name.to_string(), it.spelled()]);
        Settings::default()
            .text("origin", self.origin())
            .hide("url", [self.url.to_string()])
            .hide("headers", headers)
            .hide("ca_file", self.roots.clone())
    }
}
