//! Operands. Literals and special registers get registers of their own, so operations see nothing but registers.

use std::ops::RangeInclusive;

use super::{Binding, Decoder};
use crate::error::{Result, invalid};
use crate::execute::{Action, Block, Mask, Preset, Register, Registers, Scalar, each, operation};
use crate::numbers::F64;
use crate::ptx::{Operand, Space};

/// `[base+offset]`
#[derive(Clone, Copy)]
pub struct Address {
    base: Register,
    offset: u64,
    /// Sums wrap at the width of the base.
    mask: u64,
}

impl Address {
    #[inline(always)]
    pub fn get(self, registers: &Registers) -> [u64; 32] {
        let bases = registers.get_wide(self.base);
        each(|lane| bases[lane].wrapping_add(self.offset) & self.mask)
    }
}

fn special(name: &str) -> Option<Preset> {
    let (name, axis) = name.split_once('.').unwrap_or((name, ""));
    Some(match (name, ["x", "y", "z"].iter().position(|&known| known == axis)) {
        ("%tid", Some(axis)) => Preset::Thread(axis),
        ("%ntid", Some(axis)) => Preset::Threads(axis),
        ("%ctaid", Some(axis)) => Preset::Block(axis),
        ("%nctaid", Some(axis)) => Preset::Blocks(axis),
        ("%laneid", None) => Preset::Lane,
        ("%warpid", None) => Preset::Warp,
        ("%dynamic_smem_size", None) => Preset::DynamicShared,
        ("WARP_SZ", None) => Preset::Constant(32),
        _ => return None,
    })
}

impl<'a> Decoder<'a> {
    pub(super) fn register(&mut self, bits: u32) -> Register {
        let register = Register { slot: self.kernel.slots, bits };
        self.kernel.slots += if register.is_wide() { 2 } else { 1 };
        register
    }

    fn preset(&mut self, preset: Preset, bits: u32) -> Register {
        if let Some(&register) = self.presets.get(&(preset, bits == 64)) {
            return register;
        }
        let register = self.register(bits.max(32));
        self.presets.insert((preset, bits == 64), register);
        self.kernel.presets.push((register, preset));
        register
    }

    pub(super) fn constant(&mut self, value: u64, bits: u32) -> Register {
        self.preset(Preset::Constant(value), bits)
    }

    pub(super) fn operand(&mut self, index: usize) -> Result<&'a Operand<'a>> {
        self.operands_used = self.operands_used.max(index + 1);
        self.operands.get(index).map_or_else(|| invalid("too few operands"), Ok)
    }

