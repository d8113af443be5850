//! The Prometheus text format, version 0.0.4. Unlike a scraper's library, it names every bad line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

const NAME: &str = "[a-zA-Z_:][a-zA-Z0-9_:]*";
const LABEL: &str = r#"([a-zA-Z_][a-zA-Z0-9_]*)[ \t]*=[ \t]*"((?:[^"\\]|\\[\\"n])*)""#;

#[derive(Debug, Default)]
pub(crate) struct Exposition {
    /// Each family's declared type.
    pub types: BTreeMap<String, String>,
    /// Every label in use, with its value.
    pub labels: BTreeSet<(String, String)>,
    /// The value of each series, by its name and its labels.
    pub samples: BTreeMap<(String, BTreeMap<String, String>), f64>,
    pub errors: Vec<String>,
}

impl Exposition {
    /// Whether a series of this name can only grow: a counter, or a count of a histogram or a summary.
    pub(crate) fn is_a_counter(&self, name: &str) -> bool {
        let kind = |family: &str| self.types.get(family).map(String::as_str);
        let family = name.strip_suffix("_count").or(name.strip_suffix("_bucket"));
        kind(name) == Some("counter")
            || matches!(family.and_then(kind), Some("histogram" | "summary"))
    }
}

struct Grammar {
    name: Regex,
    label: Regex,
    sample: Regex,
}

static GRAMMAR: LazyLock<Grammar> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(pattern).expect("the pattern is valid");
    let labels = format!(r"[ \t]*(?:{LABEL}[ \t]*(?:,[ \t]*{LABEL}[ \t]*)*,?[ \t]*)?");
    Grammar {
        name: compile(&format!("^{NAME}$")),
        label: compile(LABEL),
        sample: compile(&format!(
            r"^(?<name>{NAME})(?:[ \t]*\{{(?<labels>{labels})\}}[ \t]*|[ \t]+)(?<value>[^ \t]+)(?:[ \t]+-?[0-9]+)?$"
        )),
    }
});

pub(crate) fn parse(text: &str) -> Exposition {
    let mut parser = Parser::default();
    for line in text.split('\n').map(|line| line.trim_matches([' ', '\t'])) {
        let result = match line.strip_prefix('#') {
            Some(comment) => parser.comment(comment),
            None if line.is_empty() => Ok(()),
            None => parser.sample(line),
        };
        if let Err(error) = result {
            parser.exposition.errors.push(format!("{error}: {line}"));
        }
    }
    if !text.is_empty() && !text.ends_with('\n') {
        parser
            .exposition
            .errors
            .push("the last line does not end".to_owned());
    }
    parser.exposition
}

#[derive(Default)]
struct Parser {
    exposition: Exposition,
    helped: BTreeSet<String>,
}

impl Parser {
    fn comment(&mut self, comment: &str) -> Result<(), &'static str> {
        let words: Vec<_> = comment
            .split([' ', '\t'])
            .filter(|word| !word.is_empty())
            .collect();
        match words[..] {
            ["HELP" | "TYPE", name, ..] if !GRAMMAR.name.is_match(name) => Err("a bad metric name"),
            ["HELP", name, ..] => self
                .helped
                .insert(name.to_owned())
                .then_some(())
                .ok_or("a second HELP line"),
            [
                "TYPE",
                name,
                kind @ ("counter" | "gauge" | "histogram" | "summary" | "untyped"),
            ] => {
                if self
                    .exposition
                    .samples
                    .keys()
                    .any(|(sampled, _)| sampled == name)
                {
                    return Err("a TYPE line after its samples");
                }
                let earlier = self
                    .exposition
                    .types
                    .insert(name.to_owned(), kind.to_owned());
                earlier.map_or(Ok(()), |_| Err("a second TYPE line"))
            }
            ["TYPE", ..] => Err("not a known type"),
            _ => Ok(()),
        }
    }

    fn sample(&mut self, line: &str) -> Result<(), &'static str> {
        let parts = GRAMMAR.sample.captures(line).ok_or("not a sample")?;
        let mut labels = BTreeMap::new();
        for label in GRAMMAR
            .label
            .captures_iter(parts.name("labels").map_or("", |labels| labels.as_str()))
        {
            if labels
                .insert(label[1].to_owned(), label[2].to_owned())
                .is_some()
            {
                return Err("a label twice");
            }
        }
        self.exposition.labels.extend(labels.clone());
        let value = parts["value"].parse().map_err(|_| "not a number")?;
        let earlier = (self.exposition.samples).insert((parts["name"].to_owned(), labels), value);
        earlier.map_or(Ok(()), |_| Err("a series twice"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_line_is_read() {
        let text = "# a remark\n# HELP a Some words.\n# TYPE a histogram\n\n\
                    a_bucket{x=\"q\\\"},\",le=\"+Inf\",} 1e3 17\nb NaN\nc{} -Inf\n";
        let exposition = parse(text);
        assert_eq!(exposition.errors, [""; 0]);
        assert_eq!(exposition.types["a"], "histogram");
        assert!(exposition.labels.contains(&("le".into(), "+Inf".into())));
    }

    #[test]
    fn each_bad_line_is_an_error() {
        for text in [
            "a 1",
            "a\n",
            "a one\n",
            "a 1 2 3\n",
            "1a 1\n",
            "a-b 1\n",
            "a{x=1} 1\n",
            "a{x=\"1\" 1\n",
            "a{x=\"\\q\"} 1\n",
            "a{x=\"1\" y=\"2\"} 1\n",
            "a{x=\"1\",x=\"2\"} 1\n",
            "a 1\na 2\n",
            "a 1\r\n",
            "# TYPE a count\n",
            "# TYPE a gauge\n# TYPE a gauge\n",
            "a 1\n# TYPE a gauge\n",
            "{\"a\":1}\n",
        ] {
            assert_eq!(parse(text).errors.len(), 1, "{text:?}");
        }
    }
}
