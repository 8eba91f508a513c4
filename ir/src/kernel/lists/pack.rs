//! Packing a matrix as [`Lists`]. It is read once to learn their lengths, and again, block by block, as they are written.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Lists, Values};
use crate::{DType, Encoding, Quantized, Tensor, Weight};

/// The columns of a group, each with the rows that it lists.
type Group = Vec<(usize, Vec<u8>)>;

impl Lists {
    /// The bytes of each panel of a matrix, whose encoding is the one that the lists were chosen for.
    pub fn pack(&self, matrix: &Weight) -> Vec<Weight> {
        let &[depth, columns] = matrix.shape() else { panic!("packing {matrix:?}, which is no matrix") };
        let panel = |first: usize| {
            let panel = matrix.slice_stored(1, first..columns.min(first + self.columns));
            let blocks = (0..depth).step_by(self.depth).map(|top| self.block(&panel, top, depth.min(top + self.depth)));
            Weight::concat(&blocks.collect_vec(), 0)
        };
        (0..columns).step_by(self.columns).map(panel).collect()
    }

    /// The buffer that holds some panels.
    pub fn join(panels: &[Weight]) -> Weight {
        let mut end = 8 * panels.len();
        let offsets = panels.iter().flat_map(|panel| {
            end += panel.len();
            ((end - panel.len()) as u64).to_le_bytes()
        });
        let table = Tensor::new(DType::U8, &[8 * panels.len()], offsets.collect_vec());
        Weight::concat(&[&[Weight::new(panels[0].name(), table)], panels].concat(), 0)
    }

    fn block(self, panel: &Weight, top: usize, bottom: usize) -> Weight {
        let mut operands = vec![panel.slice(0, top..bottom)];
        if let Some(Encoding::Quantized(Quantized { codes, scales, zeros, block, .. })) = panel.encoding() {
            operands.push(codes.slice(0, top..bottom));
            operands.extend([scales].into_iter().chain(zeros).map(|part| part.slice(0, top / block..bottom / block)));
        }
        let len = self.groups(&operands[0].to_tensor()).iter().map(|group| self.bytes(group)).sum();
        Weight::computed(DType::U8, len, &operands, self, move |operands| {
            let parts = operands.iter().map(Weight::to_tensor).collect_vec();
            let values = match self.values {
                Values::Floats(dtype) => parts[0].cast(dtype),
                Values::Codes { .. } => parts[1].clone(),
            };
            let parameters = parts.get(2..).unwrap_or_default();
            self.groups(&parts[0]).iter().map(|group| self.write(group, &values, parameters)).concat()
        })
    }

    fn groups(&self, block: &Tensor) -> Vec<Group> {
        let (depth, width) = (block.shape()[0], block.shape()[1]);
        let elements = block.bytes().as_chunks().0;
        let rows_of = |columns: std::ops::Range<usize>| {
            let (mut rows, mut count) = (vec![0; depth], 0);
            for row in 0..depth {
                let run = &elements[row * width..][columns.start.min(width)..columns.end.min(width)];
                // Zeros fall at random, so a branch would be slow.
                rows[count] = row as u8;
                count += usize::from(run.iter().fold(0, |bits, x| bits | u32::from_le_bytes(*x) << 1) != 0);
            }
            rows.truncate(count);
            rows
        };
        let lists: Group = if self.is_shared {
            let shared = (0..self.columns).step_by(Self::GROUP).map(|first| rows_of(first..first + Self::GROUP));
            shared.flat_map(|rows| vec![rows; Self::GROUP]).enumerate().collect()
        } else {
            let lists = (0..self.columns).map(|column| (column, rows_of(column..column + 1)));
            lists.sorted_by_key(|(_, rows)| Reverse(rows.len())).collect()
        };
        lists.chunks(Self::GROUP).map(<[_]>::to_vec).collect()
    }

    fn bytes(&self, group: &Group) -> usize {
        self.rounds_at() + rounds(group) * self.round_bytes()
    }

    /// `parameters` are the block's scales and zero points, as far as it has any.
    fn write(&self, group: &Group, values: &Tensor, parameters: &[Tensor]) -> Vec<u8> {
        let mut out = vec![0; self.bytes(group)];
        out[..Self::COLUMNS_AT].copy_from_slice(&(rounds(group) as u32).to_le_bytes());
        for (member, (column, rows)) in group.iter().enumerate() {
            out[Self::COLUMNS_AT + member] = *column as u8;
            for (part, start) in parameters.iter().zip([Self::SCALES_AT, self.zeros_at()]) {
                for row in 0..part.shape()[0] {
                    let bytes = element(part, row, *column);
                    out[start + (row * Self::GROUP + member) * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
                }
            }
            for position in 0..rounds(group) * Self::STEPS {
                let round = &mut out[self.rounds_at() + position / Self::STEPS * self.round_bytes()..];
                let step = position % Self::STEPS;
                let entry = member * Self::STEPS + step;
                round[self.rows_at() + if self.is_shared { step } else { entry }] =
                    rows.get(position).copied().unwrap_or(self.depth as u8);
                match (rows.get(position).map_or(&[][..], |&row| element(values, row.into(), *column)), self.values) {
                    (&[code], Values::Codes { bits: 4, .. }) => round[member] |= (code & 15) << (4 * step),
                    (bytes, _) => {
                        round[entry * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
                    }
                }
            }
        }
        out
    }
}

/// The first list of a group is the longest.
fn rounds(group: &Group) -> usize {
    group[0].1.len().div_ceil(Lists::STEPS)
}

/// The bytes of an element of a matrix; none for a column that only fills up the last panel.
fn element(matrix: &Tensor, row: usize, column: usize) -> &[u8] {
    let (width, size) = (matrix.shape()[1], matrix.dtype().size());
    if column < width { &matrix.bytes()[(row * width + column) * size..][..size] } else { &[] }
}
