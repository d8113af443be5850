//! What every section uses.

pub use anyhow::{Context as _, Result, ensure};
pub use reqwest::Method;
pub use serde_json::{Value, json};

pub use super::clock::*;
pub use super::modes::*;
pub use super::situations::*;
pub use super::steps::*;
pub use crate::harness::Endpoint::{self, *};
pub use crate::harness::SessionState::{self, *};
pub use crate::harness::Timing::{self, *};
pub use crate::harness::{
    AdminState, Context, Edge, Launch, Policy, Reply, Request, SERVER_ID, Session, Shape, Store,
    now_millis, wait_until,
};
pub use crate::mode::{Bearer, Child, State};
pub use crate::requirements::ids::*;
