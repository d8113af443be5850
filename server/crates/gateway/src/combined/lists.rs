//! The lists of all servers as one, sorted by name or URI. A server that is slow or down is left out.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::names;
use crate::error::CallError;
use crate::gateway::Gateway;
use crate::inbound::Inbound;
use crate::member::Member;
use crate::session::{Items, KnownList, Session};
use crate::{call, notifications};
use chio_auth::Credential;
use chio_policy::Policy;
use chio_types::ids::RelayId;
use chio_types::jsonrpc::{Json, METHOD_NOT_FOUND, Object, Outcome, json};
use chio_types::offload::offload;
use chio_types::request::{ClientMeta, Listing, Request};
use chio_upstream::UpstreamError;

const PATIENCE: Duration = Duration::from_secs(5);
/// For a server that has just failed to start.
const PATIENCE_WHEN_DOWN: Duration = Duration::from_millis(500);
/// The pause before a list that has failed is read again.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);
/// Some clients read only the first page, so pages are large.
const PAGE_ITEMS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;
/// Of one list of one server.
const MAX_PAGES: usize = 1000;
const MAX_BYTES: usize = 32 << 20;

/// One page. Its cursor is the last name on it, so a change between pages repeats and skips nothing else.
pub(super) async fn page(
    gateway: &Arc<Gateway>,
    session: &Arc<Session>,
    inbound: &Inbound,
    listing: Listing,
) -> Result<Object, CallError> {
    let after = match inbound
        .request
        .field::<Option<serde_json::Value>>("cursor")
        .flatten()
    {
        Some(cursor) => {
            let name = cursor
                .as_str()
                .and_then(|it| String::from_utf8(hex::decode(it).ok()?).ok());
            Some(name.ok_or_else(|| CallError::InvalidParams("`cursor` is unknown".to_owned()))?)
        }
        None => None,
    };
    let each =
        gateway
            .members(session, &inbound.caller)
            .into_iter()
            .map(async |(member, policy)| {
                let items = read_in_time(&member, &policy, inbound, listing).await?;
                Ok::<_, CallError>(items.map(|it| (member, it)))
            });
    let lists = Vec::from_iter(try_join_all(each).await?.into_iter().flatten());
    let bytes = lists
        .iter()
        .flat_map(|(_, it)| &it.items)
        .map(|(_, it)| it.get().len());
    Ok(offload(bytes.sum(), move || merge(&lists, listing, after)).await)
}

fn merge(lists: &[(Member, Arc<Items>)], listing: Listing, after: Option<String>) -> Object {
    let mut merged = BTreeMap::new();
    for (member, list) in lists {
        for (own, item) in &list.items {
            // Of two servers with one URI, the first has it.
            merged
                .entry(listed_name(member, listing, own))
                .or_insert(item);
        }
    }
    let rest = merged
        .iter()
        .filter(|(name, _)| after.as_ref().is_none_or(|it| *name > it));
    let (mut rest, mut items, mut bytes) = (rest.peekable(), Vec::new(), 0);
    let mut page = Object::default();
    while let Some((name, item)) = rest.next() {
        let mut fields = Object::from_json(item).unwrap_or_default();
        fields.set(listing.keys().1, json(name));
        items.push(fields.to_json());
        bytes += item.get().len();
        if (items.len() == PAGE_ITEMS || bytes >= PAGE_BYTES) && rest.peek().is_some() {
            page.set("nextCursor", json(&hex::encode(name)));
            break;
        }
    }
    page.set(listing.keys().0, json(&items));
    page
}

fn listed_name(
    Member {
        gateway, server, ..
    }: &Member,
    listing: Listing,
    own: &str,
) -> String {
    match listing {
        Listing::Tools | Listing::Prompts => names::listed(server.name.as_str(), own, |it| {
            gateway.servers.get(&Some(it.into())).is_some()
        }),
        Listing::Resources | Listing::Templates => own.to_owned(),
    }
}

