//! JSON with comments. YAML reads it without complaint, and makes each comment part of a value.

use serde::de::{Error, IgnoredAny};

/// The text with spaces for its comments and trailing commas, so that every key keeps its line.
/// Fails if the result is not JSON.
pub(crate) fn plain_json(text: &str) -> Result<String, serde_json::Error> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut json = text.clone().into_bytes();
    let stripped = json_strip_comments::strip_slice(&mut json);
    // The library blanks the line breaks within a comment too.
    for (at, _) in text.match_indices('\n') {
        json[at] = b'\n';
    }
    serde_json::from_slice::<IgnoredAny>(&json)?;
    stripped
        .map_err(|_| serde_json::Error::custom("a `/` stands outside any string or comment"))?;
    Ok(String::from_utf8_lossy(&json).into_owned())
}

/// Whether YAML without quotes holds what was meant as a comment. `rm /*` and `a://b` do not.
pub(crate) fn is_in(text: &str) -> bool {
    let mut words = text.split(' ');
    let opens_a_block = text.starts_with("/* ") || text.contains(" /* ");
    let is_a_block = text.starts_with("/*") && text.contains("*/ ")
        || text.contains(" /*") && text.ends_with("*/");
    opens_a_block || is_a_block || words.any(|word| word.starts_with("//"))
}

/// Whether to report a parse error as one of JSON: the file starts like JSON and has comments.
pub(crate) fn is_meant_as_json(text: &str) -> bool {
    let start = text.trim_start();
    let is_json = start
        .strip_prefix('{')
        .map_or(start.starts_with('/'), |rest| {
            rest.trim_start().starts_with(['"', '/'])
        });
    is_json && is_in(&text.replace(char::is_whitespace, " "))
}
