//! Giving a session its connection, its own or the shared one, and reading that connection for life.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use crate::gateway::Gateway;
use crate::member::{Audience, Member};
use crate::notifications::{self, Change};
use crate::review;
use crate::server_requests::usable_capabilities;
use crate::session::{Event, Session};
use chio_policy::Policy;
use chio_servers::Server;
use chio_types::ids::Principal;
use chio_types::jsonrpc::Object;
use chio_types::protocol::{Era, InputKind, List};
use chio_upstream::{Closed, Connection, Opened, Opening, Slot, UpstreamError, own_initialize};

/// The pause between attempts to open a connection that no request waits for.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// The client that a session's own connection is opened for.
pub(crate) struct Handshake<'a> {
    pub principal: &'a Principal,
    pub policy: Option<Arc<Policy>>,
    pub era: Era,
    /// Of `initialize`.
    pub params: &'a RawValue,
}

/// The connection of a session that does not exist yet.
pub(crate) struct FirstConnection {
    pub connection: Arc<Connection>,
    server: Arc<Server>,
    slot: Arc<Slot>,
    /// `None` if it is shared, and so already read.
    own: Option<Opened>,
}

impl Gateway {
    /// With no `client`, the connection is shared. The server is told only what it may ask for.
    async fn connect(
        &self,
        server: &Server,
        slot: &Slot,
        client: Option<Handshake<'_>>,
    ) -> Result<Opened, UpstreamError> {
        let shared = Principal::from(format!("shared-child:{}", server.name));
        let initialize = match &client {
            Some(Handshake { params, policy, .. }) => {
                let mut params = Object::from_json(params).unwrap_or_default();
                let declared = params.object("capabilities").unwrap_or_default();
                let usable =
                    usable_capabilities(declared, policy.as_slice(), self.offers_roots(server));
                params.set("capabilities", usable.to_json());
                params.to_json()
            }
            None => {
                let all = InputKind::ALL
                    .map(|it| (it.capability().to_owned(), Object::default().to_json()));
                own_initialize(&usable_capabilities(
                    Vec::from(all).into(),
                    &server.policies(),
                    false,
                ))
            }
        };
        let caller = client.as_ref().map(|it| it.principal);
        let opening = Opening {
            slot,
            caller,
            // Clients of both eras can use a handshake, and no call is lost to a second process.
            era: client.as_ref().map_or(Era::Handshake, |it| it.era),
            initialize: &initialize,
            memory: self.memory_of(caller.unwrap_or(&shared)),
        };
        let opened = server.upstream.open(opening).await;
        if let Err(cause @ UpstreamError::Sandboxed { .. }) = &opened {
            tracing::error!(server = %server.name, %cause, "this server cannot start");
        }
        let has_failed = opened.as_ref().is_err_and(|it| it.is_the_servers_fault());
        server.metrics.child_started(!has_failed);
        opened
    }

    pub(crate) async fn first_connection(
        self: &Arc<Self>,
        server: &Arc<Server>,
        client: Handshake<'_>,
    ) -> Result<FirstConnection, UpstreamError> {
        let (server, slot) = (server.clone(), server.upstream.new_slot());
        let (connection, own) = if server.is_shared() {
            let everyone = Audience {
                gateway: self.clone(),
                server: server.clone(),
                own: None,
            };
            (everyone.connection(&slot, None).await?, None)
        } else {
            let opened = self.connect(&server, &slot, Some(client)).await?;
            (opened.connection.clone(), Some(opened))
        };
        Ok(FirstConnection {
            connection,
            server,
            slot,
            own,
        })
    }
}

impl FirstConnection {
    pub(crate) async fn give_to(
        self,
        gateway: &Arc<Gateway>,
        session: &Arc<Session>,
    ) -> Result<Arc<Connection>, UpstreamError> {
        let member = gateway.member(self.server, session);
        if let Some(opened) = self.own {
            let audience = Audience {
                own: Some(session.clone()),
                ..member.audience()
            };
            self.slot
                .connection_or(async { Ok(audience.attend(opened)) })
                .await?;
        }
        member.join(self.slot);
        Ok(self.connection)
    }
}

impl Member {
    pub(crate) fn slot(&self) -> Arc<Slot> {
        let known = self.server.upstream.slot(self.session.id());
        known.unwrap_or_else(|| self.join(self.server.upstream.new_slot()))
    }

