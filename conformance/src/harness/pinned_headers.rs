//! The headers that a snapshot pins: those that a requirement demands of a reply of the admin API.

use super::Reply;
use crate::contract::Operation;
use crate::formats::media_type;
use crate::requirements::ids::*;

const CONTENT_TYPE: &str = "content-type";

pub(super) struct PinnedHeader {
    pub name: &'static str,
    /// What the reply has, in one spelling. It is empty if the reply lacks the header.
    pub value: String,
    pub demanded_by: Id,
    /// What another value fails. A scenario fails only what it declares, or else the contract.
    pub charged_to: Id,
}

pub(super) fn of(reply: &Reply, declared: &[&str]) -> Vec<PinnedHeader> {
    let sent = reply.transcript.as_ref().map(|it| &it.sent);
    let operation = sent.and_then(|it| Operation::find(it.method.as_str(), &it.path));
    let (Some(operation), Some(status)) = (operation, reply.status) else {
        return Vec::new();
    };
    let is_declared = |id: &Id| declared.contains(&id.name());
    let demands = match status {
        200 if operation.name.ends_with("/metrics") => vec![(CONTENT_TYPE, METRICS_1)],
        200 => vec![(CONTENT_TYPE, FORMAT_1)],
        401 => vec![(CONTENT_TYPE, ROUTE_3), ("www-authenticate", GATE_4)],
        403 | 404 | 409 => vec![(CONTENT_TYPE, ROUTE_3)],
        // The contract leaves a 500 free.
        500 => Vec::from_iter(
            ([FORWARD_12, ROUTE_3].into_iter().find(is_declared)).map(|id| (CONTENT_TYPE, id)),
        ),
        _ => Vec::new(),
    };
    let of_the_contract = if status == 200 { FORMAT_1 } else { FORMAT_2 };
    let pin = |(name, demanded_by)| {
        let value = reply.header(name).unwrap_or_default();
        PinnedHeader {
            name,
            value: match name {
                CONTENT_TYPE if demanded_by == METRICS_1 => {
                    media_type::with_only("version", &value)
                }
                CONTENT_TYPE => reply.media_type(),
                _ => value,
            },
            demanded_by,
            charged_to: (Some(demanded_by).filter(is_declared)).unwrap_or(of_the_contract),
        }
    };
    demands.into_iter().map(pin).collect()
}
