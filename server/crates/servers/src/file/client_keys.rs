//! The keys of clients' files that are not the edge's. One that only steers its client is ignored.
//! One that restricts something is refused, and so is an unknown one, which may be a misspelt limit.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

pub(super) type OtherKeys = BTreeMap<String, IgnoredAny>;

pub(super) const IN_A_POLICY: &str =
    "limit the tools in a policy, under `tool_access`, and remove the key";
pub(super) const THROUGH_A_BRIDGE: &str = "`command: npx` with `args: [-y, mcp-remote, URL]`";
pub(super) const OWN_SANDBOX: &str = "the edge cannot apply VS Code's sandbox: give the server a `sandbox` with `read`, `write` and `network`";

/// How a client shows a server, when it starts it, and when it asks its user.
const STEER_A_SERVER: &[&str] = &[
    "alwaysAllow",
    "alwaysLoad",
    "autoApprove",
    "autoStart",
    "dev",
    "displayName",
    "extensionId",
    "gallery",
    "icon",
    "iconPath",
    "icons",
    "id",
    "initTimeout",
    "metadata",
    "networkTimeout",
    "source",
    "startupTimeout",
    "timeout",
    "title",
    "trust",
    "watchPaths",
];
/// Claude Desktop keeps its own settings beside its servers.
const STEER_A_CLIENT: &[&str] = &[
    "darkMode",
    "deploymentMode",
    "features",
    "globalShortcut",
    "locale",
    "metadata",
    "preferences",
    "scale",
    "userThemeMode",
];
const STARTS_OF_CLIENT_SETTINGS: [&str; 3] = ["is", "cowork", "dxt"];

/// A remark for people, or a place for YAML anchors.
fn is_a_note(key: &str) -> bool {
    ["comment", "description", "name", "note", "notes", "version"].contains(&key)
        || ["_", "$", "//", "x-"].iter().any(|it| key.starts_with(it))
}

pub(super) fn problem_in_an_entry(key: &str) -> Option<String> {
    Some(match key {
        _ if is_a_note(key) || STEER_A_SERVER.contains(&key) => return None,
        "oauth" | "auth" | "authProviderType" => format!(
            "the edge cannot sign in through a browser: put a token in `headers`, or run the server as {THROUGH_A_BRIDGE}"
        ),
        "headersHelper" => "the edge runs no command for headers: write them in `headers`, with `${NAME}` for a token".to_owned(),
        "includeTools" | "allowedTools" | "enabledTools" => IN_A_POLICY.to_owned(),
        _ => "unknown field, expected one of command, args, env, envFile, cwd, sandbox, url, headers, ca_file, type, shared, concurrent, pin, disabled, access".to_owned(),
    })
}

pub(super) fn problem_in_the_file(key: &str) -> Option<&'static str> {
    let is_a_setting = STARTS_OF_CLIENT_SETTINGS.iter().any(|start| {
        (key.strip_prefix(start)).is_some_and(|rest| rest.starts_with(char::is_uppercase))
    });
    match key {
        _ if is_a_setting || is_a_note(key) || STEER_A_CLIENT.contains(&key) => None,
        "sandbox" => Some(OWN_SANDBOX),
        "numStartups" | "projects" | "userID" | "oauthAccount" | "firstStartTime"
        | "installMethod" => Some(
            "this is Claude Code's own state, which it rewrites: copy its `mcpServers` to a file of their own",
        ),
        _ => Some("unknown field, expected one of servers, mcpServers, defaults, inputs"),
    }
}
