//! What a policy file compiles to, in either format.

use crate::guards::Guards;
use crate::patterns::Placement;
use chio_types::scope::CapabilityTemplate;

pub(crate) struct Rules {
    pub kernel: Kernel,
    pub capabilities: Vec<CapabilityTemplate>,
    pub guards: Guards,
    pub warnings: Vec<String>,
    pub placements: Vec<Placement>,
}

/// What a policy says about the edge as a whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kernel {
    pub allow_sampling: bool,
    pub allow_sampling_tool_use: bool,
    pub allow_elicitation: bool,
    pub allow_ephemeral_receipt_log: Option<bool>,
    pub allow_ephemeral_revocation_store: Option<bool>,
    pub admission_off: bool,
}

impl Kernel {
    /// A later policy of a list can demand a store, but can allow nothing.
    pub(crate) fn narrowed_by(self, later: &Self) -> Self {
        let stricter = |own, later: Option<bool>| later.filter(|allows| !allows).or(own);
        Self {
            allow_ephemeral_receipt_log: stricter(
                self.allow_ephemeral_receipt_log,
                later.allow_ephemeral_receipt_log,
            ),
            allow_ephemeral_revocation_store: stricter(
                self.allow_ephemeral_revocation_store,
                later.allow_ephemeral_revocation_store,
            ),
            ..self
        }
    }
}
