//! What changed in behaviour between two builds. Each change is told once, wherever it shows.

mod approvals;
mod compare;
mod evidence;
#[cfg(test)]
mod tests;
mod variant;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub(crate) use approvals::Approvals;
use evidence::{Evidence, Place};
pub(crate) use variant::Variant;

use crate::observed::{Observed, PlayName};
use crate::text::shorten;

const LONGEST_VALUE: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// A reply now holds a secret.
    Leak,
    Breaking,
    /// No client that worked before can tell.
    Additive,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    /// The worst first.
    pub list: Vec<Change>,
    /// What was not compared exactly, and approvals that match nothing.
    pub notes: Vec<String>,
    /// The paths of the variants that change a reply's shape, ignored ones included.
    #[serde(skip)]
    reshaped: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    /// Covers every variant, so an approval does not stretch to a wider change.
    pub id: String,
    pub kind: Kind,
    pub variants: Vec<Variant>,
    /// Those that the new build no longer meets, in the plays that show this.
    pub requirements: BTreeSet<String>,
    /// In how many plays it shows.
    pub plays: usize,
    pub example: Example,
    /// The reviewer's reason.
    pub approval: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Example {
    pub play: PlayName,
    pub request: String,
    pub old: Value,
    pub new: Value,
}

type Group<'a> = Vec<(Variant, Vec<Place<'a>>)>;

/// The plays that must be repeated before a difference is taken for a change.
pub(crate) fn unsettled_plays(old: &Observed, new: &Observed, most: usize) -> BTreeSet<PlayName> {
    Evidence::of(old, new).unsettled_plays(most)
}

pub(crate) fn between(old: &Observed, new: &Observed, approvals: &Approvals) -> Changes {
    let Evidence { variants, varying } = Evidence::of(old, new);
    let mut notes = Vec::new();
    let reshaped = variants
        .keys()
        .filter(|it| it.reshapes && it.kind == Kind::Breaking);
    let reshaped = reshaped.map(|it| it.path.clone()).collect();
    let mut variants = Vec::from_iter(variants);
    for ignored in &approvals.ignored {
        let before = variants.len();
        variants.retain(|(it, _)| it.kind == Kind::Leak || !ignored.covers(it));
        let (path, route) = (
            &ignored.path,
            ignored.route.as_deref().unwrap_or("any route"),
        );
        notes.push(match variants.len() < before {
            true => format!(
                "{path} of {route} differs, and is ignored: {}",
                ignored.reason
            ),
            false => format!("{path} of {route} is ignored, but does not differ"),
        });
    }
    notes.extend(varying.iter().map(|(route, path)| {
        format!("{path} of {route} varies in the old build, and is held only to its type there")
    }));

    let (outcomes, others): (Group, Group) =
        (variants.into_iter()).partition(|(it, _)| it.requirement().is_some());
    let mut groups = Vec::from_iter(
        with_their_effects(grouped(others))
            .into_iter()
            .map(|it| (it, BTreeSet::new())),
    );
    let mut unexplained = Vec::new();
    for (outcome, places) in outcomes {
        match cause_of(&outcome, &places, &groups) {
            Some(cause) => groups[cause]
                .1
                .extend(outcome.requirement().map(str::to_owned)),
            None => unexplained.push((outcome, places)),
        }
    }
    groups.extend(
        grouped(unexplained)
            .into_iter()
            .map(|it| (it, BTreeSet::new())),
    );

    let change = |(group, requirements)| Change::new(group, requirements, [old, new], approvals);
    let mut list = Vec::from_iter(groups.into_iter().map(change));
    list.sort_by_key(|change| change.kind);
    for approval in &approvals.accepted {
        let id = approval.change.trim();
        if !list.iter().any(|it| it.id.eq_ignore_ascii_case(id)) {
            notes.push(format!("the approval of {id} matches no change"));
        }
    }
    Changes {
        list,
        notes,
        reshaped,
    }
}

