//! A small typed builder of MLIR, in which a schedule reads like the loop nest that it emits.
//!
//! [`Value`]s have operators, and scalars mix freely with vectors. An operation without effects is placed in the
//! outermost block that has its operands, and is emitted there once, so a schedule may spell out an address in its
//! innermost loop and pay only for the part that changes. That includes [reads](Value::read) of constant memory:
//! [`Value::pinned`] keeps them below the point from which their address is valid.

mod control;
mod gpu;
mod memory;
mod module;
mod scalar;
mod tensor_core;
mod value;
mod vector;

use std::cell::RefCell;
use std::collections::HashMap;

pub use gpu::WARP;
pub use module::{Bounds, Session, Signature};
use onrush_ir::{DType, Scalar};
pub use value::Value;

/// The type of a value. A pointer's `dtype` is what it points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    /// 1 for a scalar.
    pub lanes: usize,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Plain,
    Pointer(Space),
    /// A half float as MLIR's own type, on its way to or from an instruction that converts it.
    Half,
    /// MLIR's `index`, in which it numbers threads and blocks.
    Index,
    /// A structure, which is how one instruction gives several registers.
    Fields {
        count: usize,
        is_half: bool,
    },
}

/// Which memory a pointer is into, by LLVM's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Host = 0,
    Global = 1,
    Shared = 3,
}

impl Type {
    pub const INDEX: Type = Type::of(DType::I64, 1);

    pub const fn of(dtype: DType, lanes: usize) -> Type {
        Type { dtype, lanes, form: Form::Plain }
    }

    pub const fn pointer(dtype: DType) -> Type {
        Type::pointer_in(Space::Host, dtype)
    }

    pub const fn pointer_in(space: Space, dtype: DType) -> Type {
        Type { dtype, lanes: 1, form: Form::Pointer(space) }
    }

    /// Types without arithmetic of their own are held as integers.
    fn spelling(self) -> String {
        let element = match (self.form, self.dtype) {
            (Form::Fields { count, is_half }, _) => {
                let field = Type { form: if is_half { Form::Half } else { Form::Plain }, ..self }.spelling();
                return format!("!llvm.struct<({})>", vec![field; count].join(", "));
            }
            (Form::Pointer(Space::Host), _) => "!llvm.ptr".into(),
            (Form::Pointer(space), _) => format!("!llvm.ptr<{}>", space as u32),
            (Form::Half, DType::BF16) => "bf16".into(),
            (Form::Half, _) => "f16".into(),
            (Form::Index, _) => "index".into(),
            (Form::Plain, DType::Bool) => "i1".into(),
            (Form::Plain, DType::F32) => "f32".into(),
            (Form::Plain, DType::F64) => "f64".into(),
            (Form::Plain, dtype) => format!("i{}", 8 * dtype.size()),
        };
        if self.lanes == 1 { element } else { format!("vector<{}x{element}>", self.lanes) }
    }
}

