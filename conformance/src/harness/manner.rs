//! How HTTP carries a client's requests. By ROUTE-4 it changes nothing, so it varies between plays.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;

use bytes::Bytes;
use reqwest::Method;
use sha2::{Digest, Sha256};

use super::transcript::Message;
use super::{Context, Endpoint};
use crate::mode::Mode;

/// The name of the context in which a run tries out the manners, before its first play.
pub(crate) const TRIAL: &str = "the trial of manners";
/// Names things of every kind that a route could take from a body by mistake.
const NEEDLESS_JSON: &str =
    r#"{"capability_id":"needless","session_id":"needless","tool_name":"needless","limit":1}"#;

/// One departure from the usual manner, which has sized bodies where they are needed, header names
/// in lower case, connections that are used again, and no more percent-encoding than it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Way {
    FreshConnections,
    CapitalisedHeaders,
    ChunkedBodies,
    EncodedQueries,
    NeedlessJson,
    NeedlessText,
    EmptyJson,
}

impl Way {
    fn name(self) -> &'static str {
        match self {
            Self::FreshConnections => "fresh connections",
            Self::CapitalisedHeaders => "capitalised header names",
            Self::ChunkedBodies => "chunked bodies",
            Self::EncodedQueries => "percent-encoded queries",
            Self::NeedlessJson => "needless JSON bodies",
            Self::NeedlessText => "needless text bodies",
            Self::EmptyJson => "empty bodies typed as JSON",
        }
    }

    /// The content type and the body that it gives a request which needs none.
    fn needless_body(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::NeedlessJson => Some(("application/json", NEEDLESS_JSON)),
            Self::NeedlessText => Some(("text/plain", "a needless body\r\n\r\n")),
            Self::EmptyJson => Some(("application/json", "")),
            _ => None,
        }
    }
}

/// The default is the usual manner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Manner(BTreeSet<Way>);

/// What a server cannot take, as a trial at the start of a run has shown.
#[derive(Debug, Default)]
pub(crate) struct Allowances {
    pub avoided: Manner,
    /// The ways whose usual counterpart it cannot take.
    pub needed: Manner,
}

impl Manner {
    /// The same in every run.
    fn of_a_play(scenario: &str, mode: Mode) -> Self {
        use Way::*;
        let digest = Sha256::digest(format!("the manner of {scenario} {mode}"));
        let either = [
            FreshConnections,
            CapitalisedHeaders,
            ChunkedBodies,
            EncodedQueries,
        ];
        let chosen = either.into_iter().zip(&digest[1..]);
        let needless = [NeedlessJson, NeedlessText, EmptyJson];
        chosen
            .filter_map(|(way, byte)| (byte % 2 == 1).then_some(way))
            .chain(needless.get(usize::from(digest[0]) % 5).copied())
            .collect()
    }

    pub(crate) fn ways(&self) -> impl Iterator<Item = Way> {
        self.0.iter().copied()
    }

    pub(crate) fn with(&self, ways: impl IntoIterator<Item = Way>) -> Self {
        self.ways().chain(ways).collect()
    }

    pub(crate) fn has(&self, way: Way) -> bool {
        self.0.contains(&way)
    }

    pub(crate) fn is_usual(&self) -> bool {
        self.0.is_empty()
    }

    /// A server may close a connection unannounced after a body that it has not read to its end.
    pub(super) fn may_leave_a_body_unread(&self) -> bool {
        self.has(Way::ChunkedBodies) || self.ways().any(|way| way.needless_body().is_some())
    }

    /// The request as it goes over the wire, but for the letter case of its header names.
    pub(super) fn carry(&self, meant: &Message) -> Carried {
        let (mut headers, mut body) = (meant.headers.clone(), meant.body.clone());
        let takes_none = body.is_none() && takes_no_body(meant);
        if takes_none && let Some((media_type, text)) = self.ways().find_map(Way::needless_body) {
            headers.retain(|(name, _)| *name != "content-type");
            headers.push(("content-type", media_type.to_owned()));
            body = Some(text.to_owned());
        }
        let is_chunked =
            self.has(Way::ChunkedBodies) && (body.is_some() || meant.method == Method::POST);
        if is_chunked {
            headers.push(("transfer-encoding", "chunked".to_owned()));
            body.get_or_insert_default();
        } else if takes_none && body.as_deref() == Some("") {
            headers.push(("content-length", "0".to_owned()));
        }
        if self.has(Way::FreshConnections) {
            headers.push(("connection", "close".to_owned()));
        }
        let query = self.query(&meant.query);
        let separator = if query.is_empty() { "" } else { "?" };
        Carried {
            url: format!("http://{}{}{separator}{query}", meant.address, meant.path),
            headers,
            body,
            is_chunked,
        }
    }

