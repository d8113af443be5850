//! What a call would do: the paths, addresses, commands and changes in its arguments.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::arguments::{Kind, Node};
use super::diff::{self, Line};
use super::spellings::{is_file_uri, leaves_its_first_folder, path_after_scheme, split_scheme};
use super::vocabulary::{Access, Reach, Role, Tool, is_writing_verb};

/// Each path costs a few system calls.
const MAX_PATHS: usize = 4096;
/// Addresses, commands, diffs and edits together.
const MAX_OTHERS: usize = 65_536;
/// Several commands of one object may share their `args`.
const MAX_COMMAND_BYTES: usize = 16 << 20;

pub struct PathUse<'a> {
    pub path: Cow<'a, str>,
    /// The folder in which the call says that a relative path starts.
    pub base: Option<&'a str>,
    pub access: Access,
    pub reach: Reach,
}

#[derive(Default)]
pub struct Actions<'a> {
    pub paths: Vec<PathUse<'a>>,
    /// A file tool was given a number or an object for a path.
    pub has_unreadable_path: bool,
    /// URLs, and bare hosts.
    pub addresses: Vec<&'a str>,
    pub commands: Vec<Cow<'a, str>>,
    command_bytes: usize,
    pub diffs: Vec<&'a str>,
    /// The two sides of search-and-replace edits.
    pub old_texts: Vec<&'a str>,
    pub new_texts: Vec<&'a str>,
    /// Whether the arguments may end up in a file, a process or another host.
    pub emits: bool,
}

impl<'a> Actions<'a> {
    pub fn of_call(tool: &str, arguments: Node<'a>) -> Self {
        let mut walk = Walk {
            tool: Tool::named(tool),
            actions: Self::default(),
        };
        let frame = Frame {
            access: walk.tool.access,
            base: None,
        };
        walk.value(Role::Other, arguments, frame);
        let Walk { tool, mut actions } = walk;
        actions.add_files_of_diffs(base_of(arguments).filter(|_| tool.works_in_a_folder));
        actions.emits |= tool.sends
            || tool.uses_network
            || matches!(tool.access, Access::Write | Access::Patch)
            || actions.paths.iter().any(|path| path.access != Access::Read)
            || !actions.addresses.is_empty()
            || !actions.commands.is_empty();
        actions
    }

    pub fn of_resource(uri: &'a str) -> Self {
        let mut actions = Self::default();
        let frame = Frame {
            access: Access::Read,
            base: None,
        };
        if !actions.add_uri(uri, frame, Reach::Entry) && looks_like_a_path(uri) {
            actions.add_path(uri, frame, Reach::Entry);
        }
        actions
    }

    /// The limit that the call is over. Its actions are then incomplete, and it must be denied.
    pub fn exceeded_limit(&self) -> Option<String> {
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

    fn add_path(&mut self, path: impl Into<Cow<'a, str>>, frame: Frame<'a>, reach: Reach) {
        if self.paths.len() <= MAX_PATHS {
            let Frame { access, base } = frame;
            self.paths.push(PathUse {
                path: path.into(),
                base,
                access,
                reach,
            });
        }
    }

    /// Adds the file that a URI may stand for. True if it is a `file:` URI.
    fn add_uri(&mut self, uri: &'a str, frame: Frame<'a>, reach: Reach) -> bool {
        if is_file_uri(uri) {
            self.add_path(uri, frame, reach);
            return true;
        }
        if let Some(path) = path_after_scheme(uri) {
            self.add_path(path, frame.mention(), reach);
            // After `sqlite:///` comes a relative path.
            self.add_path(path.trim_start_matches('/'), frame.mention(), Reach::Entry);
        }
        // To a server that knows no URLs, `https://a/../../b` is the file `b`.
        if split_scheme(uri).is_some() && leaves_its_first_folder(uri) {
            self.add_path(uri, frame.mention(), reach);
        }
        false
    }

    /// Git reads a path in `HEAD:.env`, `:0:.env`, `:(top).env` and `--output=.env`.
    fn add_revision(&mut self, revision: &'a str, frame: Frame<'a>) {
        // Each tail is nearly as long as the whole, so they are not copied.
        for (index, _) in revision.match_indices([':', ')', '=']).take(MAX_PATHS + 1) {
            let path = &revision[index + 1..];
            if !path.is_empty() && !path.starts_with("//") {
                self.add_path(path, frame.mention(), Reach::Entry);
            }
            if let Some(from_the_top) = path.strip_prefix('/').filter(|_| index == 0) {
                self.add_path(from_the_top, frame.mention(), Reach::Entry);
            }
        }
    }

    /// Beside a path argument, a relative name in a header is only a label for that file.
    fn add_files_of_diffs(&mut self, base: Option<&'a str>) {
        let has_own_path = self
            .paths
            .iter()
            .any(|path| !matches!(path.access, Access::Read | Access::Mention));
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
            let frame = Frame { access, base };
            self.add_path(path.clone(), frame, Reach::Entry);
            // `git apply` drops the first folder, whatever its name.
            if let Some((_, below)) = path.split_once('/').filter(|_| base.is_some()) {
                self.add_path(below.to_owned(), frame.mention(), Reach::Entry);
            }
            last = path;
        }
    }

