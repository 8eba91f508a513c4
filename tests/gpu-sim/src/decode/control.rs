//! Branches and calls. Every call is inlined, so recursion is refused.

use std::collections::HashMap;

use super::{Binding, Decoder, Scope};
use crate::error::{Code, Result, invalid};
use crate::execute::{Action, Register, Step};
use crate::ptx::{Function, Operand};

/// The label that `ret` goes to. It is not a name that PTX allows.
const END: &str = "the end";

/// The labels of one function.
#[derive(Default)]
pub struct Labels<'a> {
    steps: HashMap<&'a str, usize>,
    branches: Vec<(usize, Vec<&'a str>)>,
    depth: usize,
}

impl<'a> Decoder<'a> {
    pub(super) fn function(&mut self, function: &'a Function<'a>) -> Result {
        let depth = self.labels.depth + 1;
        if depth > 16 {
            return invalid("recursion is not simulated");
        }
        let outer = std::mem::replace(&mut self.labels, Labels { depth, ..Labels::default() });
        self.statements(&function.body)?;
        self.label(END)?;
        let own = std::mem::replace(&mut self.labels, outer);
        for (step, names) in own.branches {
            let Action::Branch(_, targets) = &mut self.kernel.steps[step].action else { unreachable!() };
            for name in names {
                targets.push(*own.steps.get(name).map_or_else(|| invalid(format!("unknown label `{name}`")), Ok)?);
            }
        }
        Ok(())
    }

    pub(super) fn label(&mut self, name: &'a str) -> Result {
        if self.labels.steps.insert(name, self.kernel.steps.len()).is_some() {
            return invalid(format!("label `{name}` appears twice"));
        }
        self.push(Action::Label);
        Ok(())
    }

    fn branch(&mut self, choice: Option<Register>, labels: Vec<&'a str>) {
        self.labels.branches.push((self.kernel.steps.len(), labels));
        self.push(Action::Branch(choice, Vec::new()));
    }

    fn name(&mut self, index: usize) -> Result<&'a str> {
        if let Operand::Name(name) = self.operand(index)? { Ok(name) } else { invalid("expected a name") }
    }

    pub(super) fn control(&mut self, name: &str) -> Result {
        self.has("uni");
        match name {
            "bra" => self.name(0).map(|label| self.branch(None, vec![label]))?,
            "brx" => {
                self.require(&["idx"])?;
                let (choice, list) = (self.source(0, 32)?, self.name(1)?);
                let Binding::Targets(labels) = self.lookup(list)? else { return invalid("expected branch targets") };
                self.branch(Some(choice), labels.to_vec());
            }
            "call" => self.call()?,
            "ret" if self.labels.depth > 1 => self.branch(None, vec![END]),
            "trap" => self.emit(|_, mask| Err(Code::LaunchFailed.in_lane(mask.trailing_zeros() as usize, "trap"))),
            _ => self.push(Action::Exit),
        }
        Ok(())
    }

    fn call(&mut self) -> Result {
        let has_results = matches!(self.operand(0)?, Operand::List(_));
        let results = if has_results { self.elements(0)? } else { &[] };
        let name = self.name(has_results.into())?;
        let after = usize::from(has_results) + 1;
        let arguments = if after < self.operands.len() { self.elements(after)? } else { &[] };
        let Some(callee) = self.module.functions.iter().find(|function| function.name == name) else {
            return invalid(format!("unresolved function `{name}`"));
        };
        if self.guard.is_some() || (results.len(), arguments.len()) != (callee.results.len(), callee.parameters.len()) {
            return invalid("a call must have no guard, and must match the function");
        }
        let mut scope = Scope::new();
        for (formal, actual) in callee.results.iter().chain(&callee.parameters).zip(results.iter().chain(arguments)) {
            let Operand::Name(actual) = actual else { return invalid("an argument must be a variable") };
            scope.insert(formal.name.into(), self.lookup(actual)?);
        }
        let caller = self.scopes.split_off(1);
        let rest = (std::mem::take(&mut self.modifiers), self.operands, self.operands_used);
        self.scopes.push(scope);
        self.function(callee)?;
        self.scopes.truncate(1);
        self.scopes.extend(caller);
        (self.modifiers, self.operands, self.operands_used) = rest;
        Ok(())
    }
}

/// Numbers the steps so that each comes before all its post-dominators, wherever the text has put them. That is the
/// post-order of a search backwards from the exits.
pub fn rank(steps: &mut [Step]) {
    let end = steps.len();
    let mut predecessors = vec![Vec::new(); end + 1];
    for (index, step) in steps.iter().enumerate() {
        let targets = match &step.action {
            Action::Branch(_, targets) => &targets[..],
            Action::Exit => &[end],
            _ => &[],
        };
        let next = (targets.is_empty() || step.guard.is_some()).then_some(index + 1);
        targets.iter().chain(&next).for_each(|&target| predecessors[target].push(index));
    }
    let (mut path, mut seen, mut rank) = (vec![end], vec![false; end], 0);
    while let Some(&step) = path.last() {
        if let Some(next) = predecessors[step].pop() {
            if !std::mem::replace(&mut seen[next], true) {
                path.push(next);
            }
        } else if path.pop() != Some(end) {
            rank += 1;
            steps[step].rank = rank;
        }
    }
}