/// Joins the variants that share a cause, directly or through others.
fn grouped(variants: Group) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut owners: BTreeMap<(Kind, String), usize> = BTreeMap::new();
    for member in variants {
        let causes = |(variant, _): &(Variant, _)| {
            Vec::from_iter(variant.causes.iter().map(|it| (variant.kind, it.clone())))
        };
        let mut joined = BTreeSet::new();
        joined.extend(causes(&member).iter().filter_map(|it| owners.get(it)));
        let owner = joined.pop_first().unwrap_or_else(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        let mut members = vec![member];
        members.extend(
            joined
                .into_iter()
                .flat_map(|it: usize| std::mem::take(&mut groups[it])),
        );
        owners.extend(members.iter().flat_map(causes).map(|cause| (cause, owner)));
        groups[owner].extend(members);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// A count that differs only in plays where a request takes another course is part of that change.
fn with_their_effects(groups: Vec<Group>) -> Vec<Group> {
    let is_breaking = |group: &Group| group[0].0.kind == Kind::Breaking;
    let (tallies, mut groups): (Vec<_>, Vec<_>) = (groups.into_iter())
        .partition(|group| is_breaking(group) && group.iter().all(|(it, _)| it.is_a_tally));
    let mut unexplained = Vec::new();
    for tally in tallies {
        let explains = |group: &&mut Group| {
            is_breaking(group)
                && group.iter().any(|(it, _)| it.is_another_course())
                && plays_of(group).is_superset(&plays_of(&tally))
        };
        match groups
            .iter_mut()
            .filter(explains)
            .min_by_key(|it| plays_of(it).len())
        {
            Some(cause) => cause.extend(tally),
            None => unexplained.push(tally),
        }
    }
    groups.extend(unexplained);
    groups
}

/// A worse outcome is part of the break that shows in all the same plays.
fn cause_of(
    outcome: &Variant,
    places: &[Place],
    groups: &[(Group, BTreeSet<String>)],
) -> Option<usize> {
    let explains = |(group, _): &&(Group, _)| {
        let plays = plays_of(group);
        group[0].0.kind != Kind::Additive && places.iter().all(|it| plays.contains(it.play))
    };
    let causes = (0..).zip(groups).filter(|(_, it)| explains(it));
    let narrowest = causes.min_by_key(|(_, (group, _))| plays_of(group).len());
    (narrowest.map(|(position, _)| position)).filter(|_| outcome.kind == Kind::Breaking)
}

fn plays_of<'a>(group: &Group<'a>) -> BTreeSet<&'a PlayName> {
    let places = group.iter().flat_map(|(_, places)| places);
    places.map(|place| place.play).collect()
}

impl Change {
    fn new(
        mut group: Group,
        requirements: BTreeSet<String>,
        [old, new]: [&Observed; 2],
        approvals: &Approvals,
    ) -> Self {
        group.sort_by(|(one, _), (other, _)| {
            (one.is_a_tally, one.path.len(), one).cmp(&(other.is_a_tally, other.path.len(), other))
        });
        let (plays, kind) = (plays_of(&group).len(), group[0].0.kind);
        let places = group[0].1.iter();
        let plainest = places.min_by_key(|it| (it.play.mode, old.text(it.replies[0]).len()));
        let place = plainest.unwrap_or(&group[0].1[0]).clone();
        let mut variants = Vec::from_iter(group.into_iter().map(|(variant, _)| variant));
        let id = hex::encode(&Sha256::digest(serde_json::json!(variants).to_string())[..6]);
        for variant in &mut variants {
            variant.old = shorten(&variant.old, LONGEST_VALUE);
            variant.new = shorten(&variant.new, LONGEST_VALUE);
        }
        Self {
            approval: (approvals.reason_for(&id).map(str::to_owned))
                .filter(|_| kind == Kind::Breaking),
            example: Example {
                play: place.play.clone(),
                request: place.request.to_owned(),
                old: old.reply(place.replies[0]),
                new: new.reply(place.replies[1]),
            },
            id,
            kind,
            variants,
            requirements,
            plays,
        }
    }

    pub(crate) fn stops_a_release(&self) -> bool {
        self.kind != Kind::Additive && self.approval.is_none()
    }

    /// Its first variant, such as `status: 400 -> 422`.
    pub(crate) fn title(&self) -> String {
        self.variants
            .first()
            .map(Variant::to_string)
            .unwrap_or_default()
    }
}

impl std::fmt::Display for Variant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} -> {}", self.path, self.old, self.new)
    }
}

impl Changes {
    /// The keys of bodies that are gone, renamed or of another type. None of them is a loss of state.
    pub(crate) fn changed_keys(&self) -> Vec<&str> {
        Vec::from_iter(
            self.reshaped
                .iter()
                .filter_map(|it| it.strip_prefix("body/")),
        )
    }

    pub(crate) fn stop_a_release(&self) -> bool {
        self.list.iter().any(Change::stops_a_release)
    }
}
