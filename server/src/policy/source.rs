//! One policy file: its YAML, and the line on which each key stands.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{MessageFormatter, Spanned, UserMessageFormatter};

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("failed to read policy file: {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("failed to parse policy YAML: {0}")]
    Malformed(String),
    #[error("invalid policy: {0}")]
    Invalid(String),
}

pub struct Source {
    path: PathBuf,
    bytes: Vec<u8>,
    /// By key path, as in `rules.egress.allow[2]`.
    keys: BTreeMap<String, Entry>,
}

struct Entry {
    line: u64,
    is_null: bool,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, PolicyError> {
        let bytes = read_limited(path).map_err(|cause| PolicyError::Unreadable {
            file: path.to_owned(),
            cause,
        })?;
        let mut source = Self {
            path: path.to_owned(),
            bytes,
            keys: BTreeMap::new(),
        };
        let outline: Outline = serde_saphyr::from_reader(source.bytes())
            .map_err(|error| source.malformed("", &error))?;
        outline.index("", &mut source.keys);
        Ok(source)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, PolicyError> {
        let mut track = serde_path_to_error::Track::new();
        let parsed = serde_saphyr::with_deserializer_from_reader(self.bytes(), |yaml| {
            T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
        });
        parsed.map_err(|error| self.malformed(&track.path().to_string(), &error))
    }

    /// A block with no value could mean "off" or "on, with the defaults", so it means neither.
    pub fn refuse_null_blocks(&self, section: &str) -> Result<(), PolicyError> {
        let is_block = |key: &str| {
            key.rsplit_once('.')
                .is_some_and(|(parent, _)| parent == section)
        };
        match self
            .keys
            .iter()
            .find(|(key, entry)| entry.is_null && is_block(key))
        {
            Some((key, _)) => Err(self.invalid(
                key,
                "the block is empty: write `enabled: true` or `enabled: false` in it",
            )),
            None => Ok(()),
        }
    }

    pub fn invalid(&self, key: &str, problem: impl fmt::Display) -> PolicyError {
        PolicyError::Invalid(self.remark(key, problem))
    }

    /// `FILE, line N: KEY: TEXT`
    pub fn remark(&self, key: &str, text: impl fmt::Display) -> String {
        self.place(self.line_of(key), &format!("{key}: {text}"))
    }

    fn malformed(&self, key: &str, error: &serde_saphyr::Error) -> PolicyError {
        let problem = UserMessageFormatter.format_message(error.original_error());
        let problem = match &*problem {
            "invalid u32" | "invalid u64" => {
                "expected a whole number in range, without quotes".into()
            }
            _ => problem,
        };
        let is_null = self.keys.get(key).is_some_and(|entry| entry.is_null);
        PolicyError::Malformed(if is_null && !problem.starts_with("unknown field") {
            self.remark(
                key,
                "no value: give one (`[]` is an empty list), or remove the key",
            )
        } else if self.line_of(key).is_some() {
            self.remark(key, problem)
        } else {
            self.place(error.location().map(|location| location.line()), &problem)
        })
    }

    fn place(&self, line: Option<u64>, text: &str) -> String {
        let line = line
            .map(|line| format!(", line {line}"))
            .unwrap_or_default();
        let text = text.replace(char::is_control, " ");
        format!("{}{line}: {text}", self.path.display())
    }

    /// A key that was left out stands where its parent does.
    fn line_of(&self, key: &str) -> Option<u64> {
        match self.keys.get(key) {
            Some(entry) => Some(entry.line),
            None => self.line_of(&key[..key.rfind(['.', '['])?]),
        }
    }
}

fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("a policy file may hold at most 1 MiB"));
    }
    Ok(bytes)
}

/// A document without its values.
enum Outline {
    Null,
    Scalar,
    List(Vec<Spanned<Outline>>),
    Map(Vec<(Spanned<String>, Outline)>),
}

impl Outline {
    fn index(&self, key: &str, keys: &mut BTreeMap<String, Entry>) {
        let mut add = |key: String, line: u64, value: &Outline| {
            value.index(&key, keys);
            let is_null = matches!(value, Self::Null);
            keys.insert(key, Entry { line, is_null });
        };
        match self {
            Self::Null | Self::Scalar => {}
            Self::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    add(
                        format!("{key}[{index}]"),
                        item.referenced.line(),
                        &item.value,
                    );
                }
            }
            Self::Map(entries) => {
                let dot = if key.is_empty() { "" } else { "." };
                for (name, value) in entries {
                    // No real key is this long, and each key below it would repeat it.
                    let short: String = name.value.chars().take(64).collect();
                    add(format!("{key}{dot}{short}"), name.referenced.line(), value);
                }
            }
        }
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OutlineVisitor)
    }
}

struct OutlineVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, _: $type) -> Result<Outline, E> {
            Ok(Outline::Scalar)
        })*
    };
}

impl<'de> Visitor<'de> for OutlineVisitor {
    type Value = Outline;

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Outline, E> {
        Ok(Outline::Null)
    }

    fn visit_none<E>(self) -> Result<Outline, E> {
        Ok(Outline::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Outline, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Outline::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Outline, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Outline::Map)
    }
}

/// A block of a feature that this server does not have. Only its switch is read.
#[derive(Deserialize)]
pub struct Unsupported {
    pub enabled: Option<bool>,
}

pub const CANNOT_ENFORCE: &str = "this server cannot enforce the rule; remove it";

/// The default of an `enabled` key.
pub fn on() -> bool {
    true
}
