//! Cut off, Budget and Once: which calls reach a server, and how often.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};

use crate::mock::{self, Entry};
use crate::plan::Server;
use crate::rig::METERED_CALLS;
use crate::world::World;

impl World {
    pub(super) fn cut_off(&self) -> Result<()> {
        let seen = self.seen();
        for call in self.calls.iter().filter(|call| seen.contains(&call.tag)) {
            if let Some(why) = call.barred {
                bail!("a server saw {call}, though {why}");
            }
        }
        Ok(())
    }

    pub(super) fn budget(&self) -> Result<()> {
        let (seen, mut counts) = (self.seen(), HashMap::new());
        for call in self.calls.iter().filter(|call| call.tool == "metered") {
            let (ran, doubtful): &mut (usize, usize) = counts.entry(&call.holder).or_default();
            *ran += usize::from(seen.contains(&call.tag));
            *doubtful += usize::from(call.may_be_charged);
            ensure!(*ran <= METERED_CALLS, "{call} is past its limit");
            let is_over = call.ending().is_some_and(|it| it.says("budget exhausted"));
            ensure!(
                !is_over || *ran + *doubtful >= METERED_CALLS,
                "{call} is refused after {ran} calls"
            );
        }
        Ok(())
    }

    pub(super) fn once(&self) -> Result<()> {
        let mut seen = HashSet::new();
        for entry in self.account() {
            ensure!(entry != Entry::MetARival, "two shared children ran at once");
            if let Entry::Saw { tag, .. } = entry {
                ensure!(seen.insert(tag.clone()), "{tag} ran twice");
            }
        }
        for entry in self.bystanders_account() {
            ensure!(
                !matches!(entry, Entry::Saw { .. }),
                "another server saw {entry:?}"
            );
        }
        let notes = Vec::from_iter(self.rig.edges.iter().map(|edge| mock::notes(&edge.mock())));
        for call in self.calls.iter().filter(|call| seen.contains(&call.tag)) {
            ensure!(
                call.tool != "confirmed" || call.is_approved,
                "{call} ran with no approval"
            );
            // Children of their own share no file that the edge could know of.
            let is_a_write = ["upsert_note", "confirmed"].contains(&call.tool)
                && self.rig.setup.server == Server::SharedChild;
            ensure!(
                !is_a_write || !call.has_succeeded() || notes[call.edge].contains(&call.tag),
                "the write of {call} is lost"
            );
        }
        Ok(())
    }
}
