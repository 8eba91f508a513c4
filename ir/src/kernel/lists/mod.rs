//! How a processor stores a sparse matrix: as lists of the elements that are not zero, each with its row.
//!
//! ```text
//! buffer   the offset of each panel, as a u64; the panels
//! panel    some columns, which are one tile of work: a block for each range of the depth
//! block    its columns, fullest first, in groups of 8
//! group    the number of rounds, as a u32; the 8 columns, a byte each; any scales, then zero points; the rounds
//! round    the next 2 entries of each column: the 16 values, then their rows in the block, a byte each
//! ```
//!
//! The lists of a group are padded to one length, so that one loop walks them all. Sorting keeps the padding to a few
//! percent, and gives neighbouring loops the same trip count, which branch predictors learn. Padding names the row after
//! the block's last, where kernels keep a zero.

mod pack;

use std::fmt;

use crate::{Cpu, DType, Encoding, Pattern};

/// The part of the first-level cache that a block of the left operand may fill.
const BLOCK_BYTES: usize = 24 << 10;

/// Lists in a shallower block would be too short to pay for starting them.
const LEAST_DEPTH: usize = 128;

/// Wider panels pad less, and narrower ones make more tiles for threads to share.
const PANEL: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lists {
    /// Columns in a panel: a multiple of 16 and of two vectors, up to 256.
    pub columns: usize,
    /// Rows in a block: a multiple of 16 and of the rows that share a scale, below 256.
    pub depth: usize,
    /// Whether the columns of a group stay in order and share one list of rows, as suits blocks of zeros.
    pub is_shared: bool,
    pub values: Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Values {
    Floats(DType),
    /// The parts of a [`crate::Quantized`] matrix. With 4 bits, the two codes of a column in a round share a byte, the
    /// first in the lower half. A group has a scale for each `block` rows of each column.
    Codes {
        bits: usize,
        block: usize,
        scales: DType,
        zeros: Option<DType>,
    },
}

impl Lists {
    pub const GROUP: usize = 8;
    /// The entries of one column in a round, and of all.
    pub const STEPS: usize = 2;
    pub const ENTRIES: usize = Self::GROUP * Self::STEPS;
    /// Where in a group its columns are, and where its scales would be.
    pub const COLUMNS_AT: usize = 4;
    pub const SCALES_AT: usize = Self::COLUMNS_AT + Self::GROUP;

    /// The most rows of the left operand that a kernel takes through the lists at once. More would leave the cache room
    /// for shallow blocks alone, and fewer would spend more on reading each entry than on using it.
    pub fn most_rows(target: &Cpu) -> usize {
        4 * (target.vector_bytes / 4).max(8)
    }

    /// What a kernel rounds up to that many rows to: part of a vector, or quarters of the most.
    pub fn width(target: &Cpu, rows: usize) -> usize {
        let quarter = Self::most_rows(target) / 4;
        if rows < quarter { rows.next_power_of_two() } else { rows.next_multiple_of(quarter) }
    }

    pub fn choose(target: &Cpu, [depth, columns]: [usize; 2], encoding: Option<&Encoding>, pattern: Pattern) -> Lists {
        let (values, unit) = match encoding {
            None => (Values::Floats(DType::F32), 16),
            Some(Encoding::Half(half)) => (Values::Floats(*half), 16),
            Some(Encoding::Quantized(parts)) => {
                let (scales, zeros) = (parts.scales.dtype(), parts.zeros.as_ref().map(|zeros| zeros.dtype()));
                (Values::Codes { bits: parts.bits, block: parts.block, scales, zeros }, parts.block.max(16))
            }
        };
        // Each element picks its scale from those of its column in the block, so there should be few.
        let deepest = match values {
            Values::Floats(_) => (BLOCK_BYTES / 4 / Self::most_rows(Self::widest(target))).max(LEAST_DEPTH),
            Values::Codes { .. } => LEAST_DEPTH,
        };
        let panels = columns.div_ceil(PANEL).next_multiple_of(2);
        Lists {
            columns: columns.div_ceil(panels).next_multiple_of(Self::narrowest(target)),
            depth: depth.div_ceil(depth.div_ceil(deepest)).next_multiple_of(unit),
            is_shared: matches!(pattern, Pattern::Blocks { columns, .. } if columns % Self::GROUP == 0),
            values,
        }
    }

    fn narrowest(target: &Cpu) -> usize {
        (Self::widest(target).vector_bytes / 2).max(16)
    }

    /// Lists that suit the widest vectors among the processors that read them suit the others too.
    fn widest(target: &Cpu) -> &Cpu {
        target.sharers().iter().max_by_key(|cpu| cpu.vector_bytes).unwrap_or(target)
    }

    /// The same with panels of about half the width, if they can be narrower.
    pub fn narrower(self, target: &Cpu) -> Option<Lists> {
        let columns = (self.columns / 2).next_multiple_of(Self::narrowest(target));
        (columns < self.columns).then_some(Lists { columns, ..self })
    }

    /// Where in a group its zero points would be.
    pub fn zeros_at(&self) -> usize {
        match self.values {
            Values::Floats(_) => Self::SCALES_AT,
            Values::Codes { block, scales, .. } => Self::SCALES_AT + self.depth / block * Self::GROUP * scales.size(),
        }
    }

    /// Where in a group its rounds are.
    pub fn rounds_at(&self) -> usize {
        match self.values {
            Values::Codes { block, zeros: Some(zeros), .. } => {
                self.zeros_at() + self.depth / block * Self::GROUP * zeros.size()
            }
            _ => self.zeros_at(),
        }
    }

    /// Where in a round the rows are. Shared lists have those of one column.
    pub fn rows_at(&self) -> usize {
        let bits = match self.values {
            Values::Floats(dtype) => 8 * dtype.size(),
            Values::Codes { bits, .. } => bits,
        };
        Self::ENTRIES * bits / 8
    }

    pub fn round_bytes(&self) -> usize {
        self.rows_at() + if self.is_shared { size_of::<u32>() } else { Self::ENTRIES }
    }
}

impl fmt::Display for Lists {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_shared { "shared lists" } else { "lists" };
        match self.values {
            Values::Floats(dtype) => write!(f, "{kind} of {dtype}")?,
            Values::Codes { bits, .. } => write!(f, "{kind} of int{bits}")?,
        }
        write!(f, " for blocks of {}x{}", self.depth, self.columns)
    }
}
