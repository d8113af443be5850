//! `Origin` and `Authorization`, for `/mcp` and the admin routes. Of a repeated header, only the first counts.

use std::net::{Ipv4Addr, Ipv6Addr};

use http::header::{AUTHORIZATION, HeaderMap, ORIGIN};
use url::{Host, Url};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("origin not allowed")]
pub struct OriginNotAllowed;

/// Admits an absent `Origin` or a loopback one, and returns it as it was sent.
pub(crate) fn check_origin(headers: &HeaderMap) -> Result<Option<&str>, OriginNotAllowed> {
    let Some(value) = headers.get(ORIGIN) else {
        return Ok(None);
    };
    let origin = value.to_str().map_err(|_| OriginNotAllowed)?;
    match Url::parse(origin) {
        Ok(url) if is_localhost(&url) => Ok(Some(origin)),
        _ => Err(OriginNotAllowed),
    }
}

pub fn is_localhost(url: &Url) -> bool {
    match url.host() {
        // Under a scheme of an app's own, an IPv4 address is left as text.
        Some(Host::Domain(name)) => matches!(name, "localhost" | "127.0.0.1"),
        Some(Host::Ipv4(address)) => address == Ipv4Addr::LOCALHOST,
        Some(Host::Ipv6(address)) => address == Ipv6Addr::LOCALHOST,
        None => false,
    }
}

/// Whatever follows exactly `Bearer` and one space in `Authorization`.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(AUTHORIZATION)?.to_str().ok()?;
    value
        .strip_prefix("Bearer ")
        .filter(|token| !token.is_empty())
}

/// As RFC 9110 has it: the scheme in any letter case, and one space or more.
pub(crate) fn mcp_bearer(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    let token = token.trim_start_matches(' ');
    (scheme.eq_ignore_ascii_case("bearer") && !token.is_empty()).then_some(token)
}

#[cfg(test)]
mod tests {
    use http::header::{HeaderName, HeaderValue};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn headers(name: HeaderName, values: &[&str]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for value in values {
            headers.append(&name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        }
        headers
    }

    fn origin_passes(origin: &str) -> bool {
        check_origin(&headers(ORIGIN, &[origin])) == Ok(Some(origin))
    }

    fn token_of(authorization: &str) -> Option<String> {
        bearer(&headers(AUTHORIZATION, &[authorization])).map(str::to_owned)
    }

    #[test]
    fn an_absent_or_loopback_origin_passes() {
        assert_eq!(check_origin(&HeaderMap::new()), Ok(None));
        for origin in [
            "http://localhost",
            "https://localhost:8443",
            "http://127.0.0.1:1",
            "http://[::1]:9",
            "HTTP://LOCALHOST",
            "http://[0:0:0:0:0:0:0:1]",
            "http://127.1",
            "http://2130706433",
            "http://u:p@localhost",
            "http://localhost/p?q",
            "ftp://localhost",
            "app://localhost",
            "app://127.0.0.1",
        ] {
            assert!(origin_passes(origin), "{origin}");
        }
    }

    #[test]
    fn a_foreign_unparsable_or_non_ascii_origin_is_refused() {
        for origin in [
            "http://localhost.evil.test",
            "http://localhost.",
            "http://a.localhost",
            "http://localhost@evil.test",
            "http://127.0.0.2",
            "http://0.0.0.0",
            "http://[::ffff:127.0.0.1]",
            "app://LOCALHOST",
            "null",
            "",
            "localhost",
            "localhost:3000",
            "file:///x",
            "http://localhost:99999",
            "http://::1",
            "http://é.example.test",
            "http://ｌocalhost",
        ] {
            let headers = headers(ORIGIN, &[origin]);
            assert_eq!(check_origin(&headers), Err(OriginNotAllowed), "{origin}");
        }
    }

    #[test]
    fn only_the_exact_scheme_carries_a_token() {
        assert_eq!(bearer(&HeaderMap::new()), None);
        for value in [
            "",
            "bearer T",
            "BEARER T",
            "Bearer",
            "Bearer ",
            "Bearer\tT",
            "Basic dDp0",
            "T",
            "Bearer é",
        ] {
            assert_eq!(token_of(value), None, "{value:?}");
        }
        assert_eq!(token_of("Bearer  T").as_deref(), Some(" T"));
    }

    #[test]
    fn the_first_of_a_repeated_header_counts() {
        let (near, far) = ("http://localhost", "http://example.test");
        assert!(check_origin(&headers(ORIGIN, &[near, far])).is_ok());
        assert!(check_origin(&headers(ORIGIN, &[far, near])).is_err());
        let repeated = headers(AUTHORIZATION, &["Bearer a", "Bearer b"]);
        assert_eq!(bearer(&repeated), Some("a"));
    }

    const LOOPBACK: &str = r"localhost|127\.0\.0\.1|\[::1\]";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn loopback_passes_on_any_port(scheme in "https?", host in LOOPBACK, port: u16) {
            let origin = format!("{scheme}://{host}:{port}");
            prop_assert!(origin_passes(&origin));
        }

        #[test]
        fn loopback_beside_a_foreign_host_is_refused(
            near in LOOPBACK,
            far in r"[a-z]{1,12}\.test",
            joint in "[.@-]|:80@",
            tail in "[/?#]@?|\\.",
        ) {
            let before = format!("http://{near}{joint}{far}");
            let after = format!("http://{far}{tail}{near}");
            prop_assert!(!origin_passes(&before));
            prop_assert!(!origin_passes(&after));
        }

        #[test]
        fn a_non_ascii_byte_spoils_either_header(byte in 0x80u8.., position in 0usize..=16) {
            for (name, text) in [(ORIGIN, "http://localhost"), (AUTHORIZATION, "Bearer some-token")] {
                let mut bytes = text.as_bytes().to_vec();
                bytes.insert(position, byte);
                let value = HeaderValue::from_bytes(&bytes).unwrap();
                let headers = HeaderMap::from_iter([(name.clone(), value)]);
                prop_assert_eq!(check_origin(&headers).is_err(), name == ORIGIN);
                prop_assert_eq!(bearer(&headers), None);
            }
        }

        #[test]
        fn a_token_comes_back_whole_under_the_exact_scheme_only(
            scheme in "Bearer|[Bb][Ee][Aa][Rr][Ee][Rr]|[!-~]{0,8}",
            token in "[!-~]([ -~]{0,40}[!-~])?",
        ) {
            let found = token_of(&format!("{scheme} {token}"));
            prop_assert_eq!(found, (scheme == "Bearer").then_some(token));
        }
    }
}
