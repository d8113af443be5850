//! Static bearers: `--auth-token`, and the named tokens of `--auth-tokens-file`.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use super::method::{StaticBearer, fingerprint};
use super::{AuthConfigError, AuthMethod};
use crate::types::secret::Secret;

const MAX_FILE_BYTES: usize = 16 * 1024 * 1024;
const MAX_NAME_BYTES: usize = 128;
/// Also keeps a heading such as `name token` from becoming a credential.
const MIN_TOKEN_BYTES: usize = 16;

/// Keyed by digest, so that the time of a look-up says nothing about a token.
type Table = HashMap<[u8; 32], AuthMethod>;

pub struct StaticTokens {
    unnamed: Option<Secret>,
    file: Option<PathBuf>,
    table: RwLock<Table>,
}

/// No variant quotes the file: any word in it may be a token.
#[derive(Debug, thiserror::Error)]
pub enum TokensFileError {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("larger than {MAX_FILE_BYTES} bytes")]
    TooLarge,
    #[error("holds no token; write one `NAME TOKEN` pair a line")]
    Empty,
    #[error("line {0}: {1}")]
    Line(usize, LineError),
}

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("expected a name and a token, separated by white space")]
    NotAPair,
    #[error("a name is at most {MAX_NAME_BYTES} letters, digits and `._@+-`")]
    BadName,
    #[error("a token is at least {MIN_TOKEN_BYTES} visible ASCII characters, without quotes")]
    BadToken,
    #[error("this name is already in use")]
    RepeatedName,
    #[error("this token is already in use")]
    RepeatedToken,
}

impl StaticTokens {
    pub fn load(unnamed: Option<Secret>, file: Option<PathBuf>) -> Result<Self, AuthConfigError> {
        let unnamed = unnamed
            .map(|token| token.into_token("--auth-token"))
            .transpose()?;
        if unnamed
            .as_ref()
            .is_some_and(|token| !token.expose().is_ascii())
        {
            return Err(AuthConfigError::NonAsciiToken);
        }
        let table = build_table(unnamed.as_ref(), file.as_deref())?;
        match file {
            Some(path) if table.is_empty() => Err(AuthConfigError::TokensFile {
                path,
                problem: TokensFileError::Empty,
            }),
            file => Ok(Self {
                unnamed,
                file,
                table: RwLock::new(table),
            }),
        }
    }

    /// An emptied file is taken at its word here: that is how the last token is withdrawn.
    pub fn reload(&self) -> Result<(), AuthConfigError> {
        if let Some(path) = &self.file {
            let table = build_table(self.unnamed.as_ref(), Some(path))?;
            let tokens = table.len();
            *self.table.write().unwrap_or_else(PoisonError::into_inner) = table;
            tracing::info!(tokens, "reloaded the tokens file");
        }
        Ok(())
    }

    pub fn find(&self, token: &str) -> Option<AuthMethod> {
        let digest = fingerprint(token);
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        table.get(&digest).cloned()
    }
}

fn build_table(unnamed: Option<&Secret>, file: Option<&Path>) -> Result<Table, AuthConfigError> {
    let mut table = Table::new();
    if let Some(token) = unnamed {
        let digest = fingerprint(token.expose());
        table.insert(digest, method(&hex::encode(&digest[..8]), &digest));
    }
    if let Some(path) = file {
        read(path)
            .and_then(|text| add_named(&mut table, &text))
            .map_err(|problem| AuthConfigError::TokensFile {
                path: path.to_owned(),
                problem,
            })?;
    }
    Ok(table)
}

fn read(path: &Path) -> Result<String, TokensFileError> {
    let text = io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES as u64 + 1))?;
    if text.len() > MAX_FILE_BYTES {
        return Err(TokensFileError::TooLarge);
    }
    Ok(text)
}

fn add_named(table: &mut Table, text: &str) -> Result<(), TokensFileError> {
    let mut names = HashSet::new();
    let lines = text.trim_start_matches('\u{feff}').lines();
    for (number, line) in (1..).zip(lines.flat_map(|line| line.split('\r'))) {
        let refuse = |problem| TokensFileError::Line(number, problem);
        let Some((name, token)) = parse_line(line).map_err(refuse)? else {
            continue;
        };
        if !names.insert(name) {
            return Err(refuse(LineError::RepeatedName));
        }
        let digest = fingerprint(token);
        if table.insert(digest, method(name, &digest)).is_some() {
            return Err(refuse(LineError::RepeatedToken));
        }
    }
    Ok(())
}

