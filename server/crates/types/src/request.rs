//! A client's request, read once, so that the guards and the server see the same thing.

use std::borrow::Cow;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::jsonrpc::{self, Json, Object, json, refuse_repeated_keys};
use crate::protocol::{Era, List, LogLevel, meta};
use crate::scope::{Operation, Target};
use crate::traces::TraceContext;

const MAX_NAME_BYTES: usize = 512;

/// The methods that the edge relays. Any other, tasks among them, could reach a tool ungoverned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    CallTool,
    ReadResource,
    GetPrompt,
    Complete,
    List(Listing),
    Subscribe,
    Unsubscribe,
    Ping,
    SetLogLevel,
    Discover,
    Listen,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Listing {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Listing {
    /// The name of a page's array, and the key that names each item.
    pub fn keys(self) -> (&'static str, &'static str) {
        match self {
            Self::Tools => ("tools", "name"),
            Self::Prompts => ("prompts", "name"),
            Self::Resources => ("resources", "uri"),
            Self::Templates => ("resourceTemplates", "uriTemplate"),
        }
    }

    /// Under which its changes are announced.
    pub fn list(self) -> List {
        [List::Tools, List::Prompts, List::Resources, List::Resources][self as usize]
    }

    fn method(self) -> &'static str {
        [
            "tools/list",
            "prompts/list",
            "resources/list",
            "resources/templates/list",
        ][self as usize]
    }
}

impl Method {
    fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "tools/call" => Self::CallTool,
            "resources/read" => Self::ReadResource,
            "prompts/get" => Self::GetPrompt,
            "completion/complete" => Self::Complete,
            "tools/list" => Self::List(Listing::Tools),
            "prompts/list" => Self::List(Listing::Prompts),
            "resources/list" => Self::List(Listing::Resources),
            "resources/templates/list" => Self::List(Listing::Templates),
            "resources/subscribe" => Self::Subscribe,
            "resources/unsubscribe" => Self::Unsubscribe,
            "ping" => Self::Ping,
            "logging/setLevel" => Self::SetLogLevel,
            "server/discover" => Self::Discover,
            "subscriptions/listen" => Self::Listen,
            _ => return None,
        })
    }

    pub fn exists_in(self, era: Era) -> bool {
        match self {
            Self::Subscribe | Self::Unsubscribe | Self::Ping | Self::SetLogLevel => {
                era == Era::Handshake
            }
            Self::Discover | Self::Listen => era == Era::Sessionless,
            _ => true,
        }
    }
}

/// What a request of the sessionless era says in place of a handshake.
#[derive(Clone, Default)]
pub struct ClientMeta {
    pub version: Option<Json>,
    pub capabilities: Option<Object>,
    pub info: Option<Json>,
    pub log_level: Option<Json>,
}

/// The name in a `clientInfo`, cut to length.
pub fn client_name(info: &RawValue) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Info {
        name: String,
    }
    let Info { name } = serde_json::from_str(info.get()).ok()?;
    Some(jsonrpc::shortened(name))
}

pub struct Request {
    pub id: Json,
    pub method_name: String,
    /// The arguments that the transport repeated beside the body, by lower-case name.
    pub mirrored: HashMap<String, String>,
    /// The caller's address, and the trace context beside the body, as the transport found them.
    pub address: Option<IpAddr>,
    pub trace_headers: Option<TraceContext>,
    pub method: Option<Method>,
    pub target: Option<Target>,
    /// Without the members below. `None` if there were none at all.
    pub params: Option<Object>,
    pub arguments: Option<Arc<RawValue>>,
    /// `_meta`, without the two members below.
    pub meta: Object,
    pub progress_token: Option<Json>,
    pub client: ClientMeta,
    /// These two reach a server only as the answer to what it asked: they could fake a user's answer.
    pub state: Option<Json>,
    pub responses: Option<Json>,
    pub bytes: usize,
    /// Why the params are refused.
    pub flaw: Option<String>,
}

