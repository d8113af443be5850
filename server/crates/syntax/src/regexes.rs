//! Regular expressions, searched for anywhere in a text. As in HushSpec, `\d`, `\w`, `\s` and
//! `\b` know only ASCII.

use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use regex_syntax::ast::{self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetItem, Span};
use serde::Deserialize;

use crate::list::{List, MAX_COMPILED_BYTES, MAX_REGEXES};
use crate::rewriter::Rewriter;
use crate::typos::check_typing;
use chio_types::interner::{Interner, Key};

const MAX_REGEX_BYTES: usize = 4 << 20;
/// How many bytes a match may extend past its earliest possible end. Without a bound, listing the
/// matches of some patterns takes quadratic time.
const MATCH_REACH: usize = 2048;

/// A built-in pattern. A match does not count if its text also matches `unless`.
pub struct BuiltIn {
    pub name: &'static str,
    pub pattern: &'static str,
    pub unless: Option<&'static str>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern {
    /// What a denial calls it.
    pub name: String,
    source: String,
    unless: Option<String>,
    /// Most built-in patterns never match, and so are never compiled on their own.
    compiled: OnceLock<(Arc<Regex>, Option<Regex>)>,
}

/// Compiles each list once, for all policies, callers and reloads that have it.
pub fn shared_set(
    sources: impl IntoIterator<Item = String>,
) -> Result<Arc<RegexSet>, regex::Error> {
    static SETS: Interner<RegexSet> = Interner::empty();
    let sources = Vec::from_iter(sources);
    SETS.get_or_make(Key::of(&sources), || {
        RegexSetBuilder::new(sources)
            .size_limit(MAX_COMPILED_BYTES)
            .build()
    })
}

fn shared_regex(source: &str) -> Result<Arc<Regex>, regex::Error> {
    static REGEXES: Interner<Regex> = Interner::empty();
    REGEXES.get_or_make(Key::of(source), || {
        RegexBuilder::new(source)
            .size_limit(MAX_REGEX_BYTES)
            .build()
    })
}

/// True of `/regex/i`, as in JavaScript. False of a path such as `/\.ssh/` or `/home/[^/]+/`.
fn is_between_slashes(text: &str) -> bool {
    const NOT_OF_A_FOLDER: [&str; 10] = ["^", "$", r"\b", r"\s", r"\w", "{", "]+", "=", " -", "--"];
    let Some((inside, flags)) = text.strip_prefix('/').and_then(|it| it.rsplit_once('/')) else {
        return false;
    };
    !inside.replace(r"\/", "").contains('/')
        && match flags {
            "" => NOT_OF_A_FOLDER.iter().any(|mark| inside.contains(mark)),
            _ => ["i", "g", "gi"].contains(&flags),
        }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        static DOUBLED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?-u)(?:^|[^\\])\\\\(?:[sdwSDW][+*{]|b$)").expect("a valid regex")
        });
        check_typing(&text)?;
        if DOUBLED.is_match(text.as_bytes()) {
            return Err("outside double quotes, `\\\\` is a real backslash: write one".to_owned());
        }
        if is_between_slashes(&text) {
            return Err(
                "a regex needs no slashes around it: remove them, or begin with `[/]` if it is a path"
                    .to_owned(),
            );
        }
        if text.contains(" –") || text.contains(" —") {
            return Err(
                "the entry has a typographic dash: type `-`, or `\\x{2013}` to mean it".to_owned(),
            );
        }
        Self::compile(text)
    }
}

impl Pattern {
    /// Without the checks for a mistyped entry of a list.
    pub fn compile(text: String) -> Result<Self, String> {
        let parsed = ast::parse::Parser::new().parse(&text);
        let parsed = parsed.map_err(|error| format!("invalid regex: {}", error.kind()))?;
        let source = ast::visit(&parsed, AsciiClasses(Rewriter::new(&text)))?;
        let regex = shared_regex(&source).map_err(|error| {
            // The lines before the last draw the pattern, with a caret under it.
            let drawing = error.to_string();
            let cause = drawing.lines().last().unwrap_or_default();
            format!("invalid regex: {}", cause.trim_start_matches("error: "))
        })?;
        Ok(Self {
            name: text,
            source,
            unless: None,
            compiled: (regex, None).into(),
        })
    }
}

impl From<&BuiltIn> for Pattern {
    fn from(built_in: &BuiltIn) -> Self {
        Self {
            name: built_in.name.to_owned(),
            source: format!("(?-u){}", built_in.pattern),
            unless: built_in.unless.map(str::to_owned),
            compiled: OnceLock::new(),
        }
    }
}

