//! How a server is reached, as its entry says. Nothing here has `Debug`, since any value may be a secret.

mod child;
mod remote;
mod settings;
mod template;

pub(crate) use self::child::{Child, Process, SandboxTemplate};
pub(crate) use self::remote::Address;
pub use self::settings::command_settings;
pub(crate) use self::template::{Filling, Needs, Part, PathTemplate, Template};
use crate::callers::Roster;
use chio_policy::Folders;
use chio_types::configuration::Settings;
use chio_types::ids::Principal;
use chio_upstream::sandbox::Sandbox;

/// All that a server's connections depend on. While it stays equal, they can stay open.
#[derive(Clone, PartialEq, Eq)]
pub struct Launch {
    pub transport: Transport,
    pub shared: bool,
    pub concurrent: bool,
    pub(crate) needs: Needs,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Transport {
    Child(Box<Child>),
    Remote(Box<Address>),
}

impl Launch {
    /// What the sandboxes of all its callers lie within.
    pub fn sandbox(&self) -> Option<&Sandbox> {
        match &self.transport {
            Transport::Child(child) => child.sandbox.as_ref().map(|it| &it.common),
            Transport::Remote(_) => None,
        }
    }

    pub fn settings(&self) -> Settings {
        let settings = match &self.transport {
            Transport::Child(child) => child.settings(),
            Transport::Remote(address) => address.settings(),
        };
        settings
            .switch("shared", self.shared)
            .switch("concurrent", self.concurrent)
    }

    /// The names of the secrets that each caller must have.
    pub fn caller_secrets(&self) -> impl Iterator<Item = &str> {
        self.needs.secrets.iter().map(String::as_str)
    }

    /// Whether a new roster changes what this caller's connections are opened with.
    pub fn changes_for(&self, caller: &Principal, before: &Roster, now: &Roster) -> bool {
        self.needs.filling(before, caller) != self.needs.filling(now, caller)
    }

    pub(crate) fn folders_vary(&self) -> bool {
        matches!(&self.transport, Transport::Child(child) if child.folders_vary())
    }

    pub(crate) fn folders(&self, filling: &Filling<'_>) -> Folders {
        match &self.transport {
            Transport::Child(child) => child.folders(filling),
            Transport::Remote(_) => Folders::remote(),
        }
    }
}
