//! The actions found in a call so far, and the files that URIs, revisions, diffs and commands name.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::rc::Rc;

use crate::arguments::Node;
use crate::diff::{self, Line};
use crate::spellings::{is_file_uri, leaves_its_first_folder, path_after_scheme, split_scheme};
use crate::vocabulary::{Access, Reach};
use chio_types::masking::MASK;

/// Limited apart from the other actions, since each path costs a few system calls.
const MAX_PATHS: usize = 4096;
/// Addresses, commands, diffs and edits together.
const MAX_OTHERS: usize = 65_536;
/// A call with more lines that hold the mask is denied without a look at its file.
pub(crate) const MAX_MASKED_LINES: usize = 256;
/// Several commands in one object each get a copy of its `args`, so they can outgrow the call.
const MAX_COMMAND_BYTES: usize = 16 << 20;

pub(crate) struct PathUse<'a> {
    pub path: Cow<'a, str>,
    /// The folder in which the call says that a relative path starts.
    pub base: Option<&'a str>,
    pub access: Access,
    pub reach: Reach,
    /// If the path is written: the lines of the call that hold the mask of a secret.
    pub masked_lines: Rc<[String]>,
}

#[derive(Default)]
pub(crate) struct Actions<'a> {
    pub paths: Vec<PathUse<'a>>,
    /// A file tool was given a number or an object for a path.
    pub has_unreadable_path: bool,
    /// A git tool was given an option, such as `--output=FILE`, for a revision or a branch.
    pub has_git_option: bool,
    /// URLs, and bare hosts.
    pub addresses: Vec<&'a str>,
    pub commands: Vec<Cow<'a, str>>,
    command_bytes: usize,
    pub diffs: Vec<&'a str>,
    /// The two sides of search-and-replace edits.
    pub old_texts: Vec<&'a str>,
    pub new_texts: Vec<&'a str>,
}

impl<'a> Actions<'a> {
    pub(crate) fn of_resource(uri: &'a str) -> Self {
        let mut actions = Self::default();
        let context = Context::new(Access::Read);
        if !actions.add_uri(uri, context, Reach::Itself) && looks_like_a_path(uri) {
            actions.add_path(uri, context, Reach::Itself);
        }
        actions
    }

    pub(crate) fn of_mention(path: &'a str) -> Self {
        let mut actions = Self::default();
        let context = Context::new(Access::Mention);
        actions.add_path(path, context, Reach::Itself);
        actions
    }

    /// The limit that the call is over. Its actions are then incomplete, and it must be denied.
    pub(crate) fn exceeded_limit(&self) -> Option<String> {
        let others = self.addresses.len()
            + self.commands.len()
            + self.diffs.len()
            + self.old_texts.len()
            + self.new_texts.len();
        if self.paths.len() > MAX_PATHS {
            Some(format!("{MAX_PATHS} paths"))
        } else if others > MAX_OTHERS {
            Some(format!("{MAX_OTHERS} addresses, commands and changes"))
        } else {
            (self.command_bytes > MAX_COMMAND_BYTES).then(|| "16 MiB of commands".to_owned())
        }
    }

    pub(super) fn add_path(
        &mut self,
        path: impl Into<Cow<'a, str>>,
        context: Context<'a>,
        reach: Reach,
    ) {
        if self.paths.len() <= MAX_PATHS {
            let Context { access, base } = context;
            self.paths.push(PathUse {
                path: path.into(),
                base,
                access,
                reach,
                masked_lines: Rc::default(),
            });
        }
    }

    pub(super) fn note_masks(&mut self, arguments: Node<'_>) {
        let writes = |path: &PathUse<'_>| matches!(path.access, Access::Write | Access::Patch);
        if !self.paths.iter().any(writes) {
            return;
        }
        let mut lines = Vec::new();
        arguments.find_in_texts("", &mut |_, text| {
            if text.contains(MASK) {
                let masked = text.lines().filter(|line| line.contains(MASK));
                lines.extend(
                    masked
                        .take(MAX_MASKED_LINES + 1 - lines.len())
                        .map(str::to_owned),
                );
            }
            None::<()>
        });
        let lines = Rc::from(lines);
        for path in self.paths.iter_mut().filter(|path| writes(path)) {
            path.masked_lines = Rc::clone(&lines);
        }
    }

    /// Adds the file that a URI may stand for. True if it is a `file:` URI.
    pub(super) fn add_uri(&mut self, uri: &'a str, context: Context<'a>, reach: Reach) -> bool {
        if is_file_uri(uri) {
            self.add_path(uri, context, reach);
            return true;
        }
        if let Some(path) = path_after_scheme(uri) {
            self.add_path(path, context.mention(), reach);
            // After `sqlite:///` comes a relative path.
            self.add_path(
                path.trim_start_matches('/'),
                context.mention(),
                Reach::Itself,
            );
        }
        // To a server that knows no URLs, `https://a/../../b` is the file `b`.
        if split_scheme(uri).is_some() && leaves_its_first_folder(uri) {
            self.add_path(uri, context.mention(), reach);
        }
        false
    }

