//! Private and Secret: nothing reaches a place where it does not belong.

use anyhow::{Result, bail, ensure};

use crate::mock::{self, Entry};
use crate::plan::Who;
use crate::world::{World, mark_of};

impl World {
    pub(super) fn private(&self) -> Result<()> {
        for entry in self.account() {
            if let Entry::Saw { tag, key, .. } = entry
                && let Some(call) = self.calls.iter().find(|call| call.tag == tag)
            {
                let newest = self.rig.key(call.who.name());
                let with = |generation: u32| {
                    newest.replace(
                        &format!("-{}-", self.rig.key_generation),
                        &format!("-{generation}-"),
                    )
                };
                let is_its_own =
                    (call.key_generation..=self.rig.key_generation).any(|it| key == with(it));
                ensure!(
                    is_its_own,
                    "{call} ran with another's key, or an old one: {key}"
                );
            }
        }
        for call in &self.calls {
            let is_leak = call
                .conversation
                .heard
                .lock()
                .contains(&mark_of(call.who.other()));
            ensure!(
                !is_leak,
                "{call} heard what belongs to {:?}",
                call.who.other()
            );
        }
        Ok(())
    }

    pub(super) fn secret(&self) -> Result<()> {
        let tokens = Vec::from_iter(Who::ALL.iter().map(|who| self.rig.token(who.name())));
        let check = |place: &dyn std::fmt::Display, text: &str, allowed: &str| {
            let marked = text.match_indices("secret-of-").map(|(at, _)| &text[at..]);
            let mut found = marked.filter(|it| allowed.is_empty() || !it.starts_with(allowed));
            let whole = tokens.iter().map(String::as_str).chain([mock::KEY_SHAPED]);
            match found
                .next()
                .or(whole.into_iter().find(|it| text.contains(it)))
            {
                Some(secret) => bail!("{place} holds {secret:.30}"),
                None => Ok(()),
            }
        };
        for node in self
            .rig
            .edges
            .iter()
            .chain(self.rig.plane.iter().map(|it| &it.0))
        {
            check(&"a log", &node.log(), "")?;
        }
        for receipt in self.receipts.values() {
            check(&"a receipt", &receipt.to_string(), "")?;
        }
        for call in &self.calls {
            check(call, &call.conversation.heard.lock(), "")?;
        }
        for entry in self.account() {
            if let Entry::Started { environment } = entry {
                check(
                    &"a server's environment",
                    &environment,
                    "secret-of-the-server",
                )?;
            }
        }
        check(
            &"another server",
            &format!("{:?}", self.bystanders_account()),
            "",
        )?;
        Ok(())
    }
}
