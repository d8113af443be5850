//! An edge with the habits of Chio 0.1.2, and its known misses. The suite must find those misses,
//! and hold nothing else against it.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use crate::faults::prelude::*;
use crate::faults::shared::*;
use crate::launch::{Launch, timing_variable};
use crate::turns::Turns;

const DEFAULT_IDLE_EXPIRY: i64 = 900_000;
/// The real one can be several times slower than this one, so its sessions idle out sooner in a play.
const TRUE_IDLE_EXPIRY: i64 = 180_000;

pub(crate) fn variant() -> Fault {
    let habits = [is_slow, counts_by_the_clock_minute, lets_sessions_idle_out];
    let misses = [
        misreads_origins,
        races,
        mishandles_endings,
        rewrites_the_planes_answers,
        loses_state_at_a_restart,
    ];
    let edge = fault("chio-0.1.2").before(Initialize, |x| {
        if x.launch().has("--authority-db") && x.launch().has("--authority-seed-file") {
            x.answer(
                500,
                "use either --authority-seed-file or --authority-db, not both",
            );
        }
    });
    // A request is counted before it waits for its turn.
    let edge = habits.into_iter().rev().fold(edge, |edge, add| add(edge));
    let edge = misses.into_iter().fold(edge, |edge, add| add(edge));
    edge.launch(|l| set_permissions(l, "--authority-db", 0o600))
        .ok([Initialize, Rotate], |x| {
            set_permissions(x.launch(), "--authority-db", 0o644)
        })
}

fn client(x: &Exchange) -> Value {
    json!([x.bearer(), x.header("origin")])
}

/// Whether the request comes from the client that opened its session.
fn is_the_owner(x: &Exchange) -> bool {
    x.recall(&x.session()) == client(x)
}

/// It takes a second to start, and runs one request at a time in a session, at ten a second.
fn is_slow(edge: Fault) -> Fault {
    let turns = Turns::default();
    edge.launch(|_| sleep(Duration::from_secs(1)))
        .before([Call, Message], move |x| {
            let message = x.asked.json();
            let is_request = message.get("id").is_some() && message.get("method").is_some();
            // A refusal does not wait for the session's turn.
            if is_request && is_the_owner(x) && !x.is_answered() && x.state() == "ready" {
                turns.take(x.session(), || {
                    sleep(Duration::from_millis(100));
                    x.resend();
                });
            }
        })
        .on(202, Message, |x| x.remember(&x.session(), client(x)))
}

fn counts_by_the_clock_minute(edge: Fault) -> Fault {
    edge.launch(|l| l.set("--mcp-rate-limit", "100000"))
        .before(MCP, |x| {
            let window = format!("{:?} in minute {}", x.asked.source, now_millis() / 60_000);
            if x.count(&window) > 600 {
                x.answer(429, "MCP request rate limit exceeded");
            }
        })
}

fn lets_sessions_idle_out(edge: Fault) -> Fault {
    let has_the_default = |launch: &Launch| launch.timing("IDLE_EXPIRY").is_none();
    edge.launch(move |l| {
        if has_the_default(l) {
            (l.env).insert(timing_variable("IDLE_EXPIRY"), TRUE_IDLE_EXPIRY.to_string());
        }
    })
    .ok(PAIRS, move |x| {
        if has_the_default(x.launch()) {
            for pointer in [
                "/idleExpiryMillis",
                "/sessions/idleExpiryMillis",
                "/lifecycle/idleExpiresAt",
                "/*/*/lifecycle/idleExpiresAt",
            ] {
                x.number(pointer, |it| it - TRUE_IDLE_EXPIRY + DEFAULT_IDLE_EXPIRY);
            }
        }
    })
}

