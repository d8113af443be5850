//! The way of a request: authorise, guard, hold, acquire, recheck, charge, dispatch, receipt.
//! A request whose child needs input from the client goes this way once for each round.

use std::ops::ControlFlow;

use super::error::Refusal;
use super::exchange::{Exchange, Reached};
use super::record::Record;
use super::rounds::{self, Answered, Asked};
use super::{authorize, hold, local, parked, translate};
use crate::jsonrpc::Outcome;
use crate::types::protocol::Era;

/// How a round ends, unless it is refused.
pub(super) enum RoundEnd {
    Complete(Outcome),
    InputRequired(Box<Asked>),
}

pub(super) async fn serve(exchange: Exchange) {
    let mut record = Record::new();
    let (mut exchange, mut round) = match parked::hand_over(exchange) {
        ControlFlow::Break(()) => return,
        ControlFlow::Continue((exchange, verdict)) => (exchange, verdict.map(|()| None)),
    };
    let outcome = loop {
        let end = match round {
            Ok(answered) => run_round(&mut exchange, &mut record, answered).await,
            Err(refusal) => Err(refusal),
        };
        let asked = match end {
            Ok(RoundEnd::InputRequired(asked)) => asked,
            Ok(RoundEnd::Complete(outcome)) => match record.end(&exchange, &outcome).await {
                Ok(()) => break outcome,
                Err(withheld) => break withheld,
            },
            Err(refusal) => break Box::pin(record.refuse(&exchange, refusal)).await,
        };
        if let Err(withheld) = record.end(&exchange, &asked.result).await {
            break withheld;
        }
        record.next_round();
        round = match Box::pin(asked.put_to_client(&mut exchange, &record)).await {
            Some(answered) => answered.map(Some),
            None => return,
        };
        record.start_clock();
    };
    exchange.finish(outcome).await;
}

/// `answered` is what the client said to the questions of the round before.
async fn run_round(
    exchange: &mut Exchange,
    record: &mut Record,
    answered: Option<Box<Answered>>,
) -> Result<RoundEnd, Refusal> {
    let method = exchange.request.check(exchange.session.era())?;
    let mut reloads = exchange.gateway.reloads.subscribe();
    let mut was_reloaded = || reloads.borrow_and_update().has_changed();
    let confirmation = authorize::request(exchange, record).await?;
    let mut call = match answered {
        Some(answered) => {
            authorize::confirmed(confirmation, record)?;
            begin(exchange, record, was_reloaded).await?;
            Box::pin(answered.deliver(exchange, record)).await?
        }
        None => {
            authorize::count_velocity(exchange, record)?;
            let is_held = confirmation.is_some();
            if let Some(denial) = confirmation {
                Box::pin(hold::until_approved(exchange, record, denial)).await?;
            }
            if let Some(outcome) = local::answer(exchange, method).await? {
                return Ok(RoundEnd::Complete(outcome));
            }
            let (link, has_waited) = exchange.acquire(method).await?;
            if was_reloaded() || is_held || has_waited {
                recheck(exchange, record).await?;
            }
            exchange.check_mirrored(&link.child).await?;
            begin(exchange, record, was_reloaded).await?;
            exchange.dispatch(link, record, None, None).await?
        }
    };
    let outcome = match exchange.await_child(&mut call, record).await? {
        Reached::Answer(outcome) => outcome,
        Reached::Question(question) => {
            return Ok(Asked::by_request(exchange, record, call, question)?.into());
        }
    };
    let child = call.link.child.clone();
    let (requires_input, outcome) = match child.era() {
        Era::Sessionless => rounds::requires_input(outcome).await?,
        Era::Handshake => (false, outcome),
    };
    if requires_input {
        let asked = Box::pin(Asked::by_result(exchange, record, call, outcome));
        return Ok(asked.await?.into());
    }
    drop(call);
    let outcome = translate::for_client(exchange, record, &child, outcome).await?;
    Ok(RoundEnd::Complete(outcome))
}

/// A reload may come while the call is written down.
async fn begin(
    exchange: &mut Exchange,
    record: &mut Record,
    was_reloaded: impl FnOnce() -> bool,
) -> Result<(), Refusal> {
    record.begin(exchange).await?;
    match was_reloaded() {
        true => recheck(exchange, record).await,
        false => Ok(()),
    }
}

async fn recheck(exchange: &mut Exchange, record: &mut Record) -> Result<(), Refusal> {
    let confirmation = Box::pin(authorize::again(exchange, record)).await?;
    authorize::confirmed(confirmation, record)
}

impl From<Asked> for RoundEnd {
    fn from(asked: Asked) -> Self {
        Self::InputRequired(Box::new(asked))
    }
}