impl Request {
    /// Never fails: a malformed call is refused on the same way as any other, with its receipt.
    pub fn read(sent: jsonrpc::Request) -> Self {
        let mut request = Self {
            id: sent.id,
            method: Method::parse(&sent.method),
            method_name: jsonrpc::shortened(sent.method),
            mirrored: HashMap::new(),
            address: None,
            trace_headers: None,
            target: None,
            params: None,
            arguments: None,
            meta: Object::default(),
            progress_token: None,
            client: ClientMeta::default(),
            state: None,
            responses: None,
            bytes: sent.params.as_ref().map_or(0, |params| params.get().len()),
            flaw: None,
        };
        let read = sent
            .params
            .map_or(Ok(()), |params| request.read_params(params));
        let read = read.and_then(|()| request.read_target());
        request.flaw = read.and_then(|()| request.read_arguments()).err();
        request
    }

    /// The edge's request for one page, in the name of this `client`.
    pub fn for_page(listing: Listing, cursor: Option<&str>, client: ClientMeta) -> Self {
        let cursor = cursor.map(|it| json(&it));
        let request = Self::read(jsonrpc::Request {
            id: json(&0),
            method: listing.method().to_owned(),
            params: Some(Object::default().to_json_with(&[("cursor", cursor.as_deref())])),
        });
        Self { client, ..request }
    }

    /// Has it name its tool or prompt as the server does.
    pub fn rename(&mut self, own: &str) {
        if let (Some(Target::Tool(name) | Target::Prompt(name)), Some(params)) =
            (&mut self.target, &mut self.params)
        {
            own.clone_into(name);
            match self.method {
                Some(Method::Complete) => params.edit("ref", |it| it.set("name", json(&own))),
                _ => params.set("name", json(&own)),
            }
        }
    }

