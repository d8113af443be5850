//! Text for people to read.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Controls, and the invisible marks that reorder or hide what is around them.
static UNSAFE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]").expect("a valid regex")
});

/// One line, with each unsafe character spelled as in JSON, so that JSON keeps its meaning.
pub fn printable(text: &str) -> String {
    let spelled = |found: &Captures<'_>| {
        String::from_iter(found[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")))
    };
    UNSAFE.replace_all(text, spelled).into_owned()
}

/// `1 receipt`, `2 receipts`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
