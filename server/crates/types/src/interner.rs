//! One copy of each large value, for as long as anything uses it.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// Keyed by digest, so that neither a key nor a value outlives its last user.
pub struct Interner<T>(LazyLock<Mutex<HashMap<Key, Weak<T>>>>);

/// The SHA-256 of all that a value is made from.
#[derive(PartialEq, Eq, Hash)]
pub struct Key([u8; 32]);

impl Key {
    pub fn of(input: &(impl Hash + ?Sized)) -> Self {
        let mut hasher = Sha256Hasher(Sha256::new());
        input.hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }
}

impl<T> Interner<T> {
    pub const fn empty() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    /// The value that is in use under `key`, or else a new one. No lock is held while it is made.
    pub fn get_or_make<E>(
        &self,
        key: Key,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        if let Some(known) = self.0.lock().get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let made = Arc::new(make()?);
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, value| value.strong_count() > 0);
            // With room to double, sweeps stay rare.
            let in_use = all.len();
            all.reserve(in_use);
        }
        all.insert(key, Arc::downgrade(&made));
        Ok(made)
    }
}

struct Sha256Hasher(Sha256);

impl Hasher for Sha256Hasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        let start = self.0.clone().finalize().first_chunk().copied();
        start.map_or(0, u64::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_used_and_then_forgotten() {
        let interner = Interner::empty();
        let get = |key: &[&str], value| interner.get_or_make(Key::of(key), || Ok::<_, ()>(value));
        let kept = get(&["a", "b"], 1).unwrap();
        assert_eq!(*get(&["ab"], 2).unwrap(), 2);
        for number in 0..1000 {
            get(&[&number.to_string()], number).unwrap();
        }
        assert!(interner.0.lock().len() < 20);
        assert_eq!(get(&["a", "b"], 3).unwrap(), kept);
        drop(kept);
        assert_eq!(*get(&["a", "b"], 4).unwrap(), 4);
    }
}
