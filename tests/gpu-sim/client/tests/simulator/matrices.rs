//! Tensor-core instructions against plain matrix products.
//!
//! The places of the elements are written out shape by shape, as the manual's sections on fragments give them, with
//! `g` for groupID and `t` for threadID_in_group. The simulator derives them from one rule instead.

use half::{bf16, f16};

use crate::gpu::*;

/// The row and column of element `i` of a thread's fragment, from `g`, `t` and `i`.
type Layout = fn(usize, usize, usize) -> (usize, usize);

struct Case {
    depth: usize,
    ty: &'static str,
    /// The sparsity selector. A's column is then the first of the element's chunk.
    selector: Option<usize>,
    a: Layout,
    b: Layout,
}

fn unless(condition: bool, amount: usize) -> usize {
    if condition { 0 } else { amount }
}

const HALF_B: Layout = |g, t, i| (t * 2 + (i & 1) + i / 2 * 8, g);
const BYTE_B: Layout = |g, t, i| (t * 4 + (i & 3) + i / 4 * 16, g);
const HALF_A: Layout = |g, t, i| (g + unless(matches!(i, 0..2 | 4..6), 8), t * 2 + (i & 1) + unless(i < 4, 8));
const BYTE_A: Layout = |g, t, i| (g + unless(matches!(i, 0..4 | 8..12), 8), t * 4 + (i & 3) + unless(i < 8, 16));
const SPARSE_A: Layout = |g, t, i| (g + unless(matches!(i, 0..2 | 4..6), 8), t * 4 + unless(i < 4, 16));

const CASES: &[Case] = &[
    Case { depth: 16, ty: "f16", selector: None, a: HALF_A, b: HALF_B },
    Case { depth: 16, ty: "bf16", selector: None, a: HALF_A, b: HALF_B },
    Case { depth: 8, ty: "f16", selector: None, a: HALF_A, b: HALF_B },
    Case {
        depth: 8,
        ty: "tf32",
        selector: None,
        a: |g, t, i| (g + unless(i == 0 || i == 2, 8), t + unless(i < 2, 4)),
        b: |g, t, i| (t + unless(i == 0, 4), g),
    },
    Case { depth: 32, ty: "s8", selector: None, a: BYTE_A, b: BYTE_B },
    Case { depth: 16, ty: "u8", selector: None, a: BYTE_A, b: BYTE_B },
    Case { depth: 16, ty: "f16", selector: Some(3), a: SPARSE_A, b: HALF_B },
    Case { depth: 32, ty: "f16", selector: Some(0), a: SPARSE_A, b: HALF_B },
    Case { depth: 32, ty: "bf16", selector: Some(1), a: SPARSE_A, b: HALF_B },
    Case {
        depth: 32,
        ty: "s8",
        selector: Some(1),
        a: |g, t, i| (g + unless(i < 4, 8), t * 8 + (i & 2) * 2),
        b: BYTE_B,
    },
];

impl Case {
    fn bits(&self) -> usize {
        match self.ty {
            "s8" | "u8" => 8,
            "tf32" => 32,
            _ => 16,
        }
    }

    fn encode(&self, value: i32) -> u32 {
        match self.ty {
            "f16" => f16::from_f32(value as f32).to_bits().into(),
            "bf16" => bf16::from_f32(value as f32).to_bits().into(),
            // The hardware ignores the low bits.
            "tf32" => (value as f32).to_bits() | 0x1234,
            _ => value as u32 & 0xff,
        }
    }

    fn encode_sum(&self, value: i32) -> u32 {
        if self.bits() == 8 { value as u32 } else { (value as f32).to_bits() }
    }

    /// The lane and the bit at which the metadata of a chunk starts.
    fn metadata(&self, selector: usize, row: usize, column: usize) -> (usize, usize) {
        match (self.bits(), self.depth) {
            (8, _) => (row % 8 * 4 + 2 * selector + row / 8, column),
            (_, 16) => (row % 8 * 4 + selector, row / 8 * 16 + column),
            _ => (row % 8 * 4 + 2 * selector + column / 16, row / 8 * 16 + column % 16),
        }
    }

