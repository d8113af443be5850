//! Canonical JSON: RFC 8785, with the two departures that existing verifiers expect.
//! U+007F to U+009F are escaped, and 64-bit integers keep all their digits.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::Formatter;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use chio_types::decimal::Decimal;
use chio_types::keys::in_hex;

pub fn canonical(value: &Value) -> String {
    as_declared(&Sorted(value))
}

/// The canonical form of a struct that declares its fields in key order, without building a tree.
pub(crate) fn as_declared(value: &impl Serialize) -> String {
    let mut text = Vec::with_capacity(2048);
    let mut serializer = serde_json::Serializer::with_formatter(&mut text, Canonical);
    let written = value.serialize(&mut serializer);
    written.expect("writing JSON to memory cannot fail");
    String::from_utf8(text).expect("serde_json writes UTF-8")
}

pub(crate) fn sha256(text: &str) -> String {
    in_hex(&Sha256::digest(text))
}

/// JSON that has a canonical form. A repeated key, 1e999 or a lone surrogate has none.
pub fn parse(json: &RawValue) -> Result<Value, serde_json::Error> {
    canonical_text(json.get())?;
    serde_json::from_str(json.get())
}

/// The canonical form of a JSON text, in memory proportional to its length: no tree is built.
pub(crate) fn canonical_text(json: &str) -> Result<String, serde_json::Error> {
    let mut text = Vec::with_capacity(json.len());
    Rewriter(&mut text).deserialize(&mut serde_json::Deserializer::from_str(json))?;
    Ok(String::from_utf8(text).expect("serde_json writes UTF-8"))
}

/// Whether the canonical form of this JSON has another value for some number.
pub(crate) fn rounds_a_number(json: &str) -> bool {
    let is_rounded = |number: &str| {
        // A double keeps any 15 digits, and the canonical form any integer of 64 bits.
        let is_short = number.len() <= 15 && !number.contains(['e', 'E']);
        let is_kept = |double| Decimal::of(number).is_some_and(|it| it.is_kept_by(double));
        !is_short
            && number.parse::<i64>().is_err()
            && number.parse::<u64>().is_err()
            && number.parse().is_ok_and(|double| !is_kept(double))
    };
    let mut is_in_a_string = false;
    let mut outside_strings = json.split('"').filter(|piece| {
        let escapes_the_quote = piece
            .bytes()
            .rev()
            .take_while(|byte| *byte == b'\\')
            .count()
            % 2
            == 1;
        let is_outside = !is_in_a_string;
        is_in_a_string = is_outside || escapes_the_quote;
        is_outside
    });
    outside_strings.any(|it| {
        it.split(|sign: char| "[]{},: \t\r\n".contains(sign))
            .any(is_rounded)
    })
}

struct Rewriter<'a>(&'a mut Vec<u8>);

#[derive(Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Rewriter<'_> {
    fn scalar<E: Error>(self, value: impl Serialize) -> Result<(), E> {
        let mut serializer = serde_json::Serializer::with_formatter(self.0, Canonical);
        value.serialize(&mut serializer).map_err(E::custom)
    }

    /// Ends a list whose members each have a comma after them.
    fn close(self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for Rewriter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Rewriter<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.scalar(value)
    }

    /// The text lends only a string without escapes, which then needs none unless it has U+007F or beyond.
    fn visit_borrowed_str<E: Error>(self, value: &'de str) -> Result<(), E> {
        self.0.push(b'"');
        let written = Canonical.write_string_fragment(self.0, value);
        self.0.push(b'"');
        written.map_err(E::custom)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while items.next_element_seed(Rewriter(self.0))?.is_some() {
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        self.0.push(b'{');
        let (start, mut members) = (self.0.len(), Vec::new());
        while let Some(Key(key)) = map.next_key()? {
            let from = self.0.len() - start;
            match key {
                Cow::Borrowed(plain) => Rewriter(self.0).visit_borrowed_str(plain)?,
                Cow::Owned(_) => Rewriter(self.0).scalar(&key)?,
            }
            self.0.push(b':');
            map.next_value_seed(Rewriter(self.0))?;
            self.0.push(b',');
            members.push((key, from..self.0.len() - start));
        }
        if !members.is_sorted_by(|(left, _), (right, _)| key_order(left, right).is_lt()) {
            members.sort_unstable_by(|(left, _), (right, _)| key_order(left, right));
            if members.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                return Err(A::Error::custom("a key is repeated"));
            }
            let unsorted = self.0.split_off(start);
            for (_, bytes) in members {
                self.0.extend_from_slice(&unsorted[bytes]);
            }
        }
        self.close(b'}');
        Ok(())
    }
}

fn key_order(left: &str, right: &str) -> std::cmp::Ordering {
    // UTF-8 and UTF-16 disagree only on the order of two characters that are both beyond ASCII.
    match left.is_ascii() {
        true => left.cmp(right),
        false => left.encode_utf16().cmp(right.encode_utf16()),
    }
}

struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Sorted)),
            Value::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by(|(left, _), (right, _)| key_order(left, right));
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
            assert_eq!(canonical_text(text).unwrap(), expected);
        }
    }

    #[test]
    fn ambiguous_or_unrepresentable_json_has_none() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        for text in [r#"{"a":1,"a":2}"#, "1e999", r#""\ud800""#, &deep] {
            assert!(
                read(text).is_err() && canonical_text(text).is_err(),
                "{text}"
            );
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
            prop_assert_eq!(canonical_text(&pretty).unwrap(), canonical(&value));
        }
    }
}