    pub fn field<T: serde::de::DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.params.as_ref()?.parsed(key)
    }

    fn read_params(&mut self, sent: Json) -> Result<(), String> {
        let not_an_object = || format!("{:.80} params must be an object", self.method_name);
        let mut params = Object::from_json(&sent).ok_or_else(not_an_object)?;
        drop(sent);
        let read = [
            "name",
            "uri",
            "ref",
            "arguments",
            "_meta",
            "requestState",
            "inputResponses",
        ];
        let unambiguous = params.refuse_ambiguous(&read);
        // Tasks are not advertised, and MCP has such a receiver run the call as a plain one.
        params.take("task");
        let mut take = |key| params.take(key).filter(|value| value.get() != "null");
        (self.state, self.responses) = (take("requestState"), take("inputResponses"));
        self.meta = take("_meta")
            .as_deref()
            .and_then(Object::from_json)
            .unwrap_or_default();
        self.progress_token = self.meta.take("progressToken");
        self.client = ClientMeta {
            version: self.meta.take(meta::VERSION),
            capabilities: self
                .meta
                .take(meta::CAPABILITIES)
                .as_deref()
                .and_then(Object::from_json),
            info: self.meta.take(meta::CLIENT_INFO),
            log_level: self.meta.take(meta::LOG_LEVEL),
        };
        self.params = Some(params);
        unambiguous.map_err(|error| error.to_string())
    }

    fn read_target(&mut self) -> Result<(), String> {
        let none = Object::default();
        let params = self.params.as_ref().unwrap_or(&none);
        let text =
            |fields: &Object, key| fields.text(key).ok_or(format!("`{key}` must be a string"));
        self.target = Some(match self.method {
            Some(Method::CallTool) => match params.text("name") {
                Some(name) if name.len() <= MAX_NAME_BYTES => Target::Tool(name),
                Some(_) => return Err(format!("a tool name may have {MAX_NAME_BYTES} bytes")),
                None => return Err("tools/call requires a tool name".to_owned()),
            },
            Some(Method::ReadResource) => Target::Resource(text(params, "uri")?, Operation::Read),
            Some(Method::Subscribe) => Target::Resource(text(params, "uri")?, Operation::Subscribe),
            Some(Method::GetPrompt) => Target::Prompt(text(params, "name")?),
            // A completion needs the grant of the prompt or the resource that it is for.
            Some(Method::Complete) => {
                let of = params.object("ref").unwrap_or_default();
                let unambiguous = of.refuse_ambiguous(&["type", "name", "uri"]);
                unambiguous.map_err(|error| error.to_string())?;
                match of.text("type").as_deref() {
                    Some("ref/prompt") => Target::Prompt(text(&of, "name")?),
                    Some("ref/resource") => Target::Resource(text(&of, "uri")?, Operation::Read),
                    _ => return Err("`ref.type` must be ref/prompt or ref/resource".to_owned()),
                }
            }
            _ => return Ok(()),
        });
        Ok(())
    }

    fn read_arguments(&mut self) -> Result<(), String> {
        let params = self
            .params
            .as_mut()
            .filter(|params| params.has("arguments"));
        let Some(arguments) = params.and_then(|params| params.take("arguments")) else {
            return Ok(());
        };
        let method = &self.method_name;
        if !arguments.get().starts_with('{') {
            return Err(format!("{method:.80} arguments must be an object"));
        }
        let unambiguous = refuse_repeated_keys(&arguments);
        unambiguous.map_err(|error| format!("{method:.80} arguments are refused: {error}"))?;
        self.arguments = Some(arguments.into());
        Ok(())
    }

    pub fn is_known_in(&self, era: Era) -> bool {
        self.method.is_some_and(|method| method.exists_in(era))
    }

    /// Whether the server may ask the client for input before it responds.
    pub fn may_ask(&self) -> bool {
        matches!(
            self.method,
            Some(Method::CallTool | Method::ReadResource | Method::GetPrompt)
        )
    }

    /// Whether it goes on with a call that asked a sessionless client for input.
    pub fn is_a_retry(&self, era: Era) -> bool {
        era == Era::Sessionless && self.state.is_some() && self.may_ask()
    }

    pub fn names_its_version(&self) -> bool {
        self.client.version.is_some()
    }

    /// The version that it names, if its `_meta` is complete for the sessionless era.
    pub fn sessionless_version(&self) -> Result<String, String> {
        let lacks = |key| format!("`_meta` lacks `{key}`");
        let version = self.client.version.as_deref();
        let version = version.and_then(|it| serde_json::from_str(it.get()).ok());
        let version = version.ok_or_else(|| lacks(meta::VERSION))?;
        if self.client.capabilities.is_none() {
            return Err(lacks(meta::CAPABILITIES));
        }
        match self.client.log_level.is_some() && self.log_level().is_none() {
            true => Err(format!("`{}` is not a log level", meta::LOG_LEVEL)),
            false => Ok(version),
        }
    }

    /// The tool, prompt or resource that a call, a get or a read names.
    pub fn name(&self) -> Option<&str> {
        let (Target::Tool(name) | Target::Resource(name, _) | Target::Prompt(name)) =
            self.target.as_ref()?;
        self.may_ask().then_some(name)
    }

    pub fn tool(&self) -> Option<&str> {
        self.name()
            .filter(|_| self.method == Some(Method::CallTool))
    }

    /// The tool of a call, and the method of any other request.
    pub fn subject(&self) -> &str {
        self.tool().unwrap_or(&self.method_name)
    }

    pub fn log_level(&self) -> Option<LogLevel> {
        serde_json::from_str(self.client.log_level.as_deref()?.get()).ok()
    }

    /// A call's arguments. For a read, what it names too.
    pub fn recorded_arguments(&self) -> Option<Cow<'_, RawValue>> {
        let key = match self.method? {
            Method::ReadResource => "uri",
            Method::GetPrompt => "name",
            _ => return self.arguments.as_deref().map(Cow::Borrowed),
        };
        let members = [
            (key, Some(&*json(&self.name()?))),
            ("arguments", self.arguments.as_deref()),
        ];
        Some(Cow::Owned(Object::default().to_json_with(&members)))
    }

    /// Absent arguments count as none.
    pub fn arguments(&self) -> Arc<RawValue> {
        let none = || Object::default().to_json().into();
        self.arguments.clone().unwrap_or_else(none)
    }
}
