//! Finding receipts: through the index, and by a scan of the few that are not indexed yet.

use serde_json::value::RawValue;

use super::index::{BLOCK, terms_to_find};
use super::table::{ReceiptStore, column};
use crate::error::StoreError;
use crate::statement::{Cell, Row, indexable, sql};
use chio_receipt::{Facet, Kind};
use chio_types::api::receipts::{NumberedReceipt, Order};
use chio_types::clock::UnixSeconds;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub facets: Vec<(Facet, String)>,
    /// Both bounds on the number are exclusive.
    pub after: u64,
    pub before: Option<u64>,
    /// Both bounds on the time are inclusive.
    pub since: Option<UnixSeconds>,
    pub until: Option<UnixSeconds>,
    pub order: Order,
    pub limit: u64,
}

/// A range of receipt numbers, which excludes its start and includes its end.
type Span = (u64, u64);

struct Search<'a> {
    store: &'a ReceiptStore,
    kind: Kind,
    selection: &'a Selection,
    filters: Vec<(Facet, String)>,
    found: Vec<(u64, String)>,
}

impl ReceiptStore {
    pub async fn select(
        &self,
        kind: Kind,
        selection: &Selection,
    ) -> Result<Vec<NumberedReceipt>, StoreError> {
        let rows = self.select_texts(kind, selection).await?.into_iter();
        rows.map(|row| self.parse(row)).collect()
    }

    pub fn parse(&self, (number, text): (u64, String)) -> Result<NumberedReceipt, StoreError> {
        let receipt = RawValue::from_string(text).map_err(|_| self.database.unreadable())?;
        Ok(NumberedReceipt { number, receipt })
    }

    /// Numbers and texts that are not yet parsed, for a search that will reject most of them.
    pub async fn select_texts(
        &self,
        kind: Kind,
        selection: &Selection,
    ) -> Result<Vec<(u64, String)>, StoreError> {
        let mut filters = selection.facets.clone();
        filters.retain(|(facet, _)| kind.facets().contains(facet));
        for (_, value) in &mut filters {
            *value = indexable(value);
        }
        filters.sort();
        let last = selection.before.map_or(u64::MAX, |it| it.saturating_sub(1));
        let whole = (selection.after, last);
        let mut search = Search {
            store: self,
            kind,
            selection,
            filters,
            found: Vec::new(),
        };
        if search.filters.is_empty() && selection.since.or(selection.until).is_none() {
            search.read(whole, None).await?;
            return Ok(search.found);
        }
        let (indexed, in_time) = search.bounds().await?;
        let older = (whole.0.max(in_time.0), whole.1.min(in_time.1));
        let newer = (whole.0.max(indexed), whole.1);
        if selection.order == Order::Newest {
            search.read(newer, None).await?;
        }
        search.look_up(older).await?;
        if selection.order == Order::Oldest {
            search.read(newer, None).await?;
        }
        Ok(search.found)
    }
}

