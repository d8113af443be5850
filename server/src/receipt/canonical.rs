//! Canonical JSON: RFC 8785, with the two departures that existing verifiers expect.
//! U+007F to U+009F are escaped, and 64-bit integers keep all their digits.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::Formatter;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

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
    serde_json::from_str(json.get())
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
