//! Terminal output. Text from others must stay text, and never drive the terminal.

use std::io::{self, IsTerminal, Write};

use unicode_width::UnicodeWidthStr;

use crate::log::announce;
pub(crate) use chio_types::text::{counted, printable};

/// Longer cells push their own row out of line, and no other.
const MAX_COLUMN_WIDTH: usize = 72;

/// A word that can be pasted into a shell.
pub(crate) fn quoted(word: &str) -> String {
    let word = printable(word);
    shlex::try_quote(&word).unwrap_or_default().into_owned()
}

pub(crate) fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    for line in lines {
        writeln!(stdout, "{}", printable(line.as_ref()))?;
    }
    Ok(())
}

/// Prints a command's whole result. A reader that leaves early does not change its exit code.
pub(crate) fn print_result(lines: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
    match print_lines(lines) {
        Err(error) if reader_left(&error) => Ok(()),
        printed => printed,
    }
}

/// A note for the user, on stderr.
pub(crate) fn advise(text: &str) {
    announce(format_args!("note: {}", printable(text)));
}

/// Asks for a `y`, but only at a terminal: a script has nobody to ask.
pub(crate) fn confirmed(question: &str) -> bool {
    if !io::stdin().is_terminal() {
        return true;
    }
    announce(format_args!("{}; then Enter", printable(question)));
    let typed = io::stdin().lines().next().and_then(Result::ok);
    matches!(
        typed.unwrap_or_default().trim().to_lowercase().as_str(),
        "y" | "yes"
    )
}

/// A full page may not be the whole list.
pub(crate) fn advise_if_full(rows: usize, limit: u8, more: &str) {
    if rows >= usize::from(limit) {
        advise(&format!("these are the newest {rows}; {more}"));
    }
}

pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// Whether the reader closed the pipe, as `head` does. That is no failure.
pub(crate) fn reader_left(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

/// Rows as lines, in aligned columns.
pub(crate) fn columns(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> Vec<String> {
    let rows = rows
        .into_iter()
        .map(|row| row.into_iter().map(|cell| printable(&cell)).collect());
    let rows: Vec<Vec<String>> = rows.collect();
    let width_of = |column: usize| {
        let widths = rows.iter().map(|row| row[column].width());
        let fitting = widths.filter(|width| *width <= MAX_COLUMN_WIDTH);
        fitting.max().unwrap_or_default()
    };
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(width_of));
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths);
        let line: String = cells
            .map(|(cell, width)| cell.clone() + &" ".repeat(width.saturating_sub(cell.width()) + 2))
            .collect();
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    columns([headings.map(str::to_owned)].into_iter().chain(rows))
}

/// Names and their values, one pair a line.
pub(crate) fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> Vec<String> {
    let pairs = pairs.into_iter();
    columns(pairs.map(|(name, value)| [name.to_owned(), value]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_cannot_be_seen_is_spelled_out() {
        let shown = super::printable("é\u{200d}\u{ad}\u{e0041}\u{3164}\n");
        assert_eq!(shown, r"é\u200d\u00ad\udb40\udc41\u3164\u000a");
    }

    #[test]
    fn wide_and_combining_characters_keep_columns_in_line() {
        let rows = [["日本", "a"], ["e\u{301}", "b"], ["abc", "c"]];
        let lines = super::columns(rows.map(|row| row.map(str::to_owned)));
        assert_eq!(lines, ["日本  a", "e\u{301}     b", "abc   c"]);
    }
}
