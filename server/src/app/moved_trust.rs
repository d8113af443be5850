//! A start whose revocations are kept elsewhere than in the last run, as after joining a fleet.

use super::StartError;
use crate::session::{Entry, Event, Ledger};
use crate::store::SessionRecords;
use crate::trust::{Configured, StoreRules};

const PLANE: &str = "a control plane";
const SESSION_FILE: &str = "the session database";
const OWN_FILE: &str = "a revocation database";
const NOTHING: &str = "nothing";

/// The new keeper knows of no earlier revocation or block, so no session resumes.
pub(super) async fn close_sessions(
    records: &SessionRecords,
    ledger: &Ledger,
    configured: &Configured,
    rules: StoreRules,
) -> Result<(), StartError> {
    let keeper = match configured {
        Configured {
            control_url: Some(_),
            ..
        } => PLANE,
        Configured {
            revocations: false, ..
        } => NOTHING,
        _ if rules.admission_off => OWN_FILE,
        _ => SESSION_FILE,
    };
    match records.keeper().await?.as_deref() {
        Some(before) if before == keeper => return Ok(()),
        None | Some(NOTHING) => {}
        Some(SESSION_FILE) if records.holds_blocks().await? => {
            return Err(StartError::BlocksWouldLapse(keeper));
        }
        Some(before) => {
            tracing::warn!(
                "revocations and blocks were kept by {before}, and now are by {keeper}: every session is closed, and blocks must be made again"
            );
            for session in ledger.live() {
                ledger
                    .apply_durably(&Entry::Live(session), Event::Close)
                    .await?;
            }
        }
    }
    Ok(records.note_keeper(keeper).await?)
}
