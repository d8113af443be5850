//! A file of `NAME TOKEN …` lines: the form of both `--auth-tokens-file` and `--admin-tokens-file`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::end_date::{self, BadEndDate};
use super::method::{Fingerprint, fingerprint};
use chio_types::clock::UnixMillis;
use chio_types::configuration::Settings;
use chio_types::secret::Secret;

const MAX_FILE_BYTES: usize = 16 * 1024 * 1024;
const MAX_NAME_BYTES: usize = 128;
/// This minimum also keeps a heading such as `name token` from becoming a credential.
const MIN_TOKEN_BYTES: usize = 16;
/// The [`randomness`] of 16 hex digits is about 17, and that of `build-server-2024` is 4.
const RANDOM: usize = 8;

/// Makes the holder of a token from its line: the name, the token, and the other words but for the end date.
type ReadLine<Holder> = fn(&str, &KnownToken, &[&str]) -> Result<Holder, LineError>;

#[derive(Clone)]
pub(crate) struct KnownToken {
    pub fingerprint: Fingerprint,
    /// `None` if the file has only its hash.
    pub text: Option<Secret>,
    pub ends: Option<UnixMillis>,
}

pub(crate) type Row<Holder> = (KnownToken, Arc<Holder>);

pub(crate) struct Contents<Holder> {
    pub rows: Vec<Row<Holder>>,
    /// What may be the tokens of the bad lines.
    pub spoiled: Vec<Fingerprint>,
    pub text: Secret,
}

#[derive(Debug, thiserror::Error)]
#[error("{flag} {}: {problem}", path.display())]
pub struct TokenFileError {
    flag: &'static str,
    path: PathBuf,
    problem: Problem,
}

/// No variant quotes the file: any word in it may be a token.
#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("larger than {MAX_FILE_BYTES} bytes")]
    TooLarge,
    #[error("is UTF-16; save it as UTF-8")]
    Utf16,
    #[error("holds no token; each line begins `NAME TOKEN`")]
    Empty,
    #[error("line {0}: {1}")]
    Line(usize, LineError),
    #[error("line {0}: {1} ({2} bad lines in all)")]
    Lines(usize, LineError, usize),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LineError {
    #[error("expected a name and a token, separated by white space")]
    NotAPair,
    #[error("a name is at most {MAX_NAME_BYTES} letters, digits and `._@+-`")]
    BadName,
    #[error(
        "the second word is the token: at least {MIN_TOKEN_BYTES} visible ASCII characters, \
         without quotes"
    )]
    BadToken,
    #[error(
        "cannot tell which word is the token; write the name first, then a random token such as \
         `openssl rand -hex 32` makes"
    )]
    WordsSwapped,
    #[error("a hash is `sha256:` and 64 hex digits, as from `printf %s TOKEN | sha256sum`")]
    BadHash,
    #[error("this is the hash of an empty token")]
    HashOfNothing,
    #[error(transparent)]
    BadEndDate(#[from] BadEndDate),
    #[error("groups are separated by commas, and each is letters, digits and `._@+-/:`")]
    BadGroups,
    #[error("the third and last word is the role: read, approve or admin")]
    BadRole,
    #[error("this name is on another line too")]
    RepeatedName,
    #[error("this token is in use elsewhere too")]
    RepeatedToken,
}

pub(crate) struct TokenFile<Holder> {
    pub flag: &'static str,
    pub path: PathBuf,
    pub holder: ReadLine<Holder>,
}

impl KnownToken {
    pub(crate) fn new(text: Secret) -> Self {
        Self {
            fingerprint: fingerprint(text.expose()),
            text: Some(text),
            ends: None,
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        let ends = self.ends.map(|it| (it.0 / 1000).to_string());
        Settings::default()
            .text("ends_at", ends.unwrap_or_default())
            .hide("token", [hex::encode(self.fingerprint)])
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ends.is_some_and(|end| end <= UnixMillis::now())
    }
}

impl<Holder> Contents<Holder> {
    pub(crate) fn empty() -> Self {
        Self {
            rows: Vec::new(),
            spoiled: Vec::new(),
            text: Secret::new(""),
        }
    }

