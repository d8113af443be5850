//! Where a request to `/mcp` comes from: which page, and which address behind a proxy.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use http::header::{HeaderMap, ORIGIN};
use ipnet::IpNet;
use url::Url;

use super::headers::{OriginNotAllowed, check_origin};
use chio_types::configuration::Settings;

pub struct Network {
    /// The pages that may use `/mcp`, beside those on loopback.
    pub origins: Vec<Origin>,
    /// The pages that may use the admin routes, beside those on loopback.
    pub admin_origins: Vec<Origin>,
    pub trusted_proxies: Vec<ProxyRange>,
}

/// An origin as a browser writes it. An extension's or an app's own scheme is fine.
#[derive(Clone, PartialEq)]
pub struct Origin(String);

#[derive(Clone)]
pub struct ProxyRange(IpNet);

impl Network {
    pub fn settings(&self) -> Settings {
        Settings::default()
            .list("origins", self.origins.iter().map(|it| &it.0))
            .list("admin_origins", self.admin_origins.iter().map(|it| &it.0))
            .list(
                "trusted_proxies",
                self.trusted_proxies.iter().map(|it| it.0),
            )
    }

    /// As [`check_origin`], with the origins of `--allow-origin`.
    pub fn check_origin<'a>(
        &self,
        headers: &'a HeaderMap,
    ) -> Result<Option<&'a str>, OriginNotAllowed> {
        Self::check_among(&self.origins, headers)
    }

    /// As [`check_origin`], with the origins of `--admin-origin`.
    pub fn check_admin_origin(&self, headers: &HeaderMap) -> Result<(), OriginNotAllowed> {
        Self::check_among(&self.admin_origins, headers).map(drop)
    }

    fn check_among<'a>(
        origins: &[Origin],
        headers: &'a HeaderMap,
    ) -> Result<Option<&'a str>, OriginNotAllowed> {
        check_origin(headers).or_else(|refusal| {
            let sent = headers.get(ORIGIN).and_then(|value| value.to_str().ok());
            let origin = sent.and_then(|sent| sent.parse().ok());
            match origin.is_some_and(|origin| origins.contains(&origin)) {
                true => Ok(sent),
                false => Err(refusal),
            }
        })
    }

    /// The nearest address that is not a trusted proxy. Each proxy appends its own peer to `X-Forwarded-For`, so
    /// the caller could have forged anything further left.
    pub fn caller_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let mut caller = peer.to_canonical();
        while self.trusted_proxies.iter().any(|it| it.0.contains(&caller))
            && let Some(address) = hops.next().and_then(hop_address)
        {
            caller = address.to_canonical();
        }
        caller
    }
}

/// Some proxies write a port, or brackets.
fn hop_address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let with_port = hop.parse().map(|address: SocketAddr| address.ip());
    with_port.or(hop.trim_matches(['[', ']']).parse()).ok()
}

impl Origin {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected one origin, such as https://app.example.com: a scheme, a \
                            host and at most a port, with no wildcard";
        let url = Url::parse(text).map_err(|_| EXPECTED)?;
        let host = url.host_str().filter(|host| !host.contains(['*', ',']));
        let port = url.port().map(|port| format!(":{port}"));
        let (host, port) = (host.ok_or(EXPECTED)?, port.unwrap_or_default());
        let origin = format!("{}://{host}{port}", url.scheme());
        match url.as_str().trim_end_matches('/') == origin {
            true => Ok(Self(origin)),
            false => Err(EXPECTED),
        }
    }
}

impl FromStr for ProxyRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let single = |address: IpAddr| address.to_canonical().into();
        (text.parse().or(text.parse().map(single)))
            .map(Self)
            .map_err(|_| "expected an address or a range, such as 10.0.0.5 or 10.0.0.0/8")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network() -> Network {
        let origins = ["HTTPS://App.Example.com:443/", "chrome-extension://abc"];
        let proxies = ["10.0.0.0/8", "::1"];
        Network {
            origins: origins.map(|it| it.parse().unwrap()).into(),
            admin_origins: Vec::new(),
            trusted_proxies: proxies.map(|it| it.parse().unwrap()).into(),
        }
    }

    #[test]
    fn an_allowed_origin_admits_itself_and_no_neighbour() {
        for (origin, passes) in [
            ("https://app.example.com", true),
            ("chrome-extension://abc", true),
            ("http://localhost:3000", true),
            ("http://app.example.com", false),
            ("https://app.example.com:8443", false),
            ("https://app.example.com.evil.test", false),
            ("https://app.example.com@evil.test", false),
            ("https://sub.app.example.com", false),
            ("chrome-extension://other", false),
            ("null", false),
        ] {
            let headers = HeaderMap::from_iter([(ORIGIN, origin.parse().unwrap())]);
            let verdict = network().check_origin(&headers).ok();
            assert_eq!(verdict, passes.then_some(Some(origin)), "{origin}");
        }
    }

    #[test]
    fn a_flag_that_would_match_nothing_is_refused() {
        for text in [
            "*",
            "null",
            "app.example.com",
            "app.example.com:3000",
            "https://*.example.com",
            "https://a.example,https://b.example",
            "https://app.example.com/page",
        ] {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_trusted_proxy_names_the_caller() {
        for (peer, lines, caller) in [
            ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["192.0.2.9"], "192.0.2.9"),
            ("::ffff:10.0.0.1", &["192.0.2.9:4711"], "192.0.2.9"),
            ("::1", &["[2001:db8::7]:4711"], "2001:db8::7"),
            ("10.0.0.1", &["192.0.2.66, 192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["é, 192.0.2.9,10.0.0.2"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.66", "192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["192.0.2.66, unknown"], "10.0.0.1"),
        ] {
            let mut headers = HeaderMap::new();
            for line in lines {
                let line = http::HeaderValue::from_bytes(line.as_bytes()).unwrap();
                headers.append("x-forwarded-for", line);
            }
            let found = network().caller_address(peer.parse().unwrap(), &headers);
            assert_eq!(found.to_string(), caller, "{peer} {lines:?}");
        }
    }
}