/// Whether one of the names or URIs that the server lists `fits`. The list is read if it is not known.
pub(super) async fn find(
    member: &Member,
    policy: &Arc<Policy>,
    inbound: &Inbound,
    listing: Listing,
    fits: impl Fn(&str) -> bool,
) -> Result<Option<String>, CallError> {
    let search = || {
        with_known(member, listing, |it| {
            Some(it.routable.as_ref()?.0.iter().find(|it| fits(it)).cloned())
        })
    };
    if search().is_none() {
        read_in_time(member, policy, inbound, listing).await?;
    }
    Ok(search().flatten())
}

pub(super) fn is_known(member: &Member, listing: Listing) -> bool {
    with_known(member, listing, |it| it.routable.is_some())
}

pub(super) fn forget(member: &Member, listing: Listing) {
    with_known(member, listing, |it| it.routable = None);
}

fn with_known<T>(member: &Member, listing: Listing, work: impl FnOnce(&mut KnownList) -> T) -> T {
    let mut lists = member.session.lists.lock();
    work(
        lists
            .entry((member.server.name.clone(), listing))
            .or_default(),
    )
}

/// A read that misses its deadline goes on. What it gives is announced, and stands in for the next
/// read that is late.
async fn read_in_time(
    member: &Member,
    policy: &Arc<Policy>,
    inbound: &Inbound,
    listing: Listing,
) -> Result<Option<Arc<Items>>, CallError> {
    let is_current = |late: &Arc<Items>| late.policy_hash == policy.hash();
    let late = || with_known(member, listing, |it| it.late.clone()).filter(is_current);
    if with_known(member, listing, |it| it.is_overdue) {
        return Ok(late());
    }
    let patience = match member.slot().has_failed() {
        true => PATIENCE_WHEN_DOWN,
        false => PATIENCE,
    };
    let (caller, client) = (inbound.caller.clone(), inbound.request.client.clone());
    let (member, policy, (sender, in_time)) = (member.clone(), policy.clone(), oneshot::channel());
    // In a task of its own, so that the deadline holds even if the client cancels.
    tokio::spawn(async move {
        let read_as =
            |policy, caller| read(member.clone(), policy, caller, client.clone(), listing);
        let mut reading = Box::pin(read_as(policy, caller));
        let has_failed = match timeout(patience, &mut reading).await {
            Ok(items) => {
                let has_failed = items.is_err();
                with_known(&member, listing, |it| it.late = None);
                drop(sender.send(items));
                has_failed
            }
            Err(_) => {
                with_known(&member, listing, |it| it.is_overdue = true);
                drop(sender);
                let items = reading.await.ok();
                keep_late(&member, listing, items.clone());
                items.is_none()
            }
        };
        if has_failed {
            let recovery = announce_recovery(&member, listing, read_as);
            member.session.ended.run_until_cancelled(recovery).await;
        }
    });
    match in_time.await {
        // These would cost every server its items.
        Ok(Err(error @ (CallError::Trust(_) | CallError::Store(_)))) => Err(error),
        Ok(items) => Ok(items.ok()),
        Err(_) => Ok(late()),
    }
}

