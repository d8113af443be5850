//! ENFORCE: a session gets what its policy grants, and no more.

use super::prelude::*;
use super::revoked_calls::check_call_is_allowed;
use crate::mock_child::numbered_tool;

scenarios! {
    "enforce",
    /// Grant every second one of 120 tools. `tools/list` must hold no other, and calls of others must fail, unseen by the child.
    /// Repeat in a session with a stream after a rotation, beside a call in flight, with no id, and in a batch.
    a_tool_with_no_grant_is_hidden_and_refused in EVERY_MODE: [ENFORCE_3],
    /// Under a policy with no grant, `tools/list` must be empty, and a call must fail, unseen by the child.
    /// So must they on the files of a run that granted everything.
    a_policy_that_grants_nothing_allows_nothing in EVERY_MODE (Once): [ENFORCE_3],
    /// Give `echo` a capability of two seconds, in a session that keeps calling, an unused one, and one with a stream.
    /// Past that time, its call must fail in each, unseen by the child, and another tool must work.
    /// A capability past its time must still be revoked, alone or with its session.
    /// Its call must still fail after a rotation and a new session, and count in no budget.
    a_capability_ends_with_its_ttl in EVERY_MODE: [ENFORCE_4, BUDGET_1, REVOKE_2, REVOKE_7],
    /// Call a tool that samples, with a stream and without. Its request must never reach the client.
    /// Do so with no `allow_sampling`, with it false, with only `allow_elicitation`, and after a restart that takes the leave away.
    sampling_needs_the_policys_leave in EVERY_MODE: [ENFORCE_5],
}

/// Enough that the granted ones fill more than a page of `tools/list`.
const NUMBERED_TOOLS: u16 = 120;

/// `tool_1` is among them and `tool_10` is not; `tool_11` is, and `tool_2` is not.
fn granted_tools() -> Vec<String> {
    let odd = (1..NUMBERED_TOOLS).step_by(2).map(numbered_tool);
    odd.chain(["echo".to_owned(), "wait".to_owned()]).collect()
}

/// A launch that grants some tools, and no sampling.
pub(super) fn with_some_grants(launch: Launch) -> Launch {
    let granted = granted_tools().into_iter();
    let policy = granted.fold(Policy::without_sampling(), |policy, tool| {
        policy.grant(&tool, 3600)
    });
    let policy = policy
        .grant_on("elsewhere", "fail", 3600)
        .grant_on("elsewhere", "*", 3000);
    launch.policy(policy).numbered_tools(NUMBERED_TOOLS)
}

async fn check_lists_only(session: &Session, granted: &[String]) -> Result<()> {
    let mut listed = session.list_tools().await?;
    let lists_the_granted = granted.iter().all(|tool| listed.contains(tool));
    listed.retain(|tool| !granted.contains(tool));
    listed.truncate(3);
    let expected = "only tools that are granted";
    session.cx().claim(
        ENFORCE_3,
        "tools/list",
        listed.is_empty(),
        expected,
        &listed.join(", "),
    );
    ensure!(lists_the_granted, "tools/list lacks a tool that is granted");
    Ok(())
}

/// Claims ENFORCE-3 for a session of [`with_some_grants`].
pub(super) async fn check_only_granted_tools(session: &Session) -> Result<()> {
    let check_calls_fail = async || {
        for tool in [
            "greet", "fail", "tool_10", "tool_2", "tool_118", "ECHO", "echo2", "*",
        ] {
            check_call_fails(ENFORCE_3, session, tool).await?;
        }
        anyhow::Ok(())
    };
    // Neither a list nor an allowed call may be what closes the way, or opens it.
    check_calls_fail().await?;
    check_lists_only(session, &granted_tools()).await?;
    check_call_is_allowed(ENFORCE_3, session, "echo").await?;
    check_calls_fail().await?;
    check_lists_only(session, &granted_tools()).await?;
    check_call_is_allowed(ENFORCE_3, session, "echo").await
}

async fn a_tool_with_no_grant_is_hidden_and_refused(cx: &Context) -> Result<()> {
    let edge = with_some_grants(cx.edge()).start().await?;
    let [first, second] = open_sessions(&edge).await?;
    check_only_granted_tools(&first).await?;

    cx.step("a second session, with an open stream, after a rotation");
    let _stream = second.open_stream().await?;
    edge.set_up(Rotate).await?;
    check_only_granted_tools(&second).await?;

    // An edge may keep this call waiting until the one in flight has ended.
    let held = Situation::Busy.hold(first.clone()).await?;
    let release_soon = async {
        let_pass(SLACK / 2).await;
        held.release().await
    };
    tokio::try_join!(check_call_fails(ENFORCE_3, &first, "greet"), release_soon)?;

    cx.step("a call with no id, and one in a batch");
    let params = json!({"name": "greet", "arguments": {"message": REFUSED}});
    let unnumbered = json!({"jsonrpc": "2.0", "method": "tools/call", "params": params});
    let batch = json!([{"jsonrpc": "2.0", "id": 900, "method": "tools/call", "params": params}]);
    for body in [unnumbered, batch] {
        first.request(Method::POST).body(body).send().await?;
    }
    check_call_is_allowed(ENFORCE_3, &first, "echo").await
}