    /// A header's name as it goes over the wire.
    pub(super) fn spelling_of(&self, name: &str) -> String {
        let mut name = name.to_owned();
        if self.has(Way::CapitalisedHeaders) {
            let hyphens = Vec::from_iter(name.match_indices('-').map(|(at, _)| at + 1));
            for at in hyphens.into_iter().chain([0]) {
                if let Some(letter) = name.get_mut(at..=at) {
                    letter.make_ascii_uppercase();
                }
            }
        }
        name
    }

    fn query(&self, pairs: &[(String, String)]) -> String {
        if !self.has(Way::EncodedQueries) {
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            return query.extend_pairs(pairs).finish();
        }
        let every_byte =
            |text: &str| String::from_iter(text.bytes().map(|it| format!("%{it:02x}")));
        let pair = |(key, value): &(String, String)| {
            format!("{}={}", every_byte(key), every_byte(value).to_uppercase())
        };
        Vec::from_iter(pairs.iter().map(pair)).join("&")
    }
}

/// A GET stream gets none: a server need not notice a hang-up behind a body that it never reads.
fn takes_no_body(message: &Message) -> bool {
    match message.path.as_str() {
        "/mcp" => message.method == Method::DELETE,
        path => message.method != Method::POST || path != Endpoint::Revoke.path(""),
    }
}

impl FromIterator<Way> for Manner {
    fn from_iter<T: IntoIterator<Item = Way>>(ways: T) -> Self {
        Self(ways.into_iter().collect())
    }
}

impl fmt::Display for Manner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.ways().map(Way::name)).join(", "))
    }
}

pub(super) struct Carried {
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<String>,
    is_chunked: bool,
}

impl Carried {
    /// A chunked one comes in three chunks.
    pub(super) fn into_body(self) -> Option<reqwest::Body> {
        let body = self.body?;
        if !self.is_chunked {
            return Some(body.into());
        }
        let chunks = body.as_bytes().chunks(body.len() / 3 + 1);
        let chunks = chunks.map(|chunk| Ok::<_, Infallible>(Bytes::copy_from_slice(chunk)));
        let chunks = futures_util::stream::iter(Vec::from_iter(chunks));
        Some(reqwest::Body::wrap_stream(chunks))
    }
}

impl Context {
    /// Sets the manner of a play, once its mode is known. A scenario's first mode has the usual one.
    pub(crate) fn choose_manner(&self, scenario: &str) {
        let mut manner = match self.takes_snapshots() {
            true => Manner::default(),
            false => Manner::of_a_play(scenario, self.mode()),
        };
        if let Some(Allowances { avoided, needed }) = self.testbed().allowances.get() {
            let planned = manner.clone();
            manner = needed.with(planned.ways().filter(|way| !avoided.has(*way)));
            if manner != planned {
                self.note(
                    "requests were not carried in the ways for which the edge fails ROUTE-4"
                        .to_owned(),
                );
            }
        }
        let described = (!manner.is_usual()).then(|| manner.to_string());
        self.with_report(|report| report.manner = described);
        self.set_manner(manner);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mode::Modes;

    fn carried(ways: &[Way], method: Method, path: &str) -> Carried {
        Manner::from_iter(ways.iter().copied()).carry(&Message {
            address: ([127, 0, 0, 1], 1).into(),
            method,
            path: path.to_owned(),
            query: vec![("k".to_owned(), "j é".to_owned())],
            headers: Vec::new(),
            body: None,
        })
    }

    #[test]
    fn plays_differ_in_manner_and_meet_every_way() {
        let manners = Vec::from_iter(Modes::ALL.iter().map(|mode| Manner::of_a_play("a/b", mode)));
        let met: Manner = manners.iter().flat_map(Manner::ways).collect();
        assert_eq!(met.ways().count(), 7);
        assert!(BTreeSet::from_iter(manners.iter().map(Manner::to_string)).len() > 12);
    }

    #[test]
    fn a_query_is_encoded_as_little_or_as_much_as_can_be() {
        let url = |ways| carried(ways, Method::GET, "/p").url;
        assert_eq!(url(&[]), "http://127.0.0.1:1/p?k=j+%C3%A9");
        let encoded = url(&[Way::EncodedQueries]);
        assert_eq!(encoded, "http://127.0.0.1:1/p?%6b=%6A%20%C3%A9");
    }

    #[test]
    fn a_needless_body_never_stands_in_for_one_that_is_missing() {
        for (method, path, gets_one) in [
            (Method::POST, "/admin/authority", true),
            (Method::GET, "/admin/revocations", true),
            (Method::DELETE, "/mcp", true),
            (Method::POST, "/admin/revocations", false),
            (Method::POST, "/mcp", false),
            (Method::GET, "/mcp", false),
        ] {
            let body = carried(&[Way::NeedlessJson], method, path).body;
            assert_eq!(body.is_some(), gets_one, "{path}");
        }
    }
}
