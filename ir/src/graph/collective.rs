//! What the graphs of several ranks exchange.
//!
//! A collective is an effect, and its value is an [`Op::Result`]. Two that look alike are still two: [`Graph::add`]
//! never merges them. The ranks must agree as if each collective blocked until its peers had reached theirs.

use std::fmt::{self, Display, Formatter};

use onrush_artifact::{Exchange, Group};

use super::contract::ensure;
use super::{Graph, Op, Type, Value};
use crate::{DType, Dim};

/// Peers are indices in the group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// Adds the members' operands element by element. Every member gets the same bits.
    AllReduce,
    /// Concatenates the members' operands along axis 0, on which they have these sizes.
    AllGather { rows: Vec<Dim> },
    /// Sends the operand if there is a `to`, and at the same time receives a tensor if there is a `from`.
    Messages { to: Option<u32>, from: Option<(u32, Type)> },
}

impl Collective {
    /// The type of the result, if there is one.
    pub fn result(&self, operand: Option<&Type>) -> Option<Type> {
        match self {
            Self::AllReduce => operand.cloned(),
            Self::AllGather { rows } => {
                let mut whole = operand?.clone();
                *whole.shape.first_mut()? = rows.iter().sum();
                Some(whole)
            }
            Self::Messages { from, .. } => from.as_ref().map(|(_, ty)| ty.clone()),
        }
    }

    pub(super) fn check(&self, group: Group, operands: &[&Type]) -> Result<(), String> {
        ensure!(group.stride > 0 && group.size > 0, "the group has no members");
        match (self, operands) {
            (Self::AllReduce, [x]) => {
                ensure!(Exchange::SUMMED.contains(&x.dtype), "ranks cannot add {}", x.dtype);
            }
            (Self::AllGather { rows }, [x]) => {
                ensure!(!x.shape.is_empty(), "there is no axis to gather along");
                ensure!(rows.len() == group.size as usize, "there must be a size for each member");
            }
            (Self::Messages { to, from }, _) if operands.len() == usize::from(to.is_some()) => {
                let last = to.iter().chain(from.iter().map(|(peer, _)| peer)).max().ok_or("there is no peer")?;
                ensure!(*last < group.size, "the group has no member {last}");
            }
            _ => return Err(format!("{} cannot have {} operands", self.name(), operands.len())),
        }
        Ok(())
    }

    pub(super) fn dims_mut(&mut self) -> &mut [Dim] {
        match self {
            Self::AllGather { rows } => rows,
            Self::Messages { from: Some((_, ty)), .. } => &mut ty.shape,
            Self::AllReduce | Self::Messages { from: None, .. } => &mut [],
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::AllGather { .. } => "all_gather",
            Self::Messages { from: None, .. } => "send",
            Self::Messages { to: None, .. } => "receive",
            Self::Messages { .. } => "shift",
        }
    }
}

/// The attributes, as they follow the name.
impl Display for Collective {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllReduce => Ok(()),
            Self::AllGather { rows } => write!(f, " {rows:?}"),
            Self::Messages { to, from } => {
                to.iter().try_for_each(|peer| write!(f, " to {peer}"))?;
                from.iter().try_for_each(|(peer, ty)| write!(f, " {ty} from {peer}"))
            }
        }
    }
}

impl Graph {
    /// The sum over the group. Types that ranks cannot add travel as wider ones, so a `Bool` is true if any is.
    pub fn all_reduce(&mut self, x: Value, group: Group) -> Value {
        if group.size == 1 {
            return x;
        }
        let dtype = self.dtype(x);
        let wide = match dtype {
            DType::F64 => dtype,
            _ if dtype.is_float() => DType::F32,
            _ if dtype.size() == 8 => DType::I64,
            _ => DType::I32,
        };
        let x = self.cast(x, wide);
        let sum = self.exchanged(group, Collective::AllReduce, Some(x));
        self.cast(sum, dtype)
    }

    /// Concatenates along axis 0. `rows` has each member's size along it.
    pub fn all_gather(&mut self, x: Value, group: Group, rows: Vec<Dim>) -> Value {
        if group.size == 1 { x } else { self.exchanged(group, Collective::AllGather { rows }, Some(x)) }
    }

    pub fn send(&mut self, x: Value, group: Group, to: u32) {
        self.add(Op::Collective(group, Collective::Messages { to: Some(to), from: None }), &[x], Type::nothing());
    }

    pub fn receive(&mut self, group: Group, from: u32, ty: Type) -> Value {
        self.exchanged(group, Collective::Messages { to: None, from: Some((from, ty)) }, None)
    }

    /// Sends and receives at once, so that all the members of a ring can do it together.
    pub fn shift(&mut self, x: Value, group: Group, to: u32, from: u32, ty: Type) -> Value {
        self.exchanged(group, Collective::Messages { to: Some(to), from: Some((from, ty)) }, Some(x))
    }

    fn exchanged(&mut self, group: Group, collective: Collective, x: Option<Value>) -> Value {
        let ty = collective.result(x.map(|x| &self[x].ty)).expect("the collective has a result");
        let effect = self.add(Op::Collective(group, collective), x.as_slice(), Type::nothing());
        self.add(Op::Result(0), &[effect], ty)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dim::dims;

    const PAIR: Group = Group { stride: 1, size: 2 };

    #[test]
    fn collectives_are_neither_merged_nor_dropped() {
        let (mut graph, ty) = (Graph::default(), Type::new(DType::F32, dims(&[2, 3])));
        let [_, second] = [(); 2].map(|()| graph.receive(PAIR, 1, ty.clone()));
        let sum = graph.all_reduce(second, Group { stride: 2, size: 3 });
        graph.send(sum, PAIR, 0);
        graph.outputs = vec![graph.all_gather(sum, PAIR, dims(&[2, 5]).to_vec())];
        let graph = graph.pruned();
        graph.verify().unwrap();
        let expected = "\
%0 = receive float32[2, 3] from 1 among 2 ranks with ()
%1 = receive float32[2, 3] from 1 among 2 ranks with ()
%2: float32[2, 3] = result 0(%1)
%3 = all_reduce among 3 ranks 2 apart with (%2)
%4: float32[2, 3] = result 0(%3)
%5 = send to 0 among 2 ranks with (%4)
%6 = all_gather [2, 5] among 2 ranks with (%4)
%7: float32[7, 3] = result 0(%6)
return %7
";
        assert_eq!(graph.to_string(), expected);
    }

    #[test]
    fn a_collective_must_fit_its_group_and_its_operand() {
        let problem = |dtype, build: fn(&mut Graph, Value)| {
            let mut graph = Graph::default();
            let x = graph.input(0, Type::new(dtype, dims(&[4])));
            build(&mut graph, x);
            graph.verify().unwrap_err().to_string()
        };
        assert!(problem(DType::F32, |g, x| g.send(x, PAIR, 2)).contains("the group has no member 2"));
        assert!(problem(DType::F32, |g, x| _ = g.all_gather(x, PAIR, vec![4.into()])).contains("a size for each"));
        let bare: fn(&mut Graph, Value) = |g, x| _ = g.exchanged(PAIR, Collective::AllReduce, Some(x));
        assert!(problem(DType::Bool, bare).contains("ranks cannot add bool"));
    }
}
