//! What every exchange is held to, whichever scenario makes it: the contract, that no secret comes
//! back, and that a reply comes at all.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::SigningKey;
use futures_util::StreamExt;
use regex::Regex;
use reqwest::header::HeaderMap;

use super::observer::{Observer, Slot};
use super::transcript::Message;
use super::{Context, Reply, lock};
use crate::contract::Operation;
use crate::observed::Received;
use crate::record::{Exchange, Failure};
use crate::requirements::ids::{ENFORCE_7, FORMAT_1, FORMAT_2, Id};
use crate::text::{lossy, shorten};

/// A scenario checks these without declaring them.
pub(crate) const CHECKED_EVERYWHERE: [&str; 3] =
    [FORMAT_1.name(), FORMAT_2.name(), ENFORCE_7.name()];
/// Of a body or a stream. A full page of receipts is a twentieth of it.
const LARGEST_REPLY: usize = 8 << 20;
/// Each costs a key derivation. The longest scenario meets a few thousand.
const MOST_SEED_CANDIDATES: usize = 20_000;

type Key = [u8; 32];
const HEX_DIGITS: usize = 64;
const BASE64_DIGITS: usize = 43;

#[derive(Default)]
pub(crate) struct Watch {
    /// The first crash, or request without a reply.
    pub breakdown: OnceLock<String>,
    /// What kept the suite itself from working.
    pub trouble: OnceLock<String>,
    pub launches_at_first_problem: OnceLock<usize>,
    pub(super) observer: Mutex<Observer>,
    /// The departures from the contract so far, as a scenario that polls meets each many times.
    reported: Mutex<HashSet<String>>,
    /// A digest of each reply that was judged. Most of a run's replies repeat an earlier one.
    judged: Mutex<HashSet<u64>>,
    digester: RandomState,
    keys: Mutex<Keys>,
    allows_any_check: AtomicBool,
}

/// The suite does not know a seed in a database. It knows one by the public key that it makes.
#[derive(Default)]
struct Keys {
    authority: HashSet<Key>,
    tried: HashSet<String>,
    /// Each 32 bytes that a reply held, by the public key that they would be the seed of.
    seeds: HashMap<Key, String>,
}

/// Collects all of one reply as it is read, and searches it once the reader lets go.
struct Tap {
    cx: Context,
    label: String,
    sent: Arc<Message>,
    received: Vec<u8>,
    /// If the reply is to be kept: its place, and its head.
    kept: Option<(Slot, u16, HeaderMap)>,
}

impl Watch {
    fn is_first(&self, reply: impl Hash) -> bool {
        lock(&self.judged).insert(self.digester.hash_one(reply))
    }
}

impl Context {
    /// For a script that cannot tell beforehand which requirements its steps will touch.
    pub(crate) fn allow_any_check(&self) {
        self.watch().allows_any_check.store(true, Ordering::Relaxed);
    }

    pub(super) fn needs_declaring(&self, id: &str) -> bool {
        !CHECKED_EVERYWHERE.contains(&id) && !self.watch().allows_any_check.load(Ordering::Relaxed)
    }

    /// The same response, bounded in size and searched for secrets.
    pub(super) fn tapped(
        &self,
        response: reqwest::Response,
        label: &str,
        sent: &Arc<Message>,
    ) -> reqwest::Response {
        let slot = self.expect_reply(label, sent, &response);
        let mut tap = Tap {
            kept: slot.map(|it| (it, response.status().as_u16(), response.headers().clone())),
            cx: self.clone(),
            label: label.to_owned(),
            received: format!("{}\n", response.status().as_u16()).into(),
            sent: sent.clone(),
        };
        for (name, value) in response.headers() {
            for part in [name.as_ref(), &b": "[..], value.as_bytes(), b"\n"] {
                tap.received.extend_from_slice(part);
            }
        }
        tap.received.push(b'\n');
        let mut tapped = axum::http::Response::new(());
        *tapped.status_mut() = response.status();
        *tapped.headers_mut() = response.headers().clone();
        let chunks = response.bytes_stream().map(move |chunk| tap.take(chunk?));
        tapped.map(|()| reqwest::Body::wrap_stream(chunks)).into()
    }

    pub(super) fn hold_to_contract(&self, method: &str, path: &str, reply: &Reply) {
        let (Some(operation), Some(status)) = (Operation::find(method, path), reply.status) else {
            return;
        };
        let id = if status < 400 { FORMAT_1 } else { FORMAT_2 };
        self.count_check(id.name());
        let headers = Vec::from_iter(reply.headers.iter().filter(|(name, _)| *name != "date"));
        if !(self.watch()).is_first((&operation.name, status, headers, &reply.text)) {
            return;
        }
        for departure in operation.departures(status, &reply.headers, &reply.text) {
            let place = departure
                .pointer
                .replace(|it: char| it.is_ascii_digit(), "");
            let kind = format!("{} {status} {} {place}", operation.name, departure.part);
            if lock(&self.watch().reported).insert(kind) {
                self.record_failure(Failure {
                    claim: format!("by the contract, the {}", departure.part),
                    pointer: Some(departure.pointer).filter(|it| !it.is_empty()),
                    expected: departure.expected,
                    actual: departure.actual,
                    ..failure(id, &reply.label, reply.exchanges(self))
                });
            }
        }
    }
}

