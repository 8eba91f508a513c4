//! Turns an entry's instructions into steps.
//!
//! Each instruction takes the modifiers and operands that it understands. Any that are left over refuse the module, so
//! nothing is ever ignored by accident.

mod control;
mod convert;
mod float;
mod integer;
mod matrix;
mod memory;
mod operands;
mod warp;

use std::collections::HashMap;

use crate::error::{Result, invalid};
use crate::execute::{Action, Kernel, Preset, Register, SHARED_BASE, Step, place};
use crate::ptx::{Function, Instruction, Module, Operand, Space, Statement, Type, Variable};

#[derive(Clone, Copy)]
enum Binding<'a> {
    Register(Register),
    /// A variable's space, and its address there.
    Memory(Space, u64),
    Targets(&'a [&'a str]),
}

type Scope<'a> = HashMap<String, Binding<'a>>;

struct Decoder<'a> {
    module: &'a Module<'a>,
    kernel: Kernel,
    /// The module's scope comes first.
    scopes: Vec<Scope<'a>>,
    presets: HashMap<(Preset, bool), Register>,
    labels: control::Labels<'a>,
    /// What is left of the instruction in hand.
    modifiers: Vec<&'a str>,
    operands: &'a [Operand<'a>],
    operands_used: usize,
    guard: Option<(Register, bool)>,
}

/// `globals` has the address of each of the module's variables in global memory.
pub fn decode<'a>(module: &'a Module<'a>, entry: &'a Function<'a>, globals: &[(&str, u64)]) -> Result<Kernel> {
    let kernel = Kernel {
        name: entry.name.into(),
        max_threads: entry.max_threads,
        required_threads: entry.required_threads,
        sources: vec![(0, "the start".into())],
        // Slot 0 stands for operands that an instruction does not have.
        slots: 1,
        shared_grain: 16,
        ..Kernel::default()
    };
    let outermost = globals.iter().map(|&(name, address)| (name.into(), Binding::Memory(Space::Global, address)));
    let (presets, labels, modifiers) = Default::default();
    let scopes = vec![outermost.collect()];
    let mut decoder =
        Decoder { module, kernel, scopes, presets, labels, modifiers, operands: &[], operands_used: 0, guard: None };
    decoder.entry(entry).map_err(|error| error.within(format!("kernel {}", entry.name)))?;
    Ok(decoder.kernel)
}

impl<'a> Decoder<'a> {
    fn entry(&mut self, entry: &'a Function<'a>) -> Result {
        // Dynamic shared memory follows the static, so all of that is placed first.
        let own = entry.body.iter().filter_map(|statement| match statement {
            Statement::Variable(variable) => Some(variable),
            _ => None,
        });
        let mut shared: Vec<_> = self.module.variables.iter().chain(own).filter(|v| v.space == Space::Shared).collect();
        shared.sort_by_key(|variable| (variable.bytes == 0, std::cmp::Reverse(variable.align)));
        for variable in shared {
            let offset = u64::from(self.kernel.static_shared).next_multiple_of(variable.align);
            self.kernel.static_shared = (offset + variable.bytes) as u32;
            self.bind(variable.name.into(), Binding::Memory(Space::Shared, SHARED_BASE + offset));
        }
        self.scopes.push(Scope::new());
        for parameter in &entry.parameters {
            let offset = self.kernel.parameters.last().map_or(0, |last| last.end);
            let offset = offset.next_multiple_of(parameter.align as usize);
            self.kernel.parameters.push(offset..offset + parameter.bytes as usize);
            self.bind(parameter.name.into(), Binding::Memory(Space::Parameter, offset as u64));
        }
        if self.kernel.parameters.last().is_some_and(|last| last.end > 4096) || self.kernel.static_shared > 48 << 10 {
            return invalid("more than 4 KiB of parameters, or 48 KiB of static shared memory");
        }
        self.function(entry)?;
        self.kernel.local_bytes = self.kernel.local_bytes.next_multiple_of(16);
        self.push(Action::Exit);
        control::rank(&mut self.kernel.steps);
        Ok(())
    }

