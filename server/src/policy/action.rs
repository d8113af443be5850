//! What a call would do: the paths, addresses, commands and changes in its arguments.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::diff::{self, Line};
use super::vocabulary::{Access, Reach, Role, Tool, is_writing_verb};

/// Each path costs a few system calls.
pub const MAX_PATHS: usize = 4096;

pub struct PathUse<'a> {
    pub path: Cow<'a, str>,
    /// The folder in which the call says that a relative path starts.
    pub base: Option<&'a str>,
    pub access: Access,
    pub reach: Reach,
}

#[derive(Default)]
pub struct Actions<'a> {
    /// At most one more than `MAX_PATHS`.
    pub paths: Vec<PathUse<'a>>,
    /// A file tool was given a number or an object for a path.
    pub has_unreadable_path: bool,
    /// URLs, and bare hosts.
    pub addresses: Vec<&'a str>,
    pub commands: Vec<String>,
    pub diffs: Vec<&'a str>,
    /// The two sides of search-and-replace edits.
    pub old_texts: Vec<&'a str>,
    pub new_texts: Vec<&'a str>,
    /// Whether the arguments may end up in a file, a process or another host.
    pub emits: bool,
}

impl<'a> Actions<'a> {
    pub fn of_call(tool: &str, arguments: &'a Value) -> Self {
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
        actions.emits = matches!(tool.access, Access::Write | Access::Patch)
            || actions.paths.iter().any(|path| path.access != Access::Read)
            || !actions.addresses.is_empty()
            || !actions.commands.is_empty();
        actions
    }

    pub fn of_resource(uri: &'a str) -> Self {
        let mut actions = Self::default();
        actions.add_file_uri(uri, Access::Read, Reach::Entry);
        actions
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

    /// A careful server parses the URI and a careless one cuts off its scheme; both count.
    fn add_file_uri(&mut self, uri: &str, access: Access, reach: Reach) -> bool {
        let parsed = uri
            .contains(':')
            .then(|| url::Url::parse(uri).ok())
            .flatten();
        let parsed = parsed.filter(|url| url.scheme() == "file");
        let cut = uri
            .trim()
            .split_at_checked(5)
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file:"));
        let cut = cut.map(|(_, rest)| rest.strip_prefix("//").unwrap_or(rest));
        let cut = cut.map(|rest| rest.strip_prefix("localhost").unwrap_or(rest));
        let parsed = parsed
            .as_ref()
            .map(url::Url::path)
            .filter(|path| Some(*path) != cut);
        for path in parsed.into_iter().chain(cut) {
            let path = percent_decode_str(path).decode_utf8_lossy().into_owned();
            self.add_path(path, Frame { access, base: None }, reach);
        }
        parsed.or(cut).is_some()
    }

    /// Beside a path argument, a relative name in a header is only a label for that file.
    fn add_files_of_diffs(&mut self, base: Option<&'a str>) {
        let has_own_path = self.paths.iter().any(|path| path.access != Access::Read);
        for diff in self.diffs.clone() {
            for line in diff::lines(diff) {
                let Line::File(path) = line else { continue };
                let is_label =
                    has_own_path && !path.starts_with(['/', '~']) && !path.contains("..");
                let access = if is_label {
                    Access::Mention
                } else {
                    Access::Patch
                };
                self.add_path(path, Frame { access, base }, Reach::Entry);
            }
        }
    }

    fn add_command(&mut self, command: String, base: Option<&'a str>) {
        let words = shlex::split(&command).unwrap_or_else(|| vec![command.clone()]);
        let mut pieces: Vec<&str> = Vec::new();
        for (index, word) in words.iter().enumerate() {
            let is_commit_message = index > 0
                && matches!(words[index - 1].as_str(), "-m" | "-am" | "--message")
                && word.contains(' ')
                && !word.contains(['$', '`']);
            if !is_commit_message {
                // A quoted word may be a path with spaces, or a command for `sh -c`.
                pieces.extend(word.starts_with(['/', '~']).then_some(word.as_str()));
                pieces.extend(word.split(|letter: char| {
                    letter.is_whitespace() || "|&;<>()`'\"=,@".contains(letter)
                }));
            }
        }
        pieces.retain(|piece| looks_like_a_file(piece));
        pieces.sort_unstable();
        pieces.dedup();
        for piece in pieces {
            if !self.add_file_uri(piece, Access::Mention, Reach::Entry) && !piece.contains("://") {
                self.add_path(
                    piece.to_owned(),
                    Frame {
                        access: Access::Mention,
                        base,
                    },
                    Reach::Entry,
                );
            }
        }
        self.commands.push(command);
    }
}

fn looks_like_a_file(word: &str) -> bool {
    // The standard streams are links into `/proc`.
    let is_stream = matches!(word, "/dev/stdin" | "/dev/stdout" | "/dev/stderr");
    !is_stream && (word.contains(['/', '.']) || word.starts_with("id_"))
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
    // URL parsers skip leading spaces, and tabs and line breaks anywhere.
    let scheme = text
        .split_once(':')
        .map(|(scheme, _)| scheme.replace(|letter| letter <= ' ', ""));
    scheme.is_some_and(|scheme| SCHEMES.contains(&scheme.to_ascii_lowercase().as_str()))
}

fn base_of(object: &Value) -> Option<&str> {
    let is_base = |key: &str| matches!(Role::of(key), Role::WorkingDirectory | Role::Repository);
    let mut bases = object.as_object()?.iter().filter(|(key, _)| is_base(key));
    let (_, base) = bases.next()?;
    // Of two, nobody can say which the server reads.
    base.as_str()
        .filter(|base| !base.is_empty() && bases.next().is_none())
}

/// The words of a command that is given as a string or as a list.
fn words_of(value: &Value) -> impl Iterator<Item = &str> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str)
}

