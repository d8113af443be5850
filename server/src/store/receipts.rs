//! Numbered receipts, and finding them in a time that does not grow with their count.
//!
//! `*_receipts` has no index to update, so a call's commit writes few pages. Every 64th receipt
//! copies the filter columns of the newest rows to `*_index`, which has one for each, and notes
//! in `*_indexed` how far it got. A query reads the index, and scans the short tail.
//!
//! Times can arrive out of order, so two tables turn a time into a bound on numbers: `*_since`
//! has the first batch to reach each time, and `*_until` the last batch to hold one as early.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::database::{Cell, Row, Sql, Turn, sql, term};
use super::schema::{column, prefix};
use super::{Database, Durability, StoreError};
use crate::receipt::{Facet, Kind, Signed};
use crate::types::clock::UnixSeconds;
use crate::types::ids::CapabilityId;

const INDEX_EVERY: u64 = 64;

pub struct ReceiptStore(pub Database);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Newest,
    Oldest,
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub facets: Vec<(Facet, String)>,
    pub after: u64,
    /// Both bounds are inclusive.
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    pub order: Order,
    pub limit: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Numbered {
    pub number: u64,
    pub receipt: Box<RawValue>,
}

/// The newest receipt of a kind.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub id: String,
    pub number: u64,
}

/// The statements on the way of a call, spelled once for each kind.
pub(super) struct Table {
    head: String,
    insert: String,
    insert_once: String,
    catch_up: [String; 5],
}

impl Table {
    pub fn of(kind: Kind) -> &'static Self {
        static TABLES: LazyLock<[Table; 2]> = LazyLock::new(|| Kind::ALL.map(Table::new));
        &TABLES[kind as usize]
    }

    fn new(kind: Kind) -> Self {
        let (prefix, facets) = (prefix(kind), kind.facets().map(column).join(", "));
        let tail = format!("FROM {prefix}_receipts WHERE {}", unindexed(prefix));
        let insert = |number| {
            format!(
                "INSERT INTO {prefix}_receipts VALUES ({number}, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)"
            )
        };
        let next = format!("(SELECT COALESCE(MAX(number), 0) + 1 FROM {prefix}_receipts)");
        Self {
            head: format!("SELECT id, number FROM {prefix}_receipts ORDER BY number DESC LIMIT 1"),
            insert: insert("?10"),
            insert_once: insert(&next) + " ON CONFLICT (id) DO NOTHING RETURNING number",
            catch_up: [
                format!("INSERT INTO {prefix}_index SELECT number, at, {facets} {tail}"),
                format!(
                    "INSERT INTO {prefix}_since SELECT MAX(at), MIN(number) {tail}
                     HAVING MAX(at) > (SELECT COALESCE(MAX(at), -1) FROM {prefix}_since)"
                ),
                format!("DELETE FROM {prefix}_until WHERE at >= (SELECT MIN(at) {tail})"),
                format!(
                    "INSERT INTO {prefix}_until SELECT MIN(at), MAX(number) {tail} HAVING COUNT(*) > 0"
                ),
                format!(
                    "UPDATE {prefix}_indexed SET number = (SELECT MAX(number) FROM {prefix}_receipts)"
                ),
            ],
        }
    }

    pub fn head(&'static self) -> Sql {
        sql(&self.head, [])
    }

    pub fn insert(&'static self, number: u64, receipt: Signed) -> Sql {
        let mut insert = with_receipt(&self.insert, receipt);
        insert.parameters.push(number.into());
        insert
    }

    /// What is due once the receipt with this number is in.
    pub fn catch_up(&'static self, number: u64) -> Option<Vec<Sql>> {
        let statements = self.catch_up.iter().map(|text| sql(text, []));
        number
            .is_multiple_of(INDEX_EVERY)
            .then(|| statements.collect())
    }
}

fn unindexed(prefix: &str) -> String {
    format!("number > (SELECT MAX(number) FROM {prefix}_indexed)")
}

fn with_receipt(text: &'static str, receipt: Signed) -> Sql {
    let mut insert = sql(text, [receipt.timestamp.0.into()]);
    insert
        .parameters
        .extend(receipt.facets.iter().map(|value| term(value)));
    insert
        .parameters
        .extend([term(&receipt.id), receipt.text.into()]);
    insert
}

