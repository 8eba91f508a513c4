//! Whether a GPU should read a matrix without its zeros.
//!
//! It multiplies by the zeros all the same, except on sparse tensor cores, so what it saves is the reading of them. The
//! limits come from counting bytes and instructions, not from timings.

use onrush_ir::kernel::WORD_DEPTH;
use onrush_ir::{Encoding, Pattern};

use super::{Candidate, Verdict};

/// Finding an element under a mask takes about as long as reading half of a dense one.
const MOST_RELATIVE_BYTES: f64 = 0.5;

/// With more rows than the tallest tile has, arithmetic takes the time, and putting the zeros back only adds to it.
const MOST_ROWS: i64 = 128;

pub(super) fn verdict(candidate: &Candidate) -> Verdict {
    let dense = |reason: String| Verdict { is_sparse: false, reason };
    let bits = match candidate.encoding {
        None => 32.0,
        Some(Encoding::Half(_)) => 16.0,
        Some(Encoding::Quantized(_)) => {
            return dense("a GPU reads dense codes faster than it finds sparse ones".into());
        }
    };
    if candidate.sparsity.pattern == Pattern::TwoOfFour {
        let size = 0.5 + 1.0 / bits;
        return Verdict { is_sparse: true, reason: format!("pairs and their positions take {size:.2} of the bytes") };
    }
    // A mask and its count are 64 bits.
    let size = candidate.sparsity.density + 64.0 / WORD_DEPTH as f64 / bits;
    let (least_rows, [depth, columns]) = (*candidate.rows.start(), candidate.shape);
    if size > MOST_RELATIVE_BYTES {
        dense(format!("masks and nonzeros would take {size:.2} of the bytes, and need {MOST_RELATIVE_BYTES} to pay"))
    } else if least_rows > MOST_ROWS {
        dense(format!("with {least_rows} rows or more, a GPU does not wait for its bytes"))
    } else if u32::try_from(depth * columns).is_err() {
        dense("masks cannot count so many elements".into())
    } else {
        Verdict { is_sparse: true, reason: format!("masks and nonzeros take {size:.2} of the bytes") }
    }
}