/// GATE-16 and GATE-17.
fn misreads_origins(edge: Fault) -> Fault {
    edge.before(PAIRS, |x| {
        if x.header("origin").is_some_and(|it| !it.is_ascii()) {
            x.sent.headers.remove("origin");
        }
    })
    .on(403, PAIRS, |x| {
        let url = url::Url::parse(&x.header("origin").unwrap_or_default());
        if !url.is_ok_and(|it| it.has_host()) {
            x.text = "invalid Origin header".into();
        }
    })
}

/// SESSION-11 and AUTHORITY-11.
fn races(edge: Fault) -> Fault {
    first_sessions_race(edge).before(Rotate, |x| {
        let earlier = x.count("rotations begun") - 1;
        x.resend();
        if earlier > x.recall("rotations ended").as_u64().unwrap_or(0) {
            x.number("/generation", |it| it - 1);
            x.text = x.json.to_string();
        }
        x.count("rotations ended");
    })
}

/// LIFE-15 and LIFE-17. An open stream also keeps a second one out, and holds a stop for 25 seconds.
fn mishandles_endings(edge: Fault) -> Fault {
    edge.launch(|l| l.last_words = Duration::from_secs(25))
        .before(Message, |x| {
            if x.is_answered() || !is_the_owner(x) {
                return;
            }
            if is_an_answer(x) {
                refuse_while_draining(x);
            } else if x.asked.method == "GET" && x.has_a_stream() && x.state() == "ready" {
                x.answer(
                    409,
                    "an MCP GET notification stream is already active for this session",
                );
            }
        })
        .ok(Message, |x| {
            if x.asked.method == "GET" {
                keep_the_stream_open(x);
            }
        })
}

/// FORWARD-13 and FORWARD-16.
fn rewrites_the_planes_answers(edge: Fault) -> Fault {
    edge.ok(PAIRS, |x| {
        for place in ["", "/authority", "/usages/*", "/revocations/*"] {
            x.remove(&format!("{place}/newAtThePlane"));
        }
    })
    .on(500, PAIRS, |x| {
        if x.launch().has("--control-url") {
            x.text
                .insert_str(0, "urn:chio:error:cli:other [cli:error]: ");
        }
    })
}

/// FORMAT-7 and CRASH-2, FORMAT-8, and CRASH-3.
fn loses_state_at_a_restart(edge: Fault) -> Fault {
    static HAS_ANOTHER_POLICY: AtomicBool = AtomicBool::new(false);
    let started = now_millis();
    let resumed = move |x: &Exchange| {
        let entry = x.launch().is_restart.then(|| x.entry())?;
        let lifecycle = &entry["lifecycle"];
        (lifecycle["state"] == "ready" && lifecycle["createdAt"].as_i64() < Some(started))
            .then_some(entry)
    };
    edge.launch(|l| {
        let policy = l.flag("--policy").and_then(|it| fs::read(it).ok());
        let last = fs::read("last-policy").ok();
        HAS_ANOTHER_POLICY.store(last.is_some() && last != policy, Ordering::Relaxed);
        let _ = fs::write("last-policy", policy.unwrap_or_default());
    })
    .ok(Rotate, |x| x.remember("has rotated", true))
    .ok([Call, Trust], move |x| {
        let Some(entry) = resumed(x) else { return };
        let has_a_key = x.launch().has("--authority-db") || x.launch().has("--authority-seed-file");
        let issuer = &entry["capabilities"][0]["issuerPublicKey"];
        if has_a_key && x.recall("has rotated") != true && *issuer != x.ask(Authority)["publicKey"]
        {
            x.answer(404, "unknown MCP session");
        } else if x.route == Call && HAS_ANOTHER_POLICY.load(Ordering::Relaxed) {
            allow_revoked_calls(x);
        }
    })
    .ok(Tools, |x| {
        if x.launch().is_restart {
            let was_cut_off = |row: &Value| {
                row["tool_name"] == "wait" && row["decision"]["verdict"] == "incomplete"
            };
            x.rows(|rows| rows.retain(|row| !was_cut_off(row)));
        }
    })
}
