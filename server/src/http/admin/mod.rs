//! The admin API: fourteen method-and-path pairs, and the additions under `/admin/ext/`, behind one gate.

mod approvals;
mod authority;
mod blocks;
mod budgets;
mod console;
mod drain;
mod error;
mod gate;
mod health;
mod metrics;
mod parts;
mod policies;
mod principals;
mod receipts;
mod revocations;
mod session_view;
mod sessions;
mod tool_diff;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};

pub(crate) use parts::{About, Parts};

use chio_receipt::Kind;
use chio_types::api::query::{ChildReceiptQuery, ToolReceiptQuery};
use error::AdminError;
use gate::Guarded;

pub(crate) fn router(parts: Arc<Parts>, request_timeout: Duration) -> Router {
    let deadline = from_fn_with_state(request_timeout, within_deadline);
    Router::new()
        .route("/admin/health", get(health::read))
        .route(
            "/admin/authority",
            get(authority::read).post(authority::rotate),
        )
        .route(
            "/admin/receipts/tools",
            get(receipts::list::<ToolReceiptQuery>),
        )
        .route(
            "/admin/receipts/children",
            get(receipts::list::<ChildReceiptQuery>),
        )
        .route("/admin/budgets", get(budgets::list))
        .route(
            "/admin/revocations",
            get(revocations::list).post(revocations::revoke),
        )
        .route("/admin/sessions", get(sessions::list))
        .route(
            "/admin/sessions/{session_id}/trust",
            get(sessions::trust).post(sessions::revoke),
        )
        .route("/admin/sessions/{session_id}/drain", post(sessions::drain))
        .route(
            "/admin/sessions/{session_id}/shutdown",
            post(sessions::shut_down),
        )
        .route("/admin/metrics", get(metrics::read))
        .nest("/admin/ext", additions())
        .route_layer(deadline)
        .route("/admin/ext/backup", post(receipts::back_up))
        .merge(console::router())
        .with_state(Guarded::new(parts))
}

fn additions() -> Router<Guarded> {
    Router::new()
        .route("/whoami", get(gate::whoami))
        .route("/status", get(metrics::status))
        .route("/activity", get(metrics::activity))
        .route("/principals", get(principals::find))
        .route("/restrictions", get(principals::restrictions))
        .route("/approvals", get(approvals::list))
        .route("/approvals/{id}/approve", approvals::decide(true))
        .route("/approvals/{id}/deny", approvals::decide(false))
        .route("/blocks", get(blocks::list).post(blocks::block))
        .route("/unblock", post(blocks::unblock))
        .route("/drain", get(drain::read).post(drain::begin))
        .route("/undrain", post(drain::end))
        .route("/receipts/tools", receipts::page(Kind::Tool))
        .route("/receipts/children", receipts::page(Kind::Child))
        .route("/receipts/reads", receipts::page(Kind::Read))
        .route("/receipts/operators", receipts::page(Kind::Operator))
        .route("/tools", get(tools::list))
        .route("/tools/accept", post(tools::accept))
        .route("/policies/{hash}", get(policies::read))
        .route("/session-servers", get(sessions::servers))
        .route("/prune", post(receipts::prune))
        .route("/chains", get(receipts::chains))
}

/// Bounds the whole request: a body is read before the token is checked, so anyone could trickle one for ever.
async fn within_deadline(
    State(deadline): State<Duration>,
    request: Request,
    next: Next,
) -> Result<Response, AdminError> {
    let answered = tokio::time::timeout(deadline, next.run(request)).await;
    answered.map_err(|_| AdminError::TimedOut)
}
