//! A suggested policy as YAML. Callers' text stands only in quoted strings, never in a comment.

use std::collections::BTreeSet;

use super::usage::{Passage, Usage};

/// A working day, in seconds.
const TTL: u32 = 28_800;

impl Usage {
    /// What a reader must know before trusting the policy. They are among its comments too.
    pub fn caveats(&self) -> Vec<String> {
        let incomplete = format!(
            "In {} of the requests a name, a path or an address was replaced or empty, so it is not granted.",
            self.incomplete
        );
        let caveats = [
            (self.incomplete > 0, incomplete.as_str()),
            (
                self.has_unlistable_path,
                "path_allowlist is switched off: an allowed call had a `path` that is no string.",
            ),
            (
                self.has_unlistable_host,
                "egress_allowlist is switched off: an allowed call had an address that no list can name, or there were too many hosts.",
            ),
        ];
        let applying = caveats.into_iter().filter(|(applies, _)| *applies);
        applying.map(|(_, text)| text.to_owned()).collect()
    }

    /// The lines of a policy in the native format.
    pub fn into_policy(mut self) -> Vec<String> {
        let mut lines = vec![
            format!("# Allows what was allowed in the export (requests: {}).", self.requests),
            "# Read it before you use it: it has no guard for secrets, commands or forbidden files.".to_owned(),
        ];
        lines.extend(self.caveats().iter().map(|it| format!("# {it}")));
        let names = (self.tools.keys().map(|it| &it.1))
            .chain(self.read.iter())
            .chain(self.write.iter());
        if names.into_iter().any(|it| it.contains('?')) {
            lines.push(
                "# Each `?` stands for one character that a pattern cannot spell.".to_owned(),
            );
        }
        lines.push(format!("kernel: {{max_capability_ttl: {TTL}}}"));
        self.write_grants(&mut lines);
        lines.push("guards:".to_owned());
        self.write_confirmations(&mut lines);
        self.write_paths(&mut lines);
        lines.push("  egress_allowlist:".to_owned());
        lines.extend(self.has_unlistable_host.then(switched_off));
        write_list(&mut lines, "allowed_domains", &self.hosts);
        lines
    }

    fn write_grants(&self, lines: &mut Vec<String>) {
        let tools = self.tools.iter().map(|((server, tool), used)| {
            let (server, tool, calls) = (quoted(server), quoted(tool), used.calls);
            format!("{{server: {server}, tool: {tool}, ttl: {TTL}}}  # calls: {calls}")
        });
        let of = |key: &str, names: &BTreeSet<String>| {
            Vec::from_iter(
                names
                    .iter()
                    .map(|it| format!("{{{key}: {}, ttl: {TTL}}}", quoted(it))),
            )
        };
        let lists = [
            ("tools", tools.collect()),
            ("resources", of("uri", &self.resources.0)),
            ("prompts", of("prompt", &self.prompts.0)),
        ];
        let mut lists = lists.iter().filter(|it| !it.1.is_empty()).peekable();
        if lists.peek().is_some() {
            lines.extend(["capabilities:", "  default:"].map(str::to_owned));
        }
        for (key, entries) in lists {
            lines.push(format!("    {key}:"));
            lines.extend(entries.iter().map(|it| format!("      - {it}")));
        }
    }

    fn write_confirmations(&self, lines: &mut Vec<String>) {
        let held = (self.tools.iter()).filter(|(_, used)| used.passage != Passage::Allowed);
        let held = BTreeSet::from_iter(held.map(|((_, tool), _)| tool));
        if !held.is_empty() {
            lines.push("  tool_access:".to_owned());
            let why = "An operator approved these, or all their calls were cancelled. They need --approval-timeout.";
            lines.push(format!("    # {why}"));
            write_list(lines, "require_confirmation", held);
        }
    }

    fn write_paths(&mut self, lines: &mut Vec<String>) {
        lines.push("  path_allowlist:".to_owned());
        lines.extend(self.has_unlistable_path.then(switched_off));
        for (key, list) in [("read", &mut self.read), ("write", &mut self.write)] {
            list.keep_out(&self.denied);
            let patterns = list.finish();
            if list.is_merged {
                let why = "To keep the list short, `**` stands for several folders.";
                lines.push(format!("    # {why}"));
            }
            write_list(lines, key, &patterns);
        }
    }
}

fn switched_off() -> String {
    "    enabled: false".to_owned()
}

fn write_list<'a>(lines: &mut Vec<String>, key: &str, items: impl IntoIterator<Item = &'a String>) {
    let items = Vec::from_iter(
        items
            .into_iter()
            .map(|it| format!("      - {}", quoted(it))),
    );
    lines.push(match items.is_empty() {
        true => format!("    {key}: []  # none was used"),
        false => format!("    {key}:"),
    });
    lines.extend(items);
}

/// A YAML string, in which all but letters and visible ASCII is escaped.
fn quoted(text: &str) -> String {
    // These count as letters, but cannot be seen.
    const FILLERS: [char; 4] = ['\u{115f}', '\u{1160}', '\u{3164}', '\u{ffa0}'];
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' => format!("\\{letter}"),
        ' '..='~' => letter.to_string(),
        _ if letter.is_alphanumeric() && !FILLERS.contains(&letter) => letter.to_string(),
        _ => format!("\\U{:08x}", u32::from(letter)),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