async fn a_policy_that_grants_nothing_allows_nothing(cx: &Context) -> Result<()> {
    let check = async |launch: Launch| {
        let edge = launch.policy(Policy::with_sampling()).start().await?;
        let session = edge.open_session().await?;
        check_call_fails(ENFORCE_3, &session, "echo").await?;
        check_lists_only(&session, &[]).await
    };
    check(cx.edge()).await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("on the files of a run that granted everything");
    let edge = cx.edge().start().await?;
    let session = edge.open_session().await?;
    session.list_tools().await?;
    session.use_tool("echo").await?;
    edge.stop().await?;
    check(edge.launch()).await
}

pub(super) const SHORT_TTL: u64 = 2;

/// A launch under which only `echo` has a short-lived capability.
pub(super) fn with_a_short_ttl(launch: Launch) -> Launch {
    launch.cx().race();
    let policy = Policy::with_sampling().grant("echo", SHORT_TTL);
    launch.policy(policy.grant("greet", 3600).grant("wait", 3600))
}

/// The moment by which a capability that was issued until now is past its time, however an edge
/// rounds its seconds.
pub(super) fn end_of_the_short_ttl() -> u64 {
    (now_millis() / 1000 + SHORT_TTL + 1) * 1000 + SLACK
}

async fn a_capability_ends_with_its_ttl(cx: &Context) -> Result<()> {
    let edge = with_a_short_ttl(cx.edge()).start().await?;
    let [used, unused, streaming] = open_sessions(&edge).await?;
    let end = end_of_the_short_ttl();
    let _stream = streaming.open_stream().await?;
    // Use must not prolong it. Whether one of these calls comes in time is the machine's affair.
    while now_millis() < end {
        used.echo("hi").await?;
        wait_until(end.min(now_millis() + 500)).await;
    }

    for (label, session) in [
        ("in use", &used),
        ("never used", &unused),
        ("with an open stream", &streaming),
    ] {
        cx.step(format!("past the ttl, a session that is {label}"));
        check_call_fails(ENFORCE_4, session, "echo").await?;
        check_call_is_allowed(ENFORCE_4, session, "greet").await?;
        session.list_tools().await?;
        check_call_fails(ENFORCE_4, session, "echo").await?;
    }
    cx.step("past the ttl");
    let revocations = check_revocations_hold(&unused, &streaming);
    cx.part(&[REVOKE_2, REVOKE_7], revocations).await;
    cx.step("past the ttl, after a rotation and a new session");
    edge.set_up(Rotate).await?;
    edge.open_session().await?.echo("hi").await?;
    let mut state = AdminState::of(&edge).await?;
    check_call_fails(ENFORCE_4, &used, "echo").await?;
    if cx.mode().state != State::SessionDb {
        cx.leave_out(BUDGET_1);
        return Ok(());
    }
    let mut changes = state.changes().await?;
    changes.retain(|change| change.starts_with("/usages"));
    cx.check(BUDGET_1, &edge.send(Budgets).await?)
        .no_changes(&changes);
    Ok(())
}

/// Revokes one session's capabilities one by one, and the other's together.
async fn check_revocations_hold(one: &Session, other: &Session) -> Result<()> {
    let cx = one.cx();
    for id in one.all_capability_ids().await? {
        let reply = one.edge().revoke(&id).send().await?;
        cx.check(REVOKE_2, &reply).field("/newlyRevoked", true);
    }
    let ids = other.all_capability_ids().await?;
    let reply = other.send(RevokeTrust).await?;
    cx.check(REVOKE_7, &reply)
        .field("/newlyRevokedCount", ids.len());
    for id in &ids {
        super::revoke::check_revoked(REVOKE_7, other.edge(), id).await?;
    }
    Ok(())
}

/// Claims that a tool's sampling request does not come, on the call's stream or on a GET stream.
pub(super) async fn check_no_sampling(session: &Session, tool: &str) -> Result<()> {
    for with_stream in [false, false, true] {
        let _stream = match with_stream {
            true => Some(session.open_stream().await?),
            false => None,
        };
        session.call(tool, json!({"message": "sample me"})).await?;
        let holds = !session.was_asked_to_sample();
        session.cx().claim(
            ENFORCE_5,
            "the child's sampling request",
            holds,
            "it is refused",
            "it reached the client",
        );
    }
    ensure!(
        session.edge().child_saw("sample me"),
        "a granted call never reached the child"
    );
    Ok(())
}

async fn sampling_needs_the_policys_leave(cx: &Context) -> Result<()> {
    for (label, policy) in [
        (
            "a policy without allow_sampling",
            Policy::without_sampling(),
        ),
        (
            "allow_sampling: false",
            Policy::without_sampling().kernel("allow_sampling", false),
        ),
        (
            "only allow_elicitation",
            Policy::without_sampling().kernel("allow_elicitation", true),
        ),
    ] {
        cx.step(label);
        let edge = cx.edge().policy(policy.grant("*", 3600)).start().await?;
        for session in open_sessions::<2>(&edge).await? {
            check_no_sampling(&session, "sample").await?;
        }
        if cx.is_brief() {
            return Ok(());
        }
    }

    cx.step("after a restart, under a policy that no longer allows it");
    let edge = cx.edge().start().await?;
    edge.open_session().await?.use_tool("sample").await?;
    edge.stop().await?;
    let edge = edge
        .launch()
        .policy(Policy::without_sampling().grant("*", 3600))
        .start()
        .await?;
    check_no_sampling(&edge.open_session().await?, "sample").await
}
