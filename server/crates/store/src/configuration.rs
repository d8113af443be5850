//! The text of each policy that has been in force, and the configuration that an edge last recorded.

use crate::database::Database;
use crate::error::StoreError;
use crate::statement::{Durability, Row, sql};
use chio_types::api::policies::{HashPrefix, NoPolicy, PolicyText};

#[derive(Clone)]
pub struct ConfigurationStore(pub Database);

impl ConfigurationStore {
    /// A text that is here already stays, and is again marked as not yet sent to a plane.
    pub async fn keep_policies(&self, texts: &[PolicyText]) -> Result<(), StoreError> {
        let insert = "INSERT INTO policy_texts VALUES (?1, 0, ?2)
            ON CONFLICT (hash) DO UPDATE SET is_sent = 0 WHERE policy_texts.is_sent = 1";
        let insert = |it: &PolicyText| sql!(insert, it.hash(), serde_json::json!(it).to_string());
        let statements = texts.iter().map(insert).collect();
        self.0.write_all(statements, Durability::Synced).await?;
        Ok(())
    }

    pub async fn policy(
        &self,
        prefix: &HashPrefix,
    ) -> Result<Result<PolicyText, NoPolicy>, StoreError> {
        let query = "SELECT files FROM policy_texts WHERE hash >= ?1 AND hash < ?2 LIMIT 2";
        // `g` comes after every hex digit.
        let query = sql!(query, prefix.as_str(), format!("{}g", prefix.as_str()));
        let mut found = self.0.read(query, policy_text).await?;
        Ok(match found.len() {
            2 => Err(NoPolicy::Ambiguous),
            _ => found.pop().ok_or(NoPolicy::Unknown),
        })
    }

    pub async fn next_unsent_policy(&self) -> Result<Option<PolicyText>, StoreError> {
        let query = sql!("SELECT files FROM policy_texts WHERE is_sent = 0 LIMIT 1");
        Ok(self.0.read(query, policy_text).await?.pop())
    }

    pub async fn mark_sent(&self, text: &PolicyText) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE policy_texts SET is_sent = 1 WHERE hash = ?1",
            text.hash()
        );
        self.0.write_all(vec![update], Durability::Lazy).await?;
        Ok(())
    }

    /// Only an edge's receipt file has one.
    pub async fn recorded<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>, StoreError> {
        let query = sql!("SELECT recorded FROM configuration");
        let parse = |row: &mut Row| serde_json::from_str(&row.text()?).ok();
        Ok(self.0.read(query, parse).await?.pop())
    }

    pub async fn set_recorded(&self, json: String) -> Result<(), StoreError> {
        let upsert =
            "INSERT INTO configuration VALUES (1, ?1) ON CONFLICT (id) DO UPDATE SET recorded = ?1";
        self.0.write(sql!(upsert, json)).await.map(drop)
    }
}

fn policy_text(row: &mut Row) -> Option<PolicyText> {
    serde_json::from_str(&row.text()?).ok()
}
