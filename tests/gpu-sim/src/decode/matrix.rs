//! The tensor cores: `ldmatrix`, and `mma` in its 16x8 shapes, dense and sparse.
//!
//! With `g = lane / 4`, `t = lane % 4` and `e` elements in a register, element `j` of register `r` is
//!
//! | matrix | row | column |
//! |---|---|---|
//! | A | `g + 8 (r % 2)` | `e (t + 4 (r / 2)) + j` |
//! | B | `e (t + 4 r) + j` | `g` |
//!
//! and element `i` of C and D is at row `g + 8 (i / 2)`, column `2 t + i % 2`. A sparse A holds the kept half of each
//! row in the same way, and its metadata says where in its chunk each kept element belongs.

use super::{Decoder, unknown};
use crate::error::{Code, Result, invalid};
use crate::execute::{Data, Register, Registers, SHARED_WINDOW, each};
use crate::numbers::{BF16, F16, F32, Rounding, TF32, widen_f16};
use crate::ptx::{Space, Type};

/// The deepest product, which is the sparse one of bytes.
const MAX_DEPTH: usize = 64;

struct Product {
    types: [Type; 2],
    sum: Type,
    a: Vec<Register>,
    b: Vec<Register>,
    c: Vec<Register>,
    d: Vec<Register>,
    sparsity: Option<Sparsity>,
    saturates: bool,
}

#[derive(Clone, Copy)]
struct Sparsity {
    metadata: Register,
    /// The first of the threads in each group of four that supply it.
    first_thread: usize,
}

impl Decoder<'_> {
    pub(super) fn load_matrix(&mut self) -> Result {
        for modifier in ["sync", "aligned", "m8n8", "b16"] {
            self.require(&[modifier])?;
        }
        let count = usize::from(self.require(&["x1", "x2", "x4"])?.as_bytes()[1] - b'0');
        let (transposes, space) = (self.has("trans"), self.space());
        let (targets, (space, address)) = (self.vector(0, count, 32..=32, Self::output)?, self.address(1, space)?);
        let window = match space {
            Space::Shared => 0,
            Space::Generic => SHARED_WINDOW,
            _ => return unknown(),
        };
        self.collective(None, move |block, mask| {
            let (addresses, mut data) = (address.get(&block.warp.registers), Data::default());
            block.load_matrices(&each(|lane| addresses[lane].wrapping_sub(window)), count, &mut data)?;
            for (rows, &target) in data.as_chunks::<8>().0.iter().zip(&targets) {
                let element =
                    |row: usize, column: usize| u32::from(u16::from_le_bytes(rows[row].as_chunks().0[column]));
                let values = match transposes {
                    false => each(|lane| u32::from_le_bytes(rows[lane / 4].as_chunks().0[lane % 4])),
                    true => each(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16),
                };
                block.warp.registers.set(target, mask, &values);
            }
            Ok(())
        });
        Ok(())
    }

    pub(super) fn multiply(&mut self) -> Result {
        for modifier in ["sync", "aligned", "row", "col"] {
            self.require(&[modifier])?;
        }
        let sparse = self.choice(&["sp", "sp::ordered_metadata"]).is_some();
        let shape = self.require(&["m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32", "m16n8k64"])?;
        let depth: usize = shape["m16n8k".len()..].parse().expect("one of the shapes above");
        let (sum, types, addend) = (self.ty()?, [self.ty()?, self.ty()?], self.ty()?);
        let is_byte = |ty| matches!(ty, Type::Signed(8) | Type::Unsigned(8));
        let known = match (sum, types) {
            (Type::Signed(32), [a, b]) => is_byte(a) && is_byte(b),
            (Type::Float(F32), [a @ Type::Float(F16 | BF16 | TF32), b]) => a == b,
            (Type::Float(F16), [Type::Float(F16), Type::Float(F16)]) => true,
            _ => false,
        };
        let b_count = depth * types[0].bits() as usize / 128;
        let a_count = if sparse { b_count } else { 2 * b_count };
        if !known || sum != addend || ![2, 4].contains(&a_count) {
            return unknown();
        }
        self.needs_sm(if types[0] == Type::Float(F16) && depth == 8 { 75 } else { 80 })?;
        let sums = sum.bits() as usize / 8;
        let mut product = Product {
            types,
            sum,
            d: self.vector(0, sums, 32..=32, Self::output)?,
            a: self.vector(1, a_count, 32..=32, Self::input)?,
            b: self.vector(2, b_count, 32..=32, Self::input)?,
            c: self.vector(3, sums, 32..=32, Self::input)?,
            sparsity: None,
            saturates: sum == Type::Signed(32) && self.has("satfinite"),
        };
        if sparse {
            // The metadata has four bits for each of a row's chunks, so it fills this many threads of each group.
            let threads = if is_byte(types[0]) { a_count } else { a_count / 2 };
            let first_thread = (self.literal(5)? as usize).saturating_mul(threads);
            if first_thread >= 4 {
                return invalid("the sparsity selector is out of range");
            }
            product.sparsity = Some(Sparsity { metadata: self.source(4, 32)?, first_thread });
        }
        self.collective(
            None,
            // Only if it is inlined does it get the vector instructions of `operation`.
            #[inline(always)]
            move |block, _| {
                block.counters.mma += 1;
                match product.types[0].bits() {
                    8 => product.run::<4>(&mut block.warp.registers),
                    16 => product.run::<2>(&mut block.warp.registers),
                    _ => product.run::<1>(&mut block.warp.registers),
                }
            },
        );
        Ok(())
    }
}

