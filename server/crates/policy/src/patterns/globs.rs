//! Path globs, as HushSpec defines them: `*` and `?` stay inside one segment, `**` crosses
//! segments, and every other character stands for itself.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use regex::bytes::{Regex, RegexSet};
use serde::Deserialize;

use crate::location::{self, Folders, Location};
use crate::spellings::{composed, fold};
use chio_syntax::list::{Effect, List, MAX_GLOBS};
use chio_syntax::regexes::shared_set;
use chio_syntax::typos::{RUN_TOGETHER, check_plain_typing};

/// Syntax from regexes, shells and URLs that would match nothing in a glob, each with its advice.
static MISTAKES: LazyLock<[(Regex, &str); 7]> = LazyLock::new(|| {
    [
        (r"\\", "write a path with `/`; a backslash escapes nothing"),
        (r"^[!^]|\$$", "this is a glob: it takes no `!`, `^` or `$`"),
        (
            r"\([^/]*\|[^/]*\)",
            "this is a glob: give each choice its own entry",
        ),
        (r"^[a-z]+://", "write a path, not a URL"),
        (
            r"\[[!^]?(([a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9])+|[A-Z][a-z]|[a-z][A-Z])\]",
            "brackets stand for themselves: use `?` or `*`",
        ),
        (
            r"^\$\{?[A-Z_]+\}?/",
            "only `~` and `$HOME` are expanded: write the folder out",
        ),
        (r#"[ ,;](/|~/|\*\*|["'])|^[^{]*[,;] ?[.*]"#, RUN_TOGETHER),
    ]
    .map(|(mistake, advice)| {
        let regex = Regex::new(&format!("(?-u){mistake}"));
        (regex.expect("a valid regex"), advice)
    })
});

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PathPattern(String);

impl TryFrom<String> for PathPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        check_plain_typing(&text)?;
        let rest = text.strip_prefix("$HOME").or(text.strip_prefix("${HOME}"));
        let rest = rest.filter(|rest| rest.starts_with('/')).unwrap_or(&text);
        match MISTAKES
            .iter()
            .find(|(mistake, _)| mistake.is_match(rest.as_bytes()))
        {
            Some((_, advice)) => Err((*advice).to_owned()),
            None => Ok(Self(text)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(from = "List<PathPattern, MAX_GLOBS>")]
pub(crate) struct PathPatterns(pub Vec<PathPattern>);

impl From<List<PathPattern, MAX_GLOBS>> for PathPatterns {
    fn from(List(patterns): List<PathPattern, MAX_GLOBS>) -> Self {
        Self(patterns)
    }
}

impl PathPatterns {
    /// Narrows each `folder/**` to the contents of the folder, so that a file `folder` does not match.
    pub(crate) fn below_folders(&self) -> Self {
        let narrowed = |PathPattern(text): &PathPattern| {
            PathPattern(if text.ends_with("/**") {
                format!("{text}/*")
            } else {
                text.clone()
            })
        };
        Self(self.0.iter().map(narrowed).collect())
    }

    pub(crate) fn built_in(patterns: &[&str]) -> Self {
        let pattern = |text: &&str| PathPattern((*text).to_owned());
        Self(patterns.iter().map(pattern).collect())
    }
}

/// Path patterns, ready to match.
pub(crate) struct Globs {
    set: Arc<RegexSet>,
    /// For each regex of the set, the pattern as the policy wrote it.
    written: Vec<String>,
    /// The regexes of relative patterns that begin with a wildcard, such as `./**`. Their wildcard
    /// must not match the start of a path that lies elsewhere.
    only_inside: Vec<usize>,
    /// The folders that absolute patterns lie in, with all their ancestors.
    folders: Vec<String>,
    /// Each refusing absolute pattern, made relative to each of those folders.
    tails: Arc<RegexSet>,
    /// The folders that a refusing pattern names on its way, such as `.docker` in `**/.docker/key`.
    waypoints: Arc<RegexSet>,
}

impl Globs {
    /// A relative pattern that refuses applies in every folder, as in a `.gitignore`. One that
    /// permits applies in the working folder. Where each pattern lies is added to `placed`.
    pub(crate) fn new(
        patterns: &PathPatterns,
        effect: Effect,
        start: &Folders,
        placed: &mut Vec<Placement>,
    ) -> Result<Self, regex::Error> {
        let (mut regexes, mut written, mut folders) = (Vec::new(), Vec::new(), Vec::new());
        let (mut tails, mut waypoints) = (BTreeSet::new(), BTreeSet::new());
        let mut only_inside = Vec::new();
        for PathPattern(pattern) in &patterns.0 {
            let places = placements(pattern, effect, start);
            placed.push(Placement {
                pattern: pattern.clone(),
                effect,
                places: places.clone(),
            });
            for (fixed, rest) in places {
                if effect == Effect::Permits && fixed.is_empty() && !pattern.starts_with("**") {
                    only_inside.push(regexes.len());
                }
                regexes.push(regex_of(&fixed, &rest, effect));
                written.push(pattern.clone());
                let starts = rest.match_indices('/').map(|(slash, _)| &rest[..slash]);
                for start in
                    starts.filter(|start| effect == Effect::Refuses && ends_in_a_name(start))
                {
                    waypoints.insert(regex_of(&fixed, start, Effect::Permits));
                }
                // The folder of `folder/**` is itself covered, so only its ancestors count.
                let slash = if fixed.is_empty() || rest.is_empty() || rest == "**" {
                    ""
                } else {
                    "/"
                };
                let entry = format!("{fixed}{slash}");
                for folder in location::ancestors(&entry).filter(|_| effect == Effect::Refuses) {
                    tails.insert(regex_of(
                        fixed[folder.len()..].trim_start_matches('/'),
                        &rest,
                        effect,
                    ));
                    folders.push(folder.to_owned());
                }
            }
        }
        folders.sort();
        folders.dedup();
        Ok(Self {
            set: shared_set(regexes)?,
            written,
            only_inside,
            folders,
            tails: shared_set(tails)?,
            waypoints: shared_set(waypoints)?,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.written.is_empty()
    }

    pub(crate) fn folders(&self) -> &[String] {
        &self.folders
    }

    /// Whether a relative path could match an absolute pattern, if it started in one of `folders`.
    pub(crate) fn may_match_below_a_folder(&self, tail: &str) -> bool {
        !tail.is_empty() && self.tails.is_match(tail.as_bytes())
    }

    /// Whether renaming this folder could take a path out of a pattern, or into one.
    pub(crate) fn goes_through(&self, folder: &str) -> bool {
        self.waypoints.is_match(folder.as_bytes())
    }

    pub(crate) fn first_match(&self, path: &str) -> Option<&str> {
        let matches = self
            .is_match(path)
            .then(|| self.set.matches(path.as_bytes()))?;
        Some(&self.written[matches.iter().next()?])
    }

    pub(crate) fn is_match(&self, path: &str) -> bool {
        let lies_elsewhere = || matches!(path.split('/').next(), Some("" | ".." | "~"));
        if !self.only_inside.is_empty() && lies_elsewhere() {
            let matches = self.set.matches(path.as_bytes());
            return matches.iter().any(|it| !self.only_inside.contains(&it));
        }
        !self.is_empty() && self.set.is_match(path.as_bytes())
    }

    /// Whether the path matches in every likely reading.
    pub(crate) fn covers(&self, location: &Location) -> bool {
        location.likely_readings().all(|path| self.is_match(path))
    }
}

/// Where a pattern was placed: all that compiled globs take from a server's folders and from the disk.
pub(crate) struct Placement {
    pattern: String,
    effect: Effect,
    places: Vec<(String, String)>,
}

impl Placement {
    /// Whether the pattern would now be placed the same for a server with these folders.
    pub(crate) fn holds_in(&self, start: &Folders) -> bool {
        placements(&self.pattern, self.effect, start) == self.places
    }
}

/// Where `~` may be on another machine.
const REMOTE_HOMES: [&str; 4] = ["**/~", "/root", "/home/*", "/Users/*"];

/// Splits a pattern into a literal prefix and the glob below it. There is one pair for the prefix
/// as written, and one for where its links lead.
fn placements(pattern: &str, effect: Effect, start: &Folders) -> Vec<(String, String)> {
    let holds_everywhere = pattern.starts_with("**") || effect == Effect::Refuses;
    let below = if pattern.ends_with('/') { "/**" } else { "" };
    let pattern = fold(&format!("{}{below}", start.expand_home(pattern)));
    if start.is_remote
        && effect == Effect::Refuses
        && let Some(rest) = pattern.strip_prefix('~')
        && (rest.is_empty() || rest.starts_with('/'))
    {
        let in_home = |home| placements(&format!("{home}{rest}"), effect, start);
        return REMOTE_HOMES.iter().flat_map(in_home).collect();
    }
    if holds_everywhere && pattern.starts_with("**") {
        return vec![(String::new(), composed(&pattern).into())];
    }
    if effect == Effect::Refuses && !pattern.starts_with('/') && !pattern.starts_with("../") {
        return vec![(String::new(), format!("**/{}", composed(&pattern)))];
    }
    let is_fixed = |segment: &&str| {
        !segment.contains(['*', '?']) && (effect == Effect::Permits || choices(segment).is_none())
    };
    let fixed_length = pattern
        .split_inclusive('/')
        .take_while(is_fixed)
        .map(str::len)
        .sum();
    let (fixed, rest) = pattern.split_at(fixed_length);
    let starts = start.resolve(fixed).into_iter();
    let starts = starts.map(|fixed| {
        if fixed == "." && !rest.is_empty() {
            String::new()
        } else {
            fixed
        }
    });
    starts.map(|fixed| (fixed, composed(rest).into())).collect()
}

/// The first `{a,b}` in a glob: what comes before it, its choices, and what follows.
fn choices(glob: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = glob.split_once('{')?;
    let (inside, after) = rest.split_once('}')?;
    inside.contains(',').then_some((before, inside, after))
}

fn ends_in_a_name(glob: &str) -> bool {
    !glob
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .contains(['*', '?'])
}

fn regex_of(fixed: &str, rest: &str, effect: Effect) -> String {
    // `folder/**` covers the folder too: an allowed one can be listed, a forbidden one not moved.
    const FOLDER_AND_BELOW: &str = "(?:/|$)";
    // Forbidding a folder by name forbids its contents too.
    let end = match effect == Effect::Refuses && ends_in_a_name(rest) && fixed != "/" {
        true => FOLDER_AND_BELOW,
        false => "$",
    };
    let fixed = regex::escape(fixed);
    let (start, rest) = match rest.strip_prefix("**/") {
        _ if rest.is_empty() => return format!("^{fixed}{end}"),
        // Without a leading `.*`, the search can stop early and its automaton stays small.
        Some(rest) if fixed.is_empty() => ("(?:^|/)".to_owned(), rest),
        _ if fixed.is_empty() || fixed == "/" => (format!("^{fixed}"), rest),
        _ if rest == "**" => return format!("^{fixed}{FOLDER_AND_BELOW}"),
        _ => (format!("^{fixed}/"), rest),
    };
    match rest.strip_suffix("/**") {
        Some(folder) => format!("{start}{}{FOLDER_AND_BELOW}", with_choices(folder, effect)),
        None => format!("{start}{}{end}", with_choices(rest, effect)),
    }
}

/// Braces are literal in HushSpec. But the author of `*.{pem,key}` means both endings, so a
/// refusing pattern also matches each alternative.
fn with_choices(mut glob: &str, effect: Effect) -> String {
    let mut regex = String::new();
    while let Some((before, inside, after)) = choices(glob).filter(|_| effect == Effect::Refuses) {
        let each: Vec<String> = inside.split(',').map(wildcards).collect();
        regex += &format!(
            r"{}(?:\{{{}\}}|{})",
            wildcards(before),
            wildcards(inside),
            each.join("|")
        );
        glob = after;
    }
    regex + &wildcards(glob)
}

fn wildcards(glob: &str) -> String {
    let mut regex = String::new();
    let mut rest = glob;
    while let Some(letter) = rest.chars().next() {
        let starts_segment =
            rest.len() == glob.len() || glob[..glob.len() - rest.len()].ends_with('/');
        let (part, length) = match letter {
            '*' if starts_segment && rest.starts_with("**/") => ("(?s-u:.*/)?".to_owned(), 3),
            '*' if rest.starts_with("**") => ("(?s-u:.*)".to_owned(), 2),
            '*' => ("(?-u:[^/]*)".to_owned(), 1),
            '?' => ("[^/]".to_owned(), 1),
            _ => (regex::escape(&rest[..letter.len_utf8()]), letter.len_utf8()),
        };
        regex += &part;
        rest = &rest[length..];
    }
    regex
}
