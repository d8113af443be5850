//! The MCP server behind the edges. It keeps its own account of what it saw and wrote, in its folder.
//! Like many servers it runs each call in a thread, and saves its notes with no lock.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) const ARGUMENT: &str = "mock-server";
pub(crate) const KEY_VARIABLE: &str = "NOTES_API_KEY";
/// These tools are described by the text of that file, in the server's folder.
pub(crate) const CHANGING_TOOLS: [&str; 2] = ["confirmed", "search"];
pub(crate) const DESCRIPTION_FILE: &str = "description";
/// No wait outlasts this, so a failed case leaves nothing behind for long.
const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const LARGE_RESULT_BYTES: usize = 6 << 20;
/// It has the shape of a key, so the secret guard masks it.
pub(crate) const KEY_SHAPED: &str = "AKIAQ3ZR7TXW5MNB2KLP";
/// These only look like secrets.
pub(crate) const CURSOR: &str =
    "eyJhbGciOiJIUzI1NiJ9.eyJvZmZzZXQiOjEwMH0.c2lnbmVkLWJ5LXRoZS1zZXJ2ZXItMDEyMzQ1Njc4OQ";
pub(crate) const PICTURE: &str =
    "data:image/png;base64,iVBORw0KGgo+AKIAZ7QW3ERT5YUI2OPL/AAAANSUhEUgAA";

/// What a call asks of the server, beside its tool's own work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Act {
    #[default]
    Nothing,
    /// Waits for a file named like the call's tag.
    Wait,
    Ask,
    Die,
    Freeze,
    /// Prints junk, and then an error that names no request.
    Flood,
    /// Logs the caller's mark when the next call comes.
    SpeakLate,
    AnswerAtLength,
    /// Prints its key on stderr, and in its result.
    Blurt,
    /// The server ignores these two. They set arguments that a rule of the policy reads.
    NameAnotherOwner,
    SpendMuch,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Entry {
    Started {
        environment: String,
    },
    /// Another process held the lock on the notes.
    MetARival,
    Saw {
        tag: String,
        arguments: Value,
        /// The server's own.
        key: String,
    },
    Ended {
        tag: String,
    },
}

pub(crate) fn account(folder: &Path) -> Vec<Entry> {
    let text = fs::read_to_string(folder.join("account")).unwrap_or_default();
    text.lines().flat_map(serde_json::from_str).collect()
}

pub(crate) fn notes(folder: &Path) -> String {
    fs::read_to_string(folder.join("notes")).unwrap_or_default()
}

struct Mock {
    folder: PathBuf,
    has_handshake: bool,
    is_remote: bool,
    account: File,
    answers: Mutex<HashMap<String, mpsc::Sender<()>>>,
    cancelled: Mutex<HashSet<String>>,
    last_words: Mutex<Option<Value>>,
}

/// `words` are the folder, and any of `2026`, `shared` and `remote`.
pub(crate) fn serve(words: &[String]) -> io::Result<()> {
    let (folder, has) = (PathBuf::from(&words[0]), |word| {
        words.iter().any(|it| it == word)
    });
    let append = |name| {
        File::options()
            .create(true)
            .append(true)
            .open(folder.join(name))
    };
    let lock = append("lock")?;
    let mock = Arc::new(Mock {
        has_handshake: !has("2026"),
        is_remote: has("remote"),
        account: append("account")?,
        answers: Mutex::default(),
        cancelled: Mutex::default(),
        last_words: Mutex::default(),
        folder,
    });
    let environment = format!("{:?}", Vec::from_iter(std::env::vars()));
    mock.note(&Entry::Started { environment });
    // A process that was just killed, or asked for another revision, takes a moment to go.
    if has("shared") && !wait_for(Duration::from_secs(3), || lock.try_lock().is_ok()) {
        mock.note(&Entry::MetARival);
    }
    for line in io::stdin().lock().lines() {
        mock.receive(serde_json::from_str(&line?)?);
    }
    Ok(())
}

fn wait_for(patience: Duration, holds: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !holds() && start.elapsed() < patience {
        sleep(Duration::from_millis(5));
    }
    holds()
}

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    let _ = io::stdout()
        .lock()
        .write_all(format!("{message}\n").as_bytes());
}

fn tools(folder: &Path, cursor: &Value) -> Value {
    let description = fs::read_to_string(folder.join(DESCRIPTION_FILE)).unwrap_or_default();
    let tool = |name| {
        let description = if CHANGING_TOOLS.contains(&name) {
            &description
        } else {
            ""
        };
        json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
    };
    if *cursor != CURSOR {
        let first = ["upsert_note", "confirmed", "metered", "hidden"].map(tool);
        return json!({"tools": first, "nextCursor": CURSOR});
    }
    let (mut look, mut describe) = (tool("look"), tool("describe"));
    look["annotations"] = json!({"readOnlyHint": true});
    describe["annotations"] = look["annotations"].clone();
    let id = json!({"type": "string", "pattern": "^[A-Z0-9]{20}$"});
    describe["outputSchema"] =
        json!({"type": "object", "properties": {"id": id}, "required": ["id"]});
    json!({"tools": [look, describe, tool("search")]})
}

impl Mock {
    fn note(&self, entry: &Entry) {
        let _ = (&self.account).write_all(format!("{}\n", json!(entry)).as_bytes());
    }

