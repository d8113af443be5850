//! The kinds of pattern that a policy holds. Each is checked as it is read, so that a mistake
//! is reported at its own line.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::location::{self, Folders, Location};

const MAX_PATTERN_CHARS: usize = 512;
const MAX_COMPILED_REGEX_BYTES: usize = 4 << 20;
pub const MAX_REGEXES: usize = 64;
const MAX_GLOBS: usize = 1024;

/// A list of at most `MAX` entries.
#[derive(Deserialize)]
#[serde(try_from = "Vec<T>")]
pub struct List<T, const MAX: usize>(pub Vec<T>);

pub type Regexes = List<Pattern, MAX_REGEXES>;
pub type PathPatterns = List<PathPattern, MAX_GLOBS>;
pub type HostPatterns = List<HostPattern, MAX_GLOBS>;

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> TryFrom<Vec<T>> for List<T, MAX> {
    type Error = String;

    fn try_from(entries: Vec<T>) -> Result<Self, String> {
        if entries.len() > MAX {
            return Err(format!("the list may hold at most {MAX} entries"));
        }
        Ok(Self(entries))
    }
}

impl<T: TryFrom<String, Error = String>, const MAX: usize> List<T, MAX> {
    pub fn built_in(patterns: &[&str]) -> Self {
        let compile = |text: &&str| T::try_from((*text).to_owned()).expect("a valid built-in");
        Self(patterns.iter().map(compile).collect())
    }
}

fn check_length(text: &str) -> Result<(), String> {
    if text.trim().is_empty() || text.chars().count() > MAX_PATTERN_CHARS {
        return Err(format!(
            "a pattern must hold 1 to {MAX_PATTERN_CHARS} characters"
        ));
    }
    Ok(())
}

/// A regular expression, searched for anywhere in a text.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_length(&text)?;
        let built = RegexBuilder::new(&text)
            .size_limit(MAX_COMPILED_REGEX_BYTES)
            .build();
        built.map(Self).map_err(|error| {
            // The lines before the last draw the pattern, with a caret under it.
            let drawing = error.to_string();
            let cause = drawing.lines().last().unwrap_or_default();
            format!("invalid regex: {}", cause.trim_start_matches("error: "))
        })
    }
}

impl Pattern {
    pub fn is_match(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }
}

impl Regexes {
    pub fn first_match(&self, text: &str) -> Option<&str> {
        let found = self.0.iter().find(|pattern| pattern.is_match(text));
        found.map(|pattern| pattern.0.as_str())
    }
}

/// An exact tool name, or `*` for every tool.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_length(&text)?;
        if text != "*" && text.contains('*') {
            return Err(format!(
                "`{text}` would match nothing: give whole names, or `*` alone"
            ));
        }
        Ok(Self(text))
    }
}

/// A glob over paths: `*` stays inside one segment, and `**` stands for whole segments.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct PathPattern(String);

impl TryFrom<String> for PathPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_length(&text)?;
        if text
            .split('/')
            .any(|segment| segment != "**" && segment.contains("**"))
        {
            return Err("`**` must be a whole segment, as in `**/*.pem`".to_owned());
        }
        glob(&text).map_err(|error| format!("invalid glob: {}", error.kind()))?;
        Ok(Self(text))
    }
}

fn glob(text: &str) -> Result<globset::Glob, globset::Error> {
    // The default file system of macOS opens `.ENV` as `.env`.
    let mut builder = GlobBuilder::new(text);
    builder
        .literal_separator(true)
        .case_insensitive(cfg!(target_os = "macos"))
        .build()
}

/// Where a pattern that does not start at the root applies.
#[derive(Clone, Copy)]
pub enum Anchor {
    /// In every folder, as in a `.gitignore`. For rules that refuse.
    Anywhere,
    /// In the working directory. For rules that permit.
    WorkingDirectory,
}

/// Path patterns, ready to match.
pub struct Globs {
    set: GlobSet,
    /// For each glob of the set, the pattern as the policy wrote it.
    written: Vec<String>,
    /// The folders that absolute patterns lie in, with all their ancestors.
    folders: Vec<String>,
}

