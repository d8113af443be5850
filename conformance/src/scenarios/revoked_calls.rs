//! REVOKE: what a revocation does to a session, and revoking all that a session holds.

use super::prelude::*;
use super::revoke::{check_flags, check_revoked};

scenarios! {
    "revoke",
    /// Revoke the capability of `echo`. Its call must be a tool error that says `revoked`, unseen by the child. Other tools and sessions must work.
    /// Revoke the other capability. Every tool must be refused, and still after a new session, a rotation and a second revocation.
    /// So must the calls of a session that the trust POST revoked, and of one that was revoked before its first call.
    a_revoked_call_never_reaches_the_child in EVERY_MODE: [REVOKE_6],
    /// Revoke a session's capabilities while it has a stream open, or a call in flight: one by one, and by the trust POST.
    /// Its next calls must be tool errors that say `revoked`, unseen by the child.
    a_revocation_binds_whatever_the_session_is_doing in EVERY_MODE: [REVOKE_6],
    /// Post to the trust route of sessions with none, both, and one of two capabilities revoked. It must count 2, 0 and 1 as new.
    /// All of them must then be revoked on every route, and their calls fail. Other sessions must be untouched.
    revoking_a_session_counts_what_was_new in EVERY_MODE: [REVOKE_7, FORMAT_1],
    /// Give an idle, a streaming, a busy and a draining session five capabilities, and revoke two.
    /// The trust POST must count three, and leave the session's state alone. For a session with no capability, it must count none.
    a_session_is_revoked_whatever_it_holds_or_is_doing in EVERY_MODE (EachChild): [REVOKE_7],
    /// Let four sessions end: deleted, shut down, drained and idled out.
    /// Revoke one capability of each, and then the session. Each must count one as new. Repeat with four that ended before a restart.
    an_ended_session_can_still_be_revoked in EVERY_MODE: [REVOKE_9],
}

fn check_says_revoked(id: Id, session: &Session, reply: &Reply) {
    let holds = reply
        .tool_error()
        .is_some_and(|text| text.contains("revoked"));
    let expected = "a tool error whose text holds `revoked`";
    session
        .cx()
        .check(id, reply)
        .that("the call", holds, expected, &reply.summary());
    check_child_saw_no_refused_call(id, session.edge());
}

/// Claims that a call is a tool error that says `revoked`, and never reaches the child.
pub(super) async fn check_call_is_revoked(id: Id, session: &Session, tool: &str) -> Result<Reply> {
    let reply = session.call(tool, json!({"message": REFUSED})).await?;
    check_says_revoked(id, session, &reply);
    Ok(reply)
}

pub(super) async fn check_call_is_allowed(id: Id, session: &Session, tool: &str) -> Result<()> {
    session
        .cx()
        .check(id, &session.call(tool, json!({})).await?)
        .tool_success();
    check_child_saw_no_refused_call(id, session.edge());
    Ok(())
}

async fn a_revoked_call_never_reaches_the_child(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [session, other] = open_sessions(&edge).await?;
    // The calls just before may leave a verdict in a cache.
    session.use_tool("greet").await?;
    let own = session.capabilities().await?;
    ensure!(
        edge.child_saw("hi"),
        "the mock child's log lacks a call that was allowed"
    );

    cx.step("the capability of `echo` is revoked");
    edge.revoke(&own.echo).set_up().await?;
    let reply = check_call_is_revoked(REVOKE_6, &session, "echo").await?;
    let says_revoked = reply.tool_error().map(|text| text.contains("revoked"));
    let body =
        json!({"isError": reply.at("/result/isError"), "the text holds `revoked`": says_revoked});
    cx.check(REVOKE_6, &reply).snapshot_of("refusal", body);
    check_call_is_allowed(REVOKE_6, &session, "greet").await?;
    check_call_is_allowed(REVOKE_6, &other, "echo").await?;
    check_call_is_revoked(REVOKE_6, &session, "echo").await?;

    cx.step("its other capability is revoked too");
    edge.revoke(&own.rest).set_up().await?;
    for tool in ["greet", "sample", "fail", "echo"] {
        check_call_is_revoked(REVOKE_6, &session, tool).await?;
    }
    check_call_is_allowed(REVOKE_6, &other, "greet").await?;

    cx.step("after a new session, a rotation, a tools/list and a second revocation");
    check_call_is_allowed(REVOKE_6, &edge.open_session().await?, "echo").await?;
    edge.set_up(Rotate).await?;
    session.list_tools().await?;
    edge.revoke(&own.echo).set_up().await?;
    check_call_is_revoked(REVOKE_6, &session, "echo").await?;

    cx.step("another session is revoked by the trust POST");
    other.set_up(RevokeTrust).await?;
    for tool in ["echo", "greet"] {
        check_call_is_revoked(REVOKE_6, &other, tool).await?;
    }

    cx.step("a session is revoked before its first call");
    let unused = edge.open_session().await?;
    for capability in unused.capability_ids().await? {
        edge.revoke(&capability).set_up().await?;
    }
    check_call_is_revoked(REVOKE_6, &unused, "greet").await?;
    check_call_is_allowed(REVOKE_6, &edge.open_session().await?, "greet").await
}

