//! `chio-conformance mock-child`: the stdio MCP server that every edge under test wraps.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Append every message received to this file, one a line, and keep a record of this process beside it
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The `wait` tool answers once this file exists, or this file with `-` and the call's message added
    #[arg(long, value_name = "FILE")]
    release: Option<PathBuf>,
    /// Also offer this many tools, `tool_0` and up, and `described`, that each act as `sample`
    #[arg(long, value_name = "N", default_value_t = 0)]
    numbered_tools: u16,
}

pub(crate) fn numbered_tool(number: u16) -> String {
    format!("tool_{number}")
}

/// The file that lets one call of `wait` finish, beside `all`, which lets all of them.
pub(crate) fn release_file(all: &Path, message: &str) -> PathBuf {
    let mut path = all.as_os_str().to_owned();
    path.push(format!("-{message}"));
    path.into()
}

/// Holds a file for each child: a line with its environment, and then the messages that it got.
pub(crate) fn records_folder(log: &Path) -> PathBuf {
    log.with_extension("children")
}

/// The shared log, and this child's own record, which it keeps locked while it runs.
fn open_logs(log: &Path) -> io::Result<Vec<File>> {
    let shared = File::options().create(true).append(true).open(log)?;
    fs::create_dir_all(records_folder(log))?;
    let name = format!("{}-{}", process::id(), rand::random::<u32>());
    let mut own = File::create(records_folder(log).join(name))?;
    own.lock()?;
    let lossy = |text: OsString| text.to_string_lossy().into_owned();
    let environment: Value = env::vars_os()
        .map(|(name, value)| (lossy(name), lossy(value)))
        .collect();
    own.write_all(format!("{environment}\n").as_bytes())?;
    Ok(vec![shared, own])
}

/// Serves until stdin closes.
pub(crate) fn serve(options: &Options) -> Result<()> {
    let mut logs = match &options.log {
        Some(path) => open_logs(path).with_context(|| format!("cannot open {}", path.display()))?,
        None => Vec::new(),
    };
    let mut tools: Vec<Value> =
        serde_json::from_str(include_str!("../../fixtures/mock-tools.json"))?;
    if options.numbered_tools > 0 {
        tools.push(fully_described_tool());
    }
    tools.extend((0..options.numbered_tools).map(|number| {
        json!({"name": numbered_tool(number), "description": "Acts as sample.", "inputSchema": {"type": "object"}})
    }));
    let mut child = MockChild {
        tools,
        release: options.release.clone(),
        sampling: HashMap::new(),
        samples_asked: 0,
    };
    for line in io::stdin().lock().lines() {
        let line = line?;
        for log in &mut logs {
            // One write, as the children of several sessions share the file.
            log.write_all(format!("{line}\n").as_bytes())?;
        }
        match serde_json::from_str(&line) {
            Ok(message) => child.receive(&message)?,
            Err(_) if line.trim().is_empty() => {}
            Err(error) => refuse(&Value::Null, -32700, &error.to_string())?,
        }
    }
    Ok(())
}

/// It has every key that MCP gives a tool, so that a gate sees when an edge drops one.
fn fully_described_tool() -> Value {
    let text =
        json!({"type": "string", "format": "uri", "default": "a:b", "description": "A text."});
    json!({
        "name": "described", "title": "Described", "description": "Acts as sample. ".repeat(200),
        "inputSchema": {
            "$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object",
            "$defs": {"text": text}, "properties": {"message": {"$ref": "#/$defs/text"}},
            "required": [], "additionalProperties": true,
        },
        "outputSchema": {"type": "object"},
        "annotations": {"title": "Described", "readOnlyHint": true, "openWorldHint": false},
        "icons": [{"src": "https://example.test/icon.png"}],
        "execution": {"taskSupport": "forbidden"},
        "_meta": {"example.test/key": 1},
    })
}

struct MockChild {
    tools: Vec<Value>,
    release: Option<PathBuf>,
    /// The call that waits for each sampling request, by that request's id.
    sampling: HashMap<String, Asking>,
    samples_asked: u64,
}

/// A call that asks the client, as many `times` as its arguments say.
struct Asking {
    call: Value,
    arguments: Value,
    times: u64,
}

impl MockChild {
    fn receive(&mut self, message: &Value) -> io::Result<()> {
        let Some(id) = message.get("id") else {
            return Ok(());
        };
        match message["method"].as_str() {
            Some("initialize") => answer(
                id,
                json!({
                    "protocolVersion": message["params"]["protocolVersion"].as_str().unwrap_or("2025-11-25"),
                    "capabilities": {"tools": {}, "experimental": {"example.test/mock": {}}},
                    "serverInfo": {"name": "mock-child", "title": "Mock child", "version": env!("CARGO_PKG_VERSION")},
                    "instructions": "Call echo.",
                }),
            ),
            Some("ping") => answer(id, json!({})),
            Some("tools/list") => answer(id, self.list(&message["params"])),
            Some("tools/call") => self.call(id, &message["params"]),
            Some(_) => refuse(id, -32601, "method not found"),
            None => self.finish_sampling(id, message),
        }
    }