/// Element `index` of each lane's register. Sums of products of bytes are exact in `f32` at these depths.
#[inline(always)]
fn unpack(ty: Type, words: &[u32; 32], index: usize) -> [f32; 32] {
    match ty {
        Type::Float(F16) => each(|lane| widen_f16(words[lane] >> (16 * index))),
        Type::Float(BF16) => each(|lane| f32::from_bits(words[lane] >> (16 * index) << 16)),
        Type::Float(TF32) => each(|lane| f32::from_bits(words[lane] & !0x1fff)),
        Type::Float(_) => each(|lane| f32::from_bits(words[lane])),
        Type::Signed(_) => each(|lane| ((words[lane] >> (8 * index)) as i8).into()),
        _ => each(|lane| ((words[lane] >> (8 * index)) as u8).into()),
    }
}

impl Product {
    /// `E` is the number of elements in a register of A or B.
    #[inline(always)]
    fn run<const E: usize>(&self, registers: &mut Registers) -> Result {
        let (mut a, mut b) = ([[0.0; MAX_DEPTH / 2]; 16], [[0.0; 8]; MAX_DEPTH]);
        for j in 0..E {
            for (r, &register) in self.a.iter().take(4).enumerate() {
                for (lane, value) in unpack(self.types[0], registers.get(register), j).into_iter().enumerate() {
                    a[lane / 4 + 8 * (r % 2)][E * (lane % 4 + 4 * (r / 2)) + j] = value;
                }
            }
            for (r, &register) in self.b.iter().take(4).enumerate() {
                for (lane, value) in unpack(self.types[1], registers.get(register), j).into_iter().enumerate() {
                    b[E * (lane % 4 + 4 * r) + j][lane / 4] = value;
                }
            }
        }
        let mut sums = [[0.0f32; 8]; 16];
        for kept in 0..(2 * E * self.a.len()).min(MAX_DEPTH / 2) {
            for (row, (sums, a)) in sums.iter_mut().zip(&a).enumerate() {
                let column = match self.sparsity {
                    None => kept,
                    Some(sparsity) => sparsity.column::<E>(registers, row, kept)?,
                };
                let (factor, others) = (a[kept], &b[column]);
                // The products are exact, so there is nothing to fuse.
                for (sum, other) in sums.iter_mut().zip(others) {
                    *sum += factor * other;
                }
            }
        }
        let own = |i: usize| each(|lane| sums[lane / 4 + 8 * (i / 2)][lane % 4 * 2 + i % 2]);
        let mut results = [[0u32; 32]; 4];
        for i in 0..4 {
            let (own, addend) = (own(i), registers.get::<u32>(self.c[i * self.c.len() / 4]));
            match self.sum {
                Type::Float(F32) => results[i] = each(|lane| (own[lane] + f32::from_bits(addend[lane])).to_bits()),
                Type::Float(_) => (0..32).for_each(|lane| {
                    let sum = own[lane] + widen_f16(addend[lane] >> (16 * (i % 2)));
                    results[i / 2][lane] |= (F16.round(sum.into(), Rounding::NearestEven) as u32) << (16 * (i % 2));
                }),
                _ if self.saturates => {
                    results[i] = each(|lane| (addend[lane] as i32).saturating_add(own[lane] as i32) as u32);
                }
                _ => results[i] = each(|lane| addend[lane].wrapping_add_signed(own[lane] as i32)),
            }
        }
        self.d.iter().zip(&results).for_each(|(&target, values)| registers.set(target, !0, values));
        Ok(())
    }
}

impl Sparsity {
    /// The column of the dense matrix that a row's `kept`th element stands for.
    #[inline(always)]
    fn column<const E: usize>(self, registers: &Registers, row: usize, kept: usize) -> Result<usize> {
        let chunk = if E == 1 { kept } else { kept / 2 };
        // For bytes a register describes eight chunks of one row. Otherwise it has four of row g, then four of g + 8.
        let (thread, nibble) = match E {
            4 => (row / 8 + chunk / 8 * 2, chunk % 8),
            _ => (chunk / 4, row / 8 * 4 + chunk % 4),
        };
        let lane = row % 8 * 4 + self.first_thread + thread;
        let indices = (registers.get::<u32>(self.metadata)[lane] >> (4 * nibble) & 15) as usize;
        // Indices that descend are allowed only by the older form of the instruction, and no encoder needs them.
        if indices % 4 >= indices / 4 || E == 1 && indices != 0b0100 && indices != 0b1110 {
            return Err(Code::LaunchFailed.in_lane(lane, format!("invalid sparsity metadata {indices:#06b}")));
        }
        Ok(if E == 1 { 2 * chunk + indices % 4 / 2 } else { 4 * chunk + (indices >> (kept % 2 * 2) & 3) })
    }
}