    fn add_command(&mut self, command: Cow<'a, str>, frame: Frame<'a>) {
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
            self.add_path(file, frame.mention(), Reach::Entry);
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

fn looks_like_a_path(text: &str) -> bool {
    ["/", "~/", "./", "../"]
        .iter()
        .any(|start| text.starts_with(start))
        && !text.starts_with("//")
        && !text.starts_with("/*")
        && !text.contains('\n')
}

fn has_network_scheme(text: &str) -> bool {
    const SCHEMES: &[&str] = &[
        "http", "https", "ws", "wss", "ftp", "ftps", "sftp", "ssh", "git",
    ];
    split_scheme(text).is_some_and(|(scheme, _)| SCHEMES.contains(&scheme.as_str()))
}

fn base_of(object: Node<'_>) -> Option<&str> {
    let is_base = |key: &str| matches!(Role::of(key), Role::WorkingDirectory | Role::Repository);
    let mut bases = object.entries().filter(|(key, _)| is_base(key));
    let (_, base) = bases.next()?;
    // Of two, nobody can say which the server reads.
    base.as_str()
        .filter(|base| !base.is_empty() && bases.next().is_none())
}

/// The words of a command that is given as a string or as a list.
fn words_of(value: Node<'_>) -> impl Iterator<Item = &str> {
    value
        .as_str()
        .into_iter()
        .chain(value.items().filter_map(Node::as_str))
}

/// What the enclosing objects say about the paths inside them.
#[derive(Clone, Copy)]
struct Frame<'a> {
    access: Access,
    base: Option<&'a str>,
}

impl Frame<'_> {
    fn mention(self) -> Self {
        Self {
            access: Access::Mention,
            ..self
        }
    }
}

struct Walk<'a> {
    tool: Tool,
    actions: Actions<'a>,
}

impl<'a> Walk<'a> {
    fn value(&mut self, role: Role, value: Node<'a>, frame: Frame<'a>) {
        if self.actions.exceeded_limit().is_some() {
            return;
        }
        match (value.as_str(), value.kind()) {
            (Some(text), _) => self.text(role, text, frame),
            (_, Kind::List) => value.items().for_each(|item| self.value(role, item, frame)),
            (_, Kind::Object) if !matches!(role, Role::Content | Role::Settings) => {
                self.object(value, frame)
            }
            _ => {}
        }
    }

    fn object(&mut self, object: Node<'a>, mut frame: Frame<'a>) {
        let roles: Vec<Role> = object.entries().map(|(key, _)| Role::of(key)).collect();
        let with_role = |wanted: Role| {
            let entries = roles.iter().zip(object.entries());
            entries
                .filter(move |(role, _)| **role == wanted)
                .map(|(_, (_, value))| value)
        };
        let writes = self.tool.handles_files
            && with_role(Role::Content).any(|value| value.kind() == Kind::Text)
            || with_role(Role::Verb)
                .filter_map(Node::as_str)
                .any(is_writing_verb);
        if writes && frame.access != Access::Patch {
            frame.access = Access::Write;
        }
        let mut folders = with_role(Role::WorkingDirectory).chain(with_role(Role::Repository));
        if self.tool.works_in_a_folder && folders.next().is_some() {
            frame.base = base_of(object);
        }
        let arguments: String = with_role(Role::CommandArguments)
            .flat_map(words_of)
            .flat_map(|word| [" ", word])
            .collect();
        for (&role, (key, value)) in roles.iter().zip(object.entries()) {
            let is_command =
                role == Role::Command || role == Role::Script && self.tool.runs_commands;
            if is_command && self.actions.exceeded_limit().is_none() {
                let command = match value.as_str() {
                    Some(command) if arguments.is_empty() => command.into(),
                    _ => words_of(value)
                        .flat_map(|word| [" ", word])
                        .skip(1)
                        .chain([&*arguments])
                        .collect::<String>()
                        .into(),
                };
                self.actions.add_command(command, frame);
            }
            self.actions.emits |= role == Role::Content && value.kind() != Kind::Null;
            let is_text = matches!(value.kind(), Kind::Text | Kind::List | Kind::Null);
            self.actions.has_unreadable_path |=
                self.tool.handles_files && key == "path" && !is_text;
            self.value(role, value, frame);
        }
    }

