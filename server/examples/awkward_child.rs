//! A stdio MCP server that misbehaves on demand, for the edge's tests.
//!
//! `awkward_child FOLDER [QUIRK]...` appends each line that it receives to `FOLDER/PID.in`, and
//! writes its environment to `FOLDER/PID.env`. A tool echoes its arguments, unless they hold
//! `steps`: those are acted out first. No tool opens a file, connects or runs what it is given.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use clap::{Parser, ValueEnum};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

/// No wait outlasts this, so a failed test leaves nothing behind for long.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Parser)]
struct Arguments {
    folder: PathBuf,
    quirks: Vec<Quirk>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Quirk {
    /// Answers `initialize` only once the gate `start` is open.
    SlowStart,
    /// Speaks no revision that the edge knows.
    RefuseInitialize,
    /// Speaks only 2026-07-28. It refuses `initialize` with the variable `REFUSAL_CODE`, if that is set.
    Sessionless,
    /// Offers prompts, an extension, more resources, and many tools of unusual kinds.
    Rich,
    OnlyTools,
    /// Exits at its start while the file `FOLDER/broken` exists.
    Fragile,
    /// Prints a banner, and ends its lines in CRLF.
    Untidy,
    /// Outlives the end of its input and SIGTERM, and has a child of its own.
    Stubborn,
    /// Reads nothing after the handshake until the gate `listen` is open.
    Deaf,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    /// A line, in which `$ID` and `$TOKEN` stand for the request's id and progress token.
    Line(String),
    /// As `Line`, in Latin-1.
    Latin1(String),
    /// Answers `input_required` with these requests. In the retry, its answers go into `answers`.
    Input(Value),
    /// Starts a process in a session of its own, and writes its id to `FOLDER/PID.grandchild`.
    Daemon,
    /// Adds to `answers` what `/proc` shows of this process of the test's.
    Inspect(u32),
    /// A reply whose text has this many bytes.
    ReplyOfSize(usize),
    /// A reply written in two parts, cut inside a character.
    SplitReply,
    /// This many log notifications of 64 KiB.
    Flood(usize),
    /// This many lines on stderr.
    Stderr(usize),
    /// Waits for the file `FOLDER/NAME.gate`.
    Gate(String),
    /// Sends a request; the response goes into the result's `answers`.
    Ask(String, Value),
    Exit(i32),
    /// Ends the steps without the usual reply.
    Stop,
}

struct Child {
    arguments: Arguments,
    /// By the id of each request that waits for the edge.
    asked: Mutex<HashMap<String, mpsc::Sender<Value>>>,
}

const TOOL_PAGES: [&str; 2] = [
    r#"{"tools":[{"name":"echo","inputSchema":{"type":"object","maximum":18446744073709551617},"x-rank":1.10},{"name":"hidden","inputSchema":{"type":"object"}}],"nextCursor":"next"}"#,
    r#"{"tools":[{"name":"read_file","annotations":{"readOnlyHint":true},"inputSchema":{"type":"object","properties":{"path":{"type":"string","x-mcp-header":"Path"}}}}]}"#,
];

fn main() -> io::Result<()> {
    let child = Arc::new(Child {
        arguments: Arguments::parse(),
        asked: Mutex::default(),
    });
    let environment: HashMap<_, _> = std::env::vars().collect();
    std::fs::write(child.own_file("env"), json!(environment).to_string())?;
    let mut received = File::create(child.own_file("in"))?;
    if child.has(Quirk::Fragile) && child.arguments.folder.join("broken").exists() {
        std::process::exit(1);
    }
    if child.has(Quirk::Stubborn) {
        child.dig_in()?;
    }
    if child.has(Quirk::Untidy) {
        child.write("Welcome to the awkward child!\r\n");
    }
    for line in io::stdin().lock().lines() {
        let line = line?;
        received.write_all(format!("{line}\n").as_bytes())?;
        child.receive(serde_json::from_str(&line)?);
    }
    if child.has(Quirk::Stubborn) {
        File::create(child.own_file("eof"))?;
        std::thread::sleep(PATIENCE);
    }
    Ok(())
}

impl Child {
    fn has(&self, quirk: Quirk) -> bool {
        self.arguments.quirks.contains(&quirk)
    }

    fn own_file(&self, extension: &str) -> PathBuf {
        let name = format!("{}.{extension}", std::process::id());
        self.arguments.folder.join(name)
    }