    /// The elements of a vector operand. One element needs no braces.
    pub(super) fn elements(&mut self, index: usize) -> Result<&'a [Operand<'a>]> {
        Ok(match self.operand(index)? {
            Operand::List(elements) => elements,
            single => std::slice::from_ref(single),
        })
    }

    /// The registers of a vector operand, as `resolve` finds them.
    pub(super) fn vector(
        &mut self,
        index: usize,
        count: usize,
        widths: RangeInclusive<u32>,
        resolve: fn(&mut Self, &Operand, RangeInclusive<u32>) -> Result<Register>,
    ) -> Result<Vec<Register>> {
        let elements = self.elements(index)?;
        if elements.len() != count {
            return invalid(format!("operand {} must have {count} elements", index + 1));
        }
        elements.iter().map(|element| resolve(self, element, widths.clone())).collect()
    }

    pub(super) fn literal(&mut self, index: usize) -> Result<u64> {
        match self.operand(index)? {
            Operand::Integer(value) => Ok(*value),
            _ => invalid(format!("operand {} must be an integer", index + 1)),
        }
    }

    pub(super) fn named_register(&self, name: &str, widths: RangeInclusive<u32>) -> Result<Register> {
        match self.lookup(name)? {
            Binding::Register(register) if widths.contains(&register.bits) => Ok(register),
            _ => invalid(format!("`{name}` is not a register of {} bits", widths.start())),
        }
    }

    /// An operand to write. Only loads, stores and conversions allow more than one width.
    pub(super) fn output(&mut self, operand: &Operand, widths: RangeInclusive<u32>) -> Result<Register> {
        match operand {
            Operand::Name("_") => Ok(self.register(*widths.start())),
            Operand::Name(name) => self.named_register(name, widths),
            _ => invalid("the destination must be a register"),
        }
    }

    pub(super) fn input(&mut self, operand: &Operand, widths: RangeInclusive<u32>) -> Result<Register> {
        let bits = *widths.start();
        match *operand {
            Operand::Float(F64, value) if bits == 32 => {
                Ok(self.constant((f64::from_bits(value) as f32).to_bits().into(), bits))
            }
            Operand::Integer(value) if bits == 1 => Ok(self.constant((value != 0).into(), bits)),
            Operand::Integer(value) | Operand::Float(_, value) => Ok(self.constant(value, bits)),
            Operand::Name(name) => match (special(name), self.lookup(name)) {
                (Some(preset), _) => Ok(self.preset(preset, bits)),
                (_, Ok(Binding::Memory(_, address))) => Ok(self.constant(address, bits)),
                _ => self.named_register(name, widths),
            },
            Operand::Negated(name) if bits == 1 => {
                let (predicate, negated) = (self.named_register(name, widths)?, self.register(1));
                self.map(negated, predicate, |value| !value & 1);
                Ok(negated)
            }
            _ => invalid("an operand has the wrong form"),
        }
    }

    pub(super) fn source(&mut self, index: usize, bits: u32) -> Result<Register> {
        let operand = self.operand(index)?;
        self.input(operand, bits..=bits)
    }

    pub(super) fn target(&mut self, index: usize, bits: u32) -> Result<Register> {
        let operand = self.operand(index)?;
        self.output(operand, bits..=bits)
    }

    /// An address, and the space that it is in: a variable's own, or else the one that the instruction names.
    pub(super) fn address(&mut self, index: usize, space: Space) -> Result<(Space, Address)> {
        let Operand::Address(base, offset) = self.operand(index)? else {
            return invalid(format!("operand {} must be an address", index + 1));
        };
        let variable = if let Operand::Name(name) = **base { Some(self.lookup(name)?) } else { None };
        let (space, base) = match variable {
            Some(Binding::Memory(own, address)) if [own, Space::Generic, Space::Parameter].contains(&space) => {
                (own, self.constant(address, 64))
            }
            Some(Binding::Memory(..)) => return invalid("the variable is in another state space"),
            _ if matches!(space, Space::Shared | Space::Local | Space::Parameter) => {
                (space, self.input(base, 32..=64)?)
            }
            _ => (space, self.input(base, 64..=64)?),
        };
        Ok((space, Address { base, offset: *offset as u64, mask: !0 >> (64 - base.bits) }))
    }

    pub(super) fn emit(&mut self, body: impl Fn(&mut Block, Mask) -> Result + Send + Sync + 'static) {
        self.push(Action::Compute(operation(body)));
    }

    /// A function of the bits of a register of any width.
    pub(super) fn map(&mut self, to: Register, from: Register, function: impl Fn(u64) -> u64 + Send + Sync + 'static) {
        self.emit(move |block, mask| {
            let values = block.warp.registers.get_wide(from);
            block.warp.registers.set_wide(to, mask, &each(|lane| function(values[lane])));
            Ok(())
        });
    }

    /// A destination, and the sources whose widths are not zero.
    fn signature(&mut self, bits: [u32; 4]) -> Result<[Register; 4]> {
        let mut registers = [self.target(0, bits[0])?, Register::default(), Register::default(), Register::default()];
        for index in (1..4).filter(|&index| bits[index] != 0) {
            registers[index] = self.source(index, bits[index])?;
        }
        Ok(registers)
    }

    /// An instruction that is a function of its sources. It is applied in idle lanes too, so it must be total.
    pub(super) fn ternary<A: Scalar, B: Scalar, C: Scalar, D: Scalar>(
        &mut self,
        function: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) -> Result {
        let [d, a, b, c] = self.signature([D::BITS, A::BITS, B::BITS, C::BITS])?;
        self.emit(move |block, mask| {
            let registers = &mut block.warp.registers;
            let (a, b, c) = (registers.get(a), registers.get(b), registers.get(c));
            let values = each(|at| function(A::from_word(a[at]), B::from_word(b[at]), C::from_word(c[at])).into_word());
            registers.set(d, mask, &values);
            Ok(())
        });
        Ok(())
    }

    pub(super) fn binary<A: Scalar, B: Scalar, D: Scalar>(
        &mut self,
        function: impl Fn(A, B) -> D + Send + Sync + 'static,
    ) -> Result {
        self.ternary(move |a, b, ()| function(a, b))
    }

    pub(super) fn unary<A: Scalar, D: Scalar>(&mut self, function: impl Fn(A) -> D + Send + Sync + 'static) -> Result {
        self.ternary(move |a, (), ()| function(a))
    }

    /// An instruction that is seldom hot: one copy of the loop serves all widths and numbers of sources.
    pub(super) fn general(&mut self, bits: u32, sources: &[u32], function: General) -> Result {
        let target = self.target(0, bits)?;
        let sources = sources.iter().enumerate().map(|(index, &bits)| self.source(index + 1, bits));
        let sources = sources.collect::<Result<_>>()?;
        self.apply(target, sources, function);
        Ok(())
    }

    pub(super) fn apply(&mut self, target: Register, sources: Vec<Register>, function: General) {
        self.emit(move |block, mask| {
            let mut arguments = [[0; 4]; 32];
            for (index, &source) in sources.iter().enumerate() {
                let values = block.warp.registers.get_wide(source);
                (0..32).for_each(|lane| arguments[lane][index] = values[lane]);
            }
            let values = each(|lane| if mask >> lane & 1 == 1 { function(arguments[lane]) } else { 0 });
            block.warp.registers.set_wide(target, mask, &values);
            Ok(())
        });
    }
}

/// A function of the bits of up to four sources. Bits above a source's width mean nothing.
pub type General = Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>;
