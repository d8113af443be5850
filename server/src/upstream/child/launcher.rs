//! Starting children, up to their first answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Child, ChildCommand, ChildError, ChildLimits, ChildMessage, Greeting, Output};
use crate::jsonrpc::{
    Json, METHOD_NOT_FOUND, Object, Outcome, UNSUPPORTED_VERSION, error_code, json,
};
use crate::types::backlog;
use crate::types::ids::RelayId;
use crate::types::protocol::{Era, ProtocolVersion, meta};
use crate::types::quota::Share;

/// A child of the handshake era may leave `server/discover` unanswered.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

/// Starts children, and can stop all that it started.
pub(crate) struct Launcher {
    /// Or why no child can start.
    command: RwLock<Result<ChildCommand, String>>,
    limits: ChildLimits,
    stop: CancellationToken,
    supervisors: TaskTracker,
    refuses_initialize: AtomicBool,
    refuses_discover: AtomicBool,
}

/// A child's first message, which fixes its era.
enum Opening<'a> {
    Initialize(&'a RawValue),
    Discover,
}

/// A child that has answered it.
pub(crate) struct Started {
    pub child: Arc<Child>,
    pub output: Output,
}

/// The `initialize` params for a child that the edge itself is the client of.
pub(crate) fn own_initialize(offers_roots: bool) -> Json {
    let mut capabilities = json!({"sampling": {}, "elicitation": {}});
    if offers_roots {
        capabilities["roots"] = json!({});
    }
    json(&json!({
        "protocolVersion": ProtocolVersion::NEWEST_WITH_HANDSHAKE,
        "capabilities": capabilities,
        "clientInfo": own_info(),
    }))
}

/// The `_meta` of a request that the edge itself makes of a sessionless child.
pub(crate) fn own_meta() -> serde_json::Value {
    json!({
        meta::VERSION: ProtocolVersion::SESSIONLESS,
        meta::CAPABILITIES: {},
        meta::CLIENT_INFO: own_info(),
    })
}

fn own_info() -> serde_json::Value {
    json!({"name": "chio", "version": env!("CARGO_PKG_VERSION")})
}

impl Launcher {
    pub(crate) fn new(command: Result<ChildCommand, String>, limits: ChildLimits) -> Self {
        Self {
            command: RwLock::new(command),
            limits,
            stop: CancellationToken::new(),
            supervisors: TaskTracker::new(),
            refuses_initialize: AtomicBool::new(false),
            refuses_discover: AtomicBool::new(false),
        }
    }

    /// Why no child can start, if that is known without trying.
    pub(crate) fn obstacle(&self) -> Option<String> {
        match &*self.command.read() {
            Ok(command) => command.find_program().err().map(|error| error.to_string()),
            Err(reason) => Some(reason.clone()),
        }
    }

    /// Starts a child in the `preferred` era if it speaks that, else in the other.
    /// No process sees both eras, and what was refused once is not tried first again.
    pub(crate) async fn start(
        &self,
        preferred: Era,
        initialize: &RawValue,
        memory: &Share,
    ) -> Result<Started, ChildError> {
        let discover = || self.open(Opening::Discover, memory);
        if self.refuses_initialize.load(Relaxed) {
            let started = discover().await;
            self.refuses_initialize.store(started.is_ok(), Relaxed);
            return started;
        }
        if preferred == Era::Sessionless && !self.refuses_discover.load(Relaxed) {
            match timeout(PROBE_PATIENCE, discover()).await {
                Ok(Ok(started)) => return Ok(started),
                Ok(Err(ChildError::Refused(_))) => self.refuses_discover.store(true, Relaxed),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        let opening = Opening::Initialize(initialize);
        match self.open(opening, memory).await {
            Err(ChildError::Refused(error)) if error_code(&error) == Some(UNSUPPORTED_VERSION) => {
                let started = discover().await.map_err(|_| ChildError::Refused(error))?;
                self.refuses_initialize.store(true, Relaxed);
                Ok(started)
            }
            started => started,
        }
    }

    async fn open(&self, opening: Opening<'_>, memory: &Share) -> Result<Started, ChildError> {
        let (child, mut output) = self.spawn(memory)?;
        let discover = json(&json!({"_meta": own_meta()}));
        let (era, method, params) = match opening {
            Opening::Initialize(params) => (Era::Handshake, "initialize", params),
            Opening::Discover => (Era::Sessionless, "server/discover", &*discover),
        };
        let mut reply = child.request(RelayId::fresh(), None, method, Some(params))?;
        let answered = async {
            // Nobody can be asked or told anything before that answer.
            while !child.waiting_ids().is_empty() {
                let message = output.read_line().await.ok_or(ChildError::Gone)?;
                if let Some((ChildMessage::Request(request), _)) = message {
                    child.respond(&request.id, &Outcome::method_not_found());
                }
            }
            reply.wait().await
        };
        let deadline = self.limits.start_timeout;
        let answered = timeout(deadline, answered).await;
        let result = match answered.map_err(|_| ChildError::SlowStart(deadline.as_secs()))?? {
            (Outcome::Error(error), _) => return Err(ChildError::Refused(error)),
            (Outcome::Result(result), _) => Object::from_json(&result),
        };
        let cause = || ChildError::Unreadable(format!("the result of {method} is no object"));
        let result = result.ok_or_else(cause)?;
        // Some children of the handshake era give an empty result for any method.
        if era == Era::Sessionless && !result.has("supportedVersions") {
            let error = json!({"code": METHOD_NOT_FOUND, "message": "no supported versions"});
            return Err(ChildError::Refused(json(&error)));
        }
        let _ = child.greeting.set(Greeting { era, result });
        Ok(Started { child, output })
    }

    fn spawn(&self, memory: &Share) -> Result<(Arc<Child>, Output), ChildError> {
        let command = self.command.read().clone().map_err(ChildError::Spawn)?;
        let spawned = command.spawn();
        let (process, stdout) = spawned.map_err(|error| ChildError::Spawn(error.to_string()))?;
        let (input, queued) = backlog::channel();
        let (stop, exited) = (self.stop.child_token(), CancellationToken::new());
        let running = process.run(queued, memory.clone(), stop.clone());
        let announce_exit = exited.clone().drop_guard();
        self.supervisors.spawn(async move {
            running.await;
            drop(announce_exit);
        });
        let child = Arc::new(Child::new(input, self.limits, memory.clone(), stop));
        Ok((child.clone(), Output::new(child, stdout, exited)))
    }

    /// For the children that start from now on.
    pub(crate) fn replace_command(&self, command: Result<ChildCommand, String>) {
        *self.command.write() = command;
    }

    pub(crate) async fn stop_all(&self) {
        self.stop.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}
