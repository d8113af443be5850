//! A failure that shows one id or key by its placeholder shows those beside it in the same way.

use serde_json::{Value, json};

use crate::record::Failure;
use crate::snapshot::Normaliser;

/// Each kind of placeholder, with a key under which a body has such a value.
const KINDS: [(&str, &str); 4] = [
    ("[key:", "publicKey"),
    ("[subject:", "subjectPublicKey"),
    ("[session:", "sessionId"),
    ("[capability:", "capabilityId"),
];
/// A shorter word may be as long as an id by chance.
const SHORTEST_ID: usize = 16;

/// `known`, and a number for each id or key of the failure that stands beside a numbered one.
pub(super) fn numbering_for(failure: &Failure, known: &Normaliser) -> Normaliser {
    let (texts, mut numbering) = ([&failure.expected, &failure.actual], known.clone());
    let is_in_a_word = |it: char| it.is_ascii_alphanumeric() || it == '-' || it == '_';
    let words = texts.iter().flat_map(|it| it.split(|it| !is_in_a_word(it)));
    let words = Vec::from_iter(words.filter(|word| word.len() >= SHORTEST_ID));
    let key_for = |word: &str| {
        let placeholder = known.replace_known(word);
        let kind = KINDS.iter().find(|(kind, _)| placeholder.starts_with(kind));
        kind.map(|(_, key)| (word.len(), *key))
    };
    let numbered = Vec::from_iter(words.iter().filter_map(|word| key_for(word)));
    if numbered.is_empty() {
        return numbering;
    }
    // An object says what each of its values is. A bare word is taken for one that is as long.
    for body in texts
        .iter()
        .flat_map(|it| serde_json::from_str::<Value>(it))
    {
        numbering.normalise(body);
    }
    for word in words.iter().filter(|it| it.contains(char::is_numeric)) {
        if let Some((_, key)) = numbered.iter().find(|(length, _)| *length == word.len()) {
            numbering.normalise(json!({*key: word}));
        }
    }
    numbering
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(expected: Value, actual: Value) -> [String; 2] {
        let mut known = Normaliser::default();
        known.normalise(json!({"publicKey": "1".repeat(64)}));
        let failure = Failure {
            expected: expected.to_string(),
            actual: actual.to_string(),
            ..Failure::default()
        };
        let numbering = numbering_for(&failure, &known);
        [failure.expected, failure.actual].map(|it| numbering.replace_known(&it))
    }

    #[test]
    fn two_keys_are_both_numbered_or_both_written_out() {
        let [first, second, third] = ["1", "2", "3"].map(|digit| json!(digit.repeat(64)));
        assert_eq!(
            shown(second.clone(), first.clone()),
            [r#""[key:2]""#, r#""[key:1]""#]
        );
        assert_eq!(
            shown(json!([first]), json!({"subjectPublicKey": second}))[1],
            r#"{"subjectPublicKey":"[subject:1]"}"#
        );
        assert_eq!(
            shown(second.clone(), third.clone()),
            [second.to_string(), third.to_string()]
        );
    }
}