    /// Over HTTP, it goes on the stream of the request `id`.
    fn send_during(&self, id: &Value, mut message: Value) {
        if self.is_remote {
            message["during"] = id.clone();
        }
        send(message);
    }

    fn answer(&self, id: &Value, mut result: Value) {
        if !self.has_handshake && result.get("resultType").is_none() {
            result["resultType"] = "complete".into();
        }
        send(json!({"id": id, "result": result}));
    }

    fn receive(self: &Arc<Self>, message: Value) {
        let (id, params) = (&message["id"], &message["params"]);
        let refuse = |code| send(json!({"id": id, "error": {"code": code, "message": "no"}}));
        let mut greeting = json!({"capabilities": {"tools": {}, "logging": {}}});
        match message["method"].as_str() {
            Some("initialize") if !self.has_handshake => refuse(-32022),
            Some("initialize") => {
                greeting["protocolVersion"] = params["protocolVersion"].clone();
                greeting["serverInfo"] = json!({"name": "notes", "version": "1"});
                self.answer(id, greeting);
            }
            Some("server/discover") if !self.has_handshake => {
                greeting["supportedVersions"] = json!(["2026-07-28"]);
                self.answer(id, greeting);
            }
            Some("ping") if self.has_handshake => self.answer(id, json!({})),
            Some("tools/list") if self.folder.join("never-lists").exists() => {}
            Some("tools/list") => self.answer(id, tools(&self.folder, &params["cursor"])),
            Some("tools/call") => self.begin(id.clone(), params.clone()),
            Some("notifications/cancelled") => {
                self.cancelled
                    .lock()
                    .insert(params["requestId"].to_string());
            }
            Some(_) if !id.is_null() => refuse(-32601),
            Some(_) => {}
            None => drop(self.answers.lock().remove(id.as_str().unwrap_or_default())),
        }
    }

    fn begin(self: &Arc<Self>, id: Value, params: Value) {
        let arguments = &params["arguments"];
        let tag = arguments["tag"].as_str().unwrap_or_default().to_owned();
        let act = Act::deserialize(&arguments["act"]).unwrap_or_default();
        if params.get("requestState").is_none() {
            let (tag, arguments) = (tag.clone(), arguments.clone());
            let key = std::env::var(KEY_VARIABLE).unwrap_or_default();
            self.note(&Entry::Saw {
                tag,
                arguments,
                key,
            });
        }
        if let Some(mark) = self.last_words.lock().take() {
            send(
                json!({"method": "notifications/message", "params": {"level": "error", "data": mark}}),
            );
        }
        match act {
            Act::Die => std::process::exit(1),
            Act::Freeze => {
                let _stdout = io::stdout().lock();
                sleep(PATIENCE);
            }
            _ => {
                let mock = self.clone();
                std::thread::spawn(move || mock.work(&id, &params, tag, act));
            }
        }
    }

    fn work(&self, id: &Value, params: &Value, tag: String, act: Act) {
        let (tool, mark) = (&params["name"], &params["arguments"]["mark"]);
        let is_cancelled = || self.cancelled.lock().contains(&id.to_string());
        let form =
            json!({"message": mark, "requestedSchema": {"type": "object", "properties": {}}});
        let mut question = json!({"method": "elicitation/create", "params": form});
        let mut result = json!({"content": [{"type": "text", "text": mark}]});
        match act {
            Act::Wait => drop(wait_for(PATIENCE, || {
                is_cancelled() || self.folder.join(&tag).exists()
            })),
            Act::Ask if self.has_handshake => {
                let (answered, answer) = mpsc::channel();
                self.answers.lock().insert(tag.clone(), answered);
                question["id"] = tag.clone().into();
                self.send_during(id, question);
                let is_answered = || answer.try_recv() == Err(mpsc::TryRecvError::Disconnected);
                wait_for(PATIENCE, || is_cancelled() || is_answered());
            }
            Act::Ask if params.get("requestState").is_none() => {
                let asking = json!({"resultType": "input_required", "inputRequests": {"sure": question}, "requestState": "s"});
                return self.answer(id, asking);
            }
            Act::Flood => {
                print!("{}", "junk\n".repeat(300));
                return self.send_during(
                    id,
                    json!({"id": null, "error": {"code": -32700, "message": "lost"}}),
                );
            }
            Act::SpeakLate => *self.last_words.lock() = Some(mark.clone()),
            Act::AnswerAtLength => {
                result["_meta"] = json!({"padding": " ".repeat(LARGE_RESULT_BYTES)})
            }
            Act::Blurt => {
                let key = std::env::var(KEY_VARIABLE).unwrap_or_default();
                eprintln!("connecting with {key} and {KEY_SHAPED}");
                result["_meta"] = json!({"environment": key});
            }
            _ => {}
        }
        if is_cancelled() {
            return send(json!({"id": id, "error": {"code": 0, "message": "cancelled"}}));
        }
        if tool == "upsert_note" || tool == "confirmed" {
            let (before, draft) = (
                notes(&self.folder),
                self.folder.join(format!("{tag}.draft")),
            );
            sleep(Duration::from_millis(5));
            let _ = fs::write(&draft, format!("{before}{tag}\n"));
            let _ = fs::rename(draft, self.folder.join("notes"));
        }
        result["structuredContent"] = match tool == "describe" {
            true => json!({"id": KEY_SHAPED}),
            false => json!({"sent": params["arguments"]["payload"], "picture": PICTURE}),
        };
        self.note(&Entry::Ended { tag });
        self.answer(id, result);
    }
}
