//! Copies a text while replacing parts of it, from left to right.

use std::ops::Range;

pub struct Rewriter<'a> {
    pub source: &'a str,
    /// Where the last replaced part ended.
    pub copied: usize,
    output: String,
}

impl<'a> Rewriter<'a> {
    pub fn new(source: &'a str) -> Self {
        Self {
            source,
            copied: 0,
            output: String::new(),
        }
    }

    pub fn replace(&mut self, part: Range<usize>, with: &str) {
        self.output
            .extend([&self.source[self.copied..part.start], with]);
        self.copied = part.end;
    }

    pub fn finish(self) -> String {
        self.output + &self.source[self.copied..]
    }
}
