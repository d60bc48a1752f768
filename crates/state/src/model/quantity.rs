//! Kubernetes quantities as exact integers, so that `0.5` equals `500m`.

use compact_str::CompactStringExt;
use serde_json::Value;
use std::fmt;

/// Billionths of a unit: Kubernetes keeps no more precision, and rounds up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(i128);

impl Quantity {
    /// None if `text` is no quantity, or overflows.
    pub fn parse(text: &str) -> Option<Quantity> {
        let text = text.trim();
        let text = text.strip_prefix('+').unwrap_or(text);
        let (number, suffix) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = [whole, fraction].concat_compact().parse().ok()?;
        let (power_of_two, power_of_ten) = scale(suffix)?;
        let scaled = digits.checked_mul(1 << power_of_two)?;
        let exponent = power_of_ten.checked_add(9)?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
        let factor = 10i128.checked_pow(exponent.unsigned_abs())?;
        if exponent >= 0 {
            scaled.checked_mul(factor).map(Quantity)
        } else {
            Some(Quantity(scaled / factor + i128::from(scaled % factor != 0)))
        }
    }

    /// YAML lets users write a quantity as a number.
    pub fn from_json(value: &Value) -> Option<Quantity> {
        match value {
            Value::String(text) => Self::parse(text),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    /// Whether it is zero, which Kubernetes treats as unset.
    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// The sum, at most the largest quantity.
    pub fn saturating_add(self, other: Quantity) -> Quantity {
        Quantity(self.0.saturating_add(other.0))
    }

    /// The API server rounds a container's resources up to this.
    pub fn rounded_up_to_milli(self) -> Quantity {
        Quantity(self.0.saturating_add(999_999) / 1_000_000 * 1_000_000)
    }
}

fn scale(suffix: &str) -> Option<(u32, i32)> {
    let position = |units: &[&str]| units.iter().position(|unit| *unit == suffix).map(|index| index as u32);
    if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        return Some((0, index as i32 * 3 - 9));
    }
    if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        return Some((index * 10 + 10, 0));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const ONE: i128 = 1_000_000_000;
        let units = [(ONE << 40, "Ti"), (ONE << 30, "Gi"), (ONE << 20, "Mi"), (ONE, ""), (1_000_000, "m")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| self.0 >= *size && self.0 % size == 0).unwrap_or((1, "n"));
        write!(f, "{}{}", self.0 / size, if self.0 == 0 { "" } else { unit })
    }
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Quantity {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The server accepts sizes beyond any machine. They must not cost us the object that has one.
        Ok(Self::from_json(&Value::deserialize(deserializer)?).unwrap_or(Quantity(i128::MAX)))
    }
}
