//! Has several clients take their steps at once, and judges what they were told.

use std::cell::Cell;
use std::cmp::Reverse;
use std::ops::ControlFlow;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::history::{self, Event, Seen, racing_rule};
use super::play::{Opened, Player};
use super::sequence::joined;
use super::step::{List, Step};
use crate::harness::{Endpoint, Reply};
use crate::requirements::ids::*;

struct Taken {
    event: Event,
    reply: Reply,
    /// Of a call.
    arguments: Value,
    opened: Option<Opened>,
}

impl Player {
    /// Breaks when the model can no longer tell what the edge holds.
    pub(super) async fn race(&mut self, clients: &[Vec<Step>]) -> Result<ControlFlow<()>> {
        // With a connection ready for each, their first requests leave together.
        try_join_all(clients.iter().map(|_| self.edge.send(Endpoint::Sessions))).await?;
        let clock = Cell::new(0);
        let client = async |steps: &Vec<Step>| {
            let mut taken = Vec::new();
            for step in steps {
                taken.push(self.take_in_race(*step, &clock).await?);
            }
            anyhow::Ok(taken)
        };
        let mut taken: Vec<_> = try_join_all(clients.iter().map(client))
            .await?
            .into_iter()
            .flatten()
            .collect();
        taken.sort_by_key(|it| it.event.sent);
        let events: Vec<_> = taken.iter().map(|it| it.event.clone()).collect();

        let mut is_known = true;
        for each in &taken {
            is_known &= self.check_answer(each, &events);
        }
        if let Some((index, rule)) = history::first_violation(&self.model, &events) {
            let culprit = &events[index];
            let related = events
                .iter()
                .filter(|it| it.step.session() == culprit.step.session());
            let expected = format!(
                "an answer that fits some order of (sent..answered) {}",
                joined(related, "; ")
            );
            let actual = culprit.to_string();
            let (_, actual) = actual.split_once(' ').unwrap_or_default();
            (self.cx().check(rule, &taken[index].reply)).that(
                "in a race",
                false,
                &expected,
                actual,
            );
            is_known = false;
        }
        if !is_known {
            return Ok(ControlFlow::Break(()));
        }
        self.adopt(taken).await?;
        Ok(ControlFlow::Continue(()))
    }

    async fn take_in_race(&self, step: Step, clock: &Cell<usize>) -> Result<Taken> {
        let tick = || clock.replace(clock.get() + 1);
        let (sent, mut opened, mut arguments) = (tick(), None, Value::Null);
        let reply = match step {
            Step::Open(_) => {
                opened = Some(self.open().await?);
                Reply::default()
            }
            Step::Call(name, tool) => {
                arguments = self.new_arguments();
                self.session(name)
                    .call(tool.name(), arguments.clone())
                    .await?
            }
            Step::Revoke(capability) => self.edge.revoke(self.id(capability)).send().await?,
            Step::RevokeSession(name) => self.session(name).send(Endpoint::RevokeTrust).await?,
            Step::Rotate => self.edge.send(Endpoint::Rotate).await?,
            Step::Drain(name) => self.session(name).send(Endpoint::Drain).await?,
            Step::Shutdown(name) => self.session(name).send(Endpoint::Shutdown).await?,
            Step::Delete(name) => self.session(name).delete().await?,
            Step::List(List::Revocations(Some(it)), _) => {
                self.edge.revocation_of(self.id(it)).send().await?
            }
            Step::Restart | Step::List(..) => anyhow::bail!("`{step}` cannot race"),
        };
        let event = Event {
            seen: self.seen(step, &reply).unwrap_or(Seen::Nothing),
            received: tick(),
            step,
            sent,
        };
        Ok(Taken {
            event,
            reply,
            arguments,
            opened,
        })
    }

    fn seen(&self, step: Step, reply: &Reply) -> Option<Seen> {
        Some(match step {
            Step::Call(..) if reply.is_tool_success() => Seen::Allowed,
            Step::Call(..) if reply.is(200) => reply
                .tool_error()?
                .contains("revoked")
                .then_some(Seen::RefusedAsRevoked)?,
            Step::Call(..) => Seen::Status(reply.status?),
            Step::Revoke(_) => Seen::NewlyRevoked(reply.at("/newlyRevoked").as_bool()?.into()),
            Step::RevokeSession(_) => Seen::NewlyRevoked(reply.at("/newlyRevokedCount").as_u64()?),
            Step::Rotate => Seen::Rotations(
                reply
                    .at("/generation")
                    .as_u64()?
                    .saturating_sub(self.first_generation),
            ),
            Step::Drain(_) | Step::Shutdown(_) => {
                Seen::State(reply.at("/lifecycle/state").as_str()?.to_owned())
            }
            Step::List(..) => Seen::IsRevoked(reply.at("/revoked").as_bool()?),
            Step::Open(_) | Step::Delete(_) | Step::Restart => return None,
        })
    }

    /// What must hold of an answer in any order. False if it leaves the step's effect unknown.
    fn check_answer(&self, taken: &Taken, events: &[Event]) -> bool {
        let Taken { event, reply, .. } = taken;
        if event.step.opens() {
            return true;
        }
        let check = self.cx().check(racing_rule(&self.model, event.step), reply);
        let is_understood = event.seen != Seen::Nothing;
        match event.step {
            Step::Delete(_) => check.status(204),
            // An edge that has queued it may turn it down in words of its own.
            Step::Call(name, _)
                if !is_understood
                    && reply.is(200)
                    && events.iter().any(|it| it.step == Step::Drain(name)) =>
            {
                return false;
            }
            Step::Call(..) => check
                .that(
                    "the call, in a race",
                    is_understood,
                    "a result or a refusal",
                    &reply.summary(),
                )
                .equal(
                    "whether the child saw it",
                    self.child_saw(&taken.arguments),
                    event.seen == Seen::Allowed,
                ),
            _ => check.status(200).that(
                "in a race",
                is_understood,
                "its usual body",
                &reply.summary(),
            ),
        };
        if matches!(event.step, Step::RevokeSession(_)) && is_understood {
            let flags = reply.column("/capabilities", "revoked");
            (self.cx().check(REVOKE_7, reply)).equal(
                "whether each is revoked, in a race",
                flags,
                [true, true],
            );
        }
        is_understood || reply.is(204)
    }

    /// Brings the model to where every order that fits the answers leads.
    async fn adopt(&mut self, mut taken: Vec<Taken>) -> Result<()> {
        // Which of the calls is the newest is for the edge to say.
        let receipts = self.whole_list(Endpoint::ToolReceipts).await?;
        let age = |it: &Taken| {
            let is_its = |row: &Value| row["action"]["parameters"] == it.arguments;
            receipts.rows("/receipts").iter().position(is_its)
        };
        taken.sort_by_cached_key(|it| match it.event.seen {
            Seen::Rotations(count) => (count, Reverse(None)),
            _ => (0, Reverse(age(it))),
        });
        for Taken {
            event,
            reply,
            opened,
            ..
        } in taken
        {
            match event.step {
                Step::Call(name, tool) => {
                    let allowed = (event.seen == Seen::Allowed).then_some((name, tool));
                    self.model.allowed_calls.extend(allowed);
                    continue;
                }
                Step::Open(name) => self.opened.extend(opened.map(|it| (name, it))),
                Step::Rotate => self.keys.push(json!(reply.at("/publicKey"))),
                _ => {}
            }
            // A drain that lost to a shutdown must not become the reason why the session is closed.
            if event.step.opens() || self.model.is_changed_by(event.step) {
                self.model.apply(event.step);
            }
        }
        Ok(())
    }
}
