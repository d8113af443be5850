//! One policy or servers file: its YAML or JSON, and the line on which each key stands.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_saphyr::{MessageFormatter, Options, UserMessageFormatter};

use crate::comments;
use crate::outline::{self, KeyInfo, Outline, Spaced};
use crate::typos::check_visible;

const MAX_FILE_BYTES: u64 = 1 << 20;
const NO_VALUE: &str =
    "no value: give one (`[]` is an empty list, `{}` an empty block), or remove the key";
const NO_COMMENT: &str = "in YAML a comment begins with `#`, so this one would be part of the entry: write `#`, or put the entry in quotes";
const AS_A_BLOCK: &str = "YAML reads some signs of CEL as its own, so write `require: >-` with the expression on the next line";

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("failed to read policy file: {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("failed to parse policy YAML: {0}")]
    Malformed(String),
    #[error("invalid policy: {0}")]
    Invalid(String),
}

impl PolicyError {
    /// The place and the cause alone, for a file that is no policy.
    pub fn into_problem(self) -> String {
        match self {
            Self::Unreadable { file, cause } => format!("{}: {cause}", file.display()),
            Self::Malformed(problem) | Self::Invalid(problem) => problem,
        }
    }
}

#[derive(Clone)]
pub struct Source {
    path: PathBuf,
    bytes: Vec<u8>,
    text: String,
    /// By key path, as in `rules.egress.allow[2]`.
    keys: BTreeMap<String, KeyInfo>,
    /// For a file of secrets: what its errors say, as they may quote no key and no value.
    expected: Option<&'static str>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, PolicyError> {
        Self::open(path, None)
    }

    /// A mistake in its syntax gets only its line, and the words of `expected`.
    pub fn read_secrets(path: &Path, expected: &'static str) -> Result<Self, PolicyError> {
        Self::open(path, Some(expected))
    }

    /// The text of a file that need not be YAML.
    pub fn read_text(path: &Path) -> Result<String, PolicyError> {
        Ok(Self::decode(path, None)?.text)
    }

    pub fn read_bytes(path: &Path) -> Result<Vec<u8>, PolicyError> {
        read_limited(path).map_err(|cause| PolicyError::Unreadable {
            file: path.to_owned(),
            cause,
        })
    }

    fn decode(path: &Path, expected: Option<&'static str>) -> Result<Self, PolicyError> {
        let bytes = Self::read_bytes(path)?;
        let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
        let source = Self {
            path: path.to_owned(),
            text: text.into_owned(),
            bytes,
            keys: BTreeMap::new(),
            expected,
        };
        if is_garbled || source.text.contains('\0') {
            let line = (1..)
                .zip(source.text.lines())
                .find(|(_, line)| line.contains(['\u{fffd}', '\0']));
            let problem = "the file is not UTF-8: save it in that encoding";
            return Err(PolicyError::Malformed(
                source.place(line.map(|(number, _)| number), problem),
            ));
        }
        Ok(source)
    }

    fn open(path: &Path, expected: Option<&'static str>) -> Result<Self, PolicyError> {
        let mut source = Self::decode(path, expected)?;
        let json = comments::plain_json(&source.text);
        let json_error = json.map(|json| source.text = json).err();
        match (source.index(), json_error) {
            (Ok(()), _) => Ok(source),
            (Err(_), Some(error)) if comments::is_meant_as_json(&source.text) => {
                let (line, problem) = (error.line() as u64, error.to_string());
                let problem = problem.split(" at line ").next().unwrap_or_default();
                Err(PolicyError::Malformed(
                    source.place(Some(line).filter(|it| *it > 0), problem),
                ))
            }
            (Err(error), _) => Err(error),
        }
    }

    fn index(&mut self) -> Result<(), PolicyError> {
        let outline: Outline = serde_saphyr::from_str_with_options(&self.text, yaml_options())
            .map_err(|error| self.malformed("", &error))?;
        outline.index("", &self.text, &mut self.keys);
        let is_prose = |key: &str| key.ends_with("description") || key.starts_with("metadata");
        match self
            .keys
            .iter()
            .find(|(key, entry)| entry.has_comment && !is_prose(key))
        {
            Some((key, _)) => Err(PolicyError::Malformed(self.remark(key, NO_COMMENT))),
            None => Ok(()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Without its folder, which is no business of a caller's.
    pub fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or(self.path.as_os_str());
        name.to_string_lossy().into_owned()
    }

    /// `NAME, line N`, for a denial.
    pub fn short_place(&self, key: &str) -> String {
        let line = self.line_of(key).map(|line| format!(", line {line}"));
        self.name() + &line.unwrap_or_default()
    }

    /// Whether it says nothing, as a file does that was truncated.
    pub fn is_blank(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// With its comments, and a UTF-8 byte order mark.
    pub fn as_written(&self) -> String {
        let other_encoding = |_| encoding_rs::UTF_8.decode(&self.bytes).0.into_owned();
        String::from_utf8(self.bytes.clone()).unwrap_or_else(other_encoding)
    }

    /// Whether this is the start of `earlier`, up to the middle of a line.
    pub fn is_cut_from(&self, earlier: &Self) -> bool {
        let rest = earlier
            .text
            .strip_prefix(&self.text)
            .filter(|_| self.path == earlier.path);
        let ends_a_line = |rest: &str| {
            rest.is_empty() || rest.starts_with(['\r', '\n']) || self.text.ends_with('\n')
        };
        !self.text.is_empty() && rest.is_some_and(|rest| !ends_a_line(rest))
    }

    /// A name as it stands in a key path. A long one is shortened, since each path below it repeats
    /// it. What follows the `=` of a mistyped `NAME=value` may be a secret.
    pub fn key_of(name: &str) -> String {
        outline::key_of(name)
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, PolicyError> {
        self.parse_refusing(|_| false)
    }

    /// An error does not suggest the keys that `T` reads only to refuse them.
    pub fn parse_refusing<T: DeserializeOwned>(
        &self,
        is_refused: fn(&str) -> bool,
    ) -> Result<T, PolicyError> {
        let mut track = serde_path_to_error::Track::new();
        let parsed = serde_saphyr::with_deserializer_from_str_with_options(
            &self.text,
            yaml_options(),
            |yaml| T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track)),
        );
        parsed.map_err(
            |error| match self.malformed(&track.path().to_string(), &error) {
                PolicyError::Malformed(problem) => {
                    PolicyError::Malformed(without_keys(problem, is_refused))
                }
                other => other,
            },
        )
    }

    /// Refuses valid YAML that is rarely what its author meant, among the rules in `section`.
    pub fn refuse_likely_mistakes(&self, section: &str) -> Result<(), PolicyError> {
        for (key, entry) in &self.keys {
            let is_rule = key.split('.').next() == Some(section);
            let list = key
                .rsplit('.')
                .next()
                .and_then(|item| item.split('[').next());
            let problem = match (entry.spaced, list.unwrap_or_default()) {
                (_, "require") if entry.has_lone_tag => AS_A_BLOCK,
                _ if entry.is_null && key == "guards.arguments" => NO_VALUE,
                // It could mean "off" or "on, with the defaults".
                _ if entry.is_null && is_rule && key.matches('.').count() == 1 => {
                    "the block is empty: write `enabled: true` or `enabled: false` in it"
                }
                // A truncated file can end like this, and a missing value would lift the limit.
                (_, name)
                    if entry.is_null
                        && (is_rule
                            || key == "extends"
                            || key.starts_with("capabilities.") && name == "max_invocations") =>
                {
                    NO_VALUE
                }
                _ if !is_rule => continue,
                (Some(Spaced::OverLines), _) => {
                    "the entry runs over several lines: add the missing comma or dash, or put it in quotes"
                }
                (None, _) | (_, "forbidden_patterns") => continue,
                (Some(Spaced::InBrackets), _)
                | (_, "allow" | "block" | "require_confirmation" | "tools") => {
                    "the entry holds a space: add the missing comma, or put it in quotes"
                }
                _ => continue,
            };
            return Err(self.invalid(key, problem));
        }
        Ok(())
    }

    /// Refuses a key with no value, unless it `may_be_null`.
    pub fn refuse_nulls(&self, may_be_null: impl Fn(&str) -> bool) -> Result<(), PolicyError> {
        match self
            .keys
            .iter()
            .find(|(key, entry)| entry.is_null && !may_be_null(key))
        {
            Some((key, _)) => Err(self.invalid(key, NO_VALUE)),
            None => Ok(()),
        }
    }

    /// Whether an item of a list has no quotes, and could be two.
    pub fn lacks_a_comma(&self, key: &str) -> bool {
        let spaced = self.keys.get(key).and_then(|entry| entry.spaced);
        matches!(spaced, Some(Spaced::InBrackets | Spaced::OverLines))
    }

    pub fn invalid(&self, key: &str, problem: impl fmt::Display) -> PolicyError {
        PolicyError::Invalid(self.remark(key, problem))
    }

    /// Formats `FILE, line N: KEY: TEXT`.
    pub fn remark(&self, key: &str, text: impl fmt::Display) -> String {
        match self.expected {
            Some(_) => self.place(self.line_of(key), &text.to_string()),
            None => self.place(self.line_of(key), &format!("{key}: {text}")),
        }
    }

    fn malformed(&self, key: &str, error: &serde_saphyr::Error) -> PolicyError {
        if let Some(expected) = self.expected {
            let line = error.location().map(|location| location.line());
            return PolicyError::Malformed(self.place(line, expected));
        }
        let problem = UserMessageFormatter.format_message(error.original_error());
        let problem = match &*problem {
            "invalid u32" | "invalid u64" => {
                "expected a whole number in range, without quotes".into()
            }
            text if text.starts_with("invalid boolean") => {
                "expected `true` or `false`, without quotes".into()
            }
            text if key.is_empty()
                && let Some(advice) = self.advice_on_an_expression(error) =>
            {
                format!("{text}; {advice}").into()
            }
            // The library quotes the tag, which may be a password.
            text if text.starts_with("unsupported tag") => {
                "put a value that begins with `!` in quotes".into()
            }
            _ => problem,
        };
        let is_null = self.keys.get(key).is_some_and(|entry| entry.is_null);
        PolicyError::Malformed(if is_null && !problem.starts_with("unknown field") {
            self.remark(key, NO_VALUE)
        } else if self.line_of(key).is_some() {
            self.remark(key, problem)
        } else {
            self.place(error.location().map(|location| location.line()), &problem)
        })
    }

    fn advice_on_an_expression(&self, error: &serde_saphyr::Error) -> Option<String> {
        let line = error
            .location()
            .and_then(|it| self.text.lines().nth(it.line().checked_sub(1)? as usize));
        let line = line.filter(|line| line.contains("require:"))?;
        Some(
            check_visible(line)
                .err()
                .unwrap_or_else(|| AS_A_BLOCK.to_owned()),
        )
    }

    fn place(&self, line: Option<u64>, text: &str) -> String {
        let line = line
            .map(|line| format!(", line {line}"))
            .unwrap_or_default();
        let text = text.replace(char::is_control, " ");
        format!("{}{line}: {text}", self.path.display())
    }

    /// For a key that was left out, this is its parent's line.
    pub fn line_of(&self, key: &str) -> Option<u64> {
        match self.keys.get(key) {
            Some(entry) => Some(entry.line),
            None => self.line_of(&key[..key.rfind(['.', '['])?]),
        }
    }
}

fn without_keys(problem: String, is_refused_key: fn(&str) -> bool) -> String {
    let Some((start, keys)) = problem.rsplit_once("expected one of ") else {
        return problem;
    };
    let kept = keys
        .split(", ")
        .filter(|key| !is_refused_key(key.trim_matches('`')));
    format!("{start}expected one of {}", Vec::from_iter(kept).join(", "))
}

/// As in YAML 1.2, `n`, `no` and `off` are not booleans. Tags are rejected, or the parser would
/// silently drop a pattern's leading `!`.
fn yaml_options() -> Options {
    serde_saphyr::options! { strict_booleans: true, reject_unsupported_tags: true }
}

fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the file may hold at most 1 MiB"));
    }
    Ok(bytes)
}
