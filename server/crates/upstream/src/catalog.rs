//! What the edge must know of a server's tools, from the server's own list.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use crate::error::UpstreamError;
use crate::mirrored::{self, MirroredArguments};
use chio_types::api::tools::DefinitionHash;
use chio_types::jsonrpc::{Json, Object};

/// A call can do without a hint, so it waits only for a list that comes promptly.
const PATIENCE_FOR_HINTS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Catalog {
    pub mirrored: MirroredArguments,
    is_read_only: HashMap<String, bool>,
}

/// The definitions that a connection's server had when its whole list was last read.
pub struct ListedTools {
    /// When that read began.
    pub read_at: Instant,
    /// By name. A name that is listed twice has two.
    pub hashes: HashMap<String, Vec<DefinitionHash>>,
}

/// Locked during a read, so that calls share it. Empty until one has succeeded.
pub(crate) type ListedToolsCell = Arc<tokio::sync::Mutex<Option<ListedTools>>>;

/// One attempt to read the list, which all who need it share.
#[derive(Clone)]
pub(crate) struct CatalogRead {
    began: Instant,
    catalog: Shared<BoxFuture<'static, Result<Arc<Catalog>, UpstreamError>>>,
}

impl Catalog {
    fn of(tools: &[Json]) -> Self {
        #[derive(Deserialize)]
        struct Annotations {
            #[serde(rename = "readOnlyHint")]
            is_read_only: bool,
        }
        let mut catalog = Self::default();
        for tool in tools {
            catalog.mirrored.extend(mirrored::of_tool(tool));
            let fields = Object::from_json(tool).unwrap_or_default();
            let hint = fields
                .parsed("annotations")
                .is_some_and(|it: Annotations| it.is_read_only);
            // A name that is listed twice must be marked both times.
            let name = fields.text("name").unwrap_or_default();
            *catalog.is_read_only.entry(name).or_insert(true) &= hint;
        }
        catalog
    }
}

impl CatalogRead {
    pub(crate) fn begin(
        tools: impl Future<Output = Result<Vec<Json>, UpstreamError>> + Send + 'static,
    ) -> Self {
        let read = async move { Ok(Arc::new(Catalog::of(&tools.await?))) };
        let (began, catalog) = (Instant::now(), read.boxed().shared());
        tokio::spawn(catalog.clone());
        Self { began, catalog }
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.catalog.peek(), Some(Err(_)))
    }

    pub(crate) async fn wait(self) -> Result<Arc<Catalog>, UpstreamError> {
        self.catalog.await
    }

    pub(crate) async fn marks_read_only(self, tool: &str) -> bool {
        let catalog = timeout_at(self.began + PATIENCE_FOR_HINTS, self.catalog).await;
        matches!(catalog, Ok(Ok(catalog)) if catalog.is_read_only.get(tool) == Some(&true))
    }
}
