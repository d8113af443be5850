//! What the names of tools and arguments say about a call. MCP gives a gateway nothing else to
//! go by: a tool's annotations come from the guarded server, so they cannot be trusted.

/// What a call does to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Patch,
    /// The tool's name does not say, so the path must be both readable and writable.
    Unknown,
    /// Text that may not be a path at all, such as a word of a command. Allowlists ignore it.
    Mention,
}

impl Access {
    pub(crate) fn may_write(self) -> bool {
        !matches!(self, Self::Read | Self::Mention)
    }
}

/// How much of a folder a call takes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The file or folder itself, and at most the names below it.
    Itself,
    /// The text of every file below it.
    Contents,
    /// The path is the destination of a move or copy, which may be of a whole folder.
    NewName,
    /// It is moved, copied, packed or removed whole.
    Tree,
}

/// What a tool's name says.
pub(crate) struct Tool {
    pub access: Access,
    pub reach: Reach,
    pub copies: bool,
    pub handles_files: bool,
    pub runs_commands: bool,
    pub uses_network: bool,
    pub is_git: bool,
    /// Whether relative paths start in the folder that the call names. Servers ignore arguments
    /// that they do not know, so a `cwd` given to any other tool proves nothing.
    pub works_in_a_folder: bool,
}

const READS: &[&str] = &[
    "read", "get", "list", "ls", "cat", "head", "tail", "view", "show", "search", "find", "glob",
    "grep", "rg", "ripgrep", "stat", "info", "tree", "exists", "status", "diff", "log", "branch",
    "blame",
];
const WRITES: &[&str] = &[
    "write", "edit", "create", "put", "save", "append", "insert", "replace", "update", "touch",
    "mkdir", "chmod", "delete", "remove", "rm", "rmdir", "unlink", "move", "mv", "rename",
    "download", "send", "post",
];
const COPIES: &[&str] = &["copy", "cp", "zip", "tar", "archive", "compress", "upload"];
const TAKES_TREE: &[&str] = &[
    "move", "mv", "rename", "delete", "remove", "rm", "rmdir", "chmod", "symlink", "sync",
];
const SEARCHES_TEXT: &[&str] = &["grep", "rg", "ripgrep"];
const FILES: &[&str] = &[
    "file",
    "files",
    "fs",
    "filesystem",
    "dir",
    "directory",
    "folder",
    "path",
    "symlink",
];
const FILE_VERBS: &[&str] = &["move", "mv", "copy", "cp", "rename"];
const SHELLS: &[&str] = &[
    "bash",
    "sh",
    "zsh",
    "shell",
    "powershell",
    "terminal",
    "command",
    "cmd",
];
const SHELL_VERBS: &[&str] = &["exec", "execute", "run"];
const GIT_VERBS: &[&str] = &["status", "diff", "log", "add", "commit"];
const NETWORK: &[&str] = &[
    "fetch", "http", "https", "curl", "wget", "web", "url", "download", "navigate", "browse",
    "crawl", "scrape", "clone",
];

impl Tool {
    pub(crate) fn named(name: &str) -> Self {
        let spaced = spaced_words(name);
        let has = |words: &[&str]| spaced.split(' ').any(|word| words.contains(&word));
        let is = |words: &[&str]| words.contains(&spaced.as_str());
        let copies = has(COPIES);
        let access = if has(&["patch"]) || has(&["apply"]) && has(&["diff"]) {
            Access::Patch
        } else if has(WRITES) {
            Access::Write
        } else if copies || has(READS) || is(&["file", "fs", "filesystem"]) {
            Access::Read
        } else {
            Access::Unknown
        };
        let reach = if copies || has(TAKES_TREE) {
            Reach::Tree
        } else if has(SEARCHES_TEXT) {
            Reach::Contents
        } else {
            Reach::Itself
        };
        let runs_commands = has(SHELLS) || is(SHELL_VERBS);
        let is_git = has(&["git"]) || is(GIT_VERBS);
        Self {
            is_git,
            access,
            reach,
            copies,
            handles_files: has(FILES) || is(FILE_VERBS) || is(&["read", "write", "edit", "cat"]),
            runs_commands,
            works_in_a_folder: runs_commands || is_git,
            uses_network: has(NETWORK) || is(&["request"]),
        }
    }
}

