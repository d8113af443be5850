//! What a server's command says about its relative paths.

use std::ffi::OsString;

/// Where a server starts a relative path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// Anywhere: on another machine, or in a root that a client offers.
    Unknown,
    /// In its working folder, or in a folder on its command line.
    AnyOfItsFolders,
    /// `mcp-server-git` starts a repository's path in its working folder, whatever `--repository` says.
    GitServer,
    /// `@modelcontextprotocol/server-filesystem` starts it in the first folder that it serves, and
    /// opens nothing outside those that it serves.
    FileServer,
}

impl Start {
    /// The server that a word of a command runs, as a package, a module, a program or a script.
    fn of_word(word: &str) -> Option<Self> {
        let word = word.strip_suffix("/dist/index.js").unwrap_or(word);
        let unversioned = |name: &str| {
            let (_, version) = word.rsplit_once(name)?;
            let is_pinned = version.starts_with(['@', '=']) && !version.contains('/');
            let before = &word[..word.len() - version.len() - name.len()];
            let is_whole = before.is_empty() || before.ends_with('/');
            (is_whole && (version.is_empty() || is_pinned)).then_some(())
        };
        let servers = [
            ("@modelcontextprotocol/server-filesystem", Self::FileServer),
            ("mcp-server-filesystem", Self::FileServer),
            ("mcp-server-git", Self::GitServer),
            ("mcp_server_git", Self::GitServer),
        ];
        servers
            .into_iter()
            .find_map(|(name, start)| unversioned(name).map(|()| start))
    }

    /// The server must be the program, or the first word that a runner such as `npx` takes for
    /// what to run. Elsewhere its name may be another program's data. Also gives its arguments.
    pub(super) fn of_command(command: &[OsString]) -> Option<(Self, &[OsString])> {
        const RUNNERS: &[&str] = &[
            "node", "npx", "npm", "pnpm", "pnpx", "yarn", "bun", "bunx", "uvx", "pipx", "python",
            "exec", "dlx", "run",
        ];
        let is_runner = |word: &str| {
            let program = word.rsplit('/').next().unwrap_or_default();
            RUNNERS.contains(&program.trim_end_matches(|it: char| it == '.' || it.is_ascii_digit()))
        };
        let is_plain_flag = |word: &str| word.starts_with('-') && !word.contains('=');
        let mut words = command
            .iter()
            .map(|word| word.to_string_lossy())
            .enumerate();
        let (index, word) = words.find(|(_, word)| !is_runner(word) && !is_plain_flag(word))?;
        Some((Self::of_word(&word)?, &command[index + 1..]))
    }
}