impl Search<'_> {
    fn wanted(&self) -> u64 {
        self.selection.limit - self.found.len() as u64
    }

    fn direction(&self) -> &'static str {
        match self.selection.order {
            Order::Newest => "DESC",
            Order::Oldest => "ASC",
        }
    }

    fn times(&self) -> [Cell; 2] {
        let Selection { since, until, .. } = self.selection;
        [
            since.map_or(0, |at| at.0),
            until.map_or(u64::MAX, |at| at.0),
        ]
        .map(Cell::from)
    }

    /// The last indexed number, and the span of indexed numbers that can match `since` and `until`.
    async fn bounds(&self) -> Result<(u64, Span), StoreError> {
        let query = "SELECT indexed,
            COALESCE((SELECT first_number - 1 FROM receipts_since WHERE kind = ?1 AND at >= ?2 ORDER BY at LIMIT 1), indexed),
            COALESCE((SELECT last_number FROM receipts_until WHERE kind = ?1 AND at <= ?3 ORDER BY at DESC LIMIT 1), 0)
            FROM receipt_marks WHERE kind = ?1";
        let query = sql!(query, self.kind).and(self.times());
        let bounds = |row: &mut Row| Some((row.number()?, (row.number()?, row.number()?)));
        self.store.database.read_one(query, bounds).await
    }

    /// Adds the matching receipts of a span, or of `numbers` alone.
    async fn read(
        &mut self,
        (after, last): Span,
        numbers: Option<Vec<i64>>,
    ) -> Result<(), StoreError> {
        if after >= last || self.wanted() == 0 {
            return Ok(());
        }
        let database = &self.store.database;
        let [since, until] = self.times();
        let mut parameters = vec![self.wanted().into(), since, until];
        let mut conditions = match numbers {
            None => {
                parameters.extend([after.into(), last.into()]);
                "number > ?4 AND number <= ?5".to_owned()
            }
            Some(numbers) => {
                parameters.push(Cell::Integers(numbers));
                let in_json = "number IN (SELECT value FROM json_each(?4))";
                database.choose(in_json, "number = ANY(?4)").to_owned()
            }
        };
        // Check the filters also on what the index found, since two terms can have one hash.
        for (facet, value) in &self.filters {
            parameters.push(value.as_str().into());
            conditions += &format!(" AND {} = ?{}", column(*facet), parameters.len());
        }
        let text = format!(
            "SELECT number, receipt FROM {}_receipts WHERE {conditions} AND at >= ?2 AND at <= ?3 ORDER BY number {} LIMIT ?1",
            self.kind.name(),
            self.direction()
        );
        let numbered = |row: &mut Row| Some((row.number()?, row.text()?));
        let rows = database.read(sql!(text).and(parameters), numbered).await?;
        self.found.extend(rows);
        Ok(())
    }

    /// Adds the matching receipts of an indexed span.
    async fn look_up(&mut self, mut span: Span) -> Result<(), StoreError> {
        if self.filters.is_empty() {
            return self.read(span, None).await;
        }
        while span.0 < span.1 && self.wanted() > 0 {
            let blocks = self.blocks(span).await?;
            let Some(&(furthest, _)) = blocks.last() else {
                break;
            };
            let mut numbers = Vec::from_iter(blocks.iter().copied().flat_map(numbers_in));
            numbers.retain(|number| span.0 < *number && *number <= span.1);
            numbers.sort_unstable();
            let (is_last_page, searched) = ((blocks.len() as u64) < self.selection.limit, span);
            match self.selection.order {
                Order::Oldest => span.0 = furthest * BLOCK + BLOCK - 1,
                Order::Newest => {
                    span.1 = (furthest * BLOCK).saturating_sub(1);
                    numbers.reverse();
                }
            }
            for page in numbers.chunks(self.selection.limit.max(BLOCK) as usize) {
                let page = page.iter().map(|number| number.cast_signed()).collect();
                self.read(searched, Some(page)).await?;
            }
            if is_last_page {
                break;
            }
        }
        Ok(())
    }

    /// The first few blocks in which some receipt has every term, with the bits of those receipts.
    async fn blocks(&self, (after, last): Span) -> Result<Vec<(u64, u64)>, StoreError> {
        let filters = Vec::from_iter(self.filters.iter().map(|(facet, it)| (*facet, it.as_str())));
        let terms = terms_to_find(self.kind, &filters);
        // Subqueries, because a planner could pick a slow order for a join.
        let others = (5..terms.len() + 4).map(|index| {
            format!(
                " & (SELECT bits FROM receipt_terms WHERE term = ?{index} AND block = first.block)"
            )
        });
        let bits = format!("bits{}", String::from_iter(others));
        let text = format!(
            "SELECT block, {bits} FROM receipt_terms AS first
             WHERE term = ?4 AND block >= ?2 AND block <= ?3 AND ({bits}) <> 0 ORDER BY block {} LIMIT ?1",
            self.direction()
        );
        let (first, last) = ((after + 1) / BLOCK, last / BLOCK);
        let terms = terms.into_iter().map(Cell::from);
        let query = sql!(text, self.selection.limit, first, last).and(terms);
        let block = |row: &mut Row| Some((row.number()?, row.integer()?.cast_unsigned()));
        self.store.database.read(query, block).await
    }
}

fn numbers_in((block, bits): (u64, u64)) -> impl Iterator<Item = u64> {
    (0..BLOCK)
        .filter(move |bit| bits >> bit & 1 == 1)
        .map(move |bit| block * BLOCK + bit)
}
