//! Rejects typing mistakes that would make an entry match nothing.

const MAX_PATTERN_BYTES: usize = 2048;

/// Rejects the characters that a word processor, a web page or a YAML escape leaves in an entry.
pub fn check_typing(text: &str) -> Result<(), String> {
    const CURLY_QUOTES: &[char] = &['“', '”', '‘', '’', '„', '‚', '«', '»', '´'];
    let problem = if text.trim().is_empty() || text.len() > MAX_PATTERN_BYTES {
        format!("an entry must hold 1 to {MAX_PATTERN_BYTES} bytes")
    } else if text.contains('\u{8}') {
        "in double quotes, YAML reads `\\b` as a backspace: use single quotes".to_owned()
    } else if let Err(problem) = check_visible(text) {
        problem
    } else if text.starts_with(CURLY_QUOTES) || text.ends_with(CURLY_QUOTES) {
        "the entry has curly quotes: use straight ones".to_owned()
    } else if text.ends_with(',') && !text.ends_with("\\,") {
        "the entry ends with a comma: remove it".to_owned()
    } else if text.ends_with(['\n', '\r']) {
        "the entry ends with a line break: write it in quotes, on one line".to_owned()
    } else {
        return Ok(());
    };
    Err(problem)
}

pub fn check_visible(text: &str) -> Result<(), String> {
    let is_unseen = |letter: &char| match letter {
        ' ' | '\t'..='\r' => false,
        '\u{ad}'
        | '\u{200b}'..='\u{200f}'
        | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{2069}'
        | '\u{feff}' => true,
        _ => letter.is_control() || letter.is_whitespace(),
    };
    text.chars().find(is_unseen).map_or(Ok(()), |letter| {
        Err(format!(
            "the entry holds the invisible character U+{:04X}",
            u32::from(letter)
        ))
    })
}

/// For entries other than regexes, where a space or a quote at either end is never meant.
pub fn check_plain_typing(text: &str) -> Result<(), String> {
    const STRAY: &[char] = &['"', '\'', '`', ',', ';'];
    check_typing(text)?;
    let problem = if text.trim() != text {
        "the entry starts or ends with a space: remove it"
    } else if text.contains(char::is_control) {
        "the entry holds a tab or a line break: use single quotes, on one line"
    } else if text.starts_with(STRAY) || text.ends_with(STRAY) {
        "the entry starts or ends with a stray quote, comma or semicolon: remove it"
    } else if text.contains("${caller.") {
        "a policy is the same for all its callers, so `${caller.…}` would match nothing: write `*` there"
    } else if text.starts_with("- ") {
        "the entry starts with a list's dash: remove it"
    } else {
        return Ok(());
    };
    Err(problem.to_owned())
}

pub const RUN_TOGETHER: &str = "this looks like two entries: give each its own `-` line";
