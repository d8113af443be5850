//! Canonical JSON: RFC 8785, with the two departures that existing verifiers expect.
//! U+007F to U+009F are escaped, and 64-bit integers keep all their digits.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::Formatter;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::jsonrpc::unambiguous_value;

pub fn canonical(value: &Value) -> String {
    as_declared(&Sorted(value))
}

/// The canonical form of a struct that declares its fields in key order, without building a tree.
pub(super) fn as_declared(value: &impl Serialize) -> String {
    let mut text = Vec::with_capacity(1280);
    let mut serializer = serde_json::Serializer::with_formatter(&mut text, Canonical);
    let written = value.serialize(&mut serializer);
    written.expect("writing JSON to memory cannot fail");
    String::from_utf8(text).expect("serde_json writes UTF-8")
}

pub(super) fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// JSON that has a canonical form. A repeated key, 1e999 or a lone surrogate has none.
pub fn parse(json: &RawValue) -> Result<Value, serde_json::Error> {
    unambiguous_value(json)
}

struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Sorted)),
            Value::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members
                    .sort_by(|(left, _), (right, _)| left.encode_utf16().cmp(right.encode_utf16()));
                serializer.collect_map(members.into_iter().map(|(key, value)| (key, Sorted(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

struct Canonical;

impl Formatter for Canonical {
    fn write_f64<W: Write + ?Sized>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        writer.write_all(ryu_js::Buffer::new().format(value).as_bytes())
    }

    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        let bytes = fragment.as_bytes();
        if bytes.is_ascii() && !bytes.contains(&0x7f) {
            return writer.write_all(bytes);
        }
        let mut written = 0;
        for (at, mark) in fragment.char_indices() {
            if ('\u{7f}'..='\u{9f}').contains(&mark) {
                writer.write_all(&bytes[written..at])?;
                write!(writer, "\\u{:04x}", u32::from(mark))?;
                written = at + mark.len_utf8();
            }
        }
        writer.write_all(&bytes[written..])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(text: &str) -> Result<Value, serde_json::Error> {
        parse(serde_json::from_str(text)?)
    }

    #[test]
    fn each_text_has_the_form_that_the_rules_give() {
        let cases = [
            (
                r#" { "b" : [ 1 , null ] , "a" : true } "#,
                r#"{"a":true,"b":[1,null]}"#,
            ),
            (
                "[1.0,-0.0,-0,1e2,4.50,2e-3,1e-7,1e20,1e21,333333333.33333329]",
                "[1,0,0,100,4.5,0.002,1e-7,100000000000000000000,1e+21,333333333.3333333]",
            ),
            (
                "[9007199254740993,18446744073709551615,-9223372036854775808]",
                "[9007199254740993,18446744073709551615,-9223372036854775808]",
            ),
            (
                r#""\u0008\u000a\u001F\/\"\\\u0041""#,
                r#""\b\n\u001f/\"\\A""#,
            ),
            (
                "\"~\u{7f}\u{9f}\u{a0}\u{2028}\"",
                "\"~\\u007f\\u009f\u{a0}\u{2028}\"",
            ),
            // By UTF-16 unit, a surrogate pair comes before U+FB33.
            (
                r#"{"\ufb33":1,"\ud83d\ude00":2,"\u0080":3}"#,
                "{\"\\u0080\":3,\"\u{1f600}\":2,\"\u{fb33}\":1}",
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(canonical(&read(text).unwrap()), expected);
        }
    }

    #[test]
    fn ambiguous_or_unrepresentable_json_has_none() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        for text in [r#"{"a":1,"a":2}"#, "1e999", r#""\ud800""#, &deep] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = || prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter);
        let scalar = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            text().prop_map(Value::from),
        ];
        scalar.prop_recursive(4, 32, 5, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    /// Equality, but for a float that is whole and so reads back as an integer.
    fn means_the_same(given: &Value, read: &Value) -> bool {
        match (given, read) {
            (Value::Number(given), Value::Number(read)) if given.is_f64() => {
                given.as_f64() == read.as_f64()
            }
            (Value::Array(given), Value::Array(read)) => {
                given.len() == read.len()
                    && given
                        .iter()
                        .zip(read)
                        .all(|(given, read)| means_the_same(given, read))
            }
            (Value::Object(given), Value::Object(read)) => {
                given.keys().eq(read.keys())
                    && given
                        .iter()
                        .all(|(key, given)| means_the_same(given, &read[key]))
            }
            _ => given == read,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_form_keeps_the_meaning_and_is_its_own_form(value in values()) {
            let text = canonical(&value);
            let again = read(&text).unwrap();
            prop_assert!(means_the_same(&value, &again), "{text}");
            prop_assert!(!text.contains(char::is_control));
            prop_assert_eq!(canonical(&again), text);
        }

        #[test]
        fn layout_does_not_change_the_form(value in values()) {
            let pretty = serde_json::to_string_pretty(&value).unwrap();
            prop_assert_eq!(canonical(&read(&pretty).unwrap()), canonical(&value));
        }
    }
}