async fn a_revocation_binds_whatever_the_session_is_doing(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    for situation in [Situation::Streaming, Situation::Busy] {
        for by_trust_post in [false, true] {
            let session = edge.open_session().await?;
            let own = session.capabilities().await?;
            let held = situation.hold(session.clone()).await?;
            if by_trust_post {
                session.set_up(RevokeTrust).await?;
            } else {
                edge.revoke(&own.echo).set_up().await?;
                edge.revoke(&own.rest).set_up().await?;
            }
            // An edge may keep this call waiting until the one in flight has ended.
            let release_soon = async {
                let_pass(SLACK / 2).await;
                held.release().await
            };
            let (reply, ()) = tokio::try_join!(session.echo(REFUSED), release_soon)?;
            check_says_revoked(REVOKE_6, &session, &reply);
            check_call_is_revoked(REVOKE_6, &session, "greet").await?;
        }
    }
    Ok(())
}

/// Revokes a session, and claims the count, the flags in the reply, and that the other routes agree.
pub(super) async fn check_session_revocation(
    id: Id,
    session: &Session,
    newly_revoked: usize,
) -> Result<Reply> {
    let cx = session.cx();
    let capabilities = session.all_capability_ids().await?;
    let capabilities: Vec<_> = capabilities.iter().map(String::as_str).collect();
    let reply = session.send(RevokeTrust).await?;
    cx.check(id, &reply)
        .field("/newlyRevokedCount", newly_revoked);
    check_flags(id, cx, &reply, &capabilities);
    check_flags(id, cx, &session.send(Trust).await?, &capabilities);
    for capability in capabilities {
        check_revoked(id, session.edge(), capability).await?;
    }
    Ok(reply)
}

async fn revoking_a_session_counts_what_was_new(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let [whole, first_gone, second_gone, bystander] = open_sessions(&edge).await?;
    whole.trust_at_rest().await?;

    cx.step("none was revoked before");
    let mut state = AdminState::of(&edge).await?;
    let reply = check_session_revocation(REVOKE_7, &whole, 2).await?;
    cx.check(REVOKE_7, &reply)
        .no_changes(&state.changes_beside("revocations").await?);
    cx.snapshot("1_both_are_new", &reply);
    cx.step("both were revoked before");
    cx.snapshot(
        "2_neither_is_new",
        &check_session_revocation(REVOKE_7, &whole, 0).await?,
    );
    for tool in ["echo", "greet"] {
        check_call_fails(REVOKE_7, &whole, tool).await?;
    }

    cx.step("one was revoked before");
    for (index, session) in [first_gone, second_gone].iter().enumerate() {
        edge.revoke(&session.capability_ids().await?[index])
            .set_up()
            .await?;
        check_session_revocation(REVOKE_7, session, 1).await?;
    }

    cx.step("a session that was not named, and a new one");
    for session in [bystander, edge.open_session().await?] {
        check_flags(REVOKE_7, cx, &session.send(Trust).await?, &[]);
        check_call_is_allowed(REVOKE_7, &session, "echo").await?;
    }
    Ok(())
}

async fn a_session_is_revoked_whatever_it_holds_or_is_doing(cx: &Context) -> Result<()> {
    let tools = ["echo", "greet", "fail", "sample", "wait"];
    let five_capabilities = (tools.iter().zip(1..))
        .fold(Policy::with_sampling(), |policy, (tool, number)| {
            policy.grant(tool, 600 * number)
        });
    let edge = cx
        .edge()
        .policy(five_capabilities)
        .timing(DrainGrace, NEVER)
        .start()
        .await?;
    for situation in Situation::ALL {
        let held = situation.open(&edge).await?;
        let capabilities = held.session.all_capability_ids().await?;
        ensure!(
            capabilities.len() == 5,
            "five values of ttl gave {} capabilities",
            capabilities.len()
        );
        edge.revoke(&capabilities[1]).set_up().await?;
        edge.revoke(&capabilities[3]).set_up().await?;
        check_session_revocation(REVOKE_7, &held.session, 3).await?;
        check_state(REVOKE_7, &held.session, situation.state()).await?;
        held.release().await?;
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("a session with no capability");
    let edge = cx.edge().policy(Policy::with_sampling()).start().await?;
    let reply = edge.open_session().await?.send(RevokeTrust).await?;
    cx.check(REVOKE_7, &reply)
        .field("/newlyRevokedCount", 0)
        .rows("/capabilities", 0);
    Ok(())
}

async fn an_ended_session_can_still_be_revoked(cx: &Context) -> Result<()> {
    let check = async |ended: &[(Ending, Session)], when: &str| {
        for (index, (ending, session)) in ended.iter().enumerate() {
            cx.step(format!("a session that is {}{when}", ending.name()));
            let entry = session.entry_in(&session.set_up(Sessions).await?);
            cx.check(REVOKE_9, &entry).rows("/capabilities", 2);
            let capability = entry.string(&format!("/capabilities/{}/id", index % 2))?;
            let reply = session.edge().revoke(&capability).send().await?;
            cx.check(REVOKE_9, &reply).field("/newlyRevoked", true);
            check_session_revocation(REVOKE_9, session, 1).await?;
        }
        anyhow::Ok(())
    };
    check(&ended_sessions(cx).await?, "").await?;

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("");
    let to_restart = ended_sessions(cx).await?;
    check(&after_a_restart(&to_restart).await?, ", after a restart").await
}
