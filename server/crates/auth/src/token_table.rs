//! Known tokens, from a flag and from a file that can be reloaded. Callers and operators each have a table.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::method::Fingerprint;
use super::token_file::{Contents, KnownToken, Row, TokenFile, TokenFileError};
use chio_types::secret::Secret;

/// Past this many, the tokens that reloads have withdrawn are forgotten.
const MAX_WITHDRAWN: usize = 1 << 20;

/// One token, a file of tokens, or both.
pub struct TokenSource {
    pub(crate) token: Option<Secret>,
    pub(crate) file: Option<PathBuf>,
}

impl TokenSource {
    /// `None` if there is neither.
    pub fn new(token: Option<Secret>, file: Option<PathBuf>) -> Option<Self> {
        (token.is_some() || file.is_some()).then_some(Self { token, file })
    }
}

/// `Holder` is who a token belongs to. Each `is_taken` names further tokens that the file may not repeat.
pub(crate) struct TokenTable<Holder> {
    of_flags: Vec<Row<Holder>>,
    file: Option<TokenFile<Holder>>,
    /// Keyed by digest, so that the time of a look-up says nothing about a token.
    rows: watch::Sender<HashMap<Fingerprint, Row<Holder>>>,
    /// Every token that the file has had since the start, also on a bad line.
    listed: Mutex<HashSet<Fingerprint>>,
    /// The file's text when it was last whole, and whether it still is.
    whole: Mutex<(Secret, bool)>,
}

impl<Holder> TokenTable<Holder> {
    pub(crate) fn load(
        of_flags: Vec<(Secret, Arc<Holder>)>,
        file: Option<TokenFile<Holder>>,
        is_taken: impl Fn(&Fingerprint) -> bool,
    ) -> Result<Self, TokenFileError> {
        let of_flags = of_flags.into_iter();
        let table = Self {
            of_flags: Vec::from_iter(
                of_flags.map(|(text, holder)| (KnownToken::new(text), holder)),
            ),
            file,
            rows: watch::Sender::default(),
            listed: Mutex::default(),
            whole: Mutex::new((Secret::new(""), true)),
        };
        table.reload(is_taken).transpose()?;
        Ok(table)
    }

    /// Refuses a file that leaves the table without any token.
    pub(crate) fn non_empty(self) -> Result<Self, TokenFileError> {
        match &self.file {
            Some(file) if self.len() == 0 => Err(file.empty()),
            _ => Ok(self),
        }
    }

    /// Afterwards only the file's valid lines apply, even if there is an error. `None` without a file.
    pub(crate) fn reload(
        &self,
        is_taken: impl Fn(&Fingerprint) -> bool,
    ) -> Option<Result<(), TokenFileError>> {
        let of_a_flag = |it: &Fingerprint| self.of_flags.iter().any(|row| row.0.fingerprint == *it);
        let read = |file: &TokenFile<Holder>| file.read(|it| of_a_flag(it) || is_taken(it));
        let (contents, outcome) = self.file.as_ref().map(read).unzip();
        if let (Some(contents), Some(outcome)) = (&contents, &outcome) {
            let (text, is_whole) = &mut *self.whole.lock();
            *is_whole = outcome.is_ok() && !contents.looks_half_written(text);
            if *is_whole {
                *text = contents.text.clone();
            }
        }
        let Contents { rows, spoiled, .. } = contents.unwrap_or_else(Contents::empty);
        let ended = rows.iter().filter(|(token, _)| token.has_ended()).count();
        if let Some(file) = self.file.as_ref().filter(|_| ended > 0) {
            tracing::warn!(
                ended,
                "{} has tokens that are past their end date",
                file.flag
            );
        }
        let rows = self.of_flags.iter().cloned().chain(rows);
        let rows: HashMap<_, _> = rows.map(|row| (row.0.fingerprint, row)).collect();
        let mut listed = self.listed.lock();
        if listed.len() > rows.len() + MAX_WITHDRAWN {
            listed.clear();
        }
        listed.extend(rows.keys().copied().chain(spoiled));
        self.rows.send_replace(rows);
        outcome
    }

    /// False while the file is broken or looks half-written, so that a missing name may be an accident.
    pub(crate) fn is_whole(&self) -> bool {
        self.whole.lock().1
    }

    /// Also finds a token that is past its end.
    pub(crate) fn find(&self, token: &Fingerprint) -> Option<Row<Holder>> {
        self.rows.borrow().get(token).cloned()
    }

    /// Whether the token is or was here, and so must not be shown to an identity provider.
    pub(crate) fn has_listed(&self, token: &Fingerprint) -> bool {
        self.listed.lock().contains(token)
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.borrow().len()
    }

    pub(crate) fn rows(&self) -> Vec<Row<Holder>> {
        self.rows.borrow().values().cloned().collect()
    }

    /// The holders of the tokens that are past their end date.
    pub(crate) fn ended(&self) -> Vec<Arc<Holder>> {
        let rows = self.rows.borrow();
        let ended = rows.values().filter(|(token, _)| token.has_ended());
        ended.map(|(_, holder)| holder.clone()).collect()
    }

    pub(crate) fn secrets(&self) -> Vec<Secret> {
        let rows = self.rows.borrow();
        Vec::from_iter(rows.values().filter_map(|(token, _)| token.text.clone()))
    }

    /// Completes once a reload has removed or replaced this very row.
    pub(crate) async fn replaced(&self, token: &Fingerprint, holder: &Arc<Holder>) {
        let mut rows = self.rows.subscribe();
        let is_same = |(_, now): &Row<Holder>| Arc::ptr_eq(now, holder);
        let replaced = rows.wait_for(|rows| !rows.get(token).is_some_and(is_same));
        // The wait fails only without a sender, and `self` holds that.
        let _ = replaced.await;
    }
}
