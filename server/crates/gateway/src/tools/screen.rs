//! Judging a page of tools, and a call, by the definitions that are accepted.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::Instant;

use super::listed::{Listed, stored_name};
use crate::error::CallError;
use crate::known_tools::Known;
use crate::member::Member;
use chio_policy::Denial;
use chio_trust::TrustError;
use chio_types::api::tools::{DefinitionHash, MAX_DEFINITIONS, MAX_DEFINITIONS_BYTES};
use chio_types::guard::GuardName;
use chio_types::jsonrpc::{Json, Object, json};
use chio_types::offload::offload;
use chio_types::own_secrets::OwnSecrets;
use chio_upstream::{Connection, ListedTools, UpstreamError};

const GUARD: GuardName = GuardName::Policy("tool-pin");
/// How often a call reads the list, if the server announces a change during each read.
const MAX_READS: usize = 3;

/// Which list of the server's a call may be judged by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Freshness {
    /// The latest, unless something hints at a change.
    Latest,
    ReadNow,
}

fn denial(rule: &str) -> CallError {
    let reason = format!("guard \"{GUARD}\" denied the request: {rule}");
    CallError::Guard(Denial::new(GUARD, reason))
}

/// Not `CallError::Trust`, which would cost the other servers their place in a combined list.
fn unreadable(error: TrustError) -> CallError {
    denial(&format!(
        "the definitions of this server's tools cannot be checked: {error}"
    ))
}

fn size_of(tools: &[Listed]) -> usize {
    tools.iter().map(|it| it.json.get().len()).sum()
}

impl Member {
    /// Remembers a page of `tools/list`. On a pinned server, it drops what is not accepted.
    pub(crate) async fn screen_tools(
        &self,
        connection: &Arc<Connection>,
        page: Json,
        is_first_page: bool,
    ) -> Result<Json, CallError> {
        let own = self.own_secrets();
        let (page, tools, is_last_page) = offload(page.get().len(), move || {
            let fields = Object::from_json(&page).unwrap_or_default();
            let tools = fields.parsed("tools").map(|items| identify(items, &own));
            (page, tools, fields.text("nextCursor").is_none())
        })
        .await;
        let no_array = || UpstreamError::unreadable("its list has no array `tools`");
        let mut tools = tools.ok_or_else(no_array)?;
        let rest = (!is_first_page || !is_last_page).then_some(connection);
        let (known, memory) = (
            self.remember(&tools, rest).await,
            self.gateway.tools.of(&self.server),
        );
        if !memory.has_failed.swap(known.is_err(), Relaxed)
            && let Err(error) = &known
        {
            let error = error.to_string();
            tracing::warn!(server = %self.server.name, ?error, "a list of tools was not compared with earlier ones");
        }
        if let Ok(known) = &known {
            // A read that is under way may be older than this page.
            let cell = connection.listed_tools();
            let latest = cell.try_lock();
            let latest = latest.as_ref().ok().and_then(|it| it.as_ref());
            if self.note_differences(&tools, latest, known) {
                connection.forget_tools();
            }
        }
        if !self.server.pins_tools() {
            return Ok(page);
        }
        let known = known?;
        tools.retain(|it| known.accepts(&it.hash));
        Ok(offload(page.get().len(), move || {
            let mut fields = Object::from_json(&page).unwrap_or_default();
            fields.set(
                "tools",
                json(&Vec::from_iter(tools.iter().map(|it| &it.json))),
            );
            fields.to_json()
        })
        .await)
    }

    /// Denies a call unless the definition that `connection` has for the tool is accepted. While
    /// that is so and nothing hints at a change, it asks neither the server nor a store.
    pub(crate) async fn check_pin(
        &self,
        connection: &Arc<Connection>,
        tool: &str,
        freshness: Freshness,
    ) -> Result<(), CallError> {
        let (began, memory) = (Instant::now(), self.gateway.tools.of(&self.server));
        let name = || stored_name(tool, &self.own_secrets());
        let mut reads = 0;
        loop {
            let cell = connection.listed_tools();
            let mut latest = cell.lock().await;
            let mut known = memory.known();
            let is_usable = |it: &ListedTools| {
                (freshness == Freshness::Latest || it.read_at >= began)
                    && !memory.suspects_since(name, it.read_at)
                    && self.judge(it, tool, &known).is_ok()
            };
            let verdict = if latest.as_ref().is_some_and(is_usable) {
                Ok(())
            } else {
                let (read_at, tools) = (Instant::now(), self.read_tools(connection).await?);
                known = self.remember(&tools, None).await?;
                self.note_differences(&tools, latest.as_ref(), &known);
                let mut hashes = HashMap::<_, Vec<_>>::new();
                for Listed { name, hash, .. } in tools {
                    hashes.entry(name).or_default().push(hash);
                }
                self.judge(latest.insert(ListedTools { read_at, hashes }), tool, &known)
            };
            reads += 1;
            if reads == MAX_READS || Arc::ptr_eq(&cell, &connection.listed_tools()) {
                return verdict;
            }
        }
    }

