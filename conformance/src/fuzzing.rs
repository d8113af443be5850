//! What must hold for any input to the suite's Prometheus parser. Built only by `ci/fuzz`.

use std::collections::BTreeMap;

use crate::formats::prometheus::parse;

const BLANKS: [char; 2] = [' ', '\t'];

/// Each sample line is accepted exactly when a second reader, which uses no regex, accepts it,
/// and with the same labels. No bad line is lost among others, and no text breaks out of a label.
pub fn prometheus(input: &str) {
    let whole = parse(input);
    for line in input.split('\n').map(|line| line.trim_matches(BLANKS)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let alone = parse(&format!("{line}\n"));
        match labels_of_sample(line) {
            Some(labels) => {
                assert_eq!(alone.errors, [""; 0]);
                assert!(
                    alone
                        .labels
                        .iter()
                        .map(|(name, value)| (&**name, &**value))
                        .eq(labels)
                );
                assert!(alone.labels.is_subset(&whole.labels));
            }
            None => assert!(whole.errors.contains(&alone.errors[0])),
        }
    }

    let escaped = input
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    let labelled = parse(&format!("a{{b=\"{escaped}\"}} 1\n"));
    assert_eq!(labelled.errors, [""; 0]);
    assert_eq!(labelled.labels, [("b".to_owned(), escaped)].into());
}

fn labels_of_sample(line: &str) -> Option<BTreeMap<&str, &str>> {
    let (_, mut rest) = name(line, "_:")?;
    let mut labels = BTreeMap::new();
    if let Some(inside) = after(rest, '{') {
        rest = inside;
        while !rest.starts_with('}') {
            let (label, assignment) = name(rest, "_")?;
            let (value, next) = quoted(after(assignment, '=')?)?;
            if labels.insert(label, value).is_some() {
                return None;
            }
            let next = next.trim_start_matches(BLANKS);
            rest = if next.starts_with('}') {
                next
            } else {
                after(next, ',')?
            };
        }
        rest = &rest[1..];
    } else if !rest.starts_with(BLANKS) {
        return None;
    }
    let mut words = rest.split(BLANKS).filter(|word| !word.is_empty());
    words.next()?.parse::<f64>().ok()?;
    let is_timestamp = |word: &str| {
        let digits = word.strip_prefix('-').unwrap_or(word);
        !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())
    };
    (words.next().is_none_or(is_timestamp) && words.next().is_none()).then_some(labels)
}

fn name<'a>(text: &'a str, marks: &str) -> Option<(&'a str, &'a str)> {
    let end = text.find(|mark: char| !mark.is_ascii_alphanumeric() && !marks.contains(mark));
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    (!name.chars().next()?.is_ascii_digit()).then_some((name, rest))
}

/// What follows `mark`, which may have blanks around it.
fn after(text: &str, mark: char) -> Option<&str> {
    Some(
        text.trim_start_matches(BLANKS)
            .strip_prefix(mark)?
            .trim_start_matches(BLANKS),
    )
}

fn quoted(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix('"')?;
    let mut marks = text.char_indices();
    loop {
        match marks.next()? {
            (end, '"') => return Some((&text[..end], &text[end + 1..])),
            (_, '\\') if !matches!(marks.next()?.1, '\\' | '"' | 'n') => return None,
            _ => {}
        }
    }
}
