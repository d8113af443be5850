//! All that a run saw of a server, for comparing two builds. Nothing here is judged.

mod mask;
mod reply;
mod rough;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

pub(crate) use mask::{Masker, is_a_masked_number};
pub(crate) use reply::{Received, settle};
pub(crate) use rough::{are_roughly_equal, rough};

use crate::mode::Mode;
use crate::record::ScenarioReport;

/// Stands for a request, and holds the outcome of each requirement in the play.
pub(crate) const OUTCOMES: &str = "the requirements";
/// The survey's step whose repeated reads should be alike. What differs among them varies by itself.
pub(crate) const SAME_HISTORY: &str = "after the same history";
/// Stands for a request, and holds the length of each kind of id.
pub(crate) const ID_LENGTHS: &str = "the lengths of ids";
/// Stands for a request, and holds a [`rough`] number for each histogram.
pub(crate) const UNITS: &str = "what a call adds to a histogram";

/// The masked replies of one play as JSON, in the order of each request's repeats.
pub(crate) type Replies = BTreeMap<String, Vec<String>>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Observed {
    /// Each distinct reply, once.
    replies: Vec<Box<RawValue>>,
    /// A play that was repeated stands here once for each time.
    pub samples: Vec<Sample>,
    #[serde(skip)]
    positions: HashMap<String, ReplyId>,
}

/// A position among the replies of one [`Observed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ReplyId(usize);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PlayName {
    pub scenario: String,
    pub mode: Mode,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub play: PlayName,
    pub millis: u64,
    pub requests: BTreeMap<String, Vec<ReplyId>>,
}

impl Observed {
    /// Takes the play's replies out of it.
    pub(crate) fn add(&mut self, play: &mut ScenarioReport) {
        let mut replies = std::mem::take(&mut play.replies);
        let outcomes = json!({"route": OUTCOMES, "outcome": outcomes(play)});
        replies.insert(OUTCOMES.to_owned(), vec![outcomes.to_string()]);
        let name = PlayName {
            scenario: play.name.clone(),
            mode: play.mode,
        };
        self.add_sample(name, play.millis, replies);
    }

    pub(crate) fn add_sample(&mut self, play: PlayName, millis: u64, replies: Replies) {
        let mut requests = BTreeMap::new();
        for (request, replies) in replies {
            let ids = replies.into_iter().filter_map(|it| self.intern(it));
            requests.insert(request, ids.collect());
        }
        self.samples.push(Sample {
            play,
            millis,
            requests,
        });
    }

    pub(crate) fn append(&mut self, other: Self) {
        for sample in other.samples {
            let text = |id: &ReplyId| Some(other.replies.get(id.0)?.get().to_owned());
            let replies = (sample.requests.into_iter())
                .map(|(request, ids)| (request, ids.iter().filter_map(text).collect()));
            self.add_sample(sample.play, sample.millis, replies.collect());
        }
    }

    /// Empty for an id that a damaged report does not have.
    pub(crate) fn text(&self, id: ReplyId) -> &str {
        self.replies.get(id.0).map_or("", |it| it.get())
    }

    pub(crate) fn reply(&self, id: ReplyId) -> Value {
        serde_json::from_str(self.text(id)).unwrap_or_default()
    }

    /// Whether the survey's read of a path of `--also` succeeded.
    pub(crate) fn serves(&self, path: &str) -> bool {
        let masks = Masker::new(crate::harness::now_millis()).finish();
        let request = masks.text(&format!("{SAME_HISTORY}: GET {path}"));
        let replies = self
            .samples
            .iter()
            .filter_map(|it| it.requests.get(&request));
        (replies.flatten()).any(|id| matches!(self.reply(*id)["status"].as_u64(), Some(200..300)))
    }

    fn intern(&mut self, reply: String) -> Option<ReplyId> {
        if let Some(id) = self.positions.get(&reply) {
            return Some(*id);
        }
        let id = ReplyId(self.replies.len());
        self.replies
            .push(RawValue::from_string(reply.clone()).ok()?);
        self.positions.insert(reply, id);
        Some(id)
    }
}

fn outcomes(play: &ScenarioReport) -> Map<String, Value> {
    let outcome = |id: &str| {
        if play.failures_of(id).next().is_some() {
            "failed"
        } else if play.blockages_of(id).next().is_some() {
            "blocked"
        } else {
            "passed"
        }
    };
    let ids = play.checks.keys();
    ids.map(|id| (id.clone(), outcome(id).into())).collect()
}
