//! What a server sends of its own accord, and whose it is. A child's messages name no call, so
//! the owner is inferred from the calls that run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::connection::{Connection, Incoming};
use crate::input::InputRequests;
use crate::pending::{Arrived, Attribution, Tag};
use crate::reader::Reader;
use chio_types::ids::RelayId;
use chio_types::jsonrpc::{Message, Notification, Object, Outcome, REFUSED, Request};
use chio_types::protocol::List;
use chio_types::quota::Claim;

/// How long a request waits for the calls that it cannot be told from to end.
const ATTRIBUTION_PATIENCE: Duration = Duration::from_secs(10);
const ATTRIBUTION_INTERVAL: Duration = Duration::from_millis(10);
const MAX_UNATTRIBUTED: usize = 256;
/// What a shared server is told of a request that no live session can be asked.
pub const UNKNOWN_OWNER: &str = "the edge cannot tell whose request this is: no call runs, or it may \
    belong to another session's cancelled call or to one that overlaps";

pub enum ServerMessage {
    /// The call, if there is one, goes on meanwhile.
    Requests(InputRequests),
    /// The server takes back this request. With the params of its `notifications/cancelled`.
    Withdrawal(RelayId, Object),
    /// The params, without a token.
    Progress(Object),
    ListChanged(List),
    ResourceUpdated(Object),
    Other(Notification),
}

pub trait Listener: Clone + Send + Sync + 'static {
    /// `tag` is `None` where the call is unknown. The server's next message waits for this one.
    fn hear(&self, message: ServerMessage, tag: Option<Tag>) -> impl Future<Output = ()> + Send;
}

/// A connection whose server has greeted. Responses arrive only during `read`, and dropping this
/// closes the connection.
pub struct Opened {
    pub connection: Arc<Connection>,
    pub(crate) reader: Reader,
}

impl Opened {
    /// Until the server is gone.
    pub async fn read(&mut self, listener: impl Listener) {
        let sorter = Sorter {
            connection: self.connection.clone(),
            listener,
            unattributed: Arc::default(),
        };
        while let Some(incoming) = self.reader.read_one().await {
            let Some(Incoming {
                message,
                during,
                memory,
            }) = incoming
            else {
                continue;
            };
            let owner =
                during.and_then(|id| Some((id, self.connection.pending().owner(id)?.clone())));
            match (message, owner) {
                (Message::Request(request), Some((id, owner))) => {
                    sorter
                        .hand_up((request, memory), Attribution::Sole(id, owner))
                        .await
                }
                // Its call has ended, and it must not be taken for another's.
                (Message::Request(request), None) if during.is_some() => {
                    sorter.hand_up((request, memory), Attribution::Nobody).await
                }
                (Message::Request(request), None) => sorter.attribute((request, memory)).await,
                (Message::Notification(note), owner) => {
                    let known = during.map(|_| owner.map(|(_, it)| it.tag));
                    if let Some((message, tag)) = sorter.sort(note, known) {
                        sorter.listener.hear(message, tag).await;
                    }
                }
                (Message::Response(_), _) => {}
            }
        }
    }
}

#[derive(Clone)]
struct Sorter<L> {
    connection: Arc<Connection>,
    listener: L,
    /// Each request that waits to be attributed holds a clone.
    unattributed: Arc<()>,
}

