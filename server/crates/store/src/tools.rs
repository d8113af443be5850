//! The definitions that each server has listed for its tools, and which of them are accepted.

use crate::database::Database;
use crate::error::StoreError;
use crate::identity::random;
use crate::statement::{Durability, Row, Sql, WriteLock, sql};
use chio_types::api::tools::{
    AcceptTools, AcceptedTools, Definition, DefinitionHash, KnownDefinition, MAX_CHANGES,
    MAX_DEFINITIONS, MAX_DEFINITIONS_BYTES, MAX_DEFINITIONS_OF_A_TOOL, ToolState, ToolSummaries,
    ToolSummary, ToolSync, Unaccepted, UnacceptedList, UnacceptedQuery,
};
use chio_types::clock::{UnixMillis, UnixSeconds};

/// Forgets the oldest definitions that are over a limit. Accepted ones are counted apart, so that
/// no server can push them out.
const TRIM: &str = "DELETE FROM tool_definitions WHERE server = ?1 AND hash IN (SELECT hash FROM (
    SELECT hash,
        row_number() OVER (PARTITION BY accepted, tool ORDER BY seen_at_millis DESC, hash) AS of_tool,
        row_number() OVER newest AS of_server, sum(bytes) OVER newest AS total
    FROM (SELECT hash, tool, accepted, seen_at_millis, octet_length(definition) AS bytes
        FROM tool_definitions WHERE server = ?1) AS sized
    WINDOW newest AS (PARTITION BY accepted ORDER BY seen_at_millis DESC, hash)
) AS ranked WHERE of_tool > ?2 OR of_server > ?3 OR total > ?4)";

#[derive(Clone)]
pub struct ToolStore(pub Database);

impl ToolStore {
    pub async fn sync(&self, sync: ToolSync) -> Result<ToolState, StoreError> {
        let server = sync.server.as_str();
        let added = match sync.listed {
            Some(listed) => self.add(server, listed).await?,
            None => Vec::new(),
        };
        // The stamp is read first, so that it is never newer than the definitions.
        let stamp = sql!("SELECT stamp FROM tool_lists WHERE server = ?1", server);
        let stamp = self.0.read(stamp, Row::text).await?.pop();
        let all = "SELECT accepted, hash, tool FROM tool_definitions WHERE server = ?1 ORDER BY tool, hash";
        let known = match stamp == sync.stamp {
            true => None,
            false => Some(self.0.read(sql!(all, server), known).await?),
        };
        Ok(ToolState {
            added,
            known,
            stamp,
        })
    }

    /// Only the write that makes the server's row has its definitions accepted.
    async fn add(
        &self,
        server: &str,
        listed: Vec<Definition>,
    ) -> Result<Vec<KnownDefinition>, StoreError> {
        // A stamp is random, since a restored store would repeat the numbers of a counter.
        let (stamp, now) = (&*random(), UnixMillis::now().0);
        let touch = "INSERT INTO tool_lists VALUES (?1, ?2, ?2) ON CONFLICT (server) DO UPDATE SET stamp = ?2";
        let insert = "INSERT INTO tool_definitions VALUES (?1, ?2, ?3,
            (SELECT count(*) FROM tool_lists WHERE server = ?1 AND first_stamp = ?4), ?5, ?6)
            ON CONFLICT DO NOTHING RETURNING accepted, hash, tool";
        let insert = |it: Definition| sql!(insert, server, it.hash.0, it.tool, stamp, now, it.text);
        let mut statements = vec![sql!(touch, server, stamp)];
        statements.extend(listed.into_iter().map(insert));
        self.write(server, statements).await
    }

    /// Returns those of the hashes that the server has.
    pub async fn accept(&self, request: &AcceptTools) -> Result<AcceptedTools, StoreError> {
        let server = request.server.as_str();
        let touch = "UPDATE tool_lists SET stamp = ?2 WHERE server = ?1";
        let accept = "UPDATE tool_definitions SET accepted = 1 WHERE server = ?1 AND hash = ?2
            RETURNING accepted, hash, tool";
        let mut statements = vec![sql!(touch, server, random())];
        statements.extend(request.hashes.iter().map(|it| sql!(accept, server, &*it.0)));
        let accepted = self.write(server, statements).await?;
        Ok(AcceptedTools { accepted })
    }

    async fn write(
        &self,
        server: &str,
        mut statements: Vec<Sql>,
    ) -> Result<Vec<KnownDefinition>, StoreError> {
        let limits = [
            MAX_DEFINITIONS_OF_A_TOOL,
            MAX_DEFINITIONS,
            MAX_DEFINITIONS_BYTES,
        ];
        statements.push(sql!(TRIM, server).and(limits.map(|it| (it as u64).into())));
        let results = self
            .0
            .transact(Some(WriteLock::Tools), statements, Durability::Synced);
        self.0
            .decode(results.await?.into_iter().flatten().collect(), known)
    }

    /// One for each server that has listed its tools.
    pub async fn summaries(&self) -> Result<ToolSummaries, StoreError> {
        let query = "SELECT server, stamp,
            (SELECT count(*) FROM tool_definitions WHERE server = list.server AND accepted = 1),
            (SELECT count(*) FROM tool_definitions WHERE server = list.server AND accepted = 0)
            FROM tool_lists AS list ORDER BY server";
        let summary = |row: &mut Row| {
            Some(ToolSummary {
                server: row.text()?.into(),
                stamp: row.text()?,
                accepted: row.number()?,
                unaccepted: row.number()?,
            })
        };
        let servers = self.0.read(sql!(query), summary).await?;
        Ok(ToolSummaries { servers })
    }

    /// Newest first.
    pub async fn unaccepted(&self, query: &UnacceptedQuery) -> Result<UnacceptedList, StoreError> {
        let of_tool = query.tool.as_ref().map_or("", |_| "AND tool = ?4");
        let text = format!(
            "SELECT hash, definition, tool, seen_at_millis, coalesce((
                SELECT definition FROM tool_definitions WHERE server = ?1 AND accepted = 1 AND tool = changed.tool
                ORDER BY seen_at_millis DESC, hash LIMIT 1), ?3)
            FROM tool_definitions AS changed WHERE server = ?1 AND accepted = 0 {of_tool}
            ORDER BY seen_at_millis DESC, tool, hash LIMIT ?2"
        );
        let limit = query.limit.min(MAX_CHANGES) as u64;
        let query =
            sql!(text, query.server.as_str(), limit, "").and(query.tool.clone().map(Into::into));
        let unaccepted = |row: &mut Row| {
            Some(Unaccepted {
                definition: Definition {
                    hash: DefinitionHash(row.text()?),
                    text: row.text()?,
                    tool: row.text()?,
                },
                seen_at: UnixSeconds(row.number()? / 1000),
                before: Some(row.text()?).filter(|it| !it.is_empty()),
            })
        };
        let definitions = self.0.read(query, unaccepted).await?;
        Ok(UnacceptedList { definitions })
    }
}

fn known(row: &mut Row) -> Option<KnownDefinition> {
    Some(KnownDefinition {
        accepted: row.integer()? == 1,
        hash: DefinitionHash(row.text()?),
        tool: row.text()?,
    })
}
