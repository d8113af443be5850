//! Goes through a call's arguments, and gives each string the meaning of its key.

use super::actions::{Actions, Context, looks_like_a_path};
use crate::arguments::{Kind, Node};
use crate::spellings::split_scheme;
use crate::vocabulary::{Access, Reach, Role, Tool, is_writing_verb};

impl<'a> Actions<'a> {
    pub(crate) fn of_call(tool: &str, arguments: Node<'a>) -> Self {
        let (tool, actions) = (Tool::named(tool), Self::default());
        let mut walk = Walk { tool, actions };
        walk.value(Role::Other, arguments, Context::new(walk.tool.access));
        let base = base_of(arguments).filter(|_| walk.tool.works_in_a_folder);
        walk.actions.add_files_of_diffs(base);
        walk.actions.note_masks(arguments);
        walk.actions
    }
}

struct Walk<'a> {
    tool: Tool,
    actions: Actions<'a>,
}

impl<'a> Walk<'a> {
    fn value(&mut self, role: Role, value: Node<'a>, context: Context<'a>) {
        if self.actions.exceeded_limit().is_some() {
            return;
        }
        match (value.as_str(), value.kind()) {
            (Some(text), _) => self.text(role, text, context),
            (_, Kind::List) => value
                .items()
                .for_each(|item| self.value(role, item, context)),
            (_, Kind::Object) if !matches!(role, Role::Content | Role::Settings) => {
                self.object(value, context)
            }
            _ => {}
        }
    }