/// What the enclosing objects say about the paths inside them.
#[derive(Clone, Copy)]
struct Frame<'a> {
    access: Access,
    base: Option<&'a str>,
}

struct Walk<'a> {
    tool: Tool,
    actions: Actions<'a>,
}

impl<'a> Walk<'a> {
    fn value(&mut self, role: Role, value: &'a Value, frame: Frame<'a>) {
        match value {
            Value::String(text) => self.text(role, text, frame),
            Value::Array(items) => items.iter().for_each(|item| self.value(role, item, frame)),
            Value::Object(_) if !matches!(role, Role::Content | Role::Settings) => {
                self.object(value, frame)
            }
            _ => {}
        }
    }

    fn object(&mut self, object: &'a Value, mut frame: Frame<'a>) {
        let entries = object.as_object().into_iter().flatten();
        let entries: Vec<_> = entries
            .map(|(key, value)| (key, Role::of(key), value))
            .collect();
        let with_role = |wanted: Role| {
            entries
                .iter()
                .filter(move |(_, role, _)| *role == wanted)
                .map(|(_, _, value)| *value)
        };
        let writes = self.tool.handles_files && with_role(Role::Content).any(Value::is_string)
            || with_role(Role::Verb)
                .filter_map(Value::as_str)
                .any(is_writing_verb);
        if writes && frame.access != Access::Patch {
            frame.access = Access::Write;
        }
        let mut folders = with_role(Role::WorkingDirectory).chain(with_role(Role::Repository));
        if self.tool.works_in_a_folder && folders.next().is_some() {
            frame.base = base_of(object);
        }
        for &(key, role, value) in &entries {
            if role == Role::Command || role == Role::Script && self.tool.runs_commands {
                let rest = with_role(Role::CommandArguments).flat_map(words_of);
                let words: Vec<&str> = words_of(value).chain(rest).collect();
                self.actions.add_command(words.join(" "), frame.base);
            }
            let is_text = matches!(value, Value::String(_) | Value::Array(_) | Value::Null);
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
                let is_file = self.actions.add_file_uri(text, frame.access, reach);
                if !is_file && has_network_scheme(text) {
                    self.actions.addresses.push(text);
                }
            }
            Role::Host => self.actions.addresses.push(text),
            Role::Diff => self.actions.diffs.push(text),
            Role::Script | Role::Content if self.tool.access == Access::Patch => {
                self.actions.diffs.push(text)
            }
            Role::OldText => self.actions.old_texts.push(text),
            Role::NewText => self.actions.new_texts.push(text),
            Role::Other | Role::Script => self.unnamed(text, frame),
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
            self.actions.add_path(
                text,
                Frame {
                    access: Access::Mention,
                    ..frame
                },
                reach,
            );
        } else if (handles_files || uses_network) && !text.contains('\n') {
            self.actions.add_file_uri(text, Access::Mention, reach);
        }
    }

    fn path(&mut self, text: &'a str, frame: Frame<'a>, reach: Reach) {
        if self.actions.add_file_uri(text, frame.access, reach) {
            return;
        }
        // Some file tools also open URLs. To the rest, `https://a/../../b` is a path.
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
        if self.actions.add_file_uri(text, access, self.tool.reach) {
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
