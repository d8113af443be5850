//! Makes a stranger's text fit for a terminal, a report or a shell.

/// Cuts a text to at most `limit` bytes, and says so.
pub(crate) fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}… (cut)", &text[..text.floor_char_boundary(limit)])
}

/// As `String::from_utf8_lossy`, which is slow for the sound text that nearly all replies are.
pub(crate) fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into_owned())
}

/// Spells out what would steer a terminal, turn a line around, or make XML unreadable.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let is_direction_mark =
            matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let is_outside_xml = matches!(character, '\u{fffe}' | '\u{ffff}');
        if (character.is_control() && character != '\n') || is_direction_mark || is_outside_xml {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub(crate) fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n")
}

/// One word of a shell command.
pub(crate) fn quoted(word: &str) -> String {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "/._-+=:@".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Such as `1 scenario` or `2 scenarios`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
