//! Why a wrapper script cannot be executed, which the system reports as just "No such file".

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Linux reads no more of a `#!` line.
const LONGEST_FIRST_LINE: u64 = 256;

pub(crate) fn flaw(program: &Path) -> Option<String> {
    let mut start = Vec::new();
    let file = File::open(program).ok()?;
    file.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
    flaw_in(&start)
}

fn flaw_in(start: &[u8]) -> Option<String> {
    if [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"]
        .iter()
        .any(|mark| start.starts_with(mark))
    {
        return Some("it begins with a byte order mark; save it as UTF-8 without one".to_owned());
    }
    let text = String::from_utf8_lossy(start);
    let Some(line) = text.split('\n').next()?.strip_prefix("#!") else {
        let is_late = text.trim_start().starts_with("#!");
        return is_late.then(|| "its `#!` must be the very first thing in the file".to_owned());
    };
    if line.contains('\r') {
        return Some("it has Windows line endings (CRLF); save it with LF".to_owned());
    }
    let interpreter = line.split_whitespace().next()?;
    (interpreter.starts_with('/') && !Path::new(interpreter).exists())
        .then(|| format!("its first line names {interpreter}, which does not exist"))
}

#[cfg(test)]
mod tests {
    use super::flaw_in;

    #[test]
    fn each_way_to_save_a_script_wrongly_is_named() {
        for (start, cause) in [
            ("#!/bin/sh\r\nexec edge\r\n", "CRLF"),
            ("#!/usr/bin/env sh\r\n", "CRLF"),
            ("\u{feff}#!/bin/sh\n", "byte order mark"),
            ("\n#!/bin/sh\n", "very first"),
            ("#! /no/such/shell -e\n", "names /no/such/shell, which"),
        ] {
            assert!(
                flaw_in(start.as_bytes()).unwrap().contains(cause),
                "{start}"
            );
        }
        for sound in [&b"#!/bin/sh -e\nprintf '\r'\n"[..], b"\x7fELF\r\n", b""] {
            assert_eq!(flaw_in(sound), None);
        }
    }
}
