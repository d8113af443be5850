//! What the admin routes work on. Each file of routes names the parts that it uses, and gets no others.

use std::sync::Arc;

use super::About;
use crate::approvals::Approvals;
use crate::audit::Audit;
use crate::auth::Authenticator;
use crate::gateway::Gateway;
use crate::monitor::Monitor;
use crate::session::Ledger;
use crate::trust::Trust;
use crate::upstream::Servers;

pub struct Parts {
    pub auth: Arc<Authenticator>,
    pub about: Arc<About>,
    pub trust: Trust,
    pub audit: Audit,
    pub ledger: Arc<Ledger>,
    pub servers: Arc<Servers>,
    pub gateway: Arc<Gateway>,
    pub approvals: Arc<Approvals>,
    pub monitor: Arc<Monitor>,
}

pub trait FromParts {
    fn from_parts(parts: &Parts) -> Self;
}

/// Declares `Used`, with these fields of [`Parts`], and the `Gate` that gives it.
macro_rules! uses {
    ($($name:ident: $type:ty),+ $(,)?) => {
        type Gate = super::gate::Gate<Used>;

        #[derive(Clone)]
        pub struct Used {
            $($name: $type),+
        }

        impl super::parts::FromParts for Used {
            fn from_parts(parts: &super::Parts) -> Self {
                Self { $($name: parts.$name.clone()),+ }
            }
        }
    };
}
pub(super) use uses;
