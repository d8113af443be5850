//! Opening a session: for `initialize`, or for a sessionless caller that has none.

use std::sync::{Arc, Weak};

use futures_util::future::try_join_all;

use super::from_child::Audience;
use super::{Caller, Gateway, Rejection, Request, authorize, hosting, renewal, translate};
use crate::auth::Credential;
use crate::jsonrpc::{Json, Outcome, describe_error, json};
use crate::session::{CallerKey, Entry, Event, Identity, Session};
use crate::types::clock::UnixSeconds;
use crate::types::ids::SessionId;
use crate::types::keys::PublicKey;
use crate::types::protocol::{Era, ProtocolVersion};
use crate::upstream::child::{Child, ChildError, own_initialize};

/// They are stored with the session.
const MAX_PARAMS_BYTES: usize = 256 << 10;

impl Gateway {
    /// The new session's id, unless the child refused, and the answer. `presented` is a session
    /// id that came with the request; some clients keep sending that of an ended one.
    pub(crate) async fn initialize(
        self: &Arc<Self>,
        caller: Caller,
        request: &Request,
        presented: Option<SessionId>,
    ) -> Result<(Option<SessionId>, Outcome), Rejection> {
        if let Some(Entry::Live(_)) = presented.and_then(|id| self.ledger.find(&id)) {
            return Err(Rejection::Invalid(
                "initialize request must not include MCP-Session-Id",
            ));
        }
        let (params, offered) = self.offer(&caller, request)?;
        let policy = caller.policy()?;
        let masked = async |json| translate::masked(self, &policy, json).await.0;
        match self.open(&caller, params, offered).await {
            Ok((session, child)) => {
                let result = translate::handshake(&child, session.identity.protocol_version);
                Ok((
                    Some(session.id().clone()),
                    Outcome::Result(masked(result).await),
                ))
            }
            Err(Rejection::Child(ChildError::Refused(error))) => {
                tracing::warn!(error = ?describe_error(&error), "the child refused initialize");
                Ok((None, Outcome::Error(masked(error).await)))
            }
            Err(error) => Err(error),
        }
    }

    /// The client's params, less what the edge does not relay.
    fn offer(
        &self,
        caller: &Caller,
        request: &Request,
    ) -> Result<(Json, ProtocolVersion), Rejection> {
        if request.bytes > MAX_PARAMS_BYTES {
            return Err(Rejection::LargeHandshake(MAX_PARAMS_BYTES));
        }
        if request.params.is_none() && request.bytes > 0 {
            return Err(Rejection::Invalid("initialize params must be an object"));
        }
        let mut params = request.params.clone().unwrap_or_default();
        let version = params
            .text("protocolVersion")
            .and_then(|text| ProtocolVersion::parse(&text));
        let newest = ProtocolVersion::NEWEST_WITH_HANDSHAKE;
        let version = version.unwrap_or(newest).min(newest);
        params.set("protocolVersion", json(&version));
        let mut capabilities = params.object("capabilities").unwrap_or_default();
        capabilities.take("tasks");
        if !self.offers_roots(&caller.server) {
            capabilities.take("roots");
        }
        params.set("capabilities", capabilities.to_json());
        params.edit("_meta", |meta| meta.clone_from(&request.meta));
        Ok((params.to_json(), version))
    }

    /// The caller's session, or its successor. The caller cannot reconnect, so the edge does.
    pub(super) async fn sessionless_session(
        self: &Arc<Self>,
        caller: &Caller,
        request: &Request,
    ) -> Result<Arc<Session>, Rejection> {
        let key = CallerKey::new(&caller.server.route, caller.credential.method());
        let current = || {
            let session = self
                .ledger
                .live_session(&self.ledger.last_session(&key)?.id)?;
            let is_found = matches!(self.ledger.find(session.id()), Some(Entry::Live(_)));
            (is_found && !self.ledger.admit(&session).has_ended()).then_some(session)
        };
        let serves = |session: &Arc<Session>| {
            let capabilities = session.capabilities();
            let needed = authorize::covering(&capabilities, &caller.server.name, &request.target);
            let now = UnixSeconds::now();
            needed.is_none_or(|held| {
                held.expires_at() > now || (self.settings.keep_sessions && held.is_renewable(now))
            })
        };
        if let Some(session) = current().filter(serves) {
            return Ok(session);
        }
        let lock = {
            let mut opening = self.opening.lock();
            opening.retain(|_, lock| lock.strong_count() > 0);
            let lock = opening
                .get(&key)
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            opening.insert(key.clone(), Arc::downgrade(&lock));
            lock
        };
        let _opening = lock.lock().await;
        let before = current();
        if let Some(session) = before.clone().filter(serves) {
            return Ok(session);
        }
        let last = self.ledger.last_session(&key);
        for id in last.iter().flat_map(|last| last.unexpired_capabilities()) {
            if self.trust.is_revoked(id).await? {
                return before.ok_or_else(|| Rejection::Revoked(id.clone()));
            }
        }
        self.ledger.make_room_for_caller()?;
        if let Some(before) = before {
            self.ledger.apply(&before, Event::Replace);
            self.ledger.find(before.id());
        }
        let params = own_initialize(self.offers_roots(&caller.server));
        let (session, _) = self
            .open(caller, params, ProtocolVersion::SESSIONLESS)
            .await?;
        self.review_now();
        Ok(session)
    }

