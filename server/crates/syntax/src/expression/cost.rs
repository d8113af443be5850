//! The steps that one evaluation may take. They are counted, not timed, so that a replay agrees.

use std::cell::Cell;

use cel::ExecutionError;
use cel::common::types::{CelList, CelMap, CelOptional, CelString};
use cel::common::value::Val;

pub(super) const LIMIT: u64 = 2_000_000;
/// The steps of an operator, or of one turn of a loop, beside those of its operands.
pub(super) const OPERATION: usize = 4;
const TEXT_BYTES_A_STEP: usize = 32;

thread_local! {
    // The library's functions get no context, and an evaluation never leaves its thread.
    static TAKEN: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn begin() {
    TAKEN.set(0);
}

pub(super) fn is_spent() -> bool {
    TAKEN.get() > LIMIT
}

pub(super) fn take(steps: usize) -> Result<(), ExecutionError> {
    TAKEN.set(TAKEN.get().saturating_add(steps as u64));
    match is_spent() {
        true => Err(ExecutionError::Interrupted),
        false => Ok(()),
    }
}

/// Takes the steps of an operation that reads or copies all of each operand.
pub(super) fn take_for(operands: &[&dyn Val]) -> Result<(), ExecutionError> {
    take(OPERATION)?;
    take(operands.iter().map(|it| size(*it)).sum())
}

fn size(value: &dyn Val) -> usize {
    1 + if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len() / TEXT_BYTES_A_STEP
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| size(&**item)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.iter()
            .map(|(key, value)| size(key.inner()) + size(&**value))
            .sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.inner().map_or(0, size)
    } else {
        0
    }
}