fn parse_line(line: &str) -> Result<Option<(&str, &str)>, LineError> {
    let mut words = line
        .split_whitespace()
        .take_while(|word| !word.starts_with('#'));
    let (name, token) = match (words.next(), words.next(), words.next()) {
        (None, ..) => return Ok(None),
        (Some(name), Some(token), None) => (name, token),
        _ => return Err(LineError::NotAPair),
    };
    let in_name = |letter: char| letter.is_alphanumeric() || "._@+-".contains(letter);
    if name.len() > MAX_NAME_BYTES || !name.chars().all(in_name) {
        return Err(LineError::BadName);
    }
    let in_token = |byte: u8| byte.is_ascii_graphic() && !b"\"'".contains(&byte);
    if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(in_token) {
        return Err(LineError::BadToken);
    }
    Ok(Some((name, token)))
}

fn method(name: &str, digest: &[u8; 32]) -> AuthMethod {
    AuthMethod::Static(Arc::new(StaticBearer {
        principal: format!("static-bearer:{name}").into(),
        token_fingerprint: hex::encode(digest),
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ALICE: &str = "alice-0123456789abcdef";
    const BOB: &str = "Ym9iLTAxMjM0NTY3ODk=";

    fn parse(text: &str) -> Result<Table, String> {
        let mut table = Table::new();
        add_named(&mut table, text).map_err(|error| error.to_string())?;
        Ok(table)
    }

    #[test]
    fn the_unnamed_token_is_known_by_its_fingerprint() {
        let tokens = StaticTokens::load("edge-token".parse().ok(), None).unwrap();
        assert_eq!(
            json!(tokens.find("edge-token")),
            json!({
                "kind": "static_bearer",
                "principal": "static-bearer:95bcb846a7202cab",
                "token_fingerprint": "95bcb846a7202cab322c3ed48397e32059113f872a90b8d7ba169b63184092db",
            })
        );
        for other in ["edge-toke", "edge-token2", "EDGE-TOKEN", " edge-token"] {
            assert_eq!(tokens.find(other), None);
        }
    }

    #[test]
    fn a_file_as_an_editor_saves_it_reads_like_a_clean_one() {
        let clean = parse(&format!("alice {ALICE}\nbob {BOB}\n")).unwrap();
        assert_eq!(
            clean[&fingerprint(BOB)].principal().as_str(),
            "static-bearer:bob"
        );
        let saved = format!("\u{feff}alice\t{ALICE}  # laptop\r\n\r\n# build\r  bob   {BOB}");
        assert_eq!(parse(&saved).unwrap(), clean);
    }

    #[test]
    fn a_bad_line_is_named_and_never_quoted() {
        for (line, expected) in [
            (BOB.to_owned(), "expected a name and a token"),
            (format!("bob={BOB}"), "expected a name and a token"),
            (format!("bob {BOB} admin"), "expected a name and a token"),
            (format!("bob: {BOB}"), "a name is at most"),
            (format!("bob \"{BOB}\""), "a token is at least"),
            ("name token".to_owned(), "a token is at least"),
            (format!("alice {BOB}"), "this name is already in use"),
            (format!("bob {ALICE}"), "this token is already in use"),
        ] {
            let error = parse(&format!("alice {ALICE}\n{line}\n")).unwrap_err();
            assert!(error.starts_with(&format!("line 2: {expected}")), "{error}");
            assert!(!error.contains(BOB) && !error.contains(ALICE), "{error}");
        }
    }

    #[test]
    fn an_empty_file_stops_a_start_but_withdraws_every_token_at_a_reload() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = || StaticTokens::load(None, Some(file.path().to_owned()));
        assert!(load().err().unwrap().to_string().contains("holds no token"));

        std::fs::write(&file, format!("alice {ALICE}")).unwrap();
        let tokens = load().unwrap();
        assert!(tokens.find(ALICE).is_some());
        std::fs::write(&file, "").unwrap();
        tokens.reload().unwrap();
        assert_eq!(tokens.find(ALICE), None);
    }
}
