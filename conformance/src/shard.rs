//! One of several equal parts of a run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Every shard of a default run still gets some plays.
const MOST_SHARDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Shard {
    /// From 1.
    pub number: usize,
    pub count: usize,
}

impl Shard {
    /// Plays are dealt out in turn, as neighbours take about as long.
    pub(crate) fn has(self, position: usize) -> bool {
        position % self.count + 1 == self.number
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('/');
        let numbers = parts.and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers {
            Some((number, count @ ..=MOST_SHARDS)) if (1..=count).contains(&number) => {
                Ok(Self { number, count })
            }
            _ => Err(format!(
                "it must be I/N, such as 2/4, with I from 1 to N and N up to {MOST_SHARDS}"
            )),
        }
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