/// Attributes by name, in MLIR's syntax.
type Attributes = Vec<(&'static str, String)>;

/// Operands and results are numbers of MLIR values, which [`Value`]s may share.
struct Operation {
    name: &'static str,
    operands: Vec<usize>,
    results: Vec<usize>,
    attributes: Attributes,
    regions: Vec<Block>,
}

#[derive(Default)]
struct Block {
    arguments: Vec<usize>,
    operations: Vec<Operation>,
}

#[derive(Clone, Copy)]
struct Facts {
    number: usize,
    ty: Type,
    /// The depth of the block from which on the value may be used, and which block that is.
    level: usize,
    block: usize,
    /// What every lane holds.
    constant: Option<Scalar>,
}

#[derive(Default)]
struct State {
    /// The type of each MLIR value.
    types: Vec<Type>,
    values: Vec<Facts>,
    /// The blocks under construction, outermost first, each with a number of its own.
    open: Vec<(usize, Block)>,
    blocks: usize,
    known: HashMap<(&'static str, Vec<usize>, Attributes, Type), usize>,
}

/// Builds the body of one function.
#[derive(Default)]
pub struct Builder {
    state: RefCell<State>,
    /// Whether a multiply-add is one instruction.
    has_fma: bool,
    /// Whether there are instructions that convert between `F16` and `F32`.
    has_half: bool,
    /// Whether a masked access goes by the signs of a vector, as with AVX.
    masks_by_sign: bool,
    is_gpu: bool,
}

/// The attributes of `llvm.call_intrinsic`.
fn call(intrinsic: &str, operands: usize) -> Attributes {
    vec![
        ("intrin", format!("{intrinsic:?}")),
        ("operandSegmentSizes", format!("array<i32: {operands}, 0>")),
        ("op_bundle_sizes", "array<i32>".into()),
    ]
}

impl Builder {
    /// Whether the function runs in each thread of a GPU. Lanes are then a thread's own registers.
    pub fn is_gpu(&self) -> bool {
        self.is_gpu
    }

    /// The depth of the block that operations with effects go to.
    fn level(&self) -> usize {
        self.state.borrow().open.len() - 1
    }

    fn declare(&self, facts: impl FnOnce(&mut State) -> Facts) -> Value<'_> {
        let state = &mut *self.state.borrow_mut();
        let facts = facts(state);
        state.values.push(facts);
        Value { builder: self, id: state.values.len() - 1 }
    }

    fn fresh(&self, ty: Type, level: usize) -> Value<'_> {
        self.declare(|state| {
            state.types.push(ty);
            Facts { number: state.types.len() - 1, ty, level, block: state.open[level].0, constant: None }
        })
    }

    /// Appends an operation to the block at `level`.
    fn append(
        &self,
        level: usize,
        (name, attributes): (&'static str, Attributes),
        operands: &[Value],
        results: &[Type],
        regions: Vec<Block>,
    ) -> Vec<Value<'_>> {
        debug_assert!(operands.iter().all(|operand| operand.is_visible()), "an operand of {name} is out of scope");
        let values: Vec<Value> = results.iter().map(|&ty| self.fresh(ty, level)).collect();
        let numbers = |values: &[Value]| values.iter().map(|value| value.facts().number).collect();
        let operation = Operation { name, operands: numbers(operands), results: numbers(&values), attributes, regions };
        self.state.borrow_mut().open[level].1.operations.push(operation);
        values
    }

    /// An operation that stays where it is written.
    fn effect(
        &self,
        name: &'static str,
        attributes: Attributes,
        operands: &[Value],
        results: &[Type],
    ) -> Vec<Value<'_>> {
        self.append(self.level(), (name, attributes), operands, results, vec![])
    }

    /// An operation that depends on its operands alone, and cannot trap.
    fn pure(&self, name: &'static str, attributes: Attributes, operands: &[Value], ty: Type) -> Value<'_> {
        let key = (name, operands.iter().map(|operand| operand.id).collect(), attributes, ty);
        if let Some(&id) = self.state.borrow().known.get(&key) {
            return Value { builder: self, id };
        }
        let level = operands.iter().map(|operand| operand.facts().level).max().unwrap_or(0);
        let result = self.append(level, (name, key.2.clone()), operands, &[ty], vec![])[0];
        self.state.borrow_mut().known.insert(key, result.id);
        result
    }

    /// Builds a block, whose last operation `body` must add.
    fn block<'b>(&'b self, arguments: &[Type], body: impl FnOnce(&[Value<'b>])) -> Block {
        {
            let state = &mut *self.state.borrow_mut();
            state.blocks += 1;
            state.open.push((state.blocks, Block::default()));
        }
        let arguments: Vec<Value> = arguments.iter().map(|&ty| self.fresh(ty, self.level())).collect();
        body(&arguments);
        let (_, block) = self.state.borrow_mut().open.pop().expect("the block is open");
        Block { arguments: arguments.iter().map(|argument| argument.facts().number).collect(), ..block }
    }

    /// Builds something, loops and all, in the outermost block that has these values. It must use no later ones.
    pub fn hoisted<T>(&self, needs: &[Value], build: impl FnOnce() -> T) -> T {
        let level = needs.iter().map(|value| value.facts().level).max().unwrap_or(0);
        let inner = self.state.borrow_mut().open.split_off(level + 1);
        let result = build();
        self.state.borrow_mut().open.extend(inner);
        result
    }

    pub fn constant(&self, element: Scalar) -> Value<'_> {
        let ty = Type::of(element.dtype(), 1);
        let text = match element.dtype() {
            DType::Bool => (element.bits() != 0).to_string(),
            _ => format!("{:#x} : {}", element.bits(), ty.spelling()),
        };
        self.pure("arith.constant", vec![("value", text)], &[], ty).known_as(Some(element))
    }

    /// An `I64`.
    pub fn int(&self, value: impl TryInto<i64>) -> Value<'_> {
        let value = value.try_into().unwrap_or_else(|_| panic!("an index does not fit 64 bits"));
        self.constant(Scalar::int(DType::I64, value))
    }

    pub fn int32(&self, value: impl TryInto<i64>) -> Value<'_> {
        self.int(value).cast(DType::I32)
    }

    pub fn bool(&self, holds: bool) -> Value<'_> {
        self.constant(Scalar::bool(holds))
    }

    pub fn zero(&self, dtype: DType, lanes: usize) -> Value<'_> {
        self.constant(Scalar::zero(dtype)).splat(lanes)
    }

    /// Calls an intrinsic of LLVM's that has no effects.
    pub fn intrinsic(&self, name: &str, operands: &[Value], ty: Type) -> Value<'_> {
        self.pure("llvm.call_intrinsic", call(name, operands.len()), operands, ty)
    }
}