/// Tries a failed list again for 15 s, and beyond that while the client listens.
async fn announce_recovery<F: Future<Output = Result<Arc<Items>, CallError>>>(
    member: &Member,
    listing: Listing,
    read_as: impl Fn(Arc<Policy>, Credential) -> F,
) {
    if with_known(member, listing, |it| {
        std::mem::replace(&mut it.is_retried, true)
    }) {
        return;
    }
    let mut pause = FIRST_PAUSE;
    while (pause < LONGEST_PAUSE || member.is_listening()) && !member.server.retired.is_cancelled()
    {
        sleep(pause).await;
        let Some((policy, caller)) = member.policy().zip(member.session.caller()) else {
            break;
        };
        if read_as(policy, caller).await.is_ok() {
            notifications::tell_of_lists(&member.session, [listing.list()]);
            break;
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    with_known(member, listing, |it| it.is_retried = false);
}

fn keep_late(member: &Member, listing: Listing, items: Option<Arc<Items>>) {
    let texts = |list: &Option<Arc<Items>>| {
        Vec::from_iter(
            list.iter()
                .flat_map(|it| &it.items)
                .map(|it| it.1.get().to_owned()),
        )
    };
    let before = with_known(member, listing, |known| {
        known.is_overdue = false;
        std::mem::replace(&mut known.late, items.clone())
    });
    if texts(&before) != texts(&items) {
        notifications::tell_of_lists(&member.session, [listing.list()]);
    }
}

async fn read(
    member: Member,
    policy: Arc<Policy>,
    caller: Credential,
    client: ClientMeta,
    listing: Listing,
) -> Result<Arc<Items>, CallError> {
    let ask = |cursor: Option<&str>| {
        let inbound = Inbound {
            id: RelayId::fresh(),
            request: Arc::new(Request::for_page(listing, cursor, client.clone())),
            caller: caller.clone(),
            cancellation: oneshot::channel().1.shared(),
            place: None,
            memory: Vec::new(),
            trace: Default::default(),
        };
        call::run_own(member.clone(), policy.clone(), inbound)
    };
    let items = member
        .session
        .ended
        .run_until_cancelled(read_pages(&member, listing, ask))
        .await;
    let items = items
        .unwrap_or(Err(CallError::SessionEnded))
        .inspect_err(|error| {
            let error = error.to_string();
            tracing::warn!(server = %member.server.name, ?error, "a server is left out of a list");
        })?;
    let memory = &member.session.memory;
    let routable = Vec::from_iter(
        items
            .iter()
            .flat_map(|(own, item)| routable(&member, listing, own, item)),
    );
    let claim = memory.force(routable.iter().map(String::len).sum());
    with_known(&member, listing, |it| it.routable = Some((routable, claim)));
    Ok(Arc::new(Items {
        _memory: memory.force(items.iter().map(|(_, it)| it.get().len()).sum()),
        policy_hash: policy.hash().to_owned(),
        items,
    }))
}

/// A URI, or a name that is listed in its shortened form. An app's tool also names its resource.
fn routable(
    member: &Member,
    listing: Listing,
    own: &str,
    item: &Json,
) -> impl Iterator<Item = String> {
    let is_uri = matches!(listing, Listing::Resources | Listing::Templates);
    let is_needed = is_uri
        || names::may_be_shortened(
            &listed_name(member, listing, own),
            member.server.name.as_str(),
        );
    let app = || {
        Object::from_json(item)?
            .object("_meta")?
            .object("ui")?
            .text("resourceUri")
    };
    let app = (listing == Listing::Tools && item.get().contains("resourceUri")).then(app);
    is_needed
        .then(|| own.to_owned())
        .into_iter()
        .chain(app.flatten())
}

async fn read_pages<F: Future<Output = Result<Outcome, CallError>>>(
    member: &Member,
    listing: Listing,
    ask: impl Fn(Option<&str>) -> F,
) -> Result<Vec<(String, Json)>, CallError> {
    let (mut items, mut cursors, mut cursor, mut bytes) = (Vec::new(), HashSet::new(), None, 0);
    if !member.connection().await?.offers(listing.list()) {
        return Ok(items);
    }
    let (array, key) = listing.keys();
    while cursors.len() < MAX_PAGES && bytes <= MAX_BYTES {
        let page = match Box::pin(ask(cursor.as_deref())).await? {
            Outcome::Result(page) => page,
            outcome if outcome.error_code() == Some(METHOD_NOT_FOUND) => return Ok(items),
            Outcome::Error(error) => return Err(UpstreamError::Refused(error).into()),
        };
        bytes += page.get().len();
        let parsed = offload(page.get().len(), move || {
            let page = Object::from_json(&page).unwrap_or_default();
            let listed = page.parsed::<Vec<Json>>(array).into_iter().flatten();
            let named =
                listed.filter_map(|item| Some((Object::from_json(&item)?.text(key)?, item)));
            (Vec::from_iter(named), page.text("nextCursor"))
        });
        let (named, next) = parsed.await;
        items.extend(named);
        cursor = next.filter(|it| cursors.insert(it.clone()));
        if cursor.is_none() {
            return Ok(items);
        }
    }
    let cause = format!("its list has more than {MAX_PAGES} pages or {MAX_BYTES} bytes");
    Err(UpstreamError::Unreadable(cause).into())
}
