//! The tool calls of the last hour. Each receipt is read once, so a poll costs only what is new.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::table::ReceiptStore;
use crate::error::StoreError;
use crate::statement::{Row, sql};
use chio_receipt::Kind;
use chio_types::api::status::{Activity, Minute, Outcomes};
use chio_types::clock::UnixSeconds;

const MINUTES: u64 = 60;
const STEP: u64 = 1000;
/// Well within the time that an edge waits for its plane.
const MAX_COUNTING_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ActivityCounter {
    /// The receipts up to this number are counted, or too old.
    counted: u64,
    /// How far the store was pruned, and where the hour began, at the latest count.
    pruned: u64,
    since: u64,
    by_minute_and_server: BTreeMap<(u64, String), Outcomes>,
}

struct Call {
    number: u64,
    at: u64,
    server: String,
    outcome: Outcomes,
}

impl ActivityCounter {
    /// Counts the receipts that `store` has gained, and returns the hour that ends with the minute of `now`.
    pub async fn count(
        &mut self,
        store: &ReceiptStore,
        now: UnixSeconds,
    ) -> Result<Activity, StoreError> {
        let (began, since) = (
            Instant::now(),
            (now.0 / 60).saturating_sub(MINUTES - 1) * 60,
        );
        let (pruned, too_old, last) = bounds(store, since).await?;
        // Start again after a prune, a restore, or a clock that was set back.
        if pruned != self.pruned || last < self.counted || since < self.since {
            *self = Self::default();
        }
        (self.pruned, self.since) = (pruned, since);
        self.counted = self.counted.max(too_old.min(last));
        self.by_minute_and_server.retain(|(at, _), _| *at >= since);
        while self.counted < last && began.elapsed() < MAX_COUNTING_TIME {
            let calls = calls_after(store, self.counted).await?;
            self.counted = calls.last().map_or(last, |call| call.number);
            for call in calls.into_iter().filter(|call| call.at >= since) {
                let key = (call.at / 60 * 60, call.server);
                *self.by_minute_and_server.entry(key).or_default() += call.outcome;
            }
        }
        Ok(self.activity(self.counted < last))
    }

    fn activity(&self, partial: bool) -> Activity {
        let mut minutes = Vec::from_iter((0..MINUTES).map(|index| Minute {
            at: UnixSeconds(self.since + index * 60),
            calls: Outcomes::default(),
        }));
        let mut servers = BTreeMap::<String, Outcomes>::new();
        for ((at, server), outcomes) in &self.by_minute_and_server {
            // The calls of an edge whose clock is ahead count in the latest minute.
            let index = ((at - self.since) / 60).min(MINUTES - 1);
            minutes[index as usize].calls += *outcomes;
            *servers.entry(server.clone()).or_default() += *outcomes;
        }
        Activity {
            fleet: false,
            minutes,
            partial,
            servers,
        }
    }
}

/// The last number that is pruned, the last that the index knows to be before `since`, and the last of all.
async fn bounds(store: &ReceiptStore, since: u64) -> Result<(u64, u64, u64), StoreError> {
    let query = "SELECT pruned,
        COALESCE((SELECT first_number - 1 FROM receipts_since WHERE kind = ?1 AND at >= ?2 ORDER BY at LIMIT 1), indexed),
        COALESCE((SELECT MAX(number) FROM tool_receipts), 0)
        FROM receipt_marks WHERE kind = ?1";
    let bounds = |row: &mut Row| Some((row.number()?, row.number()?, row.number()?));
    let query = sql!(query, Kind::Tool, since);
    store.database.read_one(query, bounds).await
}

async fn calls_after(store: &ReceiptStore, after: u64) -> Result<Vec<Call>, StoreError> {
    // A receipt's text is fetched only if it may say `is_error`. Arguments can hold that key too.
    let query = r#"SELECT number, at, tool_server, decision,
        CASE WHEN receipt LIKE '%"is_error":true%' THEN receipt ELSE '' END
        FROM tool_receipts WHERE number > ?1 ORDER BY number LIMIT ?2"#;
    let call = |row: &mut Row| {
        Some(Call {
            number: row.number()?,
            at: row.number()?,
            server: row.text()?,
            outcome: outcome(&row.text()?, &row.text()?),
        })
    };
    store.database.read(sql!(query, after, STEP), call).await
}

fn outcome(verdict: &str, receipt: &str) -> Outcomes {
    let is_error = !receipt.is_empty()
        && serde_json::from_str(receipt)
            .is_ok_and(|it: serde_json::Value| it["metadata"]["is_error"] == true);
    Outcomes {
        allowed: (verdict == "allow").into(),
        cancelled: (verdict == "cancelled").into(),
        denied: (verdict == "deny").into(),
        errors: is_error.into(),
        incomplete: (verdict == "incomplete").into(),
    }
}
