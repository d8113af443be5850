//! A measured number, of which only the unit can be compared.

/// Two builds may differ this much in speed. The next unit is a thousand times off.
const WIDEST_RATIO: f64 = 150.0;

pub(crate) fn rough(number: f64) -> String {
    format!("[about {number:.0e}]")
}

pub(crate) fn are_roughly_equal(one: &str, other: &str) -> bool {
    let number = |text: &str| {
        let digits = text.strip_prefix("[about ")?.strip_suffix(']')?;
        digits.parse::<f64>().ok()
    };
    (number(one).zip(number(other))).is_some_and(|(a, b)| a.max(b) <= a.min(b) * WIDEST_RATIO)
}