    /// Registers 0 to 3 hold A, 4 to 7 B, 8 to 11 the sums, and 12 the metadata.
    fn body(&self, a_count: usize, b_count: usize) -> String {
        let list = |first: usize, count| (first..first + count).map(|r| format!("%r{r}")).collect::<Vec<_>>().join(",");
        let (Case { depth, ty, .. }, sum) = (self, if self.bits() == 8 { "s32" } else { "f32" });
        let (sp, extra) = self.selector.map_or(("", String::new()), |selector| (".sp", format!(", %r12, {selector}")));
        let (a, b, c) = (list(0, a_count), list(4, b_count), list(8, 4));
        let loads: String = (0..13).map(|r| format!("ld.global.b32 %r{r}, [%src+{}];", r * 128)).collect();
        let stores: String = (0..4).map(|r| format!("st.global.b32 [%dst+{}], %r{};", r * 128, r + 8)).collect();
        let opcode = format!("mma{sp}.sync.aligned.m16n8k{depth}.row.col.{sum}.{ty}.{ty}.{sum}");
        format!("{loads} {opcode} {{{c}}}, {{{a}}}, {{{b}}}, {{{c}}}{extra}; {stores}")
    }
}

#[test]
fn mma_multiplies_matrices() {
    let (gpu, mut random) = (Gpu::new(), fastrand::Rng::with_seed(2));
    for case in CASES {
        let (bits, range) = (case.bits(), if case.ty == "u8" { 0..256 } else { -100..100 });
        let (a_elements, b_elements) = (case.depth / if case.selector.is_some() { 4 } else { 2 }, case.depth / 4);
        let (mut a, mut b, mut registers) = ([[0; 32]; 16], [[0; 8]; 32], [[0u32; 32]; 13]);
        for (lane, g, t) in (0..32).map(|lane| (lane, lane / 4, lane % 4)) {
            let mut kept = [0; 2];
            for i in 0..a_elements {
                let ((row, mut column), value) = ((case.a)(g, t, i), random.i32(range.clone()));
                if let Some(selector) = case.selector {
                    if i % 2 == 0 {
                        kept[0] = random.usize(..3);
                        kept[1] = random.usize(kept[0] + 1..4);
                        let (owner, bit) = case.metadata(selector, row, column);
                        registers[12][owner] |= ((kept[0] | kept[1] << 2) as u32) << bit;
                    }
                    column += kept[i % 2];
                }
                a[row][column] = value;
                registers[i * bits / 32][lane] |= case.encode(value) << (i * bits % 32);
            }
            for i in 0..b_elements {
                let ((row, column), value) = ((case.b)(g, t, i), random.i32(range.clone()));
                b[row][column] = value;
                registers[4 + i * bits / 32][lane] |= case.encode(value) << (i * bits % 32);
            }
        }
        let mut expected = Vec::new();
        for (i, lane) in (0..4).flat_map(|i| (0..32).map(move |lane| (i, lane))) {
            let (row, column, addend) = (lane / 4 + unless(i < 2, 8), lane % 4 * 2 + (i & 1), random.i32(-999..999));
            registers[8 + i][lane] = case.encode_sum(addend);
            expected.push(case.encode_sum(addend + (0..32).map(|k| a[row][k] * b[k][column]).sum::<i32>()));
        }
        let body = case.body(a_elements * bits / 32, b_elements * bits / 32);
        assert_eq!(gpu.run(gpu.kernel(&body), WARP, registers.as_flattened(), 128), expected, "{body}");
    }
}

#[test]
fn ldmatrix_deals_out_rows_or_columns() {
    // Shared memory holds the 16-bit numbers 0 to 255, and lane `l` points at row `31 - l`.
    let fill = "mul.lo.u32 %r1, %t, 0x20002; add.u32 %r1, %r1, 0x10000; st.shared.u32 [%own], %r1; bar.sync 0;
        sub.u32 %r1, 31, %t; and.b32 %r1, %r1, 31; mad.lo.u32 %r1, %r1, 16, %base;";
    let element = |row: u32, column: u32| (31 - 16 - row) * 8 + column;
    for transposed in [false, true] {
        let trans = if transposed { ".trans" } else { "" };
        let body = format!("{fill} ldmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 {{%r2, %r3, %r0, %r4}}, [%r1];");
        let expected = (0..32).map(|lane| match (lane / 4, lane % 4 * 2) {
            (g, t) if transposed => element(t, g) | element(t + 1, g) << 16,
            (g, t) => element(g, t) | element(g, t + 1) << 16,
        });
        assert_eq!(per_thread(Shape { threads: 128, ..WARP }, &body)[..32], expected.collect::<Vec<_>>());
    }
}