    /// Git reads a path in `HEAD:.env`, `:0:.env`, `:(top).env` and `--output=.env`.
    pub(super) fn add_revision(&mut self, revision: &'a str, context: Context<'a>) {
        // Borrow each suffix: copying them all would take quadratic memory.
        for (index, _) in revision.match_indices([':', ')', '=']).take(MAX_PATHS + 1) {
            let path = &revision[index + 1..];
            if !path.is_empty() && !path.starts_with("//") {
                self.add_path(path, context.mention(), Reach::Itself);
            }
            if let Some(from_the_top) = path.strip_prefix('/').filter(|_| index == 0) {
                self.add_path(from_the_top, context.mention(), Reach::Itself);
            }
        }
    }

    /// If the call also has a path to write, a relative name in a header only labels that file.
    pub(super) fn add_files_of_diffs(&mut self, base: Option<&'a str>) {
        let has_own_path = self.paths.iter().any(|path| path.access.may_write());
        let mut last = Cow::Borrowed("");
        for line in self.diffs.clone().into_iter().flat_map(diff::lines) {
            let Line::File(path) = line else { continue };
            if path == last {
                continue;
            }
            let is_label = has_own_path && !path.starts_with(['/', '~']) && !path.contains("..");
            let access = if is_label {
                Access::Mention
            } else {
                Access::Patch
            };
            let context = Context { access, base };
            self.add_path(path.clone(), context, Reach::Itself);
            // `git apply` drops the first folder, whatever its name.
            if let Some((_, below)) = path.split_once('/').filter(|_| base.is_some()) {
                self.add_path(below.to_owned(), context.mention(), Reach::Itself);
            }
            last = path;
        }
    }

    pub(super) fn add_command(&mut self, command: Cow<'a, str>, context: Context<'a>) {
        self.command_bytes += command.len();
        let mut files = BTreeSet::new();
        let mut words = shlex::Shlex::new(&command);
        let mut follows_message_flag = false;
        for word in words.by_ref() {
            let is_commit_message =
                follows_message_flag && word.contains(' ') && !word.contains(['$', '`']);
            follows_message_flag = matches!(word.as_str(), "-m" | "-am" | "--message");
            if !is_commit_message {
                add_files_of_word(&word, &mut files);
            }
        }
        if words.had_error {
            add_files_of_word(&command, &mut files);
        }
        for file in files {
            self.add_path(file, context.mention(), Reach::Itself);
        }
        self.commands.push(command);
    }
}

/// A quoted word may be a path with spaces, or a command for `sh -c`.
fn add_files_of_word(word: &str, files: &mut BTreeSet<String>) {
    if !looks_like_a_file(word) {
        return;
    }
    let whole = word.starts_with(['/', '~']).then_some(word);
    let pieces =
        word.split(|letter: char| letter.is_whitespace() || "|&;<>()`'\"=,@".contains(letter));
    for piece in whole.into_iter().chain(pieces) {
        let mut add = |file: &str| {
            if looks_like_a_file(file) && files.len() <= MAX_PATHS && !files.contains(file) {
                files.insert(file.to_owned());
            }
        };
        if is_file_uri(piece) {
            add(piece);
        } else if piece.contains("://") {
            path_after_scheme(piece).into_iter().for_each(add);
        } else {
            add(piece);
            // `HEAD:.env`, `host:.env` and `./.env:/app/.env`.
            piece.split(':').for_each(add);
        }
    }
}

fn looks_like_a_file(word: &str) -> bool {
    // The standard streams are links into `/proc`.
    let is_stream = matches!(word, "/dev/stdin" | "/dev/stdout" | "/dev/stderr");
    !is_stream && (word.contains('/') || word.contains('.') || word.contains("id_"))
}

pub(super) fn looks_like_a_path(text: &str) -> bool {
    ["/", "~/", "./", "../"]
        .iter()
        .any(|start| text.starts_with(start))
        && !text.starts_with("//")
        && !text.starts_with("/*")
        && !text.contains('\n')
}

/// What the enclosing objects say about the paths inside them.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub access: Access,
    pub base: Option<&'a str>,
}

impl Context<'_> {
    pub(super) fn new(access: Access) -> Self {
        Self { access, base: None }
    }

    pub(super) fn mention(self) -> Self {
        Self {
            access: Access::Mention,
            ..self
        }
    }
}
