//! The functions that `compile` puts in the place of CEL's operators. In CEL, `["main"] != "main"`
//! is true, and a server may read both alike. So here, to compare two types is an error.

use std::any::Any;
use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use cel::common::ast::operators as standard;
use cel::common::types::{CelBool, CelList, CelMap, CelOptional, CelString, DYN_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::cost;
use super::failure::told;
use super::number::Number;
use crate::regexes::Pattern;

pub(super) const MATCHES: &str = "@matches";
pub(super) const LOOPED_OVER: &str = "@looped_over";
// Each of these returns its operand, once that has passed a check or been paid for.
pub(super) const READ: &str = "@read";
pub(super) const SPLIT: &str = "@split";
pub(super) const NO_MAP: &str = "@no_map";
pub(super) const HAS_KEYS: &str = "@has_keys";

const SEARCHED_BYTES_A_STEP: usize = 8;

type Outcome<T> = Result<T, ExecutionError>;
type Test = fn(&dyn Val, &dyn Val) -> Outcome<bool>;
type Arithmetic = (fn(i128, i128) -> Option<i128>, fn(f64, f64) -> f64);
type Check = fn(&dyn Val) -> Outcome<()>;

const TESTS: [(&str, Test); 7] = [
    (standard::EQUALS, equal),
    (standard::NOT_EQUALS, |one, other| Ok(!equal(one, other)?)),
    (standard::LESS, |one, other| Ok(order(one, other)?.is_lt())),
    (standard::LESS_EQUALS, |one, other| {
        Ok(order(one, other)?.is_le())
    }),
    (standard::GREATER, |one, other| {
        Ok(order(one, other)?.is_gt())
    }),
    (standard::GREATER_EQUALS, |one, other| {
        Ok(order(one, other)?.is_ge())
    }),
    (standard::IN, is_in),
];
const ARITHMETIC: [(&str, Arithmetic); 5] = [
    (standard::ADD, (i128::checked_add, |one, other| one + other)),
    (
        standard::SUBSTRACT,
        (i128::checked_sub, |one, other| one - other),
    ),
    (
        standard::MULTIPLY,
        (i128::checked_mul, |one, other| one * other),
    ),
    (
        standard::DIVIDE,
        (
            |one, other| one.checked_div(other).filter(|it| it * other == one),
            |one, other| one / other,
        ),
    ),
    (
        standard::MODULO,
        (i128::checked_rem, |one, other| one % other),
    ),
];
const CHECKS: [(&str, Check); 4] = [
    (READ, |value| cost::take_for(&[value])),
    // Each byte may become an item of a list.
    (SPLIT, |value| {
        cost::take(text(value)?.len() * cost::OPERATION)
    }),
    (NO_MAP, |value| match value.downcast_ref::<CelMap>() {
        Some(_) => Err(told(
            "a loop meets a map, which is another type than a list; to go through the keys of X, first ask `type(X) == map`",
        )),
        None => Ok(()),
    }),
    (HAS_KEYS, |value| {
        let inner = value
            .downcast_ref::<CelOptional>()
            .map_or(Some(value), CelOptional::inner);
        let has_keys = inner.is_none_or(|it| it.downcast_ref::<CelMap>().is_some());
        has_keys.then_some(()).ok_or_else(other_type)
    }),
];

/// The name of the function that stands in for `operator`, if one does.
pub(super) fn stand_in(operator: &str) -> Option<String> {
    let is_replaced = is_arithmetic(operator) || TESTS.iter().any(|(name, _)| *name == operator);
    is_replaced.then(|| own_name(operator))
}

pub(super) fn is_arithmetic(operator: &str) -> bool {
    ARITHMETIC.iter().any(|(name, _)| *name == operator)
}

fn own_name(operator: &str) -> String {
    format!("@strict{operator}")
}

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    let two = || vec![DYN_TYPE, DYN_TYPE];
    for (name, test) in TESTS.map(|(operator, test)| (own_name(operator), test)) {
        env.add_overload_with(&name, &name, two(), move |operands| {
            let (one, other) = (&*operands[0], &*operands[1]);
            cost::take_for(&[one, other])?;
            Ok(CowVal::owned(CelBool::from(test(one, other)?)))
        })?;
    }
    for (operator, (of_wholes, of_doubles)) in ARITHMETIC {
        let name = own_name(operator);
        env.add_overload_with(&name, &name, two(), move |operands| {
            let (one, other) = (&*operands[0], &*operands[1]);
            cost::take_for(&[one, other])?;
            if let Some((one, other)) = Number::of(one).zip(Number::of(other)) {
                return Ok(CowVal::Owned(
                    one.combine(other, of_wholes, of_doubles)?.into_value(),
                ));
            }
            let joins = operator == standard::ADD && are_alike(one, other);
            let adder = one.as_adder().filter(|_| joins).ok_or_else(other_type)?;
            Ok(CowVal::Owned(adder.add(other)?.into_owned()))
        })?;
    }
    for (name, check) in CHECKS {
        env.add_overload_with(name, name, vec![DYN_TYPE], move |mut operands| {
            check(&*operands[0])?;
            Ok(operands.remove(0))
        })?;
    }
    env.add_overload_with(LOOPED_OVER, LOOPED_OVER, vec![DYN_TYPE], |mut operands| {
        let value = operands.remove(0);
        let turns = value.as_sizer().map_or(0, |it| *it.size().inner() as usize);
        cost::take(turns * cost::OPERATION)?;
        cost::take_for(&[&*value])?;
        let Some(map) = value.downcast_ref::<CelMap>() else {
            return Ok(value);
        };
        // A map's own order is random, and the same call must always get the same verdict.
        let mut keys = Vec::from_iter(map.keys());
        keys.sort_unstable();
        let keys = Vec::from_iter(keys.into_iter().map(|it| it.inner().clone_as_boxed()));
        Ok(CowVal::owned(CelList::from(keys)))
    })?;
    env.add_overload_with(MATCHES, MATCHES, two(), |operands| {
        let text = text(&*operands[0])?;
        cost::take(cost::OPERATION + text.len() / SEARCHED_BYTES_A_STEP)?;
        let Regex(regex) = operands[1].downcast_ref().ok_or_else(other_type)?;
        Ok(CowVal::owned(CelBool::from(regex.is_match(text))))
    })
}

