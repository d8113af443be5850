//! The sets of modes that scenarios declare.

use crate::mode::{Bearer, Child, Modes, State};

pub(crate) const EVERY_MODE: Modes = Modes::ALL;

/// Any but a control plane.
pub(crate) const LOCAL: Modes = Modes {
    states: &[State::SessionDb, State::Files],
    ..EVERY_MODE
};

/// The default admission mode, the only one in which calls must leave budget rows.
pub(crate) const SESSION_DB: Modes = Modes {
    states: &[State::SessionDb],
    ..EVERY_MODE
};

/// For a scenario that names its stores itself.
pub(crate) const OWN_STORES: Modes = SESSION_DB;

/// For a scenario that names its stores itself, with admission off. A bearer that asks a provider
/// has nothing to do with them.
pub(crate) const FEW_STORES: Modes = Modes {
    bearers: &[Bearer::Static, Bearer::JwtKey],
    ..OWN_STORES
};

pub(crate) const FORWARDED: Modes = Modes {
    states: &[State::Forwarded],
    ..EVERY_MODE
};

pub(crate) const STATIC: Modes = Modes {
    bearers: &[Bearer::Static],
    ..EVERY_MODE
};

pub(crate) const OAUTH: Modes = Modes {
    bearers: &[Bearer::JwtKey, Bearer::JwtDiscovery, Bearer::Introspection],
    ..EVERY_MODE
};

pub(crate) const JWT: Modes = Modes {
    bearers: &[Bearer::JwtKey, Bearer::JwtDiscovery],
    ..EVERY_MODE
};

pub(crate) const INTROSPECTION: Modes = Modes {
    bearers: &[Bearer::Introspection],
    ..EVERY_MODE
};

pub(crate) const DEDICATED: Modes = Modes {
    children: &[Child::Dedicated],
    ..EVERY_MODE
};

pub(crate) const SHARED: Modes = Modes {
    children: &[Child::Shared],
    ..EVERY_MODE
};

/// For a costly scenario whose requirements another one holds in every mode.
pub(crate) const PLAIN: Modes = Modes {
    bearers: &[Bearer::Static],
    children: &[Child::Dedicated],
    states: &[State::SessionDb],
};
