//! For variants that run one request at a time in a session.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Arc<Mutex<()>>>>);

impl Turns {
    pub(crate) fn take(&self, session: String, work: impl FnOnce()) {
        let turn = Arc::clone(self.0.lock().expect("no panic").entry(session).or_default());
        let _turn = turn.lock();
        work();
    }
}