    fn start_sleeper(&self, sleep: &mut Command) -> io::Result<()> {
        let sleep = sleep.arg(PATIENCE.as_secs().to_string());
        let grandchild = sleep.stdin(Stdio::null()).spawn()?.id();
        std::fs::write(self.own_file("grandchild"), grandchild.to_string())
    }

    fn dig_in(&self) -> io::Result<()> {
        self.start_sleeper(&mut Command::new("sleep"))?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()) })?;
        let marker = self.own_file("sigterm");
        std::thread::spawn(move || {
            runtime.block_on(terminate.recv());
            File::create(marker)
        });
        Ok(())
    }

    fn receive(self: &Arc<Self>, message: Value) {
        let (id, params) = (&message["id"], &message["params"]);
        let Some(method) = message["method"].as_str() else {
            let waiter = self.asked.lock().remove(id.as_str().unwrap_or_default());
            return drop(waiter.map(|waiter| waiter.send(message)));
        };
        let mut result = match method {
            "initialize" => return self.initialize(id, params),
            "notifications/initialized" if self.has(Quirk::Deaf) => return self.wait_at("listen"),
            _ if id.is_null() => return,
            "subscriptions/listen" => return,
            "server/discover" if self.has(Quirk::Sessionless) => json!({
                "supportedVersions": ["2026-07-28"],
                "capabilities": self.capabilities("extensions", json!({"io.modelcontextprotocol/tasks": {}})),
                "_meta": {"io.modelcontextprotocol/serverInfo": {"name": "awkward", "version": "2"}},
            }),
            "tools/call" if params["arguments"]["steps"].is_array() => {
                let child = self.clone();
                return drop(std::thread::spawn(move || child.act(&message)));
            }
            "tools/call" => text_result(&params["arguments"].to_string()),
            "tools/list" if self.arguments.folder.join("tools").exists() => {
                return self.reply(id, self.written_page(params));
            }
            "tools/list" if self.has(Quirk::Rich) => rich_tools(),
            "tools/list" => {
                return self.reply(id, TOOL_PAGES[usize::from(params["cursor"] == "next")]);
            }
            "prompts/list" => json!({"prompts": [{"name": "greet"}, {"name": "hidden"}]}),
            "resources/list" => {
                json!({"resources": [{"uri": "note://open/a"}, {"uri": "note://shut/b"}]})
            }
            "resources/templates/list" => json!({"resourceTemplates": [
                {"uriTemplate": "note://open/{name}"}, {"uriTemplate": "note://shut/{name}"},
            ]}),
            _ => json!({"answered": method}),
        };
        for (array, item) in [
            ("resources", json!({"uri": "rich://listed"})),
            (
                "resourceTemplates",
                json!({"uriTemplate": "rich://any/{number}"}),
            ),
        ] {
            if let Some(Value::Array(items)) =
                result.get_mut(array).filter(|_| self.has(Quirk::Rich))
            {
                items.push(item);
            }
        }
        self.reply(id, result);
    }

    /// Each line of `FOLDER/tools` is a page, and a cursor is a line's index.
    fn written_page(&self, params: &Value) -> String {
        let pages = std::fs::read_to_string(self.arguments.folder.join("tools"));
        let index = params["cursor"].as_str().and_then(|it| it.parse().ok());
        let page = pages
            .iter()
            .flat_map(|it| it.lines())
            .nth(index.unwrap_or(0));
        let caller = std::env::var("CALLER").unwrap_or_default();
        page.unwrap_or("{}").replace("$CALLER", &caller)
    }

    /// With tasks under `key`, as its era has them.
    fn capabilities(&self, key: &str, tasks: Value) -> Value {
        if self.has(Quirk::OnlyTools) {
            return json!({"tools": {}});
        }
        let mut capabilities = json!({"tools": {}, "resources": {"subscribe": true}, key: tasks});
        if self.has(Quirk::Rich) {
            capabilities["prompts"] = json!({});
            capabilities["extensions"]["io.modelcontextprotocol/ui"] = json!({});
        }
        capabilities
    }

    fn initialize(&self, id: &Value, params: &Value) {
        if self.has(Quirk::SlowStart) {
            self.wait_at("start");
        }
        if self.has(Quirk::RefuseInitialize) || self.has(Quirk::Sessionless) {
            let code = std::env::var("REFUSAL_CODE")
                .ok()
                .and_then(|it| it.parse().ok());
            let error =
                json!({"code": code.unwrap_or(-32022), "message": "unsupported protocol version"});
            return self.write(json!({"jsonrpc": "2.0", "id": id, "error": error}));
        }
        let result = json!({
            "protocolVersion": params["protocolVersion"],
            "capabilities": self.capabilities("tasks", json!({"list": {}})),
            "serverInfo": {"name": "awkward", "version": "1"},
            "instructions": "Expect anything.",
        });
        self.reply(id, result);
    }

    fn act(&self, request: &Value) -> io::Result<()> {
        let (id, params) = (&request["id"], &request["params"]);
        let token = params["_meta"]["progressToken"].to_string();
        let mut answers = Vec::new();
        for step in Vec::<Step>::deserialize(&params["arguments"]["steps"])? {
            match step {
                Step::Line(line) => {
                    self.write(
                        line.replace("$ID", &id.to_string())
                            .replace("$TOKEN", &token),
                    );
                }
                Step::Latin1(line) => {
                    let line = line.replace("$ID", &id.to_string()) + "\n";
                    io::stdout().write_all(&line.chars().map(|it| it as u8).collect::<Vec<_>>())?;
                }
                Step::Input(_) if params["requestState"] == "the child's own" => {
                    answers.push(params["inputResponses"].clone());
                }
                Step::Input(requests) => {
                    let state = "the child's own";
                    self.reply(id, json!({"resultType": "input_required", "inputRequests": requests, "requestState": state}));
                    return Ok(());
                }
                Step::Daemon => self.start_sleeper(Command::new("setsid").arg("sleep"))?,
                Step::Inspect(pid) => answers.extend(["environ", "cmdline"].map(|file| {
                    json!(std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok())
                })),
                Step::ReplyOfSize(bytes) => self.reply(id, text_result(&"x".repeat(bytes))),
                Step::SplitReply => split_reply(id)?,
                Step::Flood(count) => self.flood(count),
                Step::Stderr(count) => (1..=count).for_each(|line| eprintln!("noise {line}")),
                Step::Gate(name) => self.wait_at(&name),
                Step::Ask(method, params) => {
                    answers.push(self.ask(format!("{id}.{}", answers.len()), &method, &params));
                }
                Step::Exit(code) => std::process::exit(code),
                Step::Stop => return Ok(()),
            }
        }
        let tag = &params["arguments"]["tag"];
        self.reply(id, json!({"content": [], "answers": answers, "tag": tag}));
        Ok(())
    }

    fn ask(&self, id: String, method: &str, params: &Value) -> Value {
        let (waiter, answer) = mpsc::channel();
        self.asked.lock().insert(id.clone(), waiter);
        self.write(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        answer.recv_timeout(PATIENCE).unwrap_or_default()
    }

    fn flood(&self, count: usize) {
        let params = json!({"level": "info", "data": "x".repeat(64 << 10)});
        let line = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": params});
        let line = line.to_string();
        (0..count).for_each(|_| self.write(&line));
    }

    fn wait_at(&self, gate: &str) {
        let gate = self.arguments.folder.join(format!("{gate}.gate"));
        let start = std::time::Instant::now();
        while !gate.exists() && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn reply(&self, id: &Value, result: impl std::fmt::Display) {
        self.write(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#
        ));
    }

    fn write(&self, line: impl std::fmt::Display) {
        let ending = if self.has(Quirk::Untidy) {
            "\r\n"
        } else {
            "\n"
        };
        // A failure means that the edge is gone, and the end of input follows.
        let _ = io::stdout().write_all(format!("{line}{ending}").as_bytes());
    }
}

fn rich_tools() -> Value {
    let numbers = json!({"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "number"}}});
    let unusual = [
        json!({"name": "echo", "_meta": {"ui": {"resourceUri": "ui://app"}}}),
        json!({"name": "b__echo"}),
        json!({"name": "long".repeat(20)}),
        json!({"name": "numbers", "outputSchema": numbers}),
        json!({"name": "needs_tasks", "execution": {"taskSupport": "required"}}),
    ];
    let plain = (0..1200).map(|number| json!({"name": format!("tool{number}")}));
    json!({"tools": Vec::from_iter(unusual.into_iter().chain(plain))})
}

fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

fn split_reply(id: &Value) -> io::Result<()> {
    let line = format!(
        "{}\n",
        json!({"jsonrpc": "2.0", "id": id, "result": text_result("é")})
    );
    let (start, rest) = line
        .as_bytes()
        .split_at(line.find('é').unwrap_or_default() + 1);
    let mut stdout = io::stdout().lock();
    stdout.write_all(start)?;
    stdout.flush()?;
    std::thread::sleep(Duration::from_millis(50));
    stdout.write_all(rest)
}
