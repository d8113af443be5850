//! An edge that has only health and the gate, as an implementation has on its first day. The
//! suite's tests judge it, and make it go wrong through the variable `MISHAP`.

use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

fn flag(name: &str) -> Option<String> {
    env::args().skip_while(|argument| argument != name).nth(1)
}

fn mishap(name: &str) -> bool {
    env::var("MISHAP").is_ok_and(|mishaps| mishaps.split(',').any(|each| each == name))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    eprintln!("skeleton starting");
    if mishap("exit") || admin_token().is_none() {
        if admin_token().is_none() {
            eprintln!("give --admin-token or --auth-token");
        }
        anyhow::bail!("the skeleton will not start");
    }
    if mishap("daemon") {
        Command::new("sleep").arg("600").process_group(0).spawn()?;
    }
    if mishap("never-start") {
        thread::sleep(Duration::from_secs(600));
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let ready_line = format!(
        "remote MCP edge listening on http://{}/mcp",
        listener.local_addr()?
    );
    if mishap("unflushed") {
        signal(SignalKind::interrupt())?.recv().await;
        println!("{ready_line}");
        return Ok(());
    } else if mishap("closed-port") {
        drop(listener);
        println!("{ready_line}");
        return std::future::pending().await;
    } else if mishap("wrong-line") {
        println!("listening at {}", listener.local_addr()?);
    } else if !mishap("no-line") {
        println!("{ready_line}");
    }
    Ok(axum::serve(listener, Router::new().fallback(answer)).await?)
}

fn admin_token() -> Option<String> {
    let token = |name, variable| flag(name).or(env::var(variable).ok());
    token("--admin-token", "CHIO_ADMIN_TOKEN").or(token("--auth-token", "CHIO_AUTH_TOKEN"))
}

async fn answer(request: Request) -> Response {
    let path = request.uri().path();
    let has_query = request.uri().query().is_some();
    if mishap("silent") {
        return std::future::pending().await;
    } else if mishap("crash-on-a-query") && has_query {
        process::exit(70);
    } else if mishap("drop-a-query") && has_query {
        return Body::from_stream(stream::iter([Err::<&str, _>("dropped")])).into_response();
    } else if mishap("endless") {
        let kind = if path == "/mcp" {
            "text/event-stream"
        } else {
            "application/json"
        };
        let chunks = stream::repeat_with(|| Ok::<_, String>("data: more".repeat(5000)));
        return ([("content-type", kind)], Body::from_stream(chunks)).into_response();
    } else if mishap("noisy") {
        let noise = "noise \u{ffff}\u{202e}".repeat(400);
        (0..20).for_each(|_| eprintln!("{noise}"));
        let mut body = health();
        (0..500).for_each(|key| body[format!("key {key}")] = noise[..120].into());
        return Json(body).into_response();
    } else if !path.starts_with("/admin/") {
        return StatusCode::NOT_FOUND.into_response();
    }
    if request
        .headers()
        .get("origin")
        .is_some_and(|origin| !is_local(origin))
    {
        return (StatusCode::FORBIDDEN, "origin not allowed").into_response();
    }
    let authorization = request
        .headers()
        .get("authorization")
        .and_then(|value| value.to_str().ok());
    let refuse = |message| {
        (
            StatusCode::UNAUTHORIZED,
            [("www-authenticate", "Bearer")],
            message,
        )
            .into_response()
    };
    match authorization.and_then(|value| value.strip_prefix("Bearer ")) {
        None => refuse("missing or invalid bearer token"),
        Some(token) if Some(token) != admin_token().as_deref() => {
            refuse("missing or invalid admin bearer token")
        }
        Some(_) if path != "/admin/health" => StatusCode::NOT_IMPLEMENTED.into_response(),
        Some(_) if mishap("crash") => {
            eprintln!("skeleton falling over");
            process::exit(70)
        }
        Some(_) if mishap("hang") => std::future::pending().await,
        Some(token) if mishap("hostile") => {
            eprintln!("the token is {token}");
            (
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("\u{1b}[2J<script>alert(1)</script>]]>\n```\n{token}"),
            )
                .into_response()
        }
        Some(token) if mishap("leak") => {
            let mut body = health();
            body["debug"] = token.into();
            Json(body).into_response()
        }
        Some(_) => Json(health()).into_response(),
    }
}

fn is_local(origin: &HeaderValue) -> bool {
    let url = origin
        .to_str()
        .ok()
        .and_then(|origin| url::Url::parse(origin).ok());
    url.is_some_and(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
}

fn health() -> Value {
    let id = flag("--server-id");
    json!({
        "ok": true,
        "server": {
            "serverId": id, "serverName": flag("--server-name").or(id.clone()),
            "serverVersion": flag("--server-version").unwrap_or("0".to_owned()),
            "sharedHostedOwner": false, "sharedHostedOwnerStats": null,
        },
        "auth": {"mode": if mishap("other-mode") { "other" } else { "static_bearer" }, "adminTokenConfigured": true},
        "sessions": {
            "activeCount": 0, "terminalCount": 0, "idleExpiryMillis": 900_000, "drainGraceMillis": 5000,
            "reaperIntervalMillis": 250, "tombstoneRetentionMillis": 1_800_000,
        },
        "stores": if mishap("empty-stores") { json!({"receiptsConfigured": null}) } else { json!({}) },
        "controlPlane": {}, "authority": {}, "federation": {}, "oauth": {},
    })
}
