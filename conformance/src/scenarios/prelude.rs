//! What every section uses.

pub(crate) use anyhow::{Context as _, Result, ensure};
pub(crate) use reqwest::Method;
pub(crate) use serde_json::{Value, json};

pub(crate) use super::clock::*;
pub(crate) use super::modes::*;
pub(crate) use super::situations::*;
pub(crate) use super::steps::*;
pub(crate) use crate::harness::Endpoint::{self, *};
pub(crate) use crate::harness::SessionState::{self, *};
pub(crate) use crate::harness::Timing::{self, *};
pub(crate) use crate::harness::{
    AdminState, Context, Edge, Launch, Policy, Reply, Request, SERVER_ID, Session, Shape, Store,
    now_millis, wait_until,
};
pub(crate) use crate::mode::{Bearer, Child, State};
pub(crate) use crate::requirements::ids::*;