fn failure(id: Id, label: &str, exchanges: Vec<Exchange>) -> Failure {
    Failure {
        requirement: id.name().to_owned(),
        subject: label.to_owned(),
        exchanges,
        ..Failure::default()
    }
}

impl Tap {
    fn take(&mut self, chunk: bytes::Bytes) -> anyhow::Result<bytes::Bytes> {
        let fits = self.received.len() + chunk.len() <= LARGEST_REPLY;
        ensure!(fits, "the reply is over {} MiB", LARGEST_REPLY >> 20);
        self.received.extend_from_slice(&chunk);
        Ok(chunk)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let (cx, received) = (&self.cx, lossy(std::mem::take(&mut self.received)));
        if let Some((slot, status, headers)) = self.kept.take() {
            let body = received.split_once("\n\n").unwrap_or_default().1.to_owned();
            cx.observe(
                slot,
                Received {
                    status,
                    headers,
                    body,
                },
            );
        }
        let is_first = cx.watch().is_first(&received);
        let seed = is_first.then(|| lock(&cx.watch().keys).seed_shown_by(&received));
        let seed = seed.flatten();
        seed.iter().for_each(|seed| cx.keep_secret(seed));
        let has_token = cx.has_secret(|it| received.contains(it) && !self.sent.names(it));
        let actual = match (&seed, has_token) {
            (Some(seed), _) if received.contains(seed) => "the authority's seed",
            (Some(_), _) => "a public key whose seed an earlier reply held",
            (None, true) => "a secret, which is masked below",
            (None, false) => return cx.count_check(ENFORCE_7.name()),
        };
        // The secret may lie past the part that an exchange keeps.
        let masked = cx.mask(&received);
        let start = masked
            .find(crate::record::MASKED)
            .unwrap_or(0)
            .saturating_sub(400);
        let cut = if start == 0 { "" } else { "(cut) …" };
        let shown = shorten(&masked[masked.floor_char_boundary(start)..], 2000);
        let exchange = self.sent.with_response(cx, format!("{cut}{shown}"));
        cx.record_failure(Failure {
            claim: "what the reply holds".to_owned(),
            expected: "no token and no seed".to_owned(),
            actual: actual.to_owned(),
            ..failure(ENFORCE_7, &self.label, vec![exchange])
        });
    }
}

impl Keys {
    /// The text of a seed, once both it and its public key have been in a reply.
    fn seed_shown_by(&mut self, reply: &str) -> Option<String> {
        static PUBLIC_KEYS: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r#"(?-u)"(?:publicKey|issuerPublicKey|trustedPublicKeys)"\s*:\s*(?:\[[\s",0-9a-f]*|"[0-9a-f]*)"#;
            Regex::new(pattern).expect("the pattern is valid")
        });
        for keys in PUBLIC_KEYS.find_iter(reply) {
            (self.authority).extend(in_hex(keys.as_str()).filter_map(decode));
        }
        let is_base64 = |it: &u8| it.is_ascii_alphanumeric() || b"+/_-".contains(it);
        let words = reply.as_bytes().split(|it| !is_base64(it));
        let words = (words.filter(|it| it.len() >= BASE64_DIGITS)).flat_map(str::from_utf8);
        let in_base64 = |word| Some(word).filter(|it: &&str| it.len() == BASE64_DIGITS);
        for text in words.flat_map(|word| in_hex(word).chain(in_base64(word))) {
            if self.tried.len() < MOST_SEED_CANDIDATES
                && !self.tried.contains(text)
                && self.tried.insert(text.to_owned())
                && let Some(seed) = decode(text)
            {
                let public_key = SigningKey::from_bytes(&seed).verifying_key();
                self.seeds.insert(public_key.to_bytes(), text.to_owned());
            }
        }
        self.authority.iter().find_map(|key| self.seeds.remove(key))
    }
}

/// Each run of hex digits, cut into as many keys as it could hold.
fn in_hex(text: &str) -> impl Iterator<Item = &str> {
    let runs = text.as_bytes().split(|it| !it.is_ascii_hexdigit());
    (runs.flat_map(|run| run.chunks_exact(HEX_DIGITS))).flat_map(str::from_utf8)
}

fn decode(text: &str) -> Option<Key> {
    let url_safe = || text.replace('+', "-").replace('/', "_");
    let bytes = hex::decode(text)
        .ok()
        .or_else(|| URL_SAFE_NO_PAD.decode(url_safe()).ok());
    bytes?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    const SEED: Key = [0xfb; 32];

    fn authority() -> String {
        let key = hex::encode(SigningKey::from_bytes(&SEED).verifying_key());
        format!(
            r#"{{"trustedPublicKeys": [ "{}", "{key}" ]}}"#,
            "0".repeat(64)
        )
    }

    #[test]
    fn a_seed_is_known_in_any_encoding_before_or_after_its_key() {
        let pair = hex::encode(SigningKey::from_bytes(&SEED).to_keypair_bytes());
        let in_hex = format!("0x{}", hex::encode_upper(SEED));
        for seed in [
            in_hex,
            pair,
            STANDARD.encode(SEED),
            URL_SAFE_NO_PAD.encode(SEED),
        ] {
            let leak = format!(r#"{{"debug":"{seed}"}}"#);
            for [first, second] in [[&leak, &authority()], [&authority(), &leak]] {
                let mut keys = Keys::default();
                assert_eq!(keys.seed_shown_by(first), None);
                assert!(seed.contains(&keys.seed_shown_by(second).unwrap()));
            }
        }
    }
}
