//! Loads and stores, in the cheapest form that their offsets allow.

use onrush_ir::kernel::{ExprId, Kernel, Load, Source};
use onrush_ir::{DType, Dim, Symbol};

use super::Scope;
use super::index::Spread;
use crate::mlir::Value;

/// How many of an expression's loads would be gathers if an index ran across the lanes.
pub fn scattered_loads(kernel: &Kernel, root: ExprId, index: &Symbol) -> usize {
    let is_contiguous =
        |load: &Load| kernel.exprs.stride(&load.offset, index).is_some_and(|stride| is_zero_or_one(&stride));
    kernel.exprs.loads(root).filter(|(_, load)| !is_contiguous(load)).count()
}

fn is_zero_or_one(stride: &Dim) -> bool {
    stride.range().min >= 0 && stride.range().max <= 1
}

fn both<'b>(mask: Value<'b>, other: Option<Value<'b>>) -> Value<'b> {
    other.map_or(mask, |other| mask & other)
}

impl<'b> Scope<'_, 'b> {
    pub(super) fn load(&self, id: ExprId, load: &Load) -> Value<'b> {
        let (b, kernel) = (self.builder(), self.kernel());
        let buffer = self.buffer(if let Source::Read(position) = load.source { position } else { kernel.reads.len() });
        let fetch = if load.source == Source::Written { Value::load_if } else { Value::read_if };
        let inside = self.inside(&load.guards);
        let run = self.run_among(kernel.exprs.free_indices(id)).map(|(_, run)| run);
        let mask = both(inside, run.and_then(|run| run.active));
        // Where all lanes agree, a failed guard redirects a CPU's load, which is cheaper than masking it.
        let contiguous = |first: Value<'b>, lanes: usize| {
            let redirected = |holds: Value<'b>| holds.select(buffer.at(first), b.zeros(buffer.dtype()));
            let single = |holds: Value<'b>| match b.is_gpu() {
                true => fetch(buffer.at(first), 1, Some(holds)),
                false => fetch(redirected(holds), 1, None),
            };
            match (inside.lanes(), lanes) {
                (1, 1) => single(inside),
                (1, _) if !b.is_gpu() => fetch(redirected(inside), lanes, run.and_then(|run| run.active)),
                (_, 1) => inside.select(single(mask.any()), 0),
                _ => fetch(buffer.at(first), lanes, Some(mask)),
            }
        };
        match self.spread(&load.offset) {
            Spread::Same(offset) => contiguous(offset, 1),
            Spread::Steps { run, first, stride } if stride == 1 && self.is_one_access(&load.offset, run) => {
                contiguous(first, run.lanes)
            }
            Spread::Steps { run, first, stride } if b.is_gpu() => {
                fetch(self.strided(buffer.at(first), &stride, run.lanes), run.lanes, Some(mask))
            }
            // A size that may turn out to be 1, and broadcast.
            Spread::Steps { run, first, stride } if is_zero_or_one(&stride) => {
                let repeated = || vec![contiguous(first.pinned(), 1).splat(run.lanes)];
                let choose = || {
                    b.choose(self.index(&stride).equals(0), repeated, || vec![contiguous(first.pinned(), run.lanes)])[0]
                };
                if load.source == Source::Written {
                    choose()
                } else {
                    b.hoisted(&[first, mask, self.index(&stride)], choose)
                }
            }
            Spread::Steps { run, first, stride } if stride == 2 && mask.lanes() == 1 && mask.known() == Some(1) => {
                // The second vector starts one early, so as to end on the last element that is wanted.
                let [low, high] = [first, first + (run.lanes - 1)].map(|start| contiguous(start, run.lanes));
                low.shuffle(high, (0..run.lanes).map(|lane| 2 * lane + usize::from(2 * lane >= run.lanes)))
            }
            Spread::Steps { run, first, stride } => {
                fetch(self.strided(buffer.at(first), &stride, run.lanes), run.lanes, Some(mask))
            }
            Spread::Each { run, values } => fetch(buffer.at(values), run.lanes, Some(mask)),
        }
    }

    /// A vector of addresses. Narrow offsets let one instruction gather a whole vector.
    fn strided(&self, first: Value<'b>, stride: &Dim, lanes: usize) -> Value<'b> {
        let range = stride.range();
        let is_narrow = range.min.abs().max(range.max.abs()).saturating_mul(lanes as i128) <= i32::MAX.into();
        let dtype = if is_narrow { DType::I32 } else { DType::I64 };
        first.at(self.builder().lane_numbers(dtype, lanes) * self.index(stride).cast(dtype))
    }

    /// Computes and writes the kernel's result, at the position or the run of positions in hand.
    pub fn store(&self) {
        self.store_value(self.value(self.kernel().store.value));
    }

    /// Writes a result that is already computed.
    pub fn store_value(&self, value: Value<'b>) {
        let kernel = self.kernel();
        let buffer = self.buffer(kernel.reads.len());
        let when = kernel.store.when.map(|when| self.value(when));
        let (address, run) = match self.spread(&kernel.store.offset) {
            // Lanes never share an element, so only the first can be active.
            Spread::Same(offset) => {
                let first = |value: Value<'b>| if value.lanes() > 1 { value.shuffle(value, [0]) } else { value };
                return buffer.at(offset).store_if(first(value), when.map(first));
            }
            Spread::Steps { run, first, stride } if stride == 1 && self.is_one_access(&kernel.store.offset, run) => {
                (buffer.at(first), run)
            }
            Spread::Steps { run, first, stride } => (self.strided(buffer.at(first), &stride, run.lanes), run),
            Spread::Each { run, values } => (buffer.at(values), run),
        };
        let value = value.splat(run.lanes);
        match when {
            Some(when) if when.lanes() == 1 => self.builder().when(when, || address.store_if(value, run.active)),
            _ => address.store_if(value, when.map(|when| both(when, run.active)).or(run.active)),
        }
    }
}