    /// Every tool is on the first page. Given a cursor, it shows how an edge passes further pages on.
    fn list(&self, params: &Value) -> Value {
        match params["cursor"].as_str() {
            Some("page-2") => {
                json!({"tools": self.tools[..2], "nextCursor": "page-3", "_meta": {"page": 2}})
            }
            _ => json!({"tools": self.tools}),
        }
    }

    fn call(&mut self, id: &Value, params: &Value) -> io::Result<()> {
        let (name, arguments) = (&params["name"], &params["arguments"]);
        if !self.tools.iter().any(|tool| tool["name"] == *name) {
            return refuse(id, -32602, "unknown tool");
        }
        let message = arguments["message"].as_str();
        match name.as_str() {
            Some("echo") => {
                if let Some(method) = arguments["notify"].as_str() {
                    let token = &params["_meta"]["progressToken"];
                    let params = match method {
                        "notifications/progress" => json!({"progressToken": token, "progress": 1}),
                        _ => json!({"level": "info", "data": "hi"}),
                    };
                    for _ in 0..arguments["times"].as_u64().unwrap_or(1) {
                        send(&json!({"jsonrpc": "2.0", "method": method, "params": params}))?;
                    }
                }
                if let Some(line) = arguments["print"].as_str() {
                    writeln!(io::stdout(), "{line}")?;
                }
                if let Some(result) = arguments.get("result") {
                    return answer(id, result.clone());
                }
                let mut result = text_result(message.unwrap_or(""), false);
                if let Some(structured) = arguments.get("structured") {
                    result["structuredContent"] = structured.clone();
                    result["_meta"] = json!({"from": "mock"});
                }
                answer(id, result)
            }
            Some("greet") => answer_text(id, "hello", false),
            Some("fail") if arguments["exit"] == true => process::exit(1),
            Some("fail") if arguments["error"].is_object() => {
                send(&json!({"jsonrpc": "2.0", "id": id, "error": arguments["error"]}))
            }
            Some("fail") => answer_text(id, "failed", true),
            Some("wait") => {
                self.wait(
                    id.clone(),
                    arguments["millis"].as_u64(),
                    message.unwrap_or(""),
                );
                Ok(())
            }
            _ => self.ask_the_client(Asking {
                call: id.clone(),
                arguments: arguments.clone(),
                times: arguments["times"].as_u64().unwrap_or(1),
            }),
        }
    }

    fn wait(&self, id: Value, millis: Option<u64>, message: &str) {
        let files = self
            .release
            .iter()
            .flat_map(|all| [all.clone(), release_file(all, message)]);
        let (files, started): (Vec<_>, _) = (files.collect(), Instant::now());
        let limit = millis.map_or(Duration::MAX, Duration::from_millis);
        thread::spawn(move || {
            while started.elapsed() < limit && !files.iter().any(|file| file.exists()) {
                thread::sleep(Duration::from_millis(10));
            }
            answer_text(&id, "released", false)
        });
    }

    /// Asks for a sample, unless the argument `ask` names another request.
    fn ask_the_client(&mut self, asking: Asking) -> io::Result<()> {
        self.samples_asked += 1;
        let id = format!("sample-{}", self.samples_asked);
        let text = asking.arguments["message"].as_str().unwrap_or("hi");
        let request = match asking.arguments["ask"].as_str() {
            Some(method) => json!({"jsonrpc": "2.0", "id": id, "method": method, "params": {}}),
            None => json!({
                "jsonrpc": "2.0", "id": id, "method": "sampling/createMessage",
                "params": {"maxTokens": 8, "messages": [{"role": "user", "content": {"type": "text", "text": text}}]},
            }),
        };
        self.sampling.insert(id, asking);
        send(&request)
    }

    fn finish_sampling(&mut self, id: &Value, response: &Value) -> io::Result<()> {
        let Some(mut asking) = id.as_str().and_then(|id| self.sampling.remove(id)) else {
            return Ok(());
        };
        if asking.times > 1 {
            asking.times -= 1;
            return self.ask_the_client(asking);
        }
        let call = asking.call;
        match response["result"]["content"]["text"].as_str() {
            Some(text) => answer_text(&call, text, false),
            None => answer_text(&call, &format!("no sample: {}", response["error"]), true),
        }
    }
}

fn text_result(text: &str, is_error: bool) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": is_error})
}

fn answer_text(id: &Value, text: &str, is_error: bool) -> io::Result<()> {
    answer(id, text_result(text, is_error))
}

fn answer(id: &Value, result: Value) -> io::Result<()> {
    send(&json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn refuse(id: &Value, code: i32, message: &str) -> io::Result<()> {
    send(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))
}

fn send(message: &Value) -> io::Result<()> {
    io::stdout()
        .lock()
        .write_all(format!("{message}\n").as_bytes())
}
