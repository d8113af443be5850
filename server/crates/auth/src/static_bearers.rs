//! Static bearers: `--auth-token`, and the named tokens of `--auth-tokens-file`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::method::{StaticBearer, Verified};
use super::token_file::{KnownToken, LineError, TokenFile, TokenFileError, is_name};
use super::token_table::{TokenSource, TokenTable};
use super::{AuthConfigError, AuthMethod};

pub(crate) type StaticBearers = TokenTable<Verified>;

/// Beside a provider the file may be empty, since callers can still get in.
pub(crate) fn load(
    source: Option<TokenSource>,
    has_provider: bool,
) -> Result<StaticBearers, AuthConfigError> {
    let (token, file) = source.map_or((None, None), |it| (it.token, it.file));
    let token = token.map(|token| token.into_token("--auth-token"));
    let unnamed = token.transpose()?.map(|token| {
        let known = KnownToken::new(token.clone());
        let caller = caller(
            &hex::encode(&known.fingerprint[..8]),
            &known,
            BTreeSet::new(),
        );
        (token, Arc::new(caller))
    });
    let file = file.map(|path| TokenFile {
        flag: "--auth-tokens-file",
        path,
        holder: |name, token, words| Ok(caller(name, token, groups(words)?)),
    });
    let table = TokenTable::load(Vec::from_iter(unnamed), file, |_| false)?;
    match has_provider {
        true => Ok(table),
        false => Ok(table.non_empty()?),
    }
}

pub(crate) fn reload(tokens: &StaticBearers) -> Result<(), TokenFileError> {
    let Some(outcome) = tokens.reload(|_| false) else {
        return Ok(());
    };
    tracing::info!(tokens = tokens.len(), "reloaded the tokens file");
    outcome
}

fn caller(name: &str, token: &KnownToken, groups: BTreeSet<String>) -> Verified {
    let bearer = StaticBearer {
        principal: format!("static-bearer:{name}").into(),
        token_fingerprint: hex::encode(token.fingerprint),
    };
    Verified {
        email: None,
        method: AuthMethod::Static(Arc::new(bearer)),
        groups,
        expires: token.ends,
    }
}

fn groups(words: &[&str]) -> Result<BTreeSet<String>, LineError> {
    let list = words.join(" ");
    let groups = list.split(',').map(str::trim).filter(|it| !it.is_empty());
    groups
        .map(|group| match is_name(group, "/:") {
            true => Ok(group.to_owned()),
            false => Err(LineError::BadGroups),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::method::fingerprint;
    use super::*;

    const ALICE: &str = "alice-0123456789abcdef";

    #[test]
    fn the_unnamed_token_is_known_by_its_fingerprint() {
        let tokens = load(TokenSource::new("edge-token".parse().ok(), None), false).unwrap();
        assert_eq!(
            json!(tokens.find(&fingerprint("edge-token")).unwrap().1.method),
            json!({
                "kind": "static_bearer",
                "principal": "static-bearer:95bcb846a7202cab",
                "token_fingerprint": "95bcb846a7202cab322c3ed48397e32059113f872a90b8d7ba169b63184092db",
            })
        );
        for other in ["edge-toke", "edge-token2", "EDGE-TOKEN", " edge-token"] {
            assert!(tokens.find(&fingerprint(other)).is_none());
        }
    }

    #[test]
    fn groups_are_parted_by_commas_and_never_by_spaces_alone() {
        let both = BTreeSet::from(["/ops/eu".to_owned(), "seniors".to_owned()]);
        for words in [&["seniors,/ops/eu"][..], &["seniors,", "/ops/eu,"]] {
            assert_eq!(groups(words).unwrap(), both);
        }
        assert!(groups(&[]).unwrap().is_empty());
        for words in [&["seniors", "ops"][..], &["a;b"], &["\"a\""], &["[a,b]"]] {
            assert!(groups(words).is_err(), "{words:?}");
        }
    }

    #[test]
    fn an_empty_or_unreadable_file_stops_a_start_and_withdraws_every_token_at_a_reload() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tokens");
        let load = || load(TokenSource::new(None, Some(path.clone())), false);
        for (content, cause) in [
            (Some(&b""[..]), "holds no token"),
            (Some(b"\xff\xfea\0"), "is UTF-16"),
            (None, "No such file"),
        ] {
            std::fs::write(&path, format!("alice {ALICE}")).unwrap();
            let tokens = load().unwrap();
            assert!(tokens.find(&fingerprint(ALICE)).is_some());
            match content {
                Some(bytes) => std::fs::write(&path, bytes).unwrap(),
                None => std::fs::remove_file(&path).unwrap(),
            }
            assert_eq!(reload(&tokens).is_ok(), content == Some(b""));
            assert!(tokens.find(&fingerprint(ALICE)).is_none());
            assert!(load().err().unwrap().to_string().contains(cause));
        }
    }
}
