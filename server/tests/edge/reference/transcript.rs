//! A readable record of requests and commands, which ends as one snapshot.

use std::collections::BTreeMap;
use std::process::Command;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use serde_json::value::RawValue;

use super::mask::masked;
use crate::support::{Edge, Ran, Setup};

pub(super) const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../snapshots/reference");
/// A longer body of a request is there to meet a limit.
const LONGEST_SHOWN_REQUEST: usize = 400;

#[derive(Default)]
pub(super) struct Transcript {
    text: String,
    /// Texts that vary by run, each with its placeholder.
    aliases: Vec<(String, String)>,
    ports: Vec<u16>,
}

pub(super) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if the body is no JSON.
    pub json: Value,
}

impl Transcript {
    pub(super) fn of(edge: &Edge) -> Self {
        let mut transcript = Self::default();
        transcript.mask_edge(edge);
        transcript
    }

    pub(super) fn mask_edge(&mut self, edge: &Edge) {
        self.mask_port(&edge.url);
        self.mask_paths(&edge.setup);
    }

    pub(super) fn mask_paths(&mut self, setup: &Setup) {
        let folder = setup.path("").display().to_string();
        self.alias(folder.trim_end_matches('/'), "[folder]");
        let programs = std::path::Path::new(env!("CARGO_BIN_EXE_chio")).with_file_name("examples");
        self.alias(&programs.display().to_string(), "[examples]");
    }

    pub(super) fn mask_port(&mut self, url: &str) {
        (self.ports).extend(url.parse::<url::Url>().unwrap().port());
    }

    pub(super) fn alias(&mut self, text: &str, placeholder: &str) {
        (self.aliases).push((text.to_owned(), placeholder.to_owned()));
    }

    /// Masks an id of twelve hex digits, which no pattern could tell from a number.
    pub(super) fn mask_approval(&mut self, id: &str, placeholder: &str) {
        assert!(id.len() == 12 && hex::decode(id).is_ok(), "{id}");
        self.alias(id, placeholder);
    }

    /// Heads what follows.
    pub(super) fn title(&mut self, title: &str) -> &mut Self {
        self.text += &format!("## {title}\n\n");
        self
    }

    pub(super) fn quote(&mut self, text: &str) {
        self.text += &format!("{}\n\n", text.trim_end());
    }

    pub(super) fn append(&mut self, other: Self) {
        self.text += &other.text;
    }

    pub(super) async fn http(&mut self, request: RequestBuilder) -> Reply {
        self.http_with(request, str::to_owned).await
    }

    /// `steady` rewrites what varies in the reply, as it is written down.
    pub(super) async fn http_with(
        &mut self,
        request: RequestBuilder,
        steady: impl Fn(&str) -> String,
    ) -> Reply {
        let (client, request) = request.build_split();
        let request = request.unwrap();
        let target = &request.url()[url::Position::BeforePath..];
        let mut sent = format!("> {} {target}\n", request.method());
        sent += &header_lines('>', request.headers());
        sent = sent.replace("> content-type: application/json\n", "");
        match request.body().and_then(|body| body.as_bytes()) {
            Some(body) if body.len() > LONGEST_SHOWN_REQUEST => sent += "> (a long body)\n",
            Some(body) => sent += &format!("> {}\n", String::from_utf8_lossy(body)),
            None => {}
        }

        let is_get = request.method() == Method::GET;
        let response = client.execute(request).await.unwrap();
        let (status, headers) = (response.status(), response.headers().clone());
        let is_stream = (headers.get("content-type")).is_some_and(|it| it == "text/event-stream");
        let body = match is_get && is_stream {
            true => "(the stream stays open)".to_owned(),
            false => response.text().await.unwrap(),
        };
        let json = serde_json::from_str::<Value>(&body).ok();
        let body = serde_json::from_str(&body).map_or(body.clone(), indented);
        let received = format!("< {status}\n{}{body}", header_lines('<', &headers));
        self.quote(&(sent + &steady(&received)));
        Reply {
            status: status.as_u16(),
            headers,
            json: json.unwrap_or_default(),
        }
    }

    pub(super) async fn run(&mut self, command: Command) -> Ran {
        let line = command_line(&command);
        let ran = Ran::of(command).await;
        self.ran(&line, &ran);
        ran
    }

    pub(super) fn ran(&mut self, line: &str, ran: &Ran) {
        let mut text = format!("$ {line}\n{}", ran.stdout);
        if !ran.stdout.is_empty() && !ran.stdout.ends_with('\n') {
            text += "\n(no line break at the end)\n";
        }
        text.extend(
            ran.stderr
                .lines()
                .map(|it| format!("stderr: {it}").trim_end().to_owned() + "\n"),
        );
        let code = ran
            .code
            .map_or("by a signal".to_owned(), |it| it.to_string());
        self.quote(&format!("{text}[exit {code}]"));
    }

    #[track_caller]
    pub(super) fn assert_snapshot(self, name: &str) {
        let aliases = self.aliases.iter();
        let text = aliases.fold(self.text, |text, (from, to)| text.replace(from, to));
        insta::with_settings!({
            snapshot_path => FOLDER,
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(name, masked(&text, &self.ports));
        });
    }
}

pub(super) fn command_line(command: &Command) -> String {
    let words = command.get_args().map(|word| word.to_str().unwrap());
    let quoted = words.map(|word| match word.contains([' ', '"']) || word.is_empty() {
        true => format!("'{word}'"),
        false => word.to_owned(),
    });
    Vec::from_iter(["chio".to_owned()].into_iter().chain(quoted)).join(" ")
}

/// With sorted keys, and each number as it was sent, which a `Value` would round.
fn indented(json: &RawValue) -> String {
    let text = json.get();
    let members: Vec<_> = match serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        Ok(object) => (object.into_iter())
            .map(|(key, value)| format!("{}: {}", Value::from(key), indented(value)))
            .collect(),
        Err(_) => (serde_json::from_str::<Vec<_>>(text).into_iter().flatten())
            .map(indented)
            .collect(),
    };
    if members.is_empty() {
        return text.to_owned();
    }
    let (open, close) = (&text[..1], &text[text.len() - 1..]);
    format!(
        "{open}\n  {}\n{close}",
        members.join(",\n").replace('\n', "\n  ")
    )
}

/// In the order of their names, without those that only frame or date a message.
fn header_lines(mark: char, headers: &HeaderMap) -> String {
    let framing = ["date", "connection", "content-length", "transfer-encoding"];
    let shown = (headers.iter()).filter(|(name, _)| !framing.contains(&name.as_str()));
    let lines = shown.map(|(name, value)| format!("{mark} {name}: {}\n", value.to_str().unwrap()));
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines.concat()
}
