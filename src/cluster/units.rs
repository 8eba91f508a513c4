//! Times and rates, as users write them. A number needs its unit, since no default would be everyone's guess.

use onrush_artifact::Size;

/// From `25us` or `0.1 ms`.
pub(super) fn seconds(text: &str) -> Option<f64> {
    let (number, unit) = split(text)?;
    let scale = match unit.to_lowercase().trim_end_matches("ec") {
        "ns" => 1e-9,
        // The micro sign and the Greek letter look alike.
        "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
        "ms" => 1e-3,
        "s" => 1.0,
        _ => return None,
    };
    Some(number * scale)
}

/// From `30 GB/s`, `2GiB/s`, `10 Gbit/s` or `10 Gbps`. A `B` is a byte and a `b` a bit, so `gb/s` could be either.
pub(super) fn bytes_per_second(text: &str) -> Option<f64> {
    let (number, unit) = split(text)?;
    let amount = ["/s", "/sec", "ps"].into_iter().find_map(|per_second| unit.strip_suffix(per_second))?;
    let (prefix, bytes) = match amount.trim_end_matches('s').strip_suffix("it").unwrap_or(amount) {
        "mb" | "gb" | "tb" if !amount.contains("it") => return None,
        bits if bits.ends_with('b') || amount.contains("it") => (bits.strip_suffix(['b', 'B'])?, 0.125),
        bytes => (bytes.strip_suffix('B')?, 1.0),
    };
    let Size(scale) = format!("1{prefix}B").parse().ok()?;
    Some(number * scale as f64 * bytes).filter(|&rate| rate >= 1.0)
}

/// From `16GiB`, as for a memory budget.
pub(super) fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = split(text).filter(|(_, unit)| !unit.is_empty())?;
    format!("{number}{unit}").parse().ok().map(|Size(bytes)| bytes).filter(|&bytes| bytes > 0)
}

fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = text[..text.len() - unit.len()].parse().ok()?;
    number.is_finite().then_some((number, unit.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_their_numbers() {
        let times = [("2s", 2.0), ("0.5 ms", 5e-4), (" 4 \u{b5}s", 4e-6), ("4\u{a0}usec", 4e-6), ("0ns", 0.0)];
        times.into_iter().for_each(|(text, expected)| assert_eq!(seconds(text), Some(expected), "{text}"));
        let rates = [("30 GB/s", 30e9), ("1KiB/s", 1024.0), ("8 B/s", 8.0), ("5 MBps", 5e6)];
        let in_bits =
            ["10 Gbit/s", "10Gbps", "10 Gb/s", "10 gbit/s", "10 GBit/s", "10 Gbits/sec"].map(|it| (it, 1.25e9));
        for (text, expected) in rates.into_iter().chain(in_bits) {
            assert_eq!(bytes_per_second(text), Some(expected), "{text}");
        }
        assert_eq!(bytes("1.5 GiB"), Some(3 << 29));
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        assert_eq!(["25", "-1us", "1,5 ms", "us", "3 min"].map(seconds), [None; 5]);
        assert_eq!(["10", "10 GB", "10 gb/s", "1,000 MB/s", "0 GB/s", "10 G/s"].map(bytes_per_second), [None; 6]);
        assert_eq!(["16", "0GB", "1,5 GB"].map(bytes), [None; 3]);
    }
}
