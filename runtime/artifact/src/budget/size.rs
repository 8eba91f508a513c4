//! Numbers of bytes, as users write them.

use std::fmt;
use std::str::FromStr;

const UNITS: [char; 4] = ['K', 'M', 'G', 'T'];

/// A number of bytes. It parses from `64MiB`, `1.5GB`, `512M` (which is `512MiB`) or `1000`.
///
/// It prints rounded up to a tenth of a binary unit, so that what it prints is enough wherever the size is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected a size such as 64MiB or 1.5GB";
        let text = text.trim().to_ascii_uppercase();
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let unit = unit.trim_start();
        let scale = match (1..).zip(UNITS).find_map(|(power, letter)| Some((power, unit.strip_prefix(letter)?))) {
            Some((power, "" | "IB")) => 1024_f64.powi(power),
            Some((power, "B")) => 1000_f64.powi(power),
            None if matches!(unit, "" | "B") => 1.0,
            _ => return Err(expected),
        };
        match (number.parse::<f64>().map_err(|_| expected)? * scale).round() {
            bytes if bytes < i64::MAX as f64 => Ok(Self(bytes as u64)),
            _ => Err("this size is too large"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len());
        if power == 0 {
            return f.pad(&format!("{}B", self.0));
        }
        // A size that was parsed from a tenth may be half a byte above it.
        let tenths = (u128::from(self.0) * 10 - 5).div_ceil(1 << (10 * power));
        let fraction = if tenths % 10 == 0 { String::new() } else { format!(".{}", tenths % 10) };
        f.pad(&format!("{}{fraction}{}iB", tenths / 10, UNITS[power - 1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_in_binary_and_decimal_units() {
        let cases = [("64MiB", 64 << 20), ("1.5GB", 1_500_000_000), ("512m", 512 << 20), (" 2 kb", 2000), ("7", 7)];
        for (text, bytes) in cases {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "MiB", "-1MiB", "1e3", "64Mb/s", "1.2.3M", "12 apples", "99999999999TiB"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn what_a_size_prints_is_enough_and_prints_the_same() {
        assert_eq!(
            [0, 1024, 48 << 20, (48 << 20) + 1].map(|it| Size(it).to_string()),
            ["0B", "1KiB", "48MiB", "48.1MiB"]
        );
        for bytes in (0..4000).map(|step| 1.007_f64.powi(step) as u64) {
            let parsed: Size = Size(bytes).to_string().parse().unwrap();
            assert!((bytes..=bytes + bytes / 10).contains(&parsed.0), "{bytes}");
            assert!(parsed.0.is_power_of_two() || parsed.to_string() == Size(bytes).to_string(), "{bytes}");
        }
    }
}
