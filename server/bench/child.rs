//! A stdio MCP server that does as little as it can.

use std::io::{BufRead, Write};

use serde::Deserialize;
use serde_json::value::RawValue;

const INITIALIZED: &str = r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"bench","version":"1"}}"#;
const TOOLS: &str = r#"{"tools":[{"name":"echo","inputSchema":{"type":"object"}}]}"#;
const RESULT: &str = r#"{"content":[{"type":"text","text":"pong"}]}"#;

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<&'a RawValue>,
    method: Option<&'a str>,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
struct Params<'a> {
    name: Option<&'a str>,
}

/// The tool `ask` also sends a request, which the edge refuses with a child receipt.
pub(crate) fn serve() -> crate::Result<()> {
    let mut stdout = std::io::stdout().lock();
    for line in std::io::stdin().lock().lines() {
        let line = line?;
        let message: Message = serde_json::from_str(&line)?;
        let (Some(id), Some(method)) = (message.id, message.method) else {
            continue;
        };
        let mut output = String::new();
        if message.params.name == Some("ask") {
            output = format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"roots/list\"}}\n");
        }
        let result = match method {
            "initialize" => INITIALIZED,
            "tools/list" => TOOLS,
            _ => RESULT,
        };
        output += &format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n");
        stdout.write_all(output.as_bytes())?;
    }
    Ok(())
}