    /// Whether the file is blank, or is the start of `earlier` up to the middle of a line.
    pub(crate) fn looks_half_written(&self, earlier: &Secret) -> bool {
        let (text, ends) = (self.text.expose(), ['\n', '\r']);
        let rest = earlier.expose().strip_prefix(text).unwrap_or_default();
        text.trim_start_matches('\u{feff}').trim().is_empty()
            || !text.ends_with(ends) && !rest.is_empty() && !rest.starts_with(ends)
    }
}

impl<Holder> TokenFile<Holder> {
    /// The valid lines, and the first error. A bad line spoils only itself, so that it cannot keep a removed
    /// token alive. A file that cannot be read holds no token.
    pub(crate) fn read(
        &self,
        is_taken: impl Fn(&Fingerprint) -> bool,
    ) -> (Contents<Holder>, Result<(), TokenFileError>) {
        let (contents, problem) = match read_text(&self.path) {
            Ok(text) => parse(&text, self.holder, is_taken),
            Err(problem) => (Contents::empty(), Some(problem)),
        };
        (contents, problem.map_or(Ok(()), |it| Err(self.error(it))))
    }

    pub(crate) fn empty(&self) -> TokenFileError {
        self.error(Problem::Empty)
    }

    fn error(&self, problem: Problem) -> TokenFileError {
        TokenFileError {
            flag: self.flag,
            path: self.path.clone(),
            problem,
        }
    }
}

fn read_text(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    (File::open(path)?.take(MAX_FILE_BYTES as u64 + 1)).read_to_end(&mut bytes)?;
    match bytes[..] {
        _ if bytes.len() > MAX_FILE_BYTES => Err(Problem::TooLarge),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(Problem::Utf16),
        // No name or token may hold the replacement character, but a comment may.
        _ => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

fn parse<Holder>(
    text: &str,
    holder: ReadLine<Holder>,
    is_taken: impl Fn(&Fingerprint) -> bool,
) -> (Contents<Holder>, Option<Problem>) {
    let lines = || {
        let lines = text.lines().flat_map(|line| line.split('\r'));
        (1..).zip(lines.map(words))
    };
    // If two lines share a name or a token, neither counts: nobody can say which was meant.
    let (mut names, mut tokens) = (HashMap::new(), HashMap::new());
    for (_, words) in lines() {
        if let Ok((name, token, _)) = split(&words) {
            *names.entry(name).or_insert(0) += 1;
            *tokens.entry(token.fingerprint).or_insert(0) += 1;
        }
    }
    let row = |words: &[&str]| match split(words)? {
        (name, ..) if names[name] > 1 => Err(LineError::RepeatedName),
        (_, token, _) if tokens[&token.fingerprint] > 1 || is_taken(&token.fingerprint) => {
            Err(LineError::RepeatedToken)
        }
        (name, mut token, rest) => {
            let mut rest = rest.to_vec();
            token.ends = end_date::take(&mut rest)?;
            let holder = holder(name, &token, &rest)?;
            Ok((token, Arc::new(holder)))
        }
    };

    let (mut contents, mut first_fault, mut faults) = (Contents::empty(), None, 0);
    for (number, words) in lines().filter(|(_, words)| !words.is_empty()) {
        match row(&words) {
            Ok(row) => contents.rows.push(row),
            Err(error) => {
                first_fault.get_or_insert((number, error));
                faults += 1;
                let long = words.iter().filter(|word| word.len() >= MIN_TOKEN_BYTES);
                let spoiled = long.map(|word| match hash_in(word) {
                    Ok(Some(hash)) => hash,
                    _ => fingerprint(word.trim_matches(['"', '\''])),
                });
                contents.spoiled.extend(spoiled);
            }
        }
    }
    contents.text = Secret::new(text);
    let problem = first_fault.map(|(number, error)| match faults {
        1 => Problem::Line(number, error),
        _ => Problem::Lines(number, error, faults),
    });
    (contents, problem)
}

/// Files that were joined with `cat` have a byte order mark at more than their first line.
fn words(line: &str) -> Vec<&str> {
    let words = line.trim_start_matches('\u{feff}').split_whitespace();
    words.take_while(|word| !word.starts_with('#')).collect()
}

fn split<'a, 'w>(words: &'w [&'a str]) -> Result<(&'a str, KnownToken, &'w [&'a str]), LineError> {
    let &[name, token, ref rest @ ..] = words else {
        return Err(LineError::NotAPair);
    };
    if !is_name(name, "") {
        return Err(LineError::BadName);
    }
    if let Some(fingerprint) = hash_in(token)? {
        let (text, ends) = (None, None);
        // `sha256sum` prints a `-` after the hash.
        let rest = rest.strip_prefix(&["-"]).unwrap_or(rest);
        return Ok((
            name,
            KnownToken {
                fingerprint,
                text,
                ends,
            },
            rest,
        ));
    }
    let in_token = |byte: u8| byte.is_ascii_graphic() && !b"\"'".contains(&byte);
    if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(in_token) {
        return Err(LineError::BadToken);
    }
    if may_be_swapped(name, token, rest) {
        return Err(LineError::WordsSwapped);
    }
    Ok((name, KnownToken::new(Secret::new(token)), rest))
}

/// A word that only resembles `sha256:HEX` is refused, or a misspelt hash would itself be a token.
fn hash_in(word: &str) -> Result<Option<Fingerprint>, LineError> {
    let Some((label, digits)) = word.split_once([':', '=']) else {
        return Ok(None);
    };
    let label = label.to_ascii_lowercase().replace(['-', '_'], "");
    if !["sha", "md"].contains(&label.trim_end_matches(|it: char| it.is_ascii_digit())) {
        return Ok(None);
    }
    match hex::FromHex::from_hex(digits) {
        Ok(hash) if ["", "\n"].map(fingerprint).contains(&hash) => Err(LineError::HashOfNothing),
        Ok(hash) if label == "sha256" => Ok(Some(hash)),
        _ => Err(LineError::BadHash),
    }
}

pub(crate) fn is_name(word: &str, also_allowed: &str) -> bool {
    let allowed = |letter: char| {
        letter.is_alphanumeric() || "._@+-".contains(letter) || also_allowed.contains(letter)
    };
    word.len() <= MAX_NAME_BYTES && word.chars().all(allowed)
}

/// Words in the wrong order would make a guessable name a token, and show the token as a name.
/// So beside a name that is long enough to be a token, the token must be plainly the random one.
fn may_be_swapped(name: &str, token: &str, rest: &[&str]) -> bool {
    let is_address = name.contains('@') && !token.contains('@');
    let name_could_be_token = name.len() >= MIN_TOKEN_BYTES && !is_address;
    match randomness(token) {
        RANDOM.. => name_could_be_token && randomness(name) >= randomness(token),
        _ => {
            let is_token = |word: &&str| {
                word.len() >= MIN_TOKEN_BYTES
                    && randomness(word) >= RANDOM
                    && !end_date::is_end(word)
            };
            name_could_be_token || rest.iter().any(is_token)
        }
    }
}

/// Counts what generated text has and words lack: digits, and capitals or letters in odd places.
fn randomness(word: &str) -> usize {
    let is_odd = |pair: &&[u8]| match **pair {
        [b'a'..=b'z', b'A'..=b'Z'] => true,
        [a, b] if a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric() => {
            a.is_ascii_digit() != b.is_ascii_digit()
        }
        _ => false,
    };
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    digits + word.as_bytes().windows(2).filter(is_odd).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALICE: &str = "alice-0123456789abcdef";
    const BOB: &str = "Ym9iLTAxMjM0NTY3ODk=";
    const HEX: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
    const UUID: &str = "0b8e4c1a-52f7-4d36-9a0e-7c13d5f2e6b9";

    fn hashed(token: &str) -> String {
        format!("sha256:{}", hex::encode(fingerprint(token)))
    }

    /// The names that count, and the error.
    fn read(text: &str) -> (Vec<String>, String) {
        let is_taken = |token: &Fingerprint| *token == fingerprint("token-of-a-flag-1");
        let (contents, problem) = parse(text, |name, _, _| Ok(name.to_owned()), is_taken);
        let names = Vec::from_iter(contents.rows.iter().map(|(_, name)| name.to_string()));
        (names, problem.map(|it| it.to_string()).unwrap_or_default())
    }

    #[test]
    fn a_file_as_an_editor_saves_it_reads_like_a_clean_one() {
        let saved = format!(
            "\u{feff}alice\t{ALICE}  # caf\u{fffd}\r\n\r\n# build\r\u{feff} bob\u{a0}{BOB}"
        );
        assert_eq!(read(&saved), read(&format!("alice {ALICE}\nbob {BOB}\n")));
        assert_eq!(read(&saved).0, ["alice", "bob"]);
    }

    #[test]
    fn a_bad_line_is_named_never_quoted_and_spoils_no_other() {
        for (line, expected) in [
            (BOB.to_owned(), "expected a name and a token"),
            (format!("bob={BOB}"), "expected a name and a token"),
            (format!("bob: {BOB}"), "a name is at most"),
            (format!("b\u{fffd}b {BOB}"), "a name is at most"),
            (format!("bob \"{BOB}\""), "the second word is the token"),
            (format!("bob sha256:{}", &HEX[1..]), "a hash is"),
            (format!("bob sha256: {HEX}"), "a hash is"),
            (format!("bob sha512:{HEX}{HEX}"), "a hash is"),
            (
                format!("bob {}", hashed("")),
                "this is the hash of an empty",
            ),
            (format!("bob {BOB} 01/03/2027"), "an end date is"),
            ("name token".to_owned(), "the second word is the token"),
            ("bob token-of-a-flag-1".to_owned(), "this token is in use"),
        ] {
            let (names, error) = read(&format!("alice {ALICE}\n{line}\ncarol {HEX}"));
            assert_eq!(names, ["alice", "carol"]);
            assert!(error.starts_with(&format!("line 2: {expected}")), "{error}");
            assert!(!error.contains(BOB) && !error.contains(ALICE), "{error}");
        }
    }

    #[test]
    fn of_two_lines_that_clash_neither_counts() {
        for (line, expected) in [
            (format!("alice {BOB}"), "this name is on another line too"),
            (
                format!("bob {}", hashed(ALICE)),
                "this token is in use elsewhere too",
            ),
            (format!("bob {ALICE}"), "this token is in use elsewhere too"),
        ] {
            let (names, error) = read(&format!("alice {ALICE}\n{line}\ncarol {HEX}"));
            assert_eq!(names, ["carol"]);
            assert_eq!(error, format!("line 1: {expected} (2 bad lines in all)"));
        }
    }

    #[test]
    fn words_in_the_wrong_order_never_make_a_name_a_token() {
        let names = [
            "alice",
            "alice@example.com",
            "deployment-pipeline",
            "build-server-2024-01",
            "JohnSmithFromAccounting",
        ];
        for name in names {
            for token in [HEX, &HEX[..32], UUID, ALICE, "Zk3x-QpL_vT9aWmR2dYcB7"] {
                assert_eq!(read(&format!("{name} {token}")).0, [name]);
                assert!(read(&format!("{token} {name}")).0.is_empty(), "{name}");
            }
        }
        assert_eq!(read(&format!("{UUID} {HEX}")).0, [UUID]);
        for line in [
            format!("{HEX} {UUID}"),
            format!("alice seniors,developers {HEX}"),
            "correct-horse-battery deployment-pipeline".to_owned(),
        ] {
            assert!(read(&line).1.contains("cannot tell which word"), "{line}");
        }
    }
}