impl Pattern {
    fn compiled(&self) -> &(Arc<Regex>, Option<Regex>) {
        let compile =
            |source: &str| Regex::new(&format!("(?-u){source}")).expect("a valid built-in");
        self.compiled.get_or_init(|| {
            (
                compile(&self.source).into(),
                self.unless.as_deref().map(compile),
            )
        })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.compiled().0.is_match(text.as_bytes())
    }

    /// The next match from `start` on, or only its group named `secret`, if it has one.
    pub fn find_at(&self, text: &str, mut start: usize) -> Option<Range<usize>> {
        let ((regex, unless), text) = (self.compiled(), text.as_bytes());
        while start <= text.len() {
            let first_end = regex.shortest_match_at(text, start)?;
            let near = &text[..text.len().min(first_end + MATCH_REACH)];
            let groups = regex.captures_at(near, start)?;
            let whole = groups.get_match();
            if !unless
                .as_ref()
                .is_some_and(|unless| unless.is_match(whole.as_bytes()))
            {
                return Some(groups.name("secret").unwrap_or(whole).range());
            }
            start = whole.end().max(start + 1);
        }
        None
    }
}

/// Patterns that are searched for in one pass.
#[derive(Default, Deserialize)]
#[serde(try_from = "List<Pattern, MAX_REGEXES>")]
pub struct Regexes {
    patterns: Vec<Pattern>,
    set: Arc<RegexSet>,
}

impl TryFrom<List<Pattern, MAX_REGEXES>> for Regexes {
    type Error = regex::Error;

    fn try_from(List(patterns): List<Pattern, MAX_REGEXES>) -> Result<Self, regex::Error> {
        let set = shared_set(patterns.iter().map(|it| it.source.clone()))?;
        Ok(Self { patterns, set })
    }
}

impl Regexes {
    pub fn built_in<'a>(patterns: impl IntoIterator<Item = &'a BuiltIn>) -> Self {
        Self::try_from(List(patterns.into_iter().map(Pattern::from).collect()))
            .expect("valid built-ins")
    }

    pub fn append(&mut self, more: &mut Self) -> Result<(), regex::Error> {
        self.patterns.append(&mut std::mem::take(more).patterns);
        *self = List(std::mem::take(&mut self.patterns)).try_into()?;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// False only if no pattern matches.
    pub fn may_match(&self, text: &str) -> bool {
        !self.is_empty() && self.set.is_match(text.as_bytes())
    }

    /// The patterns that match, in their order.
    pub fn matching<'a>(&'a self, text: &str) -> impl Iterator<Item = &'a Pattern> {
        let found = self
            .may_match(text)
            .then(|| self.set.matches(text.as_bytes()));
        let found = found
            .into_iter()
            .flatten()
            .map(|index| &self.patterns[index]);
        found.filter(move |pattern| pattern.unless.is_none() || pattern.find_at(text, 0).is_some())
    }

    pub fn first_match(&self, text: &str) -> Option<&str> {
        self.matching(text)
            .next()
            .map(|pattern| pattern.name.as_str())
    }
}

/// Rewrites a pattern's classes, and refuses what HushSpec and Rust would read differently.
struct AsciiClasses<'a>(Rewriter<'a>);

impl AsciiClasses<'_> {
    fn replace(&mut self, span: &Span, with: &str) {
        self.0.replace(span.start.offset..span.end.offset, with);
    }

    fn replace_class(&mut self, class: &ClassPerl) {
        let name = match class.kind {
            ClassPerlKind::Digit => "digit",
            ClassPerlKind::Space => "space",
            ClassPerlKind::Word => "word",
        };
        let not = if class.negated { "^" } else { "" };
        self.replace(&class.span, &format!("[{not}[:{name}:]]"));
    }
}

impl ast::Visitor for AsciiClasses<'_> {
    type Output = String;
    type Err = &'static str;

    fn finish(self) -> Result<String, Self::Err> {
        Ok(self.0.finish())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Self::Err> {
        match node {
            Ast::ClassPerl(class) => self.replace_class(class),
            Ast::Assertion(assertion) => match assertion.kind {
                AssertionKind::WordBoundary => self.replace(&assertion.span, r"(?-u:\b)"),
                AssertionKind::NotWordBoundary => self.replace(&assertion.span, r"(?-u:\B)"),
                AssertionKind::WordBoundaryStartAngle | AssertionKind::WordBoundaryEndAngle => {
                    return Err(
                        "`\\<` and `\\>` are ambiguous: write `<` or `>` for the sign, `\\b` for a word's edge",
                    );
                }
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Self::Err> {
        if let ClassSetItem::Perl(class) = item {
            self.replace_class(class);
        }
        Ok(())
    }

    fn visit_class_set_binary_op_pre(
        &mut self,
        _: &ast::ClassSetBinaryOp,
    ) -> Result<(), Self::Err> {
        Err("`&&`, `--` and `~~` are ambiguous inside brackets: write the sign once")
    }
}