impl<L: Listener> Sorter<L> {
    async fn attribute(&self, request: (Request, Claim)) {
        let candidates = self.connection.pending().candidates();
        let attribution = self.connection.pending().attribute(&candidates);
        if !matches!(attribution, Attribution::Several(_))
            || Arc::strong_count(&self.unattributed) > MAX_UNATTRIBUTED
        {
            return self.hand_up(request, attribution).await;
        }
        let (sorter, began) = (self.clone(), Instant::now());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(ATTRIBUTION_INTERVAL).await;
                let attribution = sorter.connection.pending().attribute(&candidates);
                if !matches!(attribution, Attribution::Several(_))
                    || began.elapsed() >= ATTRIBUTION_PATIENCE
                {
                    return sorter.hand_up(request, attribution).await;
                }
            }
        });
    }

    async fn hand_up(&self, (request, memory): (Request, Claim), attribution: Attribution) {
        let refuse = |id, reason| {
            self.connection
                .respond(id, &Outcome::error(REFUSED, reason))
        };
        let (subjects, during, owner) = match attribution {
            Attribution::Sole(id, owner) => (vec![owner.subject.clone()], Some(id), Some(owner)),
            Attribution::Several(subjects) => (subjects, None, None),
            Attribution::Nobody => (Vec::new(), None, None),
        };
        if self.connection.caller.is_none() {
            // Where the transport names the call, calls that ask may go on overlapping.
            if owner.as_ref().is_none_or(|it| it.tag.is_inferred) {
                (subjects.iter()).for_each(|it| self.connection.turns.note_asking(it));
            }
            if owner.is_none() {
                return refuse(&request.id, UNKNOWN_OWNER);
            }
        }
        let (id, theirs) = (RelayId::fresh(), request.id.get().to_owned());
        (self.connection.pending().server_requests).insert(theirs, (id, owner.clone()));
        let arrived = Arrived {
            id,
            request,
            memory,
            during,
        };
        if let Some(inbox) = owner.as_ref().and_then(|it| it.inbox.as_ref()) {
            if let Err(full) = inbox.try_send(arrived) {
                refuse(
                    &full.into_inner().request.id,
                    "too many requests wait for this client",
                );
            }
            return;
        }
        let (tag, turn) = owner.map(|it| (it.tag, it.turn)).unzip();
        if let Some(input) =
            InputRequests::of_request(&self.connection, arrived, turn.unwrap_or_default())
        {
            self.listener
                .hear(ServerMessage::Requests(input), tag)
                .await;
        }
    }

    /// `known` is the call that the transport names, if it names one or none.
    fn sort(
        &self,
        note: Notification,
        known: Option<Option<Tag>>,
    ) -> Option<(ServerMessage, Option<Tag>)> {
        let kind = note.method.strip_prefix("notifications/")?;
        let changed = |list: &List| kind.strip_suffix("/list_changed") == Some(list.name());
        if let Some(list) = List::ALL.into_iter().find(changed) {
            match list {
                List::Tools => self.connection.forget_tools(),
                _ => self.connection.forget_catalog(),
            }
            return Some((ServerMessage::ListChanged(list), None));
        }
        Some(match kind {
            _ if kind.starts_with("tasks/") || kind.starts_with("subscriptions/") => return None,
            "resources/updated" => (ServerMessage::ResourceUpdated(note.fields()), None),
            "progress" => {
                let mut params = note.fields();
                let id = params.parsed("progressToken")?;
                params.take("progressToken");
                let tag = self.connection.pending().owner(id)?.tag.clone();
                (ServerMessage::Progress(params), Some(tag))
            }
            "cancelled" => {
                let params = note.fields();
                let theirs = params.get("requestId")?.get();
                let mut pending = self.connection.pending();
                let Some((id, owner)) = pending.server_requests.remove(theirs) else {
                    pending.end_if_standing(RelayId::of_response(params.get("requestId")?)?);
                    return None;
                };
                owner.iter().for_each(|it| it.turn.note_withdrawal());
                (
                    ServerMessage::Withdrawal(id, params),
                    owner.map(|it| it.tag),
                )
            }
            _ if known.is_some() => (ServerMessage::Other(note), known.flatten()),
            _ => {
                let mut pending = self.connection.pending();
                // It may come after the response that it belongs to, during another principal's call.
                let is_safe = !pending.has_served_several || kind == "elicitation/complete";
                let candidates = pending.candidates();
                match pending.attribute(&candidates) {
                    Attribution::Sole(_, owner) if is_safe => {
                        (ServerMessage::Other(note), Some(owner.tag))
                    }
                    _ => (ServerMessage::Other(note), None),
                }
            }
        })
    }
}
