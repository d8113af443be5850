//! Getting a request its turn on a connection.

use std::sync::Arc;

use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::connection::Connection;
use crate::error::UpstreamError;
use crate::mirrored::header_text;
use crate::pending::Tag;
use crate::revision::Client;
use crate::turns::Turn;
use crate::upstream::{Sharing, Upstream};
use chio_types::ids::Principal;
use chio_types::offload::offload;
use chio_types::protocol::{Era, InputKind};
use chio_types::request::Request;
use chio_types::traces::TraceContext;

/// A client's request, and who makes it.
pub trait Requester: Sync {
    fn request(&self) -> &Arc<Request>;
    fn tag(&self) -> Tag;
    fn principal(&self) -> &Principal;
    /// The client's. Nothing comes back that this era would not understand.
    fn era(&self) -> Era;
    fn client(&self) -> Client;
    /// What the server is told in place of the caller's trace context, if the call has a span.
    fn trace_context(&self) -> Option<&TraceContext>;
}

/// The right to send one call on a connection.
pub struct Link {
    pub(crate) connection: Arc<Connection>,
    pub(crate) turn: Arc<Turn>,
    /// Whether the server's requests must come to this very call, as its client has no stream.
    pub(crate) takes_requests: bool,
    /// For a remote server: the trace context, and what a sessionless one wants repeated.
    pub(crate) headers: Vec<(String, String)>,
    /// Keeps a retired connection open.
    _lease: TaskTrackerToken,
}

impl Upstream {
    /// `None` if the connection has closed during the wait.
    pub async fn link(
        &self,
        connection: Arc<Connection>,
        from: &impl Requester,
    ) -> Result<Option<Link>, UpstreamError> {
        let retired = connection.retired.clone();
        match self.try_link(connection, from).await {
            // It was closed while it listed its tools, so the call was not sent.
            Err(UpstreamError::Gone) if retired.is_cancelled() => Ok(None),
            linked => linked,
        }
    }

    async fn try_link(
        &self,
        connection: Arc<Connection>,
        from: &impl Requester,
    ) -> Result<Option<Link>, UpstreamError> {
        let (request, turns) = (from.request(), &connection.turns);
        // Some clients never send `notifications/initialized`.
        connection.finish_handshake();
        if let (Some(tool), Era::Sessionless) = (request.tool(), from.era()) {
            check_mirrored(&connection, request, tool).await?;
        }
        let mut headers = match connection.is_remote() && connection.era == Era::Sessionless {
            true => Box::pin(mirror(&connection, request)).await?,
            false => Vec::new(),
        };
        if let Some(context) = from.trace_context().filter(|_| connection.is_remote()) {
            headers.extend(
                context
                    .fields()
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
        let may_ask = || {
            let has_any = |it: Client| {
                InputKind::ALL
                    .iter()
                    .any(|kind| it.capabilities.has(kind.capability()))
            };
            request.may_ask() && has_any(from.client())
        };
        let takes_requests =
            (connection.era, from.era()) == (Era::Handshake, Era::Sessionless) && may_ask();
        let may_overlap = match (self.sharing(), request.tool()) {
            (Sharing::Unshared, _) => !takes_requests,
            (Sharing::Shared, Some(tool)) => connection.catalog().marks_read_only(tool).await,
            // A read changes nothing, but the server may make a request, which names no call.
            (Sharing::Shared, None) => !may_ask(),
            (Sharing::Concurrent, _) => true,
        };
        let turn = if may_overlap && !turns.has_asked(request.subject()) {
            Arc::default()
        } else if let Some(turn) = turns.take_if_free() {
            turn
        } else {
            let turn = Box::pin(turns.take(from.principal())).await;
            turn.inspect_err(|_| connection.pending().note_refused_turn())?
        };
        let _lease = connection.state.leases.token();
        Ok(connection.is_open().then_some(Link {
            connection,
            turn,
            takes_requests,
            headers,
            _lease,
        }))
    }
}

/// A sessionless client repeats some arguments in headers, on which a proxy may have acted.
async fn check_mirrored(
    connection: &Arc<Connection>,
    request: &Arc<Request>,
    tool: &str,
) -> Result<(), UpstreamError> {
    let catalog = connection.catalog().wait().await?;
    if !catalog.mirrored.contains_key(tool) {
        return Ok(());
    }
    let (request, tool) = (request.clone(), tool.to_owned());
    let differing = offload(request.bytes, move || {
        let header = |name| request.mirrored.get(name).map(String::as_str);
        let mut all = catalog.mirrored.get(&tool)?.iter();
        let differing = all.find(|it| !it.agrees(&request.arguments(), header(&it.header)))?;
        Some(UpstreamError::HeaderMismatch(differing.header.clone()))
    });
    differing.await.map_or(Ok(()), Err)
}

/// The headers that repeat a request's name, and the arguments that its tool's schema marks.
async fn mirror(
    connection: &Arc<Connection>,
    request: &Arc<Request>,
) -> Result<Vec<(String, String)>, UpstreamError> {
    let mut headers = Vec::from_iter(
        request
            .name()
            .map(|it| ("mcp-name".to_owned(), header_text(it))),
    );
    let Some(tool) = request.tool() else {
        return Ok(headers);
    };
    let catalog = connection.catalog().wait().await?;
    if catalog.mirrored.contains_key(tool) {
        let request = request.clone();
        let mirrored = offload(request.bytes, move || {
            let all = catalog
                .mirrored
                .get(request.subject())
                .into_iter()
                .flatten();
            Vec::from_iter(all.filter_map(|it| it.header_for(&request.arguments())))
        });
        headers.extend(mirrored.await);
    }
    Ok(headers)
}