impl Globs {
    pub fn new(
        patterns: &PathPatterns,
        anchor: Anchor,
        start: &Folders,
    ) -> Result<Self, globset::Error> {
        let mut set = GlobSetBuilder::new();
        let (mut written, mut folders) = (Vec::new(), Vec::new());
        for PathPattern(pattern) in &patterns.0 {
            for spelling in spellings(pattern, anchor, start) {
                // `folder/**` covers the folder itself, so that it can be listed, or not moved.
                let folder = spelling
                    .strip_suffix("/**")
                    .filter(|folder| !folder.is_empty());
                for text in folder.into_iter().chain([spelling.as_str()]) {
                    set.add(glob(text)?);
                    written.push(pattern.clone());
                }
                let ancestors = location::ancestors(folder.unwrap_or(&spelling));
                folders.extend(ancestors.filter(|text| is_literal(text)).map(str::to_owned));
            }
        }
        folders.sort();
        folders.dedup();
        Ok(Self {
            set: set.build()?,
            written,
            folders,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.written.is_empty()
    }

    pub fn folders(&self) -> &[String] {
        &self.folders
    }

    pub fn first_match(&self, path: &str) -> Option<&str> {
        let index = *self.set.matches(path).first()?;
        Some(&self.written[index])
    }

    pub fn is_match(&self, path: &str) -> bool {
        self.set.is_match(path)
    }

    /// Whether the path matches however it is read.
    pub fn covers(&self, location: &Location) -> bool {
        location.readings().all(|path| self.is_match(path))
    }
}

fn is_literal(text: &str) -> bool {
    !text.contains(['*', '?', '[', '{', '\\'])
}

/// The pattern as written and, if its fixed start is a symbolic link, where that leads.
fn spellings(pattern: &str, anchor: Anchor, start: &Folders) -> Vec<String> {
    let below = if pattern.ends_with('/') { "/**" } else { "" };
    let pattern = location::fold(&format!("{}{below}", start.expand_home(pattern)));
    let is_relative = Path::new(&pattern).is_relative();
    if pattern.starts_with("**") {
        return vec![pattern];
    }
    if is_relative && matches!(anchor, Anchor::Anywhere) && !pattern.starts_with("..") {
        return vec![format!("**/{pattern}")];
    }
    let fixed_length: usize = pattern
        .split_inclusive('/')
        .take_while(|segment| is_literal(segment))
        .map(str::len)
        .sum();
    let (fixed, rest) = pattern.split_at(fixed_length);
    let start = start.locate(fixed, None);
    let absolute = start.readings().filter(|path| path.starts_with('/'));
    let mut spellings: Vec<String> = absolute
        .map(|path| location::fold(&format!("{}/{rest}", globset::escape(path))))
        .collect();
    if !spellings.contains(&pattern) {
        spellings.push(pattern);
    }
    spellings
}

/// A host name or address. `*` stays inside one label, `**` crosses labels, and `*` alone is
/// every host.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct HostPattern {
    pub text: String,
    wildcard: Option<Regex>,
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_length(&text)?;
        let bracketed = text
            .parse::<std::net::Ipv6Addr>()
            .map(|address| format!("[{address}]"));
        let host = url::Host::parse(bracketed.as_deref().unwrap_or(&text));
        let host = host.ok().filter(|_| !text.starts_with('.')).ok_or_else(|| {
            format!("`{text}` is not a host: write `example.com` or `*.example.com`, without scheme, port or path")
        })?;
        let text = host.to_string().trim_end_matches('.').to_owned();
        let labels = regex::escape(if text == "*" { "**" } else { &text });
        let source = format!(
            "(?-u)^{}$",
            labels.replace(r"\*\*", ".*").replace(r"\*", "[^.]*")
        );
        let wildcard = text.contains('*').then(|| Regex::new(&source));
        let wildcard = wildcard.transpose().map_err(|error| error.to_string())?;
        Ok(Self { text, wildcard })
    }
}

impl HostPatterns {
    pub fn first_match(&self, host: &str) -> Option<&str> {
        let found = self.0.iter().find(|pattern| match &pattern.wildcard {
            Some(regex) => regex.is_match(host.as_bytes()),
            None => pattern.text == host,
        });
        found.map(|pattern| pattern.text.as_str())
    }

    /// Whether the list gives this very host, not just a wildcard that covers it.
    pub fn names(&self, host: &str) -> bool {
        self.0.iter().any(|pattern| pattern.text == host)
    }
}