fn other_type() -> ExecutionError {
    ExecutionError::no_such_overload("", Vec::new())
}

fn other_types(one: &dyn Val, other: &dyn Val) -> ExecutionError {
    let names = [one, other].map(|it| it.get_type().name().to_owned());
    ExecutionError::no_such_overload("", names.into())
}

fn text(value: &dyn Val) -> Outcome<&str> {
    let text = value.downcast_ref::<CelString>().ok_or_else(other_type)?;
    Ok(text.inner())
}

fn are_alike(one: &dyn Val, other: &dyn Val) -> bool {
    one.get_type().name() == other.get_type().name()
}

fn order(one: &dyn Val, other: &dyn Val) -> Outcome<Ordering> {
    match Number::of(one).zip(Number::of(other)) {
        Some((one, other)) => one.compare(other),
        None if !are_alike(one, other) => Err(other_types(one, other)),
        None => one.as_comparer().ok_or_else(other_type)?.compare(other),
    }
}

fn equal(one: &dyn Val, other: &dyn Val) -> Outcome<bool> {
    if let Some((one, other)) = Number::of(one).zip(Number::of(other)) {
        return Ok(one.compare(other)?.is_eq());
    }
    if !are_alike(one, other) {
        return Err(other_types(one, other));
    }
    let all_equal = |pairs: &mut dyn Iterator<Item = Option<(&dyn Val, &dyn Val)>>| {
        let mut verdicts =
            pairs.map(|pair| pair.map_or(Ok(false), |(one, other)| equal(one, other)));
        Iterator::try_fold(&mut verdicts, true, |all, it| {
            Ok::<_, ExecutionError>(it? && all)
        })
    };
    if let Some((one, other)) = one
        .downcast_ref::<CelList>()
        .zip(other.downcast_ref::<CelList>())
    {
        let mut pairs = one
            .inner()
            .iter()
            .zip(other.inner())
            .map(|(one, other)| Some((&**one as &dyn Val, &**other as &dyn Val)));
        return Ok(all_equal(&mut pairs)? && one.inner().len() == other.inner().len());
    }
    if let Some((one, other)) = one
        .downcast_ref::<CelMap>()
        .zip(other.downcast_ref::<CelMap>())
    {
        let mut pairs = one.inner().iter().map(|(key, value)| {
            Some((&**value as &dyn Val, &**other.inner().get(key)? as &dyn Val))
        });
        return Ok(all_equal(&mut pairs)? && one.len() == other.len());
    }
    let inner = |it| <dyn Val>::downcast_ref::<CelOptional>(it).and_then(CelOptional::inner);
    match inner(one).zip(inner(other)) {
        Some((one, other)) => equal(one, other),
        None => Ok(one.equals(other)),
    }
}

/// Among the items of a list, or the keys of a map. It is false only if all could be compared.
fn is_in(item: &dyn Val, all: &dyn Val) -> Outcome<bool> {
    let mut items = all.as_iterable().ok_or_else(other_type)?.iter();
    let mut outcome = Ok(false);
    while let Some(other) = items.next() {
        match equal(item, other) {
            Ok(true) => return Ok(true),
            Ok(false) => {}
            Err(error) => outcome = Err(error),
        }
    }
    // A server that wants a list may take the values of a map for one.
    let mut values = all
        .downcast_ref::<CelMap>()
        .into_iter()
        .flat_map(|it| it.values());
    match values.any(|value| equal(item, &**value) == Ok(true)) {
        true => Err(other_type()),
        false => outcome,
    }
}

/// The pattern of a `matches`, compiled when the policy is loaded.
#[derive(Clone)]
pub(super) struct Regex(pub Arc<Pattern>);

impl Regex {
    pub(super) fn variable(index: usize) -> String {
        format!("@regex{index}")
    }
}

impl std::fmt::Debug for Regex {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.name)
    }
}

impl Val for Regex {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("regex"));
        &TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Regex {}
