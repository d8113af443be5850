//! JSON has one kind of number, and CEL three. Here they compare by their exact value, and mix in arithmetic.

use std::any::Any;
use std::cmp::Ordering;
use std::sync::LazyLock;

use cel::ExecutionError;
use cel::common::types::{CelDouble, CelInt, CelUInt, Type};
use cel::common::value::{StaticVal, Val};

use super::failure::told;
use chio_types::decimal::Decimal;

#[derive(Clone, Copy, Debug)]
pub(super) enum Number {
    Whole(i128),
    Double(f64),
    /// The nearest double to a number with more digits than that holds.
    Rounded(f64),
}

impl Number {
    pub(super) fn of_json(text: &str) -> Self {
        if let Ok(whole) = text.parse::<i64>() {
            return Self::Whole(whole.into());
        }
        let (nearest, exact) = (text.parse().unwrap_or(f64::NAN), Decimal::of(text));
        let whole = exact.as_ref().and_then(Decimal::as_whole);
        match whole {
            Some(whole) => Self::Whole(if nearest < 0.0 { -whole } else { whole }),
            None if exact.is_some_and(|it| it.is_kept_by(nearest)) => Self::Double(nearest),
            None => Self::Rounded(nearest),
        }
    }

    pub(super) fn of(value: &dyn Val) -> Option<Self> {
        (value
            .downcast_ref::<CelInt>()
            .map(|it| Self::Whole((*it.inner()).into())))
        .or_else(|| {
            Some(Self::Whole(
                (*value.downcast_ref::<CelUInt>()?.inner()).into(),
            ))
        })
        .or_else(|| Some(Self::Double(*value.downcast_ref::<CelDouble>()?.inner())))
        .or_else(|| value.downcast_ref::<Self>().copied())
    }

    /// As one of CEL's own types, where one holds it. The library's functions then take it too.
    pub(super) fn into_value(self) -> Box<dyn Val> {
        match self {
            Self::Whole(whole) if let Ok(it) = i64::try_from(whole) => Box::new(CelInt::from(it)),
            Self::Whole(whole) if let Ok(it) = u64::try_from(whole) => Box::new(CelUInt::from(it)),
            Self::Double(double) => Box::new(CelDouble::from(double)),
            Self::Whole(_) | Self::Rounded(_) => Box::new(self),
        }
    }

    fn nearest(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Double(double) | Self::Rounded(double) => double,
        }
    }

    /// Rounding keeps the order of two numbers, unless it makes them equal.
    pub(super) fn compare(self, other: Self) -> Result<Ordering, ExecutionError> {
        let order = self.nearest().partial_cmp(&other.nearest());
        match (
            order.ok_or_else(|| told("a value is not a number"))?,
            self,
            other,
        ) {
            (order @ (Ordering::Less | Ordering::Greater), ..) => Ok(order),
            (_, Self::Rounded(_), _) | (_, _, Self::Rounded(_)) => {
                Err(told("a number has too many digits to be compared exactly"))
            }
            (_, Self::Whole(one), Self::Whole(other)) => Ok(one.cmp(&other)),
            (_, Self::Whole(one), Self::Double(other)) => Ok(one.cmp(&(other as i128))),
            (_, Self::Double(one), Self::Whole(other)) => Ok((one as i128).cmp(&other)),
            (order, Self::Double(_), Self::Double(_)) => Ok(order),
        }
    }

    /// Exact if both numbers and the result are whole, and otherwise in doubles.
    pub(super) fn combine(
        self,
        other: Self,
        of_wholes: fn(i128, i128) -> Option<i128>,
        of_doubles: fn(f64, f64) -> f64,
    ) -> Result<Self, ExecutionError> {
        let exact = match (self, other) {
            (Self::Whole(one), Self::Whole(other)) => of_wholes(one, other).map(Self::Whole),
            _ => None,
        };
        let near = Some(of_doubles(self.nearest(), other.nearest())).filter(|it| it.is_finite());
        let result = exact.or(near.map(Self::Double));
        result.ok_or_else(|| told("its arithmetic fails, by an overflow or a division by zero"))
    }
}

impl Val for Number {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        static TYPE: LazyLock<Type> = LazyLock::new(|| Type::new_opaque_type("long_number"));
        &TYPE
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(*self)
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Number {}