    fn statements(&mut self, statements: &'a [Statement<'a>]) -> Result {
        self.scopes.push(Scope::new());
        for statement in statements {
            match statement {
                Statement::Scope(inner) => self.statements(inner)?,
                Statement::Variable(variable) => self.declare(variable)?,
                Statement::Label(name) => self.label(name)?,
                Statement::Targets(name, labels) => self.bind(name.to_string(), Binding::Targets(labels)),
                Statement::Instruction(instruction) => self
                    .instruction(instruction)
                    .map_err(|error| error.within(place(instruction.line, instruction.text)))?,
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn declare(&mut self, variable: &Variable) -> Result {
        match variable.space {
            Space::Register => {
                let numbered = |count| (0..count).map(|number| format!("{}{number}", variable.name)).collect();
                for name in variable.numbered.map_or_else(|| vec![variable.name.to_string()], numbered) {
                    let register = self.register(variable.ty.bits());
                    self.bind(name, Binding::Register(register));
                }
            }
            // The arguments of calls are kept in local memory.
            Space::Local | Space::Parameter => {
                let offset = self.kernel.local_bytes.next_multiple_of(variable.align as usize);
                self.kernel.local_bytes = offset + variable.bytes as usize;
                self.bind(variable.name.into(), Binding::Memory(Space::Local, offset as u64));
            }
            _ => drop(self.lookup(variable.name)?),
        }
        Ok(())
    }

    fn bind(&mut self, name: String, binding: Binding<'a>) {
        self.scopes.last_mut().expect("the module's scope stays").insert(name, binding);
    }

    fn lookup(&self, name: &str) -> Result<Binding<'a>> {
        let binding = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        binding.map_or_else(|| invalid(format!("unknown symbol `{name}`")), |binding| Ok(*binding))
    }

    fn push(&mut self, action: Action) {
        let source = self.kernel.sources.len() as u32 - 1;
        self.kernel.steps.push(Step { guard: self.guard, action, rank: 0, source });
    }

    fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Result {
        self.kernel.sources.push((instruction.line, instruction.text.into()));
        self.guard = match instruction.guard {
            None => None,
            Some(Operand::Name(name)) => Some((self.named_register(name, 1..=1)?, false)),
            Some(Operand::Negated(name)) => Some((self.named_register(name, 1..=1)?, true)),
            Some(_) => return invalid("a guard must be a predicate"),
        };
        let mut words = instruction.opcode.split('.');
        let name = words.next().unwrap_or_default();
        (self.modifiers, self.operands, self.operands_used) = (words.collect(), &instruction.operands, 0);
        let is_float = |word: &&str| matches!(Type::named(word), Some(Type::Float(_) | Type::Pair(_)));
        match name {
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" => self.control(name),
            "bar" | "barrier" => self.barrier(),
            "shfl" | "vote" | "redux" | "activemask" => self.exchange(name),
            "ld" | "st" | "cvta" | "cp" | "atom" | "red" | "fence" | "membar" | "prefetch" => self.memory(name),
            "ldmatrix" => self.load_matrix(),
            "mma" => self.multiply(),
            "mov" => self.copy(),
            "selp" => self.select(),
            "cvt" => self.convert(),
            _ if self.modifiers.iter().any(is_float) => self.float(name),
            _ => self.integer(name),
        }?;
        self.guard = None;
        match self.modifiers.first() {
            Some(modifier) => invalid(format!("unknown modifier `.{modifier}`")),
            None if self.operands_used < self.operands.len() => invalid("too many operands"),
            None => Ok(()),
        }
    }

    /// Takes a modifier, if the instruction has it.
    fn has(&mut self, modifier: &str) -> bool {
        self.choice(&[modifier]).is_some()
    }

    fn choice(&mut self, choices: &[&str]) -> Option<&'a str> {
        let index = self.modifiers.iter().position(|modifier| choices.contains(modifier))?;
        Some(self.modifiers.remove(index))
    }

    fn require(&mut self, choices: &[&str]) -> Result<&'a str> {
        let missing = || invalid(format!("unknown instruction: it needs one of .{}", choices.join(" .")));
        self.choice(choices).map_or_else(missing, Ok)
    }

    /// Takes the first type that is left.
    fn ty(&mut self) -> Result<Type> {
        let found = self.modifiers.iter().enumerate().find_map(|(index, word)| Some((index, Type::named(word)?)));
        let Some((index, ty)) = found else { return unknown() };
        self.modifiers.remove(index);
        Ok(ty)
    }

    fn needs_sm(&self, sm: u32) -> Result {
        if self.module.sm < sm { invalid(format!("the instruction needs .target sm_{sm}")) } else { Ok(()) }
    }
}

fn unknown<T>() -> Result<T> {
    invalid("unknown instruction")
}
