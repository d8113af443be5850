//! One server as the file has it, which may be pasted from a client's `mcpServers`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::access::WrittenRule;
use super::client_keys::{self, IN_A_POLICY, OWN_SANDBOX, OtherKeys, THROUGH_A_BRIDGE};
use super::variables::Reader;
use chio_policy::{PolicyError, Source};

const TYPE_KEYS: [&str; 3] = ["type", "transport", "transportType"];
const URL_KEYS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
/// Clients write other keys out as null. In these, no value would lift a limit or change a command.
const NEVER_NULL: [&str; 10] = [
    "access",
    "sandbox",
    "shared",
    "concurrent",
    "pin",
    "ca_file",
    "tools",
    "enabled",
    "args[",
    "headers.",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WrittenServer {
    pub command: Option<String>,
    pub args: Option<Vec<String>>,
    /// A null removes the variable.
    pub env: Option<BTreeMap<String, Option<String>>>,
    pub env_file: Option<String>,
    pub cwd: Option<String>,
    pub sandbox: Option<WrittenSandbox>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: Option<String>,
    pub headers: Option<BTreeMap<String, String>>,
    #[serde(rename = "ca_file")]
    pub ca_file: Option<String>,
    pub shared: Option<bool>,
    pub concurrent: Option<bool>,
    pub pin: Option<bool>,
    pub access: Option<Vec<WrittenRule>>,

    #[serde(rename = "type", alias = "transport", alias = "transportType")]
    transport: Option<String>,
    disabled: bool,
    enabled: Option<bool>,
    // A client's own limits, which must not be dropped in silence.
    tools: Option<Vec<String>>,
    disabled_tools: Vec<String>,
    exclude_tools: Vec<String>,
    sandbox_enabled: bool,
    #[serde(flatten)]
    other: OtherKeys,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WrittenSandbox {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub network: bool,
}

/// For every server that does not have the key itself.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Defaults {
    access: Option<Vec<WrittenRule>>,
    shared: Option<bool>,
    concurrent: Option<bool>,
    pin: Option<bool>,
    env: Option<BTreeMap<String, Option<String>>>,
    #[serde(rename = "envFile")]
    env_file: Option<String>,
    cwd: Option<String>,
    sandbox: Option<WrittenSandbox>,
    headers: Option<BTreeMap<String, String>>,
    ca_file: Option<String>,
}

/// `section` is the key of an entry, or `defaults`.
pub(super) fn refuse_nulls(source: &Source, section: &str) -> Result<(), PolicyError> {
    source.refuse_nulls(|key| {
        let below = key
            .strip_prefix(section)
            .and_then(|it| it.strip_prefix('.'));
        key != section
            && !below.is_some_and(|it| NEVER_NULL.iter().any(|start| it.starts_with(start)))
    })
}

impl WrittenServer {
    pub(super) fn is_enabled(&self) -> bool {
        !self.disabled && self.enabled != Some(false)
    }

    pub(super) fn or(self, defaults: Defaults) -> Self {
        Self {
            access: self.access.or(defaults.access),
            shared: self.shared.or(defaults.shared),
            concurrent: self.concurrent.or(defaults.concurrent),
            pin: self.pin.or(defaults.pin),
            env: self.env.or(defaults.env),
            env_file: self.env_file.or(defaults.env_file),
            cwd: self.cwd.or(defaults.cwd),
            sandbox: self.sandbox.or(defaults.sandbox),
            headers: self.headers.or(defaults.headers),
            ca_file: self.ca_file.or(defaults.ca_file),
            ..self
        }
    }

    pub(super) fn url_key(reader: &Reader<'_>) -> &'static str {
        reader.written(&URL_KEYS).unwrap_or("url")
    }

    /// Refuses what the edge cannot honour. It comes before the defaults, which fit one kind of server or the other.
    pub(super) fn check(&self, reader: &Reader<'_>) -> Result<(), PolicyError> {
        self.check_transport(reader)?;
        let is_remote = self.url.is_some();
        let limits_tools = self.tools.as_ref().is_some_and(|tools| *tools != ["*"]);
        for (key, is_refused, problem) in [
            (
                "command",
                is_remote && self.command.is_some(),
                "a server has a `command` or a `url`, not both",
            ),
            (
                "sandbox",
                is_remote && self.sandbox.is_some(),
                "a sandbox cannot hold a remote server: remove the key",
            ),
            (
                "ca_file",
                !is_remote && self.ca_file.is_some(),
                "the key is for a server with a `url`",
            ),
            (
                "sandboxEnabled",
                self.sandbox_enabled && self.sandbox.is_none(),
                OWN_SANDBOX,
            ),
            ("tools", limits_tools, IN_A_POLICY),
            (
                "disabledTools",
                !self.disabled_tools.is_empty(),
                IN_A_POLICY,
            ),
            ("excludeTools", !self.exclude_tools.is_empty(), IN_A_POLICY),
        ] {
            if is_refused {
                return Err(reader.invalid(key, problem));
            }
        }
        for key in self.other.keys() {
            if let Some(problem) = client_keys::problem_in_an_entry(key) {
                return Err(reader.invalid(&Source::key_of(key), problem));
            }
        }
        for (key, is_given) in [
            ("args", self.args.iter().flatten().next().is_some()),
            ("env", self.env.iter().flatten().next().is_some()),
            ("envFile", self.env_file.is_some()),
            ("cwd", self.cwd.is_some()),
        ] {
            if is_remote && is_given {
                reader.warn(key, "the key is ignored, since a remote server is not started here; a token goes in `headers`");
            }
        }
        Ok(())
    }

    fn check_transport(&self, reader: &Reader<'_>) -> Result<(), PolicyError> {
        let Some(name) = &self.transport else {
            return Ok(());
        };
        let name = name.to_lowercase().replace(['-', '_', ' '], "");
        let is_http = matches!(
            &*name,
            "http" | "https" | "streamablehttp" | "streamable" | "httpstream" | "remote"
        );
        let problem = match (&*name, self.url.is_some()) {
            ("stdio" | "local", false) => return Ok(()),
            (_, true) if is_http => return Ok(()),
            ("stdio" | "local", true) => "a server of this type has a `command`, and no `url`".to_owned(),
            _ if is_http => "a server of this type has a `url`, and no `command`".to_owned(),
            ("sse", _) => format!(
                "the edge does not speak the retired SSE transport: write `type: http` with the server's Streamable HTTP address, which often ends in `/mcp`, or run it as {THROUGH_A_BRIDGE}"
            ),
            _ => "the edge speaks `stdio`, with a `command`, and `http` (Streamable HTTP), with a `url`".to_owned(),
        };
        Err(reader.invalid(reader.written(&TYPE_KEYS).unwrap_or("type"), problem))
    }
}
