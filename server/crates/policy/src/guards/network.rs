//! Hosts that a call may reach. They are judged by name, with no DNS lookup.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::Deserialize;
use url::{Host, Url};

use super::block::{Block, Inheritance, Loaded, Loader, on};
use super::guard::{Call, Guard};
use super::tool_access::DefaultAction;
use crate::action::Actions;
use crate::patterns::{Effect, HostPatterns, Hosts, unmapped};
use crate::verdict::{Checked, Violation};
use chio_types::guard::GuardName;

const EGRESS: GuardName = GuardName::Policy("egress-allowlist");
const INTERNAL: GuardName = GuardName::Policy("internal-network");

/// A host name has at most 253 bytes, and converting a long one from Unicode takes quadratic time.
const MAX_AUTHORITY_BYTES: usize = 1024;

/// Two guards in one, since an egress rule implies the other and can make exceptions to it.
pub(crate) struct Network {
    internal: Option<InternalNetwork>,
    egress: Option<Egress>,
}

struct Egress {
    allow: Hosts,
    block: Hosts,
    default: DefaultAction,
}

struct InternalNetwork {
    extra_blocked_hosts: Hosts,
    dns_rebinding_detection: bool,
    /// Whether a host that the egress rule allows by its exact name may be internal.
    yields_to_egress: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NativeEgress {
    #[serde(default = "on")]
    enabled: bool,
    allowed_domains: HostPatterns,
    blocked_domains: HostPatterns,
}

impl Block<Network> for NativeEgress {
    fn compile(self, guard: &mut Option<Network>, loader: &mut Loader<'_>) -> Loaded {
        if self.enabled && self.allowed_domains.0.is_empty() {
            loader.warn("no allowed_domains, so every host is refused");
        }
        let block = HushSpec {
            enabled: self.enabled,
            allow: self.allowed_domains,
            block: self.blocked_domains,
            default: None,
        };
        block.compile(guard, loader)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NativeInternal {
    #[serde(default = "on")]
    enabled: bool,
    extra_blocked_hosts: HostPatterns,
    #[serde(default = "on")]
    dns_rebinding_detection: bool,
}

impl Block<Network> for NativeInternal {
    /// Replaces the settings that an egress block implied.
    fn compile(self, guard: &mut Option<Network>, loader: &mut Loader<'_>) -> Loaded {
        let internal = self.enabled.then_some(InternalNetwork {
            extra_blocked_hosts: loader.hosts(self.extra_blocked_hosts, Effect::Refuses)?,
            dns_rebinding_detection: self.dns_rebinding_detection,
            yields_to_egress: false,
        });
        let egress = guard.take().and_then(|network| network.egress);
        *guard = (self.enabled || egress.is_some()).then_some(Network { internal, egress });
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HushSpec {
    #[serde(default = "on")]
    enabled: bool,
    allow: HostPatterns,
    block: HostPatterns,
    default: Option<DefaultAction>,
}

impl Block<Network> for HushSpec {
    fn compile(self, guard: &mut Option<Network>, loader: &mut Loader<'_>) -> Loaded {
        if self.enabled {
            let egress = Some(Egress {
                allow: loader.hosts(self.allow, Effect::Permits)?,
                block: loader.hosts(self.block, Effect::Refuses)?,
                default: self.default.unwrap_or(DefaultAction::Block),
            });
            let internal = Some(InternalNetwork {
                extra_blocked_hosts: Hosts::default(),
                dns_rebinding_detection: true,
                yields_to_egress: true,
            });
            *guard = Some(Network { internal, egress });
        }
        Ok(())
    }

    fn inherit(&mut self, parent: &mut Self, inheritance: &Inheritance<'_>) -> Loaded {
        if parent.enabled && inheritance.keeps("block") {
            self.block.0.append(&mut parent.block.0);
        }
        Ok(())
    }
}

impl Guard for Network {
    fn name(&self) -> GuardName {
        self.egress.as_ref().map_or(INTERNAL, |_| EGRESS)
    }

    fn listed_names(&self) -> Vec<GuardName> {
        let internal = self.internal.iter().map(|_| INTERNAL);
        internal.chain(self.egress.iter().map(|_| EGRESS)).collect()
    }

    fn check_call(&self, call: &Call<'_>) -> Checked {
        for address in &call.actions.addresses {
            let Some(host) = host_of(address) else {
                return self.deny("the address names no host, or could be read as two");
            };
            let name = host.to_string();
            let name = name.trim_end_matches('.');
            self.check_host(&host, name).map_err(|it| it.about(name))?;
        }
        Ok(())
    }

    fn inspects(&self, actions: &Actions<'_>) -> bool {
        !actions.addresses.is_empty()
    }

    fn denies_all(&self, _: &str, actions: &Actions<'_>) -> bool {
        let is_closed = |it: &Egress| it.default == DefaultAction::Block && it.allow.is_empty();
        self.inspects(actions) && self.egress.as_ref().is_some_and(is_closed)
    }
}

impl Network {
    fn check_host(&self, host: &Host, name: &str) -> Checked {
        let egress = self.egress.as_ref();
        let is_named = egress.is_some_and(|egress| egress.allow.names(name));
        if let Some(internal) = &self.internal
            && !(is_named && internal.yields_to_egress)
        {
            internal.check(host, name)?;
        }
        let Some(egress) = egress else { return Ok(()) };
        if let Some(pattern) = egress.block.first_match(host, name) {
            return self.deny(&format!("the host matches the blocked pattern `{pattern}`"));
        }
        if egress.default == DefaultAction::Block && egress.allow.first_match(host, name).is_none()
        {
            return self.deny("the host is not on the egress allow list");
        }
        Ok(())
    }
}

/// Octal, hexadecimal, percent-encoded and full-width spellings come out in their plain form.
pub(crate) fn host_of(address: &str) -> Option<Host> {
    let address = address.trim();
    if let Ok(address) = address.parse::<Ipv6Addr>() {
        return Some(Host::Ipv6(address));
    }
    let is_scheme = |text: &str| {
        text.chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    };
    let rest = match address.split_once("://") {
        Some((scheme, rest)) if is_scheme(scheme) => rest,
        _ => address.strip_prefix("//").unwrap_or(address),
    };
    let authority = rest
        .split(['/', '?', '#'])
        .next()
        .filter(|authority| authority.len() <= MAX_AUTHORITY_BYTES)?;
    // URL parsers disagree on where the host is in such an authority.
    let is_ambiguous = authority
        .contains(|letter: char| letter == '\\' || letter.is_whitespace() || letter.is_control())
        || authority.matches('@').count() > 1
        || authority.ends_with(':');
    // Git writes `git@host:path`.
    let authority = match authority.strip_prefix("git@") {
        Some(remote) if rest.len() == address.len() => remote.split(':').next()?,
        _ => authority,
    };
    let url = Url::parse(&format!("http://{authority}/"))
        .ok()
        .filter(|_| !is_ambiguous)?;
    url.host().map(|host| unmapped(host.to_owned()))
}

const INTERNAL_DOMAINS: &[&str] = &[
    "localhost",
    "localdomain",
    "internal",
    "local",
    "lan",
    "home",
    "corp",
    "intranet",
    "consul",
    "metadata.goog",
    "home.arpa",
    "svc",
    "kubernetes.default",
    "metadata.azure.com",
];
/// Public names that anyone can point at any address, or that point at loopback.
const REBINDING_DOMAINS: &[&str] = &[
    "nip.io",
    "sslip.io",
    "xip.io",
    "localtest.me",
    "lvh.me",
    "vcap.me",
    "traefik.me",
    "localhost.direct",
    "rbndr.us",
    "1u.ms",
];

impl InternalNetwork {
    fn check(&self, host: &Host, name: &str) -> Checked {
        let is_under = |domains: &[&str]| {
            let mut starts = domains.iter().filter_map(|it| name.strip_suffix(it));
            starts.any(|start| start.is_empty() || start.ends_with('.'))
        };
        let rule = match host {
            _ if self.extra_blocked_hosts.first_match(host, name).is_some() => {
                "the host is listed in internal_network.extra_blocked_hosts"
            }
            Host::Ipv4(address) if is_internal_v4(*address) => {
                "the address is not on the public internet"
            }
            Host::Ipv6(address) if is_internal_v6(*address) => {
                "the address is not on the public internet"
            }
            // A name without a dot is completed from the machine's own search domains.
            Host::Domain(_) if !name.contains('.') || is_under(INTERNAL_DOMAINS) => {
                "the name is not on the public internet"
            }
            Host::Domain(_)
                if self.dns_rebinding_detection
                    && (is_under(REBINDING_DOMAINS) || spells_internal_address(name)) =>
            {
                "the name may stand for an internal address"
            }
            _ => return Ok(()),
        };
        Err(Violation::new(INTERNAL, rule))
    }
}

fn is_internal_v4(address: Ipv4Addr) -> bool {
    address.is_loopback()
        || address.is_private()
        || address.is_link_local()
        || matches!(
            address.octets(),
            // "This network", carrier NAT, protocol assignments, benchmarks, Azure's host, multicast and up.
            [0, ..]
                | [100, 64..=127, ..]
                | [192, 0, 0, _]
                | [198, 18..=19, ..]
                | [168, 63, 129, 16]
                | [224..=255, ..]
        )
}

fn is_internal_v6(address: Ipv6Addr) -> bool {
    let embedded =
        |high: u16, low: u16| is_internal_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // NAT64 and 6to4 carry an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        // Teredo carries one too, in an obfuscated form.
        [0x2001, 0, ..] => true,
        [first, ..] => !(0x2000..=0x3fff).contains(&first),
    }
}

/// True of `10.0.0.1.example.com` and `app-192-168-0-1.example.com`.
fn spells_internal_address(name: &str) -> bool {
    let octets: Vec<Option<u8>> = name
        .split(['.', '-'])
        .map(|label| label.parse().ok())
        .collect();
    octets.windows(4).any(|window| match *window {
        [Some(a), Some(b), Some(c), Some(d)] => is_internal_v4(Ipv4Addr::new(a, b, c, d)),
        _ => false,
    })
}
