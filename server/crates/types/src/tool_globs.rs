//! Tools named by a pattern, in which `*` stands for any text and `?` for one character.

use wildmatch::WildMatch;

pub fn is_glob(name: &str) -> bool {
    name.contains(['*', '?'])
}

/// Each pattern with a value. A lookup finds the first that matches.
#[derive(Debug, PartialEq)]
pub struct ToolGlobs<T>(Vec<(WildMatch, T)>);

impl<T> Default for ToolGlobs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ToolGlobs<T> {
    pub fn push(&mut self, pattern: &str, value: T) {
        self.0.push((WildMatch::new(pattern), value));
    }

    pub fn find(&self, tool: &str) -> Option<&T> {
        let found = self.0.iter().find(|(glob, _)| glob.matches(tool));
        found.map(|(_, value)| value)
    }
}
