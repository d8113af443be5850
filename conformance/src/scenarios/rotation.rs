//! AUTHORITY: a rotation issues forward, and does nothing else.

use super::authority::check_issuer;
use super::prelude::*;

scenarios! {
    "authority",
    /// Open a session, and rotate. Nothing but the authority may change.
    /// A new session must have the new key. The first must keep the old one, and its calls must succeed.
    /// Rotate eleven more times. Both must keep their keys, and still be served.
    rotation_affects_only_future_sessions in EVERY_MODE: [AUTHORITY_6, AUTHORITY_7, AUTHORITY_8, FORMAT_1],
    /// Rotate while a session is idle, streaming, busy and draining. It must keep its key, its state and its call, and a new one get the new key.
    /// End those sessions, rotate, and restart. Their tombstones must keep their keys, and new sessions get the newest.
    a_session_keeps_its_key_whatever_it_is_doing in EVERY_MODE: [AUTHORITY_6, AUTHORITY_7, AUTHORITY_8],
    /// With a seed file, open a session and rotate. A new session must have the new key, and the first keep the old one.
    /// Rotate eleven more times. Both must keep their keys, and still be served.
    rotating_a_seed_file_affects_only_future_sessions in LOCAL (Once): [AUTHORITY_6, AUTHORITY_7, AUTHORITY_8],
}

pub(super) async fn issuer_of(session: &Session) -> Result<Value> {
    let trust = session.set_up(Trust).await?;
    Ok(trust.string("/capabilities/0/issuerPublicKey")?.into())
}

/// Rotates, and claims that a session opened then has the new key. Returns that session.
async fn check_new_session(edge: &Edge) -> Result<(Reply, Session)> {
    let rotation = edge.set_up(Rotate).await?;
    let session = edge.open_session().await?;
    check_issuer(AUTHORITY_6, &session, rotation.at("/publicKey")).await?;
    Ok((rotation, session))
}

pub(super) async fn check_still_served(session: &Session, key: &Value) -> Result<()> {
    let cx = session.cx();
    for tool in ["echo", "sample"] {
        cx.check(AUTHORITY_8, &session.call(tool, json!({})).await?)
            .tool_success();
    }
    check_issuer(AUTHORITY_7, session, key).await?;
    let trust = session.send(Trust).await?;
    let any_revoked = trust
        .column("/capabilities", "revoked")
        .contains(&true.into());
    cx.check(AUTHORITY_8, &trust)
        .equal("whether a capability is revoked", any_revoked, false);
    Ok(())
}

/// Rotates between two sessions, and claims that it changes nothing but the authority.
pub(super) async fn check_rotation_spares(old: &Session) -> Result<(Reply, Session)> {
    let (cx, edge) = (old.cx(), old.edge());
    let key = issuer_of(old).await?;
    let mut state = AdminState::of(edge).await?;
    let rotation = edge.set_up(Rotate).await?;
    cx.check(AUTHORITY_8, &rotation)
        .no_changes(&state.changes_beside("authority").await?);
    let new = edge.open_session().await?;
    check_issuer(AUTHORITY_6, &new, rotation.at("/publicKey")).await?;
    check_still_served(old, &key).await?;
    Ok((rotation, new))
}

/// An edge might remember only a few keys back.
async fn check_many_rotations_spare(sessions: [&Session; 2]) -> Result<()> {
    let edge = sessions[0].edge();
    let keys = [issuer_of(sessions[0]).await?, issuer_of(sessions[1]).await?];
    edge.cx().step("eleven rotations later");
    for _ in 0..10 {
        edge.set_up(Rotate).await?;
    }
    check_new_session(edge).await?;
    for (session, key) in sessions.into_iter().zip(&keys) {
        check_still_served(session, key).await?;
    }
    Ok(())
}

async fn rotation_affects_only_future_sessions(cx: &Context) -> Result<()> {
    let edge = cx.edge().start().await?;
    let old = edge.open_session().await?;
    old.use_tool("echo").await?;
    edge.revoke("revoked-before").set_up().await?;
    cx.snapshot("1_a_session_has_the_old_key", &old.trust_at_rest().await?);

    let (rotation, new) = check_rotation_spares(&old).await?;
    cx.snapshot("2_rotate", &rotation);
    cx.snapshot(
        "3_a_new_session_has_the_new_key",
        &new.trust_at_rest().await?,
    );
    cx.snapshot("4_the_first_keeps_the_old_key", &old.trust_at_rest().await?);
    check_many_rotations_spare([&old, &new]).await
}

async fn rotating_a_seed_file_affects_only_future_sessions(cx: &Context) -> Result<()> {
    let edge = with_seed(cx.edge_without_authority())?.start().await?;
    let old = edge.open_session().await?;
    let (_, new) = check_rotation_spares(&old).await?;
    check_many_rotations_spare([&old, &new]).await
}

async fn a_session_keeps_its_key_whatever_it_is_doing(cx: &Context) -> Result<()> {
    let edge = start_with_endless_grace(cx).await?;
    let mut ended = Vec::new();
    for situation in Situation::ALL {
        let held = situation.open(&edge).await?;
        let (session, key) = (held.session.clone(), issuer_of(&held.session).await?);
        let rotation = edge.set_up(Rotate).await?;
        check_issuer(AUTHORITY_7, &session, &key).await?;
        check_state(AUTHORITY_8, &session, situation.state()).await?;
        held.release_unharmed(AUTHORITY_8).await?;
        let new = edge.open_session().await?;
        check_issuer(AUTHORITY_6, &new, rotation.at("/publicKey")).await?;
        if situation != Situation::Draining {
            check_still_served(&session, &key).await?;
        }
        session.set_up(Shutdown).await?;
        ended.push((session, key));
    }

    cx.step("ended sessions");
    let (rotation, _) = check_new_session(&edge).await?;
    for (session, key) in &ended {
        check_issuer(AUTHORITY_7, session, key).await?;
    }

    if cx.is_brief() {
        return Ok(());
    }
    cx.step("after a restart");
    let edge = edge.restart().await?;
    let new = edge.open_session().await?;
    check_issuer(AUTHORITY_6, &new, rotation.at("/publicKey")).await?;
    check_new_session(&edge).await?;
    for (session, key) in &ended {
        check_issuer(AUTHORITY_7, &session.on(&edge), key).await?;
    }
    Ok(())
}
