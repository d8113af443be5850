//! Which differences between two builds are changes, given every sample of each.
//!
//! A difference stands where the old build never varied in that way, and the new one showed it
//! every time. A value that the old build varies is thus held only to its type.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::compare::{self, Difference, What};
use super::variant::Variant;
use crate::observed::{Observed, PlayName, ReplyId, SAME_HISTORY, Sample};

/// So many samples of each build settle a play. A coin toss gets through one time in 500.
const SAMPLES: usize = 5;

/// One reply in which a variant shows.
#[derive(Clone)]
pub(super) struct Place<'a> {
    pub play: &'a PlayName,
    pub request: &'a str,
    pub replies: [ReplyId; 2],
    /// The fewer of the two builds'.
    pub samples: usize,
    millis: u64,
}

pub(super) struct Evidence<'a> {
    pub variants: BTreeMap<Variant, Vec<Place<'a>>>,
    /// The routes and paths at which the old build varies by itself.
    pub varying: BTreeSet<(String, String)>,
}

type Differences = Rc<Vec<Difference>>;

/// Compares the replies of one build with those of another, or with its own. Most pairs recur.
struct Comparer<'a> {
    sides: [&'a Observed; 2],
    known: HashMap<[ReplyId; 2], Differences>,
}

impl<'a> Comparer<'a> {
    fn new(one: &'a Observed, other: &'a Observed) -> Self {
        Self {
            sides: [one, other],
            known: HashMap::new(),
        }
    }

    fn differences(&mut self, one: ReplyId, other: ReplyId) -> Differences {
        let [left, right] = self.sides;
        let compare = || match left.text(one) == right.text(other) {
            true => Rc::default(),
            false => Rc::new(compare::replies(&left.reply(one), &right.reply(other))),
        };
        self.known
            .entry([one, other])
            .or_insert_with(compare)
            .clone()
    }
}

impl<'a> Evidence<'a> {
    pub(super) fn of(old: &'a Observed, new: &'a Observed) -> Self {
        let (mut within_old, mut across) = (Comparer::new(old, old), Comparer::new(old, new));
        let (old_unsteady, new_unsteady) = (unsteady(old), unsteady(new));
        let mut evidence = Self {
            variants: BTreeMap::new(),
            varying: BTreeSet::new(),
        };
        let new_plays = by_play(new);
        for (play, olds) in by_play(old) {
            let Some(news) = new_plays.get(play) else {
                continue;
            };
            for (request, position, [before, after]) in common_replies(olds[0], news[0]) {
                let differences = across.differences(before, after);
                if differences.is_empty() {
                    continue;
                }
                let reply = old.reply(before);
                let route = reply["route"].as_str().unwrap_or_default();
                let again = |sample: &&Sample| sample.requests.get(request)?.get(position).copied();
                let mut variations = old_unsteady.get(route).cloned().unwrap_or_default();
                for other in olds.iter().filter_map(again) {
                    variations.extend(within_old.differences(before, other).iter().cloned());
                }
                let repeats = news.iter().filter_map(again);
                let repeats = Vec::from_iter(repeats.map(|it| across.differences(before, it)));

                for difference in differences.iter() {
                    let is_leak = difference.shows_a_secret();
                    if !is_leak && variations.iter().any(|it| it.explains(difference)) {
                        let place = (route.to_owned(), difference.path.clone());
                        evidence.varying.insert(place);
                        continue;
                    }
                    let is_there =
                        |all: &Differences| all.iter().any(|it| it.path == difference.path);
                    if !is_leak && !repeats.iter().all(is_there) {
                        continue;
                    }
                    let mut unsteady = new_unsteady.get(route).into_iter().flatten();
                    let now_varies = matches!(difference.what, What::Replaced { .. })
                        && (repeats.iter().any(|all| !all.contains(difference))
                            || unsteady.any(|it| it.path == difference.path));
                    let Some(variant) = Variant::new(&reply, difference, now_varies) else {
                        continue;
                    };
                    evidence.variants.entry(variant).or_default().push(Place {
                        play,
                        request,
                        replies: [before, after],
                        samples: olds.len().min(news.len()),
                        millis: olds[0].millis,
                    });
                }
            }
        }
        evidence
    }

    /// The plays to repeat: for each variant that is not settled, up to `most` of its quickest.
    pub(super) fn unsettled_plays(&self, most: usize) -> BTreeSet<PlayName> {
        let mut chosen = BTreeSet::new();
        for places in self.variants.values() {
            if places.iter().all(|place| place.samples < SAMPLES) {
                let mut places = Vec::from_iter(places);
                places
                    .sort_by_key(|it| (SAMPLES - it.samples, !chosen.contains(it.play), it.millis));
                places.dedup_by_key(|it| it.play);
                chosen.extend(places.iter().take(most).map(|it| it.play.clone()));
            }
        }
        chosen
    }
}

fn by_play(observed: &Observed) -> BTreeMap<&PlayName, Vec<&Sample>> {
    let mut plays: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for sample in &observed.samples {
        plays.entry(&sample.play).or_default().push(sample);
    }
    plays
}

/// A request that only one build got follows from an earlier reply, or from timing.
fn common_replies<'a>(
    old: &'a Sample,
    new: &'a Sample,
) -> impl Iterator<Item = (&'a str, usize, [ReplyId; 2])> {
    old.requests.iter().flat_map(|(request, before)| {
        let pairs = before
            .iter()
            .zip(new.requests.get(request).into_iter().flatten());
        let numbered = pairs.enumerate();
        numbered.map(|(position, (old, new))| (request.as_str(), position, [*old, *new]))
    })
}

/// For each route, what differed among the survey's reads that had the same history.
fn unsteady(observed: &Observed) -> BTreeMap<String, Vec<Difference>> {
    let mut comparer = Comparer::new(observed, observed);
    let mut unsteady: BTreeMap<String, Vec<Difference>> = BTreeMap::new();
    let requests = observed.samples.iter().flat_map(|it| &it.requests);
    for (_, replies) in requests.filter(|(request, _)| request.starts_with(SAME_HISTORY)) {
        for pair in replies.windows(2) {
            let route = observed.reply(pair[0])["route"].take();
            let known = unsteady.entry(route.as_str().unwrap_or_default().to_owned());
            let known = known.or_default();
            // Were a stumble there to excuse a key or a status, it would excuse it in every play.
            let differences = comparer.differences(pair[0], pair[1]);
            for difference in differences.iter().filter(|it| !it.changes_the_shape()) {
                if !known.iter().any(|it| it.explains(difference)) {
                    known.push(difference.clone());
                }
            }
        }
    }
    unsteady
}
