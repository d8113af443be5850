//! ROUTE-4: the same round of requests, carried in each manner, must get the same answers.

use std::sync::Arc;

use serde_json::Map;
use tokio_util::sync::CancellationToken;

use super::prelude::*;
use crate::harness::{Allowances, Manner, TRIAL, Testbed, Way};

scenarios! {
    "route",
    /// Make a round of requests: open a session, call tools, read and write through every operation, be refused on each, and end the session.
    /// Repeat it with chunked bodies, needless bodies, capitalised header names, percent-encoded queries and fresh connections.
    /// Each round must get the same statuses and results. A difference counts only if it shows twice.
    the_manner_of_a_request_changes_nothing in EVERY_MODE: [ROUTE_4],
}

/// Tried together, and one by one only if that shows a difference.
const MIXES: [&[Way]; 3] = [
    &[Way::ChunkedBodies, Way::NeedlessJson, Way::EncodedQueries],
    &[Way::NeedlessText, Way::CapitalisedHeaders],
    &[Way::EmptyJson, Way::FreshConnections],
];

/// The parts of a body that are the same in every round.
const RESULTS: [&str; 9] = [
    "/filters",
    "/receipts/0/tool_name",
    "/revoked",
    "/newlyRevoked",
    "/newlyRevokedCount",
    "/lifecycle/state",
    "/result/content",
    "/result/isError",
    "/error/code",
];

async fn the_manner_of_a_request_changes_nothing(cx: &Context) -> Result<()> {
    Trial::begin(cx).await?.try_every_way().await
}

/// Finds the ways that a server mishandles, so that the plays of a run can do without them. A miss
/// of ROUTE-4 is then reported once, by its own scenario, and fails no other requirement.
pub(crate) async fn try_manners(testbed: &Arc<Testbed>, interrupt: &CancellationToken) {
    const DECLARED: &[&str] = &[ROUTE_4.name()];
    let cx = Context::new(testbed, TRIAL, DECLARED);
    if let Some(Ok(mut trial)) = interrupt.run_until_cancelled(Trial::begin(&cx)).await {
        // What it found before it broke off still holds.
        interrupt.run_until_cancelled(trial.try_every_way()).await;
        let _ = testbed.allowances.set(trial.found);
    }
    cx.finish(None).await;
}

struct ComparedReply {
    reply: Reply,
    /// Its status and its results.
    gist: Map<String, Value>,
    has_the_right_status: bool,
}

/// It ends early at a request that gets no reply.
#[derive(Default)]
struct Round(Vec<ComparedReply>);

struct Trial {
    edge: Edge,
    rounds: usize,
    found: Allowances,
}

impl Trial {
    async fn begin(cx: &Context) -> Result<Self> {
        Ok(Self {
            edge: start_with_endless_grace(cx).await?,
            rounds: 0,
            found: Allowances::default(),
        })
    }

    async fn try_every_way(&mut self) -> Result<()> {
        let control = self.find_a_control().await?;
        let last = control.0.last().context("the edge took no request")?;
        last.reply.clone().answered()?;
        for mix in MIXES {
            let mut ways = mix.to_vec();
            ways.retain(|way| !self.found.needed.has(*way));
            let Some(miss) = self.compare(&control, &ways).await? else {
                continue;
            };
            let mut is_explained = false;
            for way in &ways {
                if let Some(miss) = self.compare(&control, &[*way]).await? {
                    self.avoid(&[*way], &miss);
                    is_explained = true;
                }
            }
            if !is_explained {
                self.avoid(&ways, &miss);
            }
        }
        Ok(())
    }

    /// A round in the usual manner, unless that manner is itself what the edge mishandles.
    async fn find_a_control(&mut self) -> Result<Round> {
        let mut control = self.round(&[]).await?;
        for (way, usual) in [
            (Way::FreshConnections, "connections that are used again"),
            (Way::CapitalisedHeaders, "header names in lower case"),
        ] {
            if control.0.iter().all(|answer| answer.has_the_right_status) {
                break;
            }
            let other = self.round(&[way]).await?;
            if other.right_answers() > control.right_answers()
                && other.right_answers() > self.round(&[]).await?.right_answers()
                && let Some(miss) = control.first_difference_from(&other)
            {
                self.report(usual, &miss);
                self.found.needed = self.found.needed.with([way]);
                control = other;
            }
        }
        Ok(control)
    }

    /// A difference that is due to these ways: it shows twice, and not in a round without them.
    async fn compare(&mut self, control: &Round, ways: &[Way]) -> Result<Option<Miss>> {
        let round = self.round(ways).await?;
        let Some(miss) = round.first_difference_from(control) else {
            for (own, other) in round.0.iter().zip(&control.0) {
                let check = self.edge.cx().check(ROUTE_4, &own.reply);
                check.equal("the answer", &own.gist, &other.gist);
            }
            return Ok(None);
        };
        let control = self.round(&[]).await?;
        let again = self.round(ways).await?.first_difference_from(&control);
        let confirmed = again.filter(|again| again.position == miss.position);
        if confirmed.is_none() {
            let (cx, label) = (self.edge.cx(), &miss.reply.label);
            cx.note(format!(
                "{label} is answered unsteadily, so not all manners were compared"
            ));
            cx.leave_out(ROUTE_4);
        }
        Ok(confirmed)
    }

    fn avoid(&mut self, ways: &[Way], miss: &Miss) {
        self.report(&Manner::from_iter(ways.to_vec()).to_string(), miss);
        self.found.avoided = self.found.avoided.with(ways.to_vec());
    }

