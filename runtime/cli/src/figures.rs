//! Figures for people.

/// `1 kernel`, `2 kernels`.
pub fn count(count: usize, noun: &str) -> String {
    let plural = if noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}

/// `3.52 µs`, `14.1 ms`, `2.30 s`.
pub fn duration(milliseconds: f64) -> String {
    let (value, unit) = match milliseconds {
        ..1.0 => (milliseconds * 1e3, "µs"),
        ..1e3 => (milliseconds, "ms"),
        _ => (milliseconds / 1e3, "s"),
    };
    format!("{value:.0$} {unit}", usize::from(value < 10.0) + usize::from(value < 100.0))
}
