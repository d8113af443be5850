//! The filters of a page that no index serves, so that each receipt must be read.

use serde_json::Value;

use chio_receipt::{Kind, TextSearch, canonical};
use chio_types::api::receipts::PageQuery;
use chio_types::ids::{Principal, SessionId};

pub(super) struct Scan {
    text: Option<TextSearch>,
    principal_name: Option<String>,
    session_prefix: Option<String>,
    trial: bool,
    /// Asks for `done`, which lists also show for an operation that was recorded beforehand.
    done: bool,
    /// What the JSON of a receipt must hold to be worth parsing.
    fragments: Vec<String>,
}

impl Scan {
    /// Takes those filters out of `query`. `None` if it has none.
    pub(super) fn take_from(query: &mut PageQuery, kind: Kind) -> Option<Self> {
        let has_callers = kind != Kind::Operator;
        let principal_name =
            (query.principal).take_if(|it| has_callers && Principal::checked(it).is_err());
        let session_prefix =
            (query.session).take_if(|it| has_callers && (1..SessionId::LENGTH).contains(&it.len()));
        let text = query.search.take().filter(|it| !it.is_empty());
        let done = (query.state.take_if(|it| !has_callers && it == "done")).is_some();
        let quoted = |text: &String| canonical(&text.as_str().into());
        let fragments = [
            principal_name.as_ref().map(|it| quoted(it)[1..].to_owned()),
            (session_prefix.as_ref().map(quoted)).map(|it| it[..it.len() - 1].to_owned()),
            query.trial.then(|| r#""trial":"#.to_owned()),
        ];
        let fragments = Vec::from_iter(fragments.into_iter().flatten());
        (done || text.is_some() || !fragments.is_empty()).then(|| Self {
            text: text.as_deref().map(TextSearch::new),
            principal_name,
            session_prefix,
            trial: query.trial,
            done,
            fragments,
        })
    }

    pub(super) fn accepts(&self, receipt: &str) -> bool {
        self.fragments.iter().all(|it| receipt.contains(it))
            && self.text.iter().all(|it| it.may_be_in(receipt))
            && serde_json::from_str(receipt).is_ok_and(|it| self.accepts_parsed(&it))
    }

    fn accepts_parsed(&self, receipt: &Value) -> bool {
        let metadata = &receipt["metadata"];
        let principal = metadata["principal"].as_str().unwrap_or_default();
        let names = [
            Some(principal),
            Some(Principal::short_name(principal)),
            metadata["caller"]["name"].as_str(),
        ];
        let session = (metadata["session_id"].as_str()).or(receipt["session_id"].as_str());
        (self.principal_name.iter()).all(|it| names.contains(&Some(it)))
            && (self.session_prefix.iter()).all(|it| session.is_some_and(|id| id.starts_with(it)))
            && (!self.done || receipt["outcome"]["state"] != "failed")
            && (!self.trial || metadata.get("trial").is_some())
            && self.text.iter().all(|it| it.find(receipt).is_some())
    }
}