    /// The open connection, or a new one.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, UpstreamError> {
        self.audience().connection(&self.slot(), None).await
    }

    /// Ties the session to `slot`, until the session ends or the server is removed.
    fn join(&self, slot: Arc<Slot>) -> Arc<Slot> {
        let (slot, is_new) = self.server.upstream.join(self.session.id(), slot);
        if is_new {
            self.audience().count(|_| {});
            review::begin(&self.gateway, &self.session);
            let member = self.clone();
            tokio::spawn(async move {
                let Self {
                    server, session, ..
                } = &member;
                server
                    .retired
                    .run_until_cancelled(session.ended.cancelled())
                    .await;
                member.release(member.subscribed_uris());
                server.upstream.leave(session.id());
                server.velocity.forget(session.id());
                server.trial_meter.forget(session.id());
                member
                    .audience()
                    .count(|stats| stats.pruned_subscribers += 1);
            });
        }
        slot
    }

    /// Whether its client waits to hear from the server, and may make no request meanwhile.
    pub(crate) fn is_listening(&self) -> bool {
        let Self {
            server, session, ..
        } = self;
        let awaits_lists =
            session.identity.is_combined() && session.streams.lock().attendance().listening;
        (awaits_lists || !session.subscriptions.lock().is_empty())
            && !server.retired.is_cancelled()
            && self.policy().is_some()
    }

    /// A connection opens at its session's next request. For a client that only listens, this opens it.
    pub(crate) fn revive(self) {
        let (slot, name) = (self.slot(), self.server.name.clone());
        if slot.connection().is_some()
            || !self.is_listening()
            || !self.session.reviving.lock().insert(name.clone())
        {
            return;
        }
        let ended = self.session.ended.clone();
        tokio::spawn(ended.run_until_cancelled_owned(async move {
            let (
                mut pause,
                Self {
                    gateway, session, ..
                },
            ) = (FIRST_PAUSE, &self);
            let mut was_down = slot.has_failed();
            while let Err(error) = self.connection().await {
                let error = error.to_string();
                tracing::warn!(server = %name, ?error, "a child did not start again");
                tokio::time::sleep(pause).await;
                (was_down, pause) = (true, LONGEST_PAUSE.min(pause * 2));
                if !gateway.settings.keep_sessions
                    || gateway.stopping.is_cancelled()
                    || !self.is_listening()
                {
                    was_down = false;
                    break;
                }
            }
            session.reviving.lock().remove(&name);
            // The combined lists have lacked this server meanwhile.
            if was_down && session.identity.is_combined() {
                notifications::tell_of_lists(session, List::ALL);
            }
        }));
    }
}

impl Audience {
    /// The open connection, or a new one that is told all that its sessions had told the one before.
    /// `initialize` takes the place of the session's own params.
    pub(crate) async fn connection(
        self,
        slot: &Slot,
        initialize: Option<&RawValue>,
    ) -> Result<Arc<Connection>, UpstreamError> {
        let open = async {
            // A reload may have changed the sharing during the wait for the slot.
            let own = self.own.clone().filter(|_| !self.server.is_shared());
            let client = own.as_ref().map(|session| Handshake {
                principal: session.identity.method.principal(),
                policy: self.member(session).policy(),
                era: session.era(),
                params: initialize.unwrap_or(&session.initialize),
            });
            let opened = self.gateway.connect(&self.server, slot, client).await?;
            opened.connection.finish_handshake();
            Ok(Self { own, ..self }.attend(opened))
        };
        slot.connection_or(open).await
    }

    /// Replays subscriptions and the log level, and reads the connection from now on.
    fn attend(self, opened: Opened) -> Arc<Connection> {
        let (connection, uris) = (opened.connection.clone(), self.subscriptions());
        connection.subscribe(&uris, || uris.clone());
        if let Some(level) = self.own.as_ref().and_then(|it| it.log_level()) {
            connection.set_log_level(level);
        }
        tokio::spawn(self.read_for_life(opened));
        connection
    }

    async fn read_for_life(self, mut opened: Opened) {
        opened.read(self.clone()).await;
        // On the edge's own way out, sessions stay resumable.
        if self.gateway.stopping.is_cancelled() {
            return;
        }
        match self.server.upstream.note_closed(&opened.connection) {
            Closed::Released => return,
            // The next one may have other tools.
            Closed::Replaced => self.announce(&Change::List(List::Tools)),
            Closed::Lost => self.server.metrics.child_died(),
        }
        if self.gateway.settings.keep_sessions {
            drop(opened);
            self.members().into_iter().for_each(Member::revive);
        } else {
            // The calls that wait fail only afterwards, when `opened` is dropped.
            for member in self.members() {
                self.gateway.ledger.apply(&member.session, Event::Close);
            }
        }
    }
}