pub(super) fn head(row: &mut Row) -> Option<Head> {
    Some(Head {
        id: row.text()?,
        number: row.number()?,
    })
}

impl ReceiptStore {
    pub async fn select(
        &self,
        kind: Kind,
        selection: &Selection,
    ) -> Result<Vec<Numbered>, StoreError> {
        let numbered = |row: &mut Row| {
            Some(Numbered {
                number: row.number()?,
                receipt: RawValue::from_string(row.text()?).ok()?,
            })
        };
        self.0.read(selection.query(kind), numbered).await
    }

    pub async fn head(&self, kind: Kind) -> Result<Option<Head>, StoreError> {
        Ok(self.0.read(Table::of(kind).head(), head).await?.pop())
    }

    /// For a plane: keeps a receipt that an edge signed, once however often it comes.
    pub async fn accept(&self, receipt: Signed) -> Result<(), StoreError> {
        let table = Table::of(receipt.kind);
        let turn = match receipt.kind {
            Kind::Tool => Turn::ToolReceipts,
            Kind::Child => Turn::ChildReceipts,
        };
        let insert = with_receipt(&table.insert_once, receipt);
        let rows = self.0.write_in_turn(turn, vec![insert]).await?;
        let number = self.0.decode(rows, Row::number)?.pop();
        if let Some(catch_up) = number.and_then(|number| table.catch_up(number))
            && let Err(error) = self.0.write_in_turn(turn, catch_up).await
        {
            tracing::warn!(%error, "indexing is left for the next batch of receipts");
        }
        Ok(())
    }

    /// For a plane: keeps a capability, so that the scope behind a receipt can be looked up.
    pub async fn keep_capability(&self, id: &CapabilityId, json: String) -> Result<(), StoreError> {
        let insert = sql(
            "INSERT INTO lineage VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            [term(id.as_str()), json.into()],
        );
        self.0.write(insert, Durability::Synced).await.map(drop)
    }
}

impl Selection {
    pub(super) fn query(&self, kind: Kind) -> Sql {
        let prefix = prefix(kind);
        let mut parameters: Vec<Cell> = vec![self.after.into(), self.limit.into()];
        let mut bind = |value: Cell| {
            parameters.push(value);
            format!("?{}", parameters.len())
        };
        let (mut filters, mut floor, mut ceiling) = (String::new(), "?1".to_owned(), String::new());
        let mut facets: Vec<_> = self.facets.iter().collect();
        facets.retain(|(facet, _)| kind.facets().contains(facet));
        facets.sort();
        let faceted = !facets.is_empty();
        for (rank, (facet, value)) in facets.into_iter().enumerate() {
            // Only the most selective filter may use its index.
            let disguise = if rank == 0 { "" } else { " || ''" };
            filters += &format!(" AND {}{disguise} = {}", column(*facet), bind(term(value)));
        }
        if let Some(since) = self.since.map(|since| bind(since.0.into())) {
            filters += &format!(" AND at >= {since}");
            floor = format!(
                "(SELECT CASE WHEN first_number > ?1 THEN first_number - 1 ELSE ?1 END
                  FROM {prefix}_since WHERE at >= {since} ORDER BY at LIMIT 1)"
            );
        }
        if let Some(until) = self.until.map(|until| bind(until.0.into())) {
            filters += &format!(" AND at <= {until}");
            ceiling = format!(
                " AND number <= (SELECT last_number FROM {prefix}_until WHERE at <= {until} ORDER BY at DESC LIMIT 1)"
            );
        }
        let page = match self.order {
            Order::Newest => "ORDER BY number DESC LIMIT ?2",
            Order::Oldest => "ORDER BY number LIMIT ?2",
        };
        // Each part has one index that can serve it and nothing is joined, so no planner can go astray.
        let source = if faceted { "index" } else { "receipts" };
        let text = format!(
            "SELECT number, (SELECT receipt FROM {prefix}_receipts AS kept WHERE kept.number = page.number) FROM (
                SELECT number FROM (
                    SELECT number FROM {prefix}_{source} WHERE number > {floor}{ceiling}{filters} {page}) AS found
                UNION
                SELECT number FROM {prefix}_receipts WHERE {} AND number + 0 > ?1{filters} {page}) AS page {page}",
            unindexed(prefix)
        );
        Sql {
            text: text.into(),
            parameters,
        }
    }
}
