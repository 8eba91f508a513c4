//! Pointers, loads and stores. A `Bool` is a bit in registers and a byte in memory.
//!
//! A CPU accesses a vector at any address. On a GPU it must start at a multiple of its size, or of 16 bytes.

use onrush_ir::DType;

use super::{Attributes, Builder, Type, Value};

/// The size of the block that [`Builder::zeros`] points to: that of the widest vector that a schedule uses.
pub(super) const ZERO_BYTES: usize = 512;

fn in_memory(dtype: DType) -> DType {
    if dtype == DType::Bool { DType::U8 } else { dtype }
}

impl Builder {
    /// A constant block of zeros, for loads that must touch no buffer.
    pub fn zeros(&self, dtype: DType) -> Value<'_> {
        self.pure("llvm.mlir.addressof", vec![("global_name", "@zeros".into())], &[], Type::pointer(dtype))
    }
}

impl<'b> Value<'b> {
    /// This pointer, as one to another type.
    pub fn to(self, dtype: DType) -> Self {
        if dtype == self.dtype() { self } else { self.retyped(Type { dtype, ..self.ty() }) }
    }

    /// The address of an element, or a vector of addresses for a vector of offsets.
    pub fn at(self, offset: Self) -> Self {
        if offset.known() == Some(0) && offset.lanes() == 1 {
            return self;
        }
        let attributes = vec![
            ("rawConstantIndices", format!("array<i32: {}>", i32::MIN)),
            ("elem_type", Type::of(in_memory(self.dtype()), 1).spelling()),
        ];
        self.builder.pure(
            "llvm.getelementptr",
            attributes,
            &[self, offset],
            Type { lanes: offset.lanes(), ..self.ty() },
        )
    }

    pub fn plus(self, elements: usize) -> Self {
        self.at(self.builder.int(elements))
    }

    /// The address that this pointer points to, in a constant table.
    pub fn read_pointer(self, dtype: DType) -> Self {
        self.builder.pure("llvm.load", vec![], &[self], Type::pointer(dtype))
    }

    /// Loads from memory that does not change, so the load may be moved and shared. See [`Value::load_if`].
    pub fn read_if(self, lanes: usize, mask: Option<Self>) -> Self {
        if let Some(holds) = self.branch(mask) {
            return self.builder.hoisted(&[self, holds], || self.or_zero(holds, lanes, Self::read));
        }
        let (name, mut attributes, operands, ty) = self.loading(lanes, mask);
        // This lets a GPU use its cache for constant data.
        attributes.extend((self.builder.is_gpu && name == "llvm.load").then(|| ("invariant", "unit".into())));
        self.builder.pure(name, attributes, &operands, ty).cast(self.dtype())
    }

    pub fn read(self, lanes: usize) -> Self {
        self.read_if(lanes, None)
    }

    /// Loads consecutive elements, or one from each of a vector of addresses. Lanes outside the mask are zero.
    pub fn load_if(self, lanes: usize, mask: Option<Self>) -> Self {
        if let Some(holds) = self.branch(mask) {
            return self.or_zero(holds, lanes, Self::load);
        }
        let (name, attributes, operands, ty) = self.loading(lanes, mask);
        self.builder.effect(name, attributes, &operands, &[ty])[0].cast(self.dtype())
    }

    pub fn load(self, lanes: usize) -> Self {
        self.load_if(lanes, None)
    }

    fn loading(self, lanes: usize, mask: Option<Self>) -> (&'static str, Attributes, Vec<Self>, Type) {
        let ty = Type::of(in_memory(self.dtype()), lanes);
        let Some(mask) = self.mask(lanes, mask) else {
            return ("llvm.load", self.alignment(Some(lanes)), vec![self], ty);
        };
        let name = if self.lanes() == 1 { "llvm.intr.masked.load" } else { "llvm.intr.masked.gather" };
        (name, self.alignment(None), vec![self, mask, self.builder.zero(ty.dtype, lanes)], ty)
    }

    /// Of a plain access to so many lanes, or of a masked one.
    fn alignment(self, lanes: Option<usize>) -> Attributes {
        let whole = lanes.filter(|lanes| lanes.is_power_of_two()).unwrap_or(1) * self.dtype().size();
        let bytes = if self.builder.is_gpu { whole.min(16) } else { 1 };
        vec![("alignment", format!("{bytes} : {}", if lanes.is_some() { "i64" } else { "i32" }))]
    }

    /// A mask that is better spelled as a branch, which a GPU's assembler turns into a predicate.
    fn branch(self, mask: Option<Self>) -> Option<Self> {
        mask.filter(|mask| self.builder.is_gpu && mask.lanes() == 1 && mask.known() != Some(1))
    }

    fn or_zero(self, holds: Self, lanes: usize, fetch: fn(Self, usize) -> Self) -> Self {
        self.builder.choose(
            holds,
            || vec![fetch(self.pinned(), lanes)],
            || vec![self.builder.zero(self.dtype(), lanes)],
        )[0]
    }

    /// A vector of addresses always needs a mask.
    fn mask(self, lanes: usize, mask: Option<Self>) -> Option<Self> {
        let all = (self.lanes() > 1).then(|| self.builder.bool(true));
        let mask = mask.filter(|mask| mask.known() != Some(1)).or(all)?.splat(lanes);
        Some(if self.builder.masks_by_sign && self.lanes() == 1 && lanes > 1 { mask.unforeseeable() } else { mask })
    }

    /// The same mask, of which LLVM knows no lane. When LLVM 22 finds late that a whole register of a mask is false, it
    /// takes it for true.
    fn unforeseeable(self) -> Self {
        let (b, attributes) = (self.builder, vec![("asm_string", r#""""#.into()), ("constraints", r#""=r,0""#.into())]);
        self ^ b.pure("llvm.inline_asm", attributes, &[b.int(1)], Type::INDEX).equals(0)
    }

    /// Stores to consecutive elements, or to a vector of addresses, in the lanes of the mask.
    pub fn store_if(self, value: Self, mask: Option<Self>) {
        if let Some(holds) = self.branch(mask) {
            return self.builder.when(holds, || self.store(value));
        }
        let (builder, value) = (self.builder, value.cast(in_memory(value.dtype())));
        match self.mask(value.lanes(), mask) {
            None => drop(builder.effect("llvm.store", self.alignment(Some(value.lanes())), &[value, self], &[])),
            Some(mask) if value.lanes() == 1 => builder.when(mask, || self.store(value)),
            Some(mask) => {
                let name = if self.lanes() == 1 { "llvm.intr.masked.store" } else { "llvm.intr.masked.scatter" };
                builder.effect(name, self.alignment(None), &[value, self, mask], &[]);
            }
        }
    }

    pub fn store(self, value: Self) {
        self.store_if(value, None);
    }

    /// Starts to bring a cache line into the cache of this level, 1 or 2. Any address is safe.
    pub fn prefetch(self, level: usize) {
        let attributes =
            vec![("rw", "0 : i32".into()), ("hint", format!("{} : i32", 4 - level)), ("cache", "1 : i32".into())];
        self.builder.effect("llvm.intr.prefetch", attributes, &[self], &[]);
    }
}
