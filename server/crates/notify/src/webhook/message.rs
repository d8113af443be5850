//! The body of a post. Chats show its `text`, and pass over the other keys.

use serde::Serialize;

use chio_gateway::approvals::{Notice, Progress};
use chio_types::clock::UnixSeconds;
use chio_types::ids::{ApprovalId, ServerName};
use chio_types::jsonrpc::json;
use chio_types::masking::masked;

/// No key may be one that a chat reads: Mattermost refuses a `type` that is not its own.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    text: String,
    event: &'static str,
    id: &'a ApprovalId,
    principal: &'a str,
    server: &'a ServerName,
    tool: &'a str,
    expires_at: UnixSeconds,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<&'a str>,
    url: &'a str,
}

pub(super) struct Message {
    /// The same at each try, so that a receiver can drop a repeat.
    pub id: String,
    pub body: String,
}

impl Message {
    pub(super) fn of(
        Notice {
            call,
            caller_name,
            client_has_gone,
            progress,
        }: &Notice<'_>,
        console: &str,
    ) -> Self {
        let tool = masked(&call.tool);
        let [caller, shown_tool, server] = [caller_name, &*tool, call.server.as_str()].map(as_code);
        let email = String::from_iter(call.email.iter().map(|it| format!(" ({})", as_code(it))));
        let what = format!("{caller}{email} calls {shown_tool} on {server}");
        let (event, by, text) = match progress {
            Progress::Waiting => (
                "approval.waiting",
                None,
                format!("Approval needed: {what}. Decide at {console}"),
            ),
            Progress::Decided(decision) => {
                let (event, verb) = match decision.is_approved {
                    true => ("approval.approved", "Approved"),
                    false => ("approval.denied", "Denied"),
                };
                let next = match decision.is_approved && *client_has_gone {
                    true => {
                        " Its client has stopped waiting, so the call runs when the client tries it again."
                    }
                    false => "",
                };
                (
                    event,
                    Some(&*decision.by),
                    format!("{verb} by {}: {what}.{next}", as_code(&decision.by)),
                )
            }
            Progress::TimedOut => (
                "approval.timed_out",
                None,
                format!("Timed out with no decision: {what}."),
            ),
            Progress::Withdrawn => (
                "approval.withdrawn",
                None,
                format!("No longer waiting: {what}."),
            ),
        };
        let body = Body {
            text,
            event,
            id: &call.id,
            principal: call.principal.as_str(),
            server: &call.server,
            tool: &tool,
            expires_at: call.expires_at,
            by,
            url: console,
        };
        Self {
            id: format!("{}_{}", event.replace('.', "_"), call.id),
            body: json(&body).get().to_owned(),
        }
    }
}

/// In backticks, with `?` for each sign of which a chat could make markup, a link or a mention.
fn as_code(text: &str) -> String {
    let (mut shown, mut follows_a_letter) = (String::new(), false);
    for sign in text.chars() {
        // An `@` after a letter is part of an address, and mentions nobody.
        let is_plain =
            sign.is_alphanumeric() || " _-.=()".contains(sign) || sign == '@' && follows_a_letter;
        shown.push(if is_plain { sign } else { '?' });
        follows_a_letter = sign.is_ascii_alphanumeric();
    }
    format!("`{shown}`")
}
