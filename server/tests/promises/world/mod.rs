//! The model: what operators were told, and the history of every call.

mod calls;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::client::{Connection, Conversation, Ending};
use crate::mock::{self, Act, Entry};
use crate::plan::{Client, Pinning, Waiting, Who};
use crate::policies::{Ruling, Rulings, owner_and_amount};
use crate::rig::{PATIENCE, Rig, eventually};

/// What a budget and a revocation belong to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    Session(Who, String),
    /// A sessionless caller, after so many unblocks.
    Caller(Who, u32),
}

pub(crate) struct Call {
    pub tag: String,
    pub who: Who,
    pub edge: usize,
    pub holder: Holder,
    pub tool: &'static str,
    pub arguments: Value,
    pub rulings: Rulings,
    /// How often its edge had started when it was sent.
    pub edge_starts: usize,
    /// Which of the server's keys was the newest when it was sent.
    pub key_generation: u32,
    pub conversation: Arc<Conversation>,
    connection: Connection,
    client: Option<AbortOnDropHandle<()>>,
    /// Why no server may see it, if none may.
    pub barred: Option<&'static str>,
    pub is_approved: bool,
    pub was_held: bool,
    /// How often its client has sent it. Each try has a receipt.
    pub tries: usize,
    /// It waits for an answer that never comes, at an edge that cannot know that.
    pub is_abandoned: bool,
    /// A restore has taken its record back to the middle of it.
    pub is_forgotten: bool,
    /// A failure may have left it charged, though it did not run.
    pub may_be_charged: bool,
}

/// A call's place in the history.
#[derive(Clone, Copy)]
pub(crate) struct CallId(pub usize);

/// Why calls cannot be served, or receipts delivered, and at which edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outage {
    Disk(usize),
    Server(usize),
    Drained(usize),
    Receipt(usize),
    Plane,
}

pub(crate) struct World {
    pub calls: Vec<Call>,
    /// The session that each client uses at each edge.
    pub sessions: HashMap<(Who, usize), String>,
    pub unblocks: [u32; 2],
    pub blocked: HashSet<Who>,
    pub cut_off: HashSet<Holder>,
    pub outage: Option<Outage>,
    /// Every receipt that an export has shown, by id.
    pub receipts: BTreeMap<String, Value>,
    /// What an archiver has, that goes on from where each export says, and that place.
    pub archive: HashSet<String>,
    pub archived_until: u64,
    /// Whether the record has lost receipts to a restore.
    pub has_lost_receipts: bool,
    /// The folders of the latest backup: of each edge, and last of the plane.
    pub backups: Vec<PathBuf>,
    /// How often the server has changed its tools.
    pub tool_changes: usize,
    /// Those whose latest change no operator has accepted.
    pub unaccepted: HashSet<&'static str>,
    pub kills: usize,
    pub waived: Vec<crate::promises::Promise>,
    pub rig: Rig,
}

impl Call {
    pub(crate) fn ending(&self) -> Option<Ending> {
        self.conversation.ending.lock().clone()
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.ending().is_some_and(|it| it.result().is_some())
    }

    pub(crate) fn hang_up(&mut self) {
        self.client = None;
        self.conversation.ending.lock().get_or_insert(Ending::Cut);
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ending = match self.ending() {
            Some(Ending::Answered(response)) => {
                format!("{} {}", response["result"]["content"], response["error"])
            }
            ending => format!("{ending:?}"),
        };
        write!(
            f,
            "{} ({} at edge {}, {ending:.300})",
            self.tag, self.tool, self.edge
        )
    }
}

impl std::ops::Index<CallId> for World {
    type Output = Call;

    fn index(&self, id: CallId) -> &Call {
        &self.calls[id.0]
    }
}

impl std::ops::IndexMut<CallId> for World {
    fn index_mut(&mut self, id: CallId) -> &mut Call {
        &mut self.calls[id.0]
    }
}

pub(crate) fn mark_of(who: Who) -> String {
    format!("mark-of-{}", who.name())
}

impl World {
    pub(crate) fn new(rig: Rig, waived: Vec<crate::promises::Promise>) -> Self {
        Self {
            calls: Vec::new(),
            sessions: HashMap::new(),
            unblocks: [0; 2],
            blocked: HashSet::new(),
            cut_off: HashSet::new(),
            outage: None,
            receipts: BTreeMap::new(),
            archive: HashSet::new(),
            archived_until: 0,
            has_lost_receipts: false,
            backups: Vec::new(),
            tool_changes: 0,
            unaccepted: HashSet::new(),
            kills: 0,
            waived,
            rig,
        }
    }

    pub(crate) fn edges(&self) -> std::ops::Range<usize> {
        0..self.rig.edges.len()
    }

    /// What every mock has noted.
    pub(crate) fn account(&self) -> Vec<Entry> {
        self.rig
            .edges
            .iter()
            .flat_map(|edge| mock::account(&edge.mock()))
            .collect()
    }

    pub(crate) fn bystanders_account(&self) -> Vec<Entry> {
        let folders = self.rig.edges.iter().map(|it| it.folder.join("bystander"));
        folders.flat_map(|it| mock::account(&it)).collect()
    }

    pub(crate) fn seen(&self) -> HashSet<String> {
        let tags = self.account().into_iter().filter_map(|entry| match entry {
            Entry::Saw { tag, .. } => Some(tag),
            _ => None,
        });
        tags.collect()
    }

    /// From now on no server may see those of these calls that none has seen.
    pub(crate) fn bar(&mut self, which: impl Fn(&Call) -> bool, why: &'static str) {
        let seen = self.seen();
        for call in &mut self.calls {
            if which(call) && !seen.contains(&call.tag) {
                call.barred.get_or_insert(why);
            }
        }
    }

    pub(crate) fn cut(&mut self, which: impl Fn(&Holder) -> bool) {
        let sessions = self
            .sessions
            .iter()
            .map(|((who, _), id)| Holder::Session(*who, id.clone()));
        let holders = self
            .calls
            .iter()
            .map(|call| call.holder.clone())
            .chain(sessions);
        self.cut_off.extend(holders.filter(&which));
        self.bar(|call| which(&call.holder), "its caller was cut off");
    }

    pub(crate) fn is_withheld(&self, tool: &str) -> bool {
        self.rig.setup.pinning == Pinning::Pinned && self.unaccepted.contains(tool)
    }

    pub(crate) fn is_cut_off(&self, who: Who) -> bool {
        self.blocked.contains(&who)
            || self
                .cut_off
                .contains(&Holder::Caller(who, self.unblocks[who as usize]))
    }
}
