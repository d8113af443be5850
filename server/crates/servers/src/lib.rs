//! The servers behind an edge: the file that lists them, and who may use each under which policy.

mod callers;
mod file;
mod handed;
mod launch;
mod locator;
mod server;

pub use callers::{CallerSecrets, CallerSecretsError, Callers, Names, Roster};
pub use file::{
    AccessRule, Caller, Environment, ServerEntry, ServersError, ServersFile, route_name,
};
pub use handed::Handed;
pub use launch::{Launch, Transport, command_settings};
pub use locator::Locators;
pub use server::{Access, NoAccess, Server, Servers};