    fn object(&mut self, object: Node<'a>, mut context: Context<'a>) {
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
        if writes && context.access != Access::Patch {
            context.access = Access::Write;
        }
        let mut folders = with_role(Role::WorkingDirectory).chain(with_role(Role::Repository));
        if self.tool.works_in_a_folder && folders.next().is_some() {
            context.base = base_of(object);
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
                self.actions.add_command(command, context);
            }
            let is_text = matches!(value.kind(), Kind::Text | Kind::List | Kind::Null);
            self.actions.has_unreadable_path |=
                self.tool.handles_files && key == "path" && !is_text;
            self.value(role, value, context);
        }
    }

    fn text(&mut self, role: Role, text: &'a str, context: Context<'a>) {
        let reach = self.tool.reach;
        let written = Context {
            access: Access::Write,
            ..context
        };
        let arrival = if reach == Reach::Tree {
            Reach::NewName
        } else {
            Reach::Itself
        };
        let is_path = self.tool.handles_files || looks_like_a_path(text);
        let may_be_revision = matches!(
            role,
            Role::MaybeSource | Role::MaybeDestination | Role::Path | Role::CommandArguments
        );
        // To a tool that is not about git, an `object` or a `ref` may be a whole document.
        let is_revision = role == Role::Revision && (self.tool.is_git || text.len() <= 1024);
        if is_revision || self.tool.is_git && may_be_revision {
            self.actions.add_revision(text, context);
        }
        let is_git_word = matches!(
            role,
            Role::Revision | Role::GitWord | Role::MaybeSource | Role::MaybeDestination
        );
        self.actions.has_git_option |= self.tool.is_git && is_git_word && is_option(text);
        match role {
            _ if text.is_empty() && role != Role::Path => {}
            Role::Path => self.path(text, context, reach),
            Role::Destination => self.path(text, written, arrival),
            Role::Repository => self.path(text, Context::new(context.access), Reach::Itself),
            Role::WorkingDirectory => self.path(text, Context::new(Access::Read), Reach::Itself),
            Role::MaybeSource if is_path => self.path(text, context, reach),
            Role::MaybeDestination if is_path && self.tool.copies => {
                self.path(text, written, arrival)
            }
            Role::MaybeDestination if is_path => self.path(text, context, arrival),
            Role::Url => self.url(text, context),
            Role::MaybeSource | Role::MaybeDestination if !text.contains('\n') => {
                let is_file = self.actions.add_uri(text, context, reach);
                if !is_file && has_network_scheme(text) {
                    self.actions.addresses.push(text);
                } else if !is_file && (self.tool.is_git || self.tool.copies) {
                    self.actions
                        .add_path(text, context.mention(), Reach::Itself);
                }
            }
            Role::Revision if self.tool.is_git => {
                self.actions
                    .add_path(text, context.mention(), Reach::Itself)
            }
            Role::Host => self.actions.addresses.push(text),
            Role::Diff => self.actions.diffs.push(text),
            Role::Script | Role::Content if self.tool.access == Access::Patch => {
                self.actions.diffs.push(text)
            }
            Role::OldText => self.actions.old_texts.push(text),
            Role::NewText => self.actions.new_texts.push(text),
            Role::Other | Role::Script | Role::Revision | Role::GitWord => {
                self.unnamed(text, context)
            }
            _ => {}
        }
    }

    /// For a key with no known role: takes the text for a URL or a path if it looks like one, and
    /// the tool handles those.
    fn unnamed(&mut self, text: &'a str, context: Context<'a>) {
        let Tool {
            handles_files,
            uses_network,
            reach,
            ..
        } = self.tool;
        if uses_network && is_bare_url(text) {
            self.actions.addresses.push(text);
        } else if handles_files && looks_like_a_path(text) {
            self.actions.add_path(text, context.mention(), reach);
        } else if (handles_files || uses_network) && !text.contains('\n') {
            self.actions.add_uri(text, context.mention(), reach);
        }
    }

    fn path(&mut self, text: &'a str, context: Context<'a>, reach: Reach) {
        if self.actions.add_uri(text, context, reach) {
            return;
        }
        // Some file tools also open URLs. To the rest, they are paths in a folder `https:`.
        if is_bare_url(text) {
            self.actions.addresses.push(text);
            if !text.contains("..") {
                return;
            }
        }
        self.actions.add_path(text, context, reach);
    }

    fn url(&mut self, text: &'a str, context: Context<'a>) {
        let access = if self.tool.uses_network {
            Access::Read
        } else {
            context.access
        };
        if self
            .actions
            .add_uri(text, Context { access, ..context }, self.tool.reach)
        {
            return;
        }
        if self.tool.uses_network || has_network_scheme(text) {
            self.actions.addresses.push(text);
        } else if self.tool.handles_files {
            self.actions.add_path(text, context, self.tool.reach);
        }
    }
}

/// The working folder that an object names.
fn base_of(object: Node<'_>) -> Option<&str> {
    let is_base = |key: &str| matches!(Role::of(key), Role::WorkingDirectory | Role::Repository);
    let mut bases = object.entries().filter(|(key, _)| is_base(key));
    let (_, base) = bases.next()?;
    // With two such keys, it is unknown which one the server uses.
    base.as_str()
        .filter(|base| !base.is_empty() && bases.next().is_none())
}

/// False of `-`, the previous branch, and of a negative number.
fn is_option(text: &str) -> bool {
    let name = text.trim_start().strip_prefix('-');
    name.is_some_and(|name| name.starts_with(|sign: char| sign == '-' || sign.is_alphabetic()))
}

fn is_bare_url(text: &str) -> bool {
    !text.trim().contains(' ') && has_network_scheme(text)
}

pub(crate) fn has_network_scheme(text: &str) -> bool {
    const SCHEMES: &[&str] = &[
        "http", "https", "ws", "wss", "ftp", "ftps", "sftp", "ssh", "git",
    ];
    split_scheme(text).is_some_and(|(scheme, _)| SCHEMES.contains(&scheme.as_str()))
}

/// The words of a command that is given as a string or as a list.
fn words_of(value: Node<'_>) -> impl Iterator<Item = &str> {
    value
        .as_str()
        .into_iter()
        .chain(value.items().filter_map(Node::as_str))
}
