//! Tensor expressions as an e-graph.

use std::collections::HashMap;
use std::sync::Arc;

use egg::{Analysis, DidMerge, EGraph, Id, Language};
use onrush_ir::dim::dims;
use onrush_ir::{Dim, Op, Scalar, ScalarOp, Type, Weight};

use crate::simplify::ScaledWeights;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Head {
    /// Its type follows from its operands, so patterns can name it.
    Map(ScalarOp),
    /// An entry of the [`Table`]. A value from outside the island is an `Input`.
    Other(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term {
    pub head: Head,
    pub children: Vec<Id>,
}

impl Language for Term {
    type Discriminant = Head;

    fn discriminant(&self) -> Head {
        self.head
    }

    fn matches(&self, other: &Term) -> bool {
        self.head == other.head && self.children.len() == other.children.len()
    }

    fn children(&self) -> &[Id] {
        &self.children
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.children
    }
}

/// Numbers the ops that are not maps, in order of appearance.
#[derive(Default)]
pub(super) struct Table {
    entries: Vec<(Op, Type)>,
    numbers: HashMap<(Op, Type), usize>,
}

/// What holds for all the terms of a class.
#[derive(Debug)]
pub(super) struct Facts {
    ty: Type,
    /// The value, as a weight that is repeated along its axes of size 1. It has the value's rank, or rank 0.
    constant: Option<Weight>,
}

impl Analysis<Term> for Table {
    type Data = Facts;

    fn make(egraph: &mut EGraph<Term, Table>, term: &Term, _: Id) -> Facts {
        let operand = |position: usize| &egraph[term.children[position]].data;
        match term.head {
            Head::Map(op) => {
                let mut shapes = (0..term.len()).map(|position| &operand(position).ty.shape);
                let shape = shapes.find(|shape| !shape.is_empty()).cloned().unwrap_or_default();
                Facts { ty: Type::new(op.result(operand(term.len() - 1).ty.dtype), shape), constant: None }
            }
            Head::Other(number) => {
                let (op, ty) = &egraph.analysis.entries[number];
                let constant = match op {
                    Op::Constant(weight) => Some(weight.clone()),
                    Op::Broadcast => operand(0).constant.clone(),
                    _ => None,
                };
                Facts { ty: ty.clone(), constant }
            }
        }
    }

    fn merge(&mut self, a: &mut Facts, b: Facts) -> DidMerge {
        egg::merge_option(&mut a.constant, b.constant, |_, _| DidMerge(false, false))
    }
}

#[derive(Default)]
pub(super) struct Terms {
    pub egraph: EGraph<Term, Table>,
    /// Where in the model the ops of the table came from.
    pub origins: HashMap<Head, Arc<str>>,
    /// Constants that are used outside the island too, and must not be stored again in another form.
    pub shared: Vec<Weight>,
    pub scaled: ScaledWeights,
}

impl Terms {
    pub fn head(&mut self, op: &Op, ty: &Type) -> Head {
        let Table { entries, numbers } = &mut self.egraph.analysis;
        if let Op::Map(op) = op {
            return Head::Map(*op);
        }
        Head::Other(*numbers.entry((op.clone(), ty.clone())).or_insert_with_key(|entry| {
            entries.push(entry.clone());
            entries.len() - 1
        }))
    }

    pub fn op(&self, head: Head) -> Op {
        match head {
            Head::Map(op) => Op::Map(op),
            Head::Other(number) => self.egraph.analysis.entries[number].0.clone(),
        }
    }

    pub fn add(&mut self, op: &Op, children: &[Id], ty: &Type) -> Id {
        let head = self.head(op, ty);
        self.egraph.add(Term { head, children: children.to_vec() })
    }

    pub fn map(&mut self, op: impl Into<ScalarOp>, children: &[Id]) -> Id {
        self.egraph.add(Term { head: Head::Map(op.into()), children: children.to_vec() })
    }

    /// A view of `x` with this shape. A reshape, a broadcast or a slice that does nothing is left out.
    pub fn view(&mut self, op: &Op, x: Id, shape: &[Dim]) -> Id {
        let is_plain = match op {
            Op::Slice { steps, .. } => steps.iter().all(|step| *step == 1),
            op => matches!(op, Op::Reshape | Op::Broadcast),
        };
        if is_plain && self.shape(x) == shape {
            return x;
        }
        self.add(op, &[x], &Type::new(self.ty(x).dtype, shape))
    }

    pub fn weight(&mut self, weight: Weight) -> Id {
        let shape = dims(&weight.shape().iter().map(|&size| size as i64).collect::<Vec<_>>());
        self.add(&Op::Constant(weight.clone()), &[], &Type::new(weight.dtype(), shape))
    }

    /// A weight as an operand for a map of this shape.
    pub fn operand(&mut self, weight: Weight, shape: &[Dim]) -> Id {
        match weight.scalar() {
            Some(element) => self.weight(element.into()),
            None => {
                let compact = self.weight(weight);
                self.view(&Op::Broadcast, compact, shape)
            }
        }
    }

    pub fn ty(&self, id: Id) -> &Type {
        &self.egraph[id].data.ty
    }

    pub fn shape(&self, id: Id) -> &[Dim] {
        &self.ty(id).shape
    }

    /// See [`Facts::constant`].
    pub fn constant(&self, id: Id) -> Option<Weight> {
        self.egraph[id].data.constant.clone()
    }

    /// The constant that every element is.
    pub fn number(&self, id: Id) -> Option<Scalar> {
        self.egraph[id].data.constant.as_ref()?.scalar()
    }

    /// Every way to compute a class with `N` operands.
    pub fn forms<const N: usize>(&self, id: Id) -> Vec<(Op, [Id; N])> {
        let form = |term: &Term| Some((term.children[..].try_into().ok()?, term.head));
        self.egraph[id].iter().filter_map(form).map(|(children, head)| (self.op(head), children)).collect()
    }

    /// The operands of each way to compute a class with this op.
    pub fn operands<const N: usize>(&self, op: impl Into<ScalarOp>, id: Id) -> Vec<[Id; N]> {
        let head = Head::Map(op.into());
        self.egraph[id]
            .iter()
            .filter(|term| term.head == head)
            .filter_map(|term| term.children[..].try_into().ok())
            .collect()
    }

    pub fn same(&self, a: Id, b: Id) -> bool {
        self.egraph.find(a) == self.egraph.find(b)
    }
}
