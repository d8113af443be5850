//! A launch as the operators' chain records it. Whatever may hold a secret is hidden.

use super::child::Child;
use super::remote::Address;
use super::template::{PathTemplate, Template};
use chio_types::configuration::Settings;

fn spelled(path: &PathTemplate) -> String {
    path.start.join(path.path.spelled()).display().to_string()
}

impl Child {
    pub(super) fn settings(&self) -> Settings {
        let env = (self.env.iter()).flat_map(|(name, value)| [name.clone(), value.spelled()]);
        let settings = Settings::default()
            .text("command", self.program.display())
            .hide("args", self.args.iter().map(Template::spelled))
            .hide("cwd", [spelled(&self.cwd)])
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
