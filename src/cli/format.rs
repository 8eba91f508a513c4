//! Figures and tables for people.

use onrush_run::printable;
pub use onrush_run::{count, duration};

/// `532 bytes`, `90.4 MB`.
pub fn bytes(count: u64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|&(scale, _)| count as f64 >= scale) {
        Some((scale, unit)) => format!("{:.1} {unit}", count as f64 / scale),
        None => format!("{count} bytes"),
    }
}

/// The names that fit in about `width` characters, and how many more there are.
pub fn abridged(names: &[String], width: usize) -> String {
    let ends = names.iter().scan(0, |end, name| {
        *end += name.chars().count() + 2;
        Some(*end)
    });
    let shown = ends.take_while(|&end| end <= width).count().max(1).min(names.len());
    let more = if shown < names.len() { format!(" and {} more", names.len() - shown) } else { String::new() };
    names[..shown].join(", ") + &more
}

/// Lays rows out in columns. `alignment` has a `<` or a `>` for each.
pub fn table<const N: usize>(alignment: &[u8; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [_; N] = std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = (0..N).map(|at| {
            // The last column is not padded, since one long list there would lengthen every line.
            let room = if at + 1 == N && alignment[at] == b'<' { 0 } else { widths[at] - row[at].chars().count() };
            if alignment[at] == b'<' { row[at].clone() + &" ".repeat(room) } else { " ".repeat(room) + &row[at] }
        });
        format!("  {}\n", cells.collect::<Vec<_>>().join("  "))
    };
    rows.iter().map(line).collect()
}

/// Says after which nodes a GPU has to wait for the host.
pub fn host_steps(nodes: &[String]) -> String {
    let steps = count(nodes.len(), "host step");
    format!("{steps}: the host waits for the GPU to compute {}", printable(&nodes.join(", ")))
}
