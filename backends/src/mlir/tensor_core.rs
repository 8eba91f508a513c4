//! Tensor cores, and the instructions that feed them: `cp.async`, `ldmatrix`, `mma.sync` and `mma.sp`.
//!
//! A fragment is a `U32` in each thread of a warp. Together they hold 8 lines of 16 bytes: thread `t` has word `t % 4`
//! of line `t / 4`. Lines are rows of a left operand or columns of a right one, and their bytes run along the sum.

use onrush_ir::DType;

use super::{Attributes, Builder, Form, Type, Value};

const WORD: Type = Type::of(DType::U32, 1);

impl Builder {
    /// Closes a group of this thread's [asynchronous copies](Value::copy_async).
    pub fn commit_copies(&self) {
        self.effect("nvvm.cp.async.commit.group", vec![], &[], &[]);
    }

    /// Waits for all but the latest `pending` groups. Other threads see what they copied after a barrier.
    pub fn await_copies(&self, pending: usize) {
        self.effect("nvvm.cp.async.wait.group", vec![("n", format!("{pending} : i32"))], &[], &[]);
    }

    /// Adds a product of 16 rows and 8 columns over 32 bytes of depth to `sums`. `F32` operands are TF32.
    ///
    /// `lhs` holds the upper and the lower rows of the first 16 bytes, then of the second. Thread `t` has the sums of
    /// row `t / 4` in columns `2 * (t % 4)` and the next, then those 8 rows down.
    pub fn mma<'b>(
        &'b self,
        dtypes: [DType; 2],
        lhs: [Value<'b>; 4],
        rhs: [Value<'b>; 2],
        sums: [Value<'b>; 4],
    ) -> [Value<'b>; 4] {
        let mut attributes = mma_attributes(dtypes, 32, "4, 2, 4");
        attributes.extend([("layoutA", "#nvvm.mma_layout<row>".into()), ("layoutB", "#nvvm.mma_layout<col>".into())]);
        if dtypes[0].is_integer() {
            attributes.push(("intOverflowBehavior", "#nvvm.mma_int_overflow<wrapped>".into()));
        }
        let factors = lhs.into_iter().chain(rhs).map(|word| word.as_factor(dtypes[0]));
        self.four_fields("nvvm.mma.sync", attributes, &factors.chain(sums).collect::<Vec<_>>(), sums[0].ty())
    }

    /// As [`Builder::mma`] over 32 half floats, of which `lhs` holds two in every four.
    ///
    /// `positions` has two bits for each of those. The first thread of every four gives them for the first 16 steps
    /// of its upper row and then of its lower row, and the second thread for the other 16.
    pub fn sparse_mma<'b>(
        &'b self,
        dtype: DType,
        (lhs, positions): ([Value<'b>; 4], Value<'b>),
        rhs: [Value<'b>; 4],
        sums: [Value<'b>; 4],
    ) -> [Value<'b>; 4] {
        let factors = lhs.into_iter().chain(rhs).map(|word| word.as_factor(dtype));
        let operands: Vec<Value> = factors.chain(sums).chain([positions, self.zero(DType::I32, 1)]).collect();
        self.four_fields("nvvm.mma.sp.sync", mma_attributes([dtype; 2], 64, "4, 4, 4, 1, 1"), &operands, sums[0].ty())
    }

    fn four_fields(&self, name: &'static str, attributes: Attributes, operands: &[Value], ty: Type) -> [Value<'_>; 4] {
        let fields = self.with_fields(name, attributes, operands, ty, 4);
        std::array::from_fn(|field| fields[field])
    }
}

fn mma_attributes(dtypes: [DType; 2], depth_bytes: usize, segments: &str) -> Attributes {
    let [lhs, rhs] = dtypes.map(|dtype| match dtype {
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::F32 => "tf32",
        DType::I8 => "s8",
        DType::U8 => "u8",
        _ => unreachable!("tensor cores do not multiply {dtype}"),
    });
    vec![
        ("shape", format!("#nvvm.shape<m = 16, n = 8, k = {}>", depth_bytes / dtypes[0].size())),
        ("multiplicandAPtxType", format!("#nvvm.mma_type<{lhs}>")),
        ("multiplicandBPtxType", format!("#nvvm.mma_type<{rhs}>")),
        ("operandSegmentSizes", format!("array<i32: {segments}>")),
    ]
}

impl<'b> Value<'b> {
    /// Starts to copy 4, 8 or 16 aligned bytes from global memory to this place in shared memory. Unless `inside`
    /// holds, nothing is read, and zeros are written.
    pub fn copy_async(self, from: Self, bytes: usize, inside: Self) {
        // Only whole chunks can bypass the first cache, which smaller pieces need to share their sectors.
        let cache = if bytes == 16 { "cg" } else { "ca" };
        let attributes =
            vec![("size", format!("{bytes} : i32")), ("modifier", format!("#nvvm<load_cache_modifier {cache}>"))];
        let read = (inside.known() != Some(1)).then(|| inside.select(self.builder.int32(bytes), 0));
        let operands: Vec<Value> = [self, from].into_iter().chain(read).collect();
        self.builder.effect("nvvm.cp.async.shared.global", attributes, &operands, &[]);
    }

    /// Four fragments from shared memory. Thread `t` points to line `t % 8` of fragment `t / 8`. If they are
    /// `transposed`, as 8 by 8 half floats, each line in memory is one step of the sum.
    pub fn load_matrices(self, transposed: bool) -> [Self; 4] {
        let attributes = vec![
            ("num", "4 : i32".into()),
            ("layout", format!("#nvvm.mma_layout<{}>", if transposed { "col" } else { "row" })),
            ("shape", "#nvvm.ld_st_matrix_shape<m = 8, n = 8>".into()),
            ("eltType", "#nvvm.ld_st_matrix_elt_type<b16>".into()),
        ];
        self.builder.four_fields("nvvm.ldmatrix", attributes, &[self], WORD)
    }

    /// An `F32` rounded to the nearest TF32, as a fragment. Tensor cores would truncate it.
    pub fn to_tf32(self) -> Self {
        self.builder.pure("nvvm.convert.float.to.tf32", vec![("rnd", "#nvvm.fp_rnd_mode<rna>".into())], &[self], WORD)
    }

    /// The instructions take `F16` as vectors, and every other type as plain words.
    fn as_factor(self, dtype: DType) -> Self {
        let pair = Type { form: Form::Half, ..Type::of(DType::F16, 2) };
        if dtype == DType::F16 { self.builder.pure("llvm.bitcast", vec![], &[self], pair) } else { self }
    }
}
