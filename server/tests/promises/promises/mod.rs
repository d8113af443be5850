//! The ten promises of `docs/server/promises.md`, each written once. All are checked after every step.

mod calls;
mod configuration;
mod feed;
mod intact;
mod leaks;
mod receipts;
mod replay;
mod rulings;
mod service;
mod sources;

use anyhow::{Context, Result};

use crate::world::{Outage, World};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Promise {
    /// First, since its calls give the others something to judge.
    Served,
    Intact,
    CutOff,
    Budget,
    Once,
    Private,
    Health,
    Receipt,
    Record,
    Secret,
}

impl std::fmt::Display for Promise {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?} is broken")
    }
}

impl World {
    pub(crate) async fn check(&mut self) -> Result<()> {
        for promise in <Promise as clap::ValueEnum>::value_variants() {
            self.check_one(*promise).await?;
        }
        Ok(())
    }

    pub(crate) async fn check_one(&mut self, promise: Promise) -> Result<()> {
        if self.waived.contains(&promise) {
            return Ok(());
        }
        let kept = match promise {
            Promise::Served => self.served().await,
            Promise::Intact => self.intact().await,
            Promise::CutOff => self.cut_off(),
            Promise::Budget => self.budget(),
            Promise::Once => self.once(),
            Promise::Private => self.private(),
            Promise::Health => self.health().await,
            Promise::Receipt => self.receipt().await,
            Promise::Record => self.record().await,
            Promise::Secret => self.secret(),
        };
        kept.context(promise)
    }

    fn can_serve(&self, edge: usize) -> bool {
        match self.outage {
            None | Some(Outage::Receipt(_)) => true,
            Some(Outage::Disk(at) | Outage::Server(at) | Outage::Drained(at)) => at != edge,
            Some(Outage::Plane) => false,
        }
    }
}