    fn judge(&self, listed: &ListedTools, tool: &str, known: &Known) -> Result<(), CallError> {
        let was_accepted = || known.accepts_any_of(&stored_name(tool, &self.own_secrets()));
        let is_accepted = |hashes: &[DefinitionHash]| hashes.iter().all(|it| known.accepts(it));
        let state = match listed.hashes.get(tool) {
            Some(hashes) if is_accepted(hashes) => return Ok(()),
            Some(_) if was_accepted() => "has changed",
            Some(_) => "is new",
            // A tool's absence is no change.
            None if was_accepted() => return Ok(()),
            None => {
                return Err(denial(
                    "this server's tools are pinned, and it lists no such tool",
                ));
            }
        };
        let server = &self.server.name;
        Err(denial(&format!(
            "this tool {state}, and waits for an operator to review it with `chio admin tools` and \
             to run `chio admin tools accept {server}`"
        )))
    }

    /// Returns whether `latest` lacks any of `tools`. Those of them that are not accepted become suspect.
    fn note_differences(
        &self,
        tools: &[Listed],
        latest: Option<&ListedTools>,
        known: &Known,
    ) -> bool {
        let (memory, own) = (self.gateway.tools.of(&self.server), self.own_secrets());
        let had = |tool: &Listed| Some(latest?.hashes.get(&tool.name)?.contains(&tool.hash));
        let differing = Vec::from_iter(tools.iter().filter(|it| had(it) != Some(true)));
        for tool in differing.iter().filter(|it| !known.accepts(&it.hash)) {
            memory.suspect(stored_name(&tool.name, &own));
        }
        !differing.is_empty()
    }

    /// Stores the definitions that are not known yet. If `tools` is only a page, `rest` has the
    /// whole list: a server's first list is stored whole.
    async fn remember(
        &self,
        tools: &[Listed],
        rest: Option<&Arc<Connection>>,
    ) -> Result<Arc<Known>, CallError> {
        let Self {
            gateway, server, ..
        } = self;
        let unknown =
            |known: &Known| Vec::from_iter(tools.iter().filter(|it| !known.has(&it.hash)));
        let is_enough = |known: &Known| known.has_first_list() && unknown(known).is_empty();
        let mut known = gateway.tools.of(server).known();
        if server.pins_tools() || !is_enough(&known) {
            known = gateway.sync_tools(server, None).await.map_err(unreadable)?;
        }
        if is_enough(&known) {
            return Ok(known);
        }
        let mut new = Vec::from_iter(unknown(&known).into_iter().cloned());
        if let Some(connection) = rest.filter(|_| !known.has_first_list()) {
            new.extend(self.read_tools(connection).await?);
        }
        new.sort_by(|left, right| left.hash.0.cmp(&right.hash.0));
        new.dedup_by(|left, right| left.hash == right.hash);
        if new.len() > MAX_DEFINITIONS || size_of(&new) > MAX_DEFINITIONS_BYTES {
            let cause = format!(
                "its list has more than {MAX_DEFINITIONS} tools or {MAX_DEFINITIONS_BYTES} bytes"
            );
            return Err(UpstreamError::Unreadable(cause).into());
        }
        let (own, policies) = (self.own_secrets(), server.policies());
        let definitions = offload(size_of(&new), move || {
            Vec::from_iter(
                new.into_iter()
                    .map(|it| it.into_definition(&own, &policies)),
            )
        });
        let synced = gateway.sync_tools(server, Some(definitions.await));
        synced.await.map_err(unreadable)
    }

    async fn read_tools(&self, connection: &Arc<Connection>) -> Result<Vec<Listed>, UpstreamError> {
        connection.finish_handshake();
        let (items, own) = (connection.clone().tools().await?, self.own_secrets());
        let bytes = items.iter().map(|it| it.get().len()).sum();
        Ok(offload(bytes, move || identify(items, &own)).await)
    }

    fn own_secrets(&self) -> Arc<OwnSecrets> {
        self.gateway.own_secrets.read().clone()
    }
}

fn identify(items: Vec<Json>, own: &OwnSecrets) -> Vec<Listed> {
    items
        .into_iter()
        .filter_map(|it| Listed::new(it, own))
        .collect()
}