    async fn open(
        self: &Arc<Self>,
        caller: &Caller,
        params: Json,
        offered: ProtocolVersion,
    ) -> Result<(Arc<Session>, Arc<Child>), Rejection> {
        let opened = self
            .stopping
            .run_until_cancelled(self.establish(caller, params, offered));
        opened.await.ok_or(Rejection::Stopping)?
    }

    async fn establish(
        self: &Arc<Self>,
        caller: &Caller,
        params: Json,
        offered: ProtocolVersion,
    ) -> Result<(Arc<Session>, Arc<Child>), Rejection> {
        let (
            Caller {
                credential, server, ..
            },
            policy,
        ) = (caller, caller.policy()?);
        let principal = credential.principal();
        let slot = self.ledger.reserve(principal)?;
        let subject = self.new_subject(credential)?;
        let templates = policy.capabilities().iter();
        let issued = try_join_all(templates.map(|it| self.trust.issue(&subject, it))).await?;
        let capabilities: Arc<[_]> = issued
            .into_iter()
            .map(|it| renewal::hold(self, it))
            .collect();
        if !renewal::enrol(self, principal, &capabilities).await? {
            return Err(Rejection::Blocked);
        }
        let host = server.new_host();
        let (child, own) = match server.is_shared() {
            true => (hosting::child(self, server, &host, None).await?, None),
            false => {
                let started =
                    hosting::start(self, server, offered.era(), &params, principal).await?;
                (started.child.clone(), Some(started))
            }
        };
        let identity = Identity {
            id: SessionId::random(),
            method: credential.method().clone(),
            origin: caller.origin.clone(),
            protocol_version: agree(&child, offered, server.is_shared())?,
            server: server.route.clone(),
        };
        let session = self.ledger.add(slot, identity, capabilities, params)?;
        *session.caller.lock() = Some(credential.clone());
        policy.hash().clone_into(&mut *session.renewal.lock().await);
        if let Some(started) = own {
            let audience = Audience::Session(session.clone());
            let attended = async { Ok(hosting::attend(self, server, &host, audience, started)) };
            host.running_or(attended).await?;
        }
        hosting::join(self, server, &session, host);
        if let Err(error) = self.store_new(&session, caller).await {
            self.ledger.apply(&session, Event::Close);
            return Err(error);
        }
        tracing::info!(session = %session.id(), principal = ?principal.as_str(), "session opened");
        Ok((session, child))
    }

    async fn store_new(&self, session: &Arc<Session>, caller: &Caller) -> Result<(), Rejection> {
        if caller.server.retired.is_cancelled() {
            return Err(Rejection::Internal(
                "a reload replaced the server meanwhile".to_owned(),
            ));
        }
        let stored = self.ledger.persist(&Entry::Live(session.clone()));
        if session.era() == Era::Sessionless {
            self.ledger.note_last_session(session).await?;
        }
        Ok(stored.await?)
    }

    pub(super) fn new_subject(&self, caller: &Credential) -> Result<PublicKey, Rejection> {
        let seed = self.auth.subject_seed(caller.method());
        let seed = seed.map_err(|error| Rejection::Internal(error.to_string()))?;
        Ok(PublicKey::from_seed(&seed))
    }
}

/// The version of the session: the child's choice, where the child heard the client's offer.
fn agree(
    child: &Child,
    offered: ProtocolVersion,
    is_shared: bool,
) -> Result<ProtocolVersion, Rejection> {
    let chosen = child.greeting().text("protocolVersion");
    let (Some(chosen), Era::Handshake, Era::Handshake) = (chosen, child.era(), offered.era())
    else {
        return Ok(offered);
    };
    match ProtocolVersion::parse(&chosen).filter(|version| version.era() == Era::Handshake) {
        // An older client would hang up on a newer version.
        Some(version) if is_shared => Ok(version.min(offered)),
        Some(version) => Ok(version),
        None => Err(Rejection::Internal(format!(
            "the MCP server chose the unknown protocol version {chosen:.40?}"
        ))),
    }
}
