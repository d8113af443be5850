//! Random sequences of operations, each played on a fresh edge beside a model of the requirements.

mod audit;
mod generate;
mod history;
mod list;
mod model;
mod play;
mod race;
mod sequence;
mod shrink;
mod step;

use anyhow::Result;

pub(crate) use generate::{races, sequence};
pub(crate) use sequence::Sequence;
pub(crate) use shrink::shrink;

use crate::harness::Context;
use crate::requirements::ids::*;
use crate::requirements::{self, Level};
use play::Player;

/// How one sequence went.
#[derive(Default)]
pub(crate) struct Played {
    /// The turns that were taken. After a disagreement, the last is the one that showed it.
    pub taken: Sequence,
    /// The requirement that the edge fell short of.
    pub disagreement: Option<String>,
}

/// Plays a sequence on a fresh edge, up to the first disagreement. An error means that the edge
/// did not start.
pub(crate) async fn play(cx: &Context, sequence: &Sequence, strict: bool) -> Result<Played> {
    cx.allow_any_check();
    let earlier = cx.missed().len();
    let blocked = |id: Id, error: anyhow::Error| {
        cx.block(id, format!("{error:#}"));
        id.name().to_owned()
    };
    let mut player = match Player::new(play::start(cx).await?).await {
        Ok(player) => player,
        Err(error) => {
            return Ok(Played {
                disagreement: Some(blocked(AUTHORITY_1, error)),
                ..Played::default()
            });
        }
    };
    let (mut taken, mut disagreement) = (Vec::new(), None);
    'sequence: for (index, turn) in sequence.turns().iter().enumerate() {
        let model = player.model();
        let turns = [
            model.calls_needed_before(&sequence.turns()[index..]),
            model.specified_part(turn),
        ];
        for turn in turns.concat() {
            let rule = player.model().rule(turn.steps()[0]);
            let ending = player.take(&turn).await;
            taken.push(turn);
            let goes_on = ending.as_ref().is_ok_and(|flow| flow.is_continue());
            let mut missed = cx.missed().into_iter().skip(earlier);
            disagreement = (missed.find(|id| strict || is_binding(id)))
                .or_else(|| ending.err().map(|error| blocked(rule, error)));
            if disagreement.is_some() || !goes_on {
                break 'sequence;
            }
        }
    }
    Ok(Played {
        taken: Sequence::of(taken),
        disagreement,
    })
}

/// The model needs no more of a body's format than the `core` profile does.
fn is_binding(id: &str) -> bool {
    let is_should = requirements::find(id).is_ok_and(|(_, it)| it.level == Level::Should);
    !is_should && id != FORMAT_1.name() && id != FORMAT_2.name()
}
