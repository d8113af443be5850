//! Lets an edge recognise a plane's store, and notice that it was restored from an earlier copy.
//!
//! The store has a random id for life, and a random *era* that changes after a restore. It also
//! counts each edge's visits. The edge keeps the same count, so a lower one here reveals a restore.

use crate::database::Database;
use crate::error::{Fault, StoreError};
use crate::statement::{Durability, Row, Sql, indexable, sql};
use chio_types::api::plane::{Stamp, Witness};

pub struct StoreIdentity {
    database: Database,
    pub id: String,
}

pub(crate) fn random() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

fn stamp_of(edge: &str) -> Sql {
    let query = "SELECT store, era, COALESCE((SELECT sightings FROM witnesses WHERE edge = ?1), 0) FROM store_identity WHERE id = 1";
    sql!(query, indexable(edge))
}

fn stamp(row: &mut Row) -> Option<Stamp> {
    Some(Stamp {
        store: row.text()?,
        era: row.text()?,
        sightings: row.number()?,
    })
}

impl StoreIdentity {
    pub async fn open(database: Database) -> Result<Self, StoreError> {
        let first = "INSERT INTO store_identity VALUES (1, ?1, ?2) ON CONFLICT DO NOTHING";
        database.write(sql!(first, random(), random())).await?;
        let id = database.read_one(stamp_of(""), stamp).await?.store;
        Ok(Self { database, id })
    }

    pub async fn begin_era(&self) -> Result<(), StoreError> {
        let update = sql!("UPDATE store_identity SET era = ?1 WHERE id = 1", random());
        self.database.write(update).await.map(drop)
    }

    pub async fn stamp(&self, edge: &str) -> Result<Stamp, StoreError> {
        self.decode(self.database.look_up(stamp_of(edge)).await?)
    }

    /// Counts an edge's visit. If the edge remembers more visits than this era does, a new era begins.
    pub async fn witness(&self, visit: &Witness) -> Result<Stamp, StoreError> {
        let begin_era = "UPDATE store_identity SET era = ?4 WHERE id = 1 AND era = ?3
                         AND ?2 > COALESCE((SELECT sightings FROM witnesses WHERE edge = ?1), 0)";
        let count = "INSERT INTO witnesses VALUES (?1, ?2 + 1) ON CONFLICT (edge) DO UPDATE SET sightings = ?2 + 1
                     WHERE witnesses.sightings <= ?2";
        let (edge, era) = (indexable(&visit.edge), visit.era.as_str());
        let statements = vec![
            sql!(begin_era, edge.as_str(), visit.sightings, era, random()),
            sql!(count, edge, visit.sightings),
            stamp_of(&visit.edge),
        ];
        let rows = self.database.write_all(statements, Durability::Synced);
        self.decode(rows.await?)
    }

    fn decode(&self, rows: Vec<Row>) -> Result<Stamp, StoreError> {
        let found = self.database.decode(rows, stamp)?.pop();
        let ours = found.filter(|it| it.store == self.id);
        ours.ok_or_else(|| self.database.fault(Fault::OtherDatabase))
    }
}
