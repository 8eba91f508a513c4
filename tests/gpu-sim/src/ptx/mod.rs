//! The syntax of a PTX module. What an instruction means is left to `decode`.

mod parse;
mod tokens;

pub use parse::parse;

use crate::numbers::{self, Format};

pub struct Module<'a> {
    /// Ten times the major version, plus the minor one.
    pub version: u32,
    pub sm: u32,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
}

#[derive(Default)]
pub struct Function<'a> {
    pub name: &'a str,
    pub is_entry: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub body: Vec<Statement<'a>>,
}

pub enum Statement<'a> {
    Scope(Vec<Statement<'a>>),
    Variable(Variable<'a>),
    Label(&'a str),
    /// A named list of labels, for `brx.idx`.
    Targets(&'a str, Vec<&'a str>),
    Instruction(Instruction<'a>),
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Space {
    Register,
    Parameter,
    Local,
    Shared,
    /// Constant memory too.
    Global,
    Generic,
}

pub struct Variable<'a> {
    pub name: &'a str,
    pub space: Space,
    pub ty: Type,
    pub align: u64,
    /// Zero for an array without a size, which is how dynamic shared memory is declared.
    pub bytes: u64,
    /// The `n` of `%r<n>`.
    pub numbered: Option<u64>,
    pub initial: Vec<u8>,
}

pub struct Instruction<'a> {
    pub line: u32,
    pub text: &'a str,
    pub guard: Option<Operand<'a>>,
    /// With its modifiers.
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

pub enum Operand<'a> {
    Name(&'a str),
    Negated(&'a str),
    Integer(u64),
    Float(Format, u64),
    /// `[base+offset]`
    Address(Box<Operand<'a>>, i64),
    /// `{a, b}`, `(a, b)` or `a|b`
    List(Vec<Operand<'a>>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Predicate,
    Bits(u32),
    Unsigned(u32),
    Signed(u32),
    Float(Format),
    /// Two 16-bit floats.
    Pair(Format),
}

impl Type {
    pub fn named(name: &str) -> Option<Type> {
        Some(match name {
            "pred" => Type::Predicate,
            "f16" => Type::Float(numbers::F16),
            "bf16" => Type::Float(numbers::BF16),
            "tf32" => Type::Float(numbers::TF32),
            "f32" => Type::Float(numbers::F32),
            "f64" => Type::Float(numbers::F64),
            "f16x2" => Type::Pair(numbers::F16),
            "bf16x2" => Type::Pair(numbers::BF16),
            _ => {
                let (kind, bits) = name.split_at_checked(1)?;
                let bits = bits.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?;
                match kind {
                    "b" => Type::Bits(bits),
                    "u" => Type::Unsigned(bits),
                    "s" => Type::Signed(bits),
                    _ => return None,
                }
            }
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Type::Predicate => 1,
            Type::Bits(bits) | Type::Unsigned(bits) | Type::Signed(bits) => bits,
            Type::Float(numbers::F16 | numbers::BF16) => 16,
            Type::Float(numbers::F64) => 64,
            Type::Float(_) | Type::Pair(_) => 32,
        }
    }

    /// The low bits of `value` that this type holds, extended by their sign if it has one.
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits();
        match self {
            Type::Signed(_) => ((value << spare) as i64 >> spare) as u64,
            _ => value << spare >> spare,
        }
    }
}