    fn report(&self, manner: &str, miss: &Miss) {
        let cx = self.edge.cx();
        cx.step(format!("with {manner}"));
        cx.check(ROUTE_4, &miss.reply)
            .equal("the answer", &miss.actual, &miss.expected);
        cx.step("");
    }

    async fn round(&mut self, ways: &[Way]) -> Result<Round> {
        if self.edge.usable().is_err() {
            self.edge.kill().await?;
            self.edge = start_with_endless_grace(self.edge.cx()).await?;
        }
        let manner = self.found.needed.with(ways.to_vec());
        let (edge, mut round) = (self.edge.reached_in(manner)?, Round::default());
        self.rounds += 1;
        // The last answer says why it ended early.
        let _ = round.play(&edge, self.rounds).await;
        Ok(round)
    }
}

struct Miss {
    position: usize,
    reply: Reply,
    expected: Map<String, Value>,
    actual: Map<String, Value>,
}

impl Round {
    fn right_answers(&self) -> usize {
        self.0.iter().filter(|it| it.has_the_right_status).count()
    }

    /// Later differences may only follow from it.
    fn first_difference_from(&self, control: &Self) -> Option<Miss> {
        let mut pairs = self.0.iter().zip(&control.0).enumerate();
        let (position, (own, other)) = pairs.find(|(_, (own, other))| own.gist != other.gist)?;
        Some(Miss {
            position,
            reply: own.reply.clone(),
            expected: other.gist.clone(),
            actual: own.gist.clone(),
        })
    }

    fn keep(&mut self, reply: Reply, right_status: u16) -> Result<Reply> {
        let mut gist = Map::from_iter([("status".to_owned(), json!(reply.status))]);
        for pointer in RESULTS {
            gist.extend((reply.json.pointer(pointer)).map(|it| (pointer.to_owned(), it.clone())));
        }
        if reply.is(401) {
            gist.insert("text".to_owned(), json!(reply.text));
        }
        self.0.push(ComparedReply {
            has_the_right_status: reply.is(right_status),
            reply: reply.clone(),
            gist,
        });
        reply.answered()
    }

    async fn send(&mut self, request: Request, right_status: u16) -> Result<Reply> {
        self.keep(request.send().await?, right_status)
    }

    /// Adds a result to the last answer.
    fn add(&mut self, name: &str, result: impl Into<Value>) {
        if let Some(answer) = self.0.last_mut() {
            answer.gist.insert(name.to_owned(), result.into());
        }
    }

    async fn open_session(&mut self, edge: &Edge) -> Result<Option<Session>> {
        let client = edge.mcp_client();
        let reply = self.keep(client.send_initialize().await?, 200)?;
        let session = client.initialized_by(reply).ok();
        self.add("opens a session", session.is_some());
        Ok(session)
    }

    async fn play(&mut self, edge: &Edge, number: usize) -> Result<()> {
        self.send(edge.admin(Health), 200).await?;
        for request in Endpoint::ALL.map(|endpoint| edge.admin(endpoint)) {
            self.send(request.clone().anonymous(), 401).await?;
            self.send(request.clone().wrong_token(), 401).await?;
            self.send(request.origin(FOREIGN_ORIGIN), 403).await?;
        }
        // An edge that cannot open one is judged on the other routes.
        if let Some(session) = self.open_session(edge).await? {
            self.use_and_shut_down(&session).await?;
        }
        if let Some(session) = self.open_session(edge).await? {
            self.keep(session.delete().await?, 204)?;
            self.send(session.admin(Trust), 200).await?;
        }
        self.read_and_write(edge, &format!("round {number}: a+b&c=d/é%41"))
            .await
    }

    async fn use_and_shut_down(&mut self, session: &Session) -> Result<()> {
        self.send(session.initialized_notification(), 202).await?;
        self.keep(session.echo(&"é€".repeat(20)).await?, 200)?;
        self.keep(session.call("sample", json!({})).await?, 200)?;
        let ping = session.message("ping", json!({}));
        self.send(ping.clone().anonymous(), 401).await?;
        self.send(ping.origin(FOREIGN_ORIGIN), 403).await?;
        for write in [RevokeTrust, Drain, Shutdown] {
            self.send(session.admin(write), 200).await?;
            let trust = self.send(session.admin(Trust), 200).await?;
            self.add("revoked", trust.column("/capabilities", "revoked"));
        }
        Ok(())
    }

    async fn read_and_write(&mut self, edge: &Edge, capability: &str) -> Result<()> {
        let before = self.send(edge.admin(Authority), 200).await?;
        self.send(edge.admin(Rotate), 200).await?;
        let after = self.send(edge.admin(Authority), 200).await?;
        let is_new = after.at("/publicKey") != before.at("/publicKey");
        self.add("the key is new", is_new);

        self.send(edge.revoke(capability), 200).await?;
        for list in Endpoint::LISTS {
            self.send(edge.admin(list), 200).await?;
            let filters = match list {
                ToolReceipts => [("tool_name", "echo"), ("tool_name", "a b+c/é")],
                ChildReceipts => [("operation_kind", "create_message"), ("request_id", "a b")],
                _ => [("capability_id", capability), ("unknown", "a b")],
            };
            for (key, value) in filters {
                let mut request = edge.admin(list).query(key, value).query("limit", 1);
                if key == "unknown" {
                    // Without a filter, which row is first depends on when a second ended.
                    request = request.query("capability_id", capability);
                }
                let page = self.send(request, 200).await?;
                self.add("rows", page.rows(list.rows()).len());
            }
        }
        for read in [Sessions, Metrics] {
            self.send(edge.admin(read), 200).await?;
        }
        Ok(())
    }
}
