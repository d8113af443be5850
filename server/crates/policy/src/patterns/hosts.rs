//! Host patterns: `*` stays inside one label, `**` crosses labels, and `*` alone is every host.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::sync::Arc;

use regex::bytes::RegexSet;
use serde::Deserialize;
use url::Host;

use chio_syntax::list::{Effect, List, MAX_GLOBS};
use chio_syntax::regexes::shared_set;
use chio_syntax::typos::check_plain_typing;

pub(crate) type HostPatterns = List<HostPattern, MAX_GLOBS>;

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct HostPattern(String);

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_plain_typing(&text)?;
        let bracketed = text
            .parse::<Ipv6Addr>()
            .map(|address| format!("[{address}]"));
        let is_name = |name: &str| {
            let is_usual = |letter: char| letter.is_ascii_alphanumeric() || "*_-".contains(letter);
            let mut labels = name.trim_end_matches('.').split('.');
            labels.all(|label| !label.is_empty() && label.chars().all(is_usual))
        };
        let is_number = |label: &str| label == "*" || label.parse::<u8>().is_ok();
        if text.ends_with(".*") && text.split('.').all(is_number) && text.split('.').count() < 4 {
            return Err(
                "`*` stands for one of an address's four numbers: write them all".to_owned(),
            );
        }
        match Host::parse(bracketed.as_deref().unwrap_or(&text)) {
            Ok(Host::Domain(name)) if is_name(&name) => {
                Ok(Self(name.trim_end_matches('.').to_owned()))
            }
            Ok(host @ (Host::Ipv4(_) | Host::Ipv6(_))) => Ok(Self(unmapped(host).to_string())),
            _ => Err(format!(
                "`{text}` is not a host: write `example.com` or `*.example.com`, without scheme, port or path"
            )),
        }
    }
}

/// Turns `::ffff:10.0.0.1` into `10.0.0.1`.
pub(crate) fn unmapped(host: Host) -> Host {
    match host {
        Host::Ipv6(address) => address.to_ipv4_mapped().map_or(host, Host::Ipv4),
        _ => host,
    }
}

#[derive(Default)]
pub(crate) struct Hosts {
    exact: HashSet<String>,
    wildcards: Arc<RegexSet>,
    /// For each regex of the set, its pattern.
    written: Vec<String>,
    /// HushSpec lets no wildcard match an address, or `10.0.*.*` would also permit `10.0.evil.example`.
    wildcards_match_addresses: bool,
}

impl Hosts {
    pub(crate) fn new(patterns: HostPatterns, effect: Effect) -> Result<Self, regex::Error> {
        let patterns = patterns.0.into_iter().map(|HostPattern(text)| text);
        let (written, exact): (Vec<String>, Vec<String>) =
            patterns.partition(|text| text.contains('*'));
        let (labels, label) = match effect {
            Effect::Refuses => (".*", "[^.]*"),
            Effect::Permits => (".+", "[^.]+"),
        };
        let regexes = written.iter().map(|text| {
            let text = regex::escape(if text == "*" { "**" } else { text });
            format!(
                "(?-u)^{}$",
                text.replace(r"\*\*", labels).replace(r"\*", label)
            )
        });
        Ok(Self {
            exact: exact.into_iter().collect(),
            wildcards: shared_set(regexes)?,
            wildcards_match_addresses: effect == Effect::Refuses
                || written.iter().any(|text| text == "*"),
            written,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.written.is_empty()
    }

    /// `name` is the host as text.
    pub(crate) fn first_match(&self, host: &Host, name: &str) -> Option<&str> {
        if let Some(exact) = self.exact.get(name) {
            return Some(exact);
        }
        let may_match = self.wildcards_match_addresses || matches!(host, Host::Domain(_));
        let matches = may_match.then(|| self.wildcards.matches(name.as_bytes()))?;
        Some(&self.written[matches.iter().next()?])
    }

    /// Whether the list gives this very host, not just a wildcard that covers it.
    pub(crate) fn names(&self, host: &str) -> bool {
        self.exact.contains(host)
    }
}