/// Whether an `action` or `operation` argument turns a reading tool into a writing one.
pub(crate) fn is_writing_verb(verb: &str) -> bool {
    verb.len() <= 64 && matches!(Tool::named(verb).access, Access::Write | Access::Patch)
}

/// `fs.readTextFile` becomes `fs read text file`.
pub(crate) fn spaced_words(name: &str) -> String {
    let mut words = String::with_capacity(name.len() + 4);
    let mut after_lowercase = false;
    for letter in name.chars() {
        if !letter.is_alphanumeric() || after_lowercase && letter.is_uppercase() {
            words.push(' ');
        }
        if letter.is_alphanumeric() {
            words.extend(letter.to_lowercase());
        }
        after_lowercase = letter.is_lowercase();
    }
    words
}

/// What an argument's name says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Path,
    /// A path that is written, whatever the tool does with its others.
    Destination,
    /// The folder in which a command runs. Other paths start there.
    WorkingDirectory,
    /// The repository in which the tool works. Other paths start there.
    Repository,
    /// `source` or `target`: as often a branch, a language or some code as a path.
    MaybeSource,
    MaybeDestination,
    /// `HEAD`, or a file as git has it: `HEAD:.env`.
    Revision,
    /// A branch or a date, which a git tool puts on git's command line.
    GitWord,
    Url,
    Host,
    Command,
    CommandArguments,
    /// A command, if the tool is a shell.
    Script,
    Diff,
    OldText,
    NewText,
    /// What is written or sent. Keys inside it are data.
    Content,
    /// Environment variables or headers. Keys inside it, such as `PATH` or `Host`, are data.
    Settings,
    Verb,
    /// What a search looks for, or leaves out.
    Filter,
    Other,
}

impl Role {
    pub(crate) fn of(key: &str) -> Self {
        let key = squashed(key);
        let key = key.strip_suffix('s').unwrap_or(&key);
        let ends = |endings: &[&str]| endings.iter().any(|ending| key.ends_with(ending));
        let starts = |starts: &[&str]| starts.iter().any(|start| key.starts_with(start));
        match key {
            "cwd" | "workdir" | "workingdir" | "workingdirectory" => Self::WorkingDirectory,
            "repopath" | "repositorypath" => Self::Repository,
            "source" | "src" | "from" | "root" | "location" => Self::MaybeSource,
            "destination" | "dest" | "dst" | "target" | "to" | "output" => Self::MaybeDestination,
            "revision" | "rev" | "ref" | "commit" | "object" | "treeish" | "pathspec" => {
                Self::Revision
            }
            "branch" | "branchname" | "basebranch" | "contain" | "notcontain"
            | "starttimestamp" | "endtimestamp" => Self::GitWord,
            "host" | "hostname" => Self::Host,
            "command" | "cmd" | "commandline" => Self::Command,
            "arg" | "argv" | "argument" => Self::CommandArguments,
            "input" | "script" | "code" => Self::Script,
            "diff" | "patch" | "patche" => Self::Diff,
            "oldtext" | "oldstring" | "oldstr" => Self::OldText,
            "newtext" | "newstring" | "newstr" => Self::NewText,
            "content" | "body" => Self::Content,
            "env" | "environment" | "header" => Self::Settings,
            "action" | "operation" | "op" => Self::Verb,
            "endpoint" | "href" => Self::Url,
            "directorie" | "pathname" => Self::Path,
            _ if ends(&["url", "uri"]) => Self::Url,
            _ if ends(&["pattern", "glob", "query", "exclude", "ignore"]) => Self::Filter,
            _ if key == "xpath" || ends(NOT_FILES) => Self::Other,
            _ if ends(&["path", "file", "filename", "dir", "directory", "folder"]) => {
                if starts(&["dest", "dst", "out", "save", "new"]) {
                    Self::Destination
                } else {
                    Self::Path
                }
            }
            _ => Self::Other,
        }
    }
}

const NOT_FILES: &[&str] = &[
    "jsonpath",
    "jmespath",
    "urlpath",
    "apipath",
    "fieldpath",
    "profile",
    "sortdir",
];

/// A key without case or punctuation. Going through upper case also folds `ſ` to `s`, as the
/// JSON decoder of Go does.
fn squashed(key: &str) -> String {
    if key.is_ascii() {
        let mut key = key.to_ascii_lowercase();
        key.retain(|letter| letter.is_ascii_alphanumeric());
        return key;
    }
    let letters = key.chars().filter(|letter| letter.is_alphanumeric());
    letters
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}