    fn text(&mut self, role: Role, text: &'a str, frame: Frame<'a>) {
        let reach = self.tool.reach;
        let written = Frame {
            access: Access::Write,
            ..frame
        };
        let is_path = self.tool.handles_files || looks_like_a_path(text);
        let may_be_revision = matches!(
            role,
            Role::MaybeSource | Role::MaybeDestination | Role::Path | Role::CommandArguments
        );
        if role == Role::Revision || self.tool.is_git && may_be_revision {
            self.actions.add_revision(text, frame);
        }
        match role {
            _ if text.is_empty() && role != Role::Path => {}
            Role::Path => self.path(text, frame, reach),
            Role::Destination => self.path(text, written, Reach::Entry),
            Role::Repository => self.path(
                text,
                Frame {
                    base: None,
                    ..frame
                },
                Reach::Entry,
            ),
            Role::WorkingDirectory => self.path(
                text,
                Frame {
                    access: Access::Read,
                    base: None,
                },
                Reach::Entry,
            ),
            Role::MaybeSource if is_path => self.path(text, frame, reach),
            Role::MaybeDestination if is_path && self.tool.copies => {
                self.path(text, written, Reach::Entry)
            }
            Role::MaybeDestination if is_path => self.path(text, frame, Reach::Entry),
            Role::Url => self.url(text, frame),
            Role::MaybeSource | Role::MaybeDestination if !text.contains('\n') => {
                let is_file = self.actions.add_uri(text, frame, reach);
                if !is_file && has_network_scheme(text) {
                    self.actions.addresses.push(text);
                } else if !is_file && (self.tool.is_git || self.tool.copies) {
                    self.actions.add_path(text, frame.mention(), Reach::Entry);
                }
            }
            Role::Revision if self.tool.is_git => {
                self.actions.add_path(text, frame.mention(), Reach::Entry)
            }
            Role::Host => self.actions.addresses.push(text),
            Role::Diff => self.actions.diffs.push(text),
            Role::Script | Role::Content if self.tool.access == Access::Patch => {
                self.actions.diffs.push(text)
            }
            Role::OldText => self.actions.old_texts.push(text),
            Role::NewText => self.actions.new_texts.push(text),
            Role::Other | Role::Script | Role::Revision => self.unnamed(text, frame),
            _ => {}
        }
    }

    /// Under a name that says nothing, the value's form decides, if the tool could use it so.
    fn unnamed(&mut self, text: &'a str, frame: Frame<'a>) {
        let Tool {
            handles_files,
            uses_network,
            reach,
            ..
        } = self.tool;
        if uses_network && is_bare_url(text) {
            self.actions.addresses.push(text);
        } else if handles_files && looks_like_a_path(text) {
            self.actions.add_path(text, frame.mention(), reach);
        } else if (handles_files || uses_network) && !text.contains('\n') {
            self.actions.add_uri(text, frame.mention(), reach);
        }
    }

    fn path(&mut self, text: &'a str, frame: Frame<'a>, reach: Reach) {
        if self.actions.add_uri(text, frame, reach) {
            return;
        }
        // Some file tools also open URLs. To the rest, they are paths in a folder `https:`.
        if is_bare_url(text) {
            self.actions.addresses.push(text);
            if !text.contains("..") {
                return;
            }
        }
        self.actions.add_path(text, frame, reach);
    }

    fn url(&mut self, text: &'a str, frame: Frame<'a>) {
        let access = if self.tool.uses_network {
            Access::Read
        } else {
            frame.access
        };
        if self
            .actions
            .add_uri(text, Frame { access, ..frame }, self.tool.reach)
        {
            return;
        }
        if self.tool.uses_network || has_network_scheme(text) {
            self.actions.addresses.push(text);
        } else if self.tool.handles_files {
            self.actions.add_path(text, frame, self.tool.reach);
        }
    }
}

fn is_bare_url(text: &str) -> bool {
    !text.trim().contains(' ') && has_network_scheme(text)
}
