//! What policies and servers files are written in: YAML or JSON, regexes and CEL. Each is checked
//! as it is read, so that a mistake is reported at its own line.

mod comments;
pub mod expression;
pub mod list;
mod outline;
pub mod regexes;
pub mod rewriter;
mod scalars;
pub mod source;
pub mod typos;
