//! The exact value of a JSON number, to tell whether a double keeps it.

/// The size of a number, as digits without a zero at either end, times a power of ten.
#[derive(PartialEq)]
pub struct Decimal {
    digits: String,
    exponent: i64,
}

impl Decimal {
    /// `None` if its exponent has too many digits.
    pub fn of(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole.trim_start_matches('-'), fraction].concat();
        let kept = all.trim_end_matches('0');
        let shift = (all.len() - kept.len()) as i64 - fraction.len() as i64;
        let digits = kept.trim_start_matches('0').to_owned();
        let exponent = match digits.is_empty() {
            true => 0,
            false => exponent.parse::<i64>().ok()?.checked_add(shift)?,
        };
        Some(Self { digits, exponent })
    }

    pub fn as_whole(&self) -> Option<i128> {
        let power = 10_i128.checked_pow(self.exponent.try_into().ok()?)?;
        self.digits.parse::<i128>().ok()?.checked_mul(power)
    }

    /// Whether `double`, when it is written out again, is this number.
    pub fn is_kept_by(&self, double: f64) -> bool {
        Self::of(&format!("{double:e}")).as_ref() == Some(self)
    }
}
