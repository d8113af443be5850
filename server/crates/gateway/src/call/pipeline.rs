//! The way of a request, in six steps. An error at any of them goes straight to the last.

use std::sync::Arc;

use super::state::Call;
use crate::error::CallError;
use crate::inbound::Inbound;
use crate::member::Member;
use chio_policy::Policy;
use chio_types::jsonrpc::Outcome;

async fn run(call: &mut Call) -> Result<Outcome, CallError> {
    // 1. Authorise and guard.
    let confirmation = call.authorize().await?;
    // 2. Hold it for an operator.
    if let Some(denial) = confirmation {
        Box::pin(call.check_pin_before_hold()).await?;
        Box::pin(call.hold(denial)).await?;
    }
    if let Some(outcome) = call.answer_locally().await? {
        return Ok(outcome);
    }
    // 3. Acquire a connection and a turn, check a pinned tool, and recheck after any wait.
    let link = call.acquire().await?;
    // 4. Charge the grant, and write the call down.
    call.charge().await?;
    // 5. Dispatch it, with a round for each time that the server needs the client's input.
    call.dispatch(link).await
}

pub(crate) async fn serve(member: Member, policy: Arc<Policy>, inbound: Inbound) {
    if inbound.request.is_a_retry(member.session.era()) {
        // It goes on with a call that waits for it, and shares that call's receipt.
        if let Some((inbound, cause)) = member
            .gateway
            .retries
            .hand_over(member.session.id(), inbound)
        {
            Box::pin(Call::new(member, policy, inbound).refuse_retry(cause)).await;
        }
        return;
    }
    let mut call = Call::new(member, policy, inbound);
    let result = run(&mut call).await;
    // 6. Sign its receipt, and then reply.
    let outcome = call.record(result).await;
    call.reply(outcome).await;
}

/// Runs a request that the edge has made in a client's name, and that has no receipt.
pub(crate) async fn run_own(
    member: Member,
    policy: Arc<Policy>,
    inbound: Inbound,
) -> Result<Outcome, CallError> {
    run(&mut Call::new(member, policy, inbound)).await
}
