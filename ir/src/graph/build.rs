//! Adding nodes by name. These methods work out the result's type and skip what does nothing. They do not check their
//! arguments: the importer checks what users wrote, and the verifier checks what we build.

use super::{Coordinate, Graph, Op, Type, Value, WindowAxis};
use crate::dim::decide;
use crate::{Binary, Condition, DType, Dim, Fragment, Reducer, Requirement, Scalar, ScalarOp, Symbol, Unary, Weight};

impl Graph {
    pub fn input(&mut self, index: usize, ty: Type) -> Value {
        self.add(Op::Input(index as u32), &[], ty)
    }

    pub fn constant(&mut self, weight: impl Into<Weight>) -> Value {
        let weight = weight.into();
        let ty = Type::of_sizes(weight.dtype(), weight.shape());
        self.add(Op::Constant(weight), &[], ty)
    }

    /// A tensor whose elements are all the same.
    pub fn splat(&mut self, element: Scalar, shape: &[Dim]) -> Value {
        let element = self.constant(element);
        self.broadcast(element, shape)
    }

    /// A tensor whose elements are their own positions along `axis`.
    pub fn iota(&mut self, shape: &[Dim], axis: usize) -> Value {
        let line = self.add(Op::Iota, &[], Type::new(DType::I64, [shape[axis].clone()]));
        let mut column = vec![Dim::ONE; shape.len()];
        column[axis] = shape[axis].clone();
        let column = self.reshape(line, &column);
        self.broadcast(column, shape)
    }

    pub fn dim_value(&mut self, dim: &Dim) -> Value {
        match dim.known() {
            Some(value) => self.constant(Scalar::int(DType::I64, value)),
            None => self.add(Op::DimValue(dim.clone()), &[], Type::new(DType::I64, [])),
        }
    }

    /// Operands have one shape, or rank 0. Arithmetic on half floats is done in `F32` and rounded back.
    pub fn map(&mut self, op: impl Into<ScalarOp>, operands: &[Value]) -> Value {
        let op = op.into();
        let dtype = self.dtype(operands[operands.len() - 1]);
        match op {
            ScalarOp::Cast(to) | ScalarOp::Bitcast(to) if to == dtype => return operands[0],
            ScalarOp::Unary(_) | ScalarOp::Binary(_) if is_half(dtype) => {
                let wide: Vec<Value> = operands.iter().map(|&operand| self.cast(operand, DType::F32)).collect();
                let result = self.map(op, &wide);
                return self.cast(result, op.result(dtype));
            }
            _ => {}
        }
        let shape = operands.iter().map(|&operand| self.shape(operand)).find(|shape| !shape.is_empty());
        self.add(Op::Map(op), operands, Type::new(op.result(dtype), shape.unwrap_or_default()))
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        self.map(op, &[x])
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.map(op, &[a, b])
    }

    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        self.map(ScalarOp::Select, &[condition, then, otherwise])
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Value {
        self.map(ScalarOp::Cast(dtype), &[x])
    }

    pub fn reshape(&mut self, x: Value, shape: &[Dim]) -> Value {
        let x = if self[x].op == Op::Reshape { self[x].operands[0] } else { x };
        self.view(Op::Reshape, x, shape, true)
    }

    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Value {
        if let Op::Transpose { order: first } = &self[x].op {
            let order: Vec<usize> = order.iter().map(|&axis| first[axis]).collect();
            return self.transpose(self[x].operands[0], &order);
        }
        let shape: Vec<Dim> = order.iter().map(|&axis| self.shape(x)[axis].clone()).collect();
        self.view(Op::Transpose { order: order.to_vec() }, x, &shape, order.is_sorted())
    }

    /// Adds leading axes as numpy does, then repeats the axes of size 1.
    pub fn broadcast(&mut self, x: Value, shape: &[Dim]) -> Value {
        let mut aligned = vec![Dim::ONE; shape.len() - self.rank(x)];
        aligned.extend_from_slice(self.shape(x));
        let x = self.reshape(x, &aligned);
        self.view(Op::Broadcast, x, shape, true)
    }

    pub fn slice(&mut self, x: Value, starts: &[Dim], steps: &[Dim], shape: &[Dim]) -> Value {
        let trivial = starts.iter().all(|start| *start == 0) && steps.iter().all(|step| *step == 1);
        self.view(Op::Slice { starts: starts.to_vec(), steps: steps.to_vec() }, x, shape, trivial)
    }

    /// The `length` positions from `start` along one axis.
    pub fn narrow(&mut self, x: Value, axis: usize, start: impl Into<Dim>, length: impl Into<Dim>) -> Value {
        let (mut starts, mut shape) = (vec![Dim::ZERO; self.rank(x)], self.shape(x).to_vec());
        (starts[axis], shape[axis]) = (start.into(), length.into());
        self.slice(x, &starts, &vec![Dim::ONE; shape.len()], &shape)
    }

    /// Adds a view, unless it keeps the shape and `trivial` says that it then does nothing.
    fn view(&mut self, op: Op, x: Value, shape: &[Dim], trivial: bool) -> Value {
        if trivial && self.shape(x) == shape { x } else { self.add(op, &[x], Type::new(self.dtype(x), shape)) }
    }

    pub fn pad(&mut self, x: Value, before: &[Dim], shape: &[Dim], fill: Value) -> Value {
        if before.iter().all(|size| *size == 0) && self.shape(x) == shape {
            return x;
        }
        self.add(Op::Pad { before: before.to_vec() }, &[x, fill], Type::new(self.dtype(x), shape))
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Value {
        let kept: Vec<Value> = parts.iter().copied().filter(|&part| self.shape(part)[axis] != 0).collect();
        if kept.len() < 2 {
            return *kept.first().unwrap_or(&parts[0]);
        }
        let mut ty = self[kept[0]].ty.clone();
        ty.shape[axis] = kept.iter().map(|&part| &self.shape(part)[axis]).sum();
        self.add(Op::Concat { axis }, &kept, ty)
    }

    /// Also requires that there is something to pick from, since no clamping can make up for an empty axis.
    pub fn gather(&mut self, data: Value, coordinates: &[Coordinate], indices: &[Value], shape: &[Dim]) -> Value {
        let ty = Type::new(self.dtype(data), shape);
        let available = self[data].ty.elements();
        self.require(Requirement {
            condition: Condition::Any(vec![
                Condition::AtMost(Dim::ONE, available),
                Condition::Equal(ty.elements(), Dim::ZERO),
            ]),
            message: vec![Fragment::Text(format!("{} picks elements from an empty tensor", self.origin))],
        });
        self.add(Op::Gather { coordinates: coordinates.to_vec() }, &[&[data], indices].concat(), ty)
    }

    pub fn scatter(
        &mut self,
        [data, updates]: [Value; 2],
        coordinates: &[Coordinate],
        indices: &[Value],
        combine: Option<Reducer>,
    ) -> Value {
        let add = |graph: &mut Graph, x: &[Value]| {
            let op = Op::Scatter { coordinates: coordinates.to_vec(), combine };
            graph.add(op, &[x, indices].concat(), graph[x[0]].ty.clone())
        };
        if combine.is_some() { self.widened(&[data, updates], add) } else { add(self, &[data, updates]) }
    }

    pub fn update_slice(&mut self, data: Value, update: Value, starts: &[Dim]) -> Value {
        self.add(Op::UpdateSlice { starts: starts.to_vec() }, &[data, update], self[data].ty.clone())
    }

    /// The reduced axes stay, with size 1.
    pub fn reduce(&mut self, reducer: Reducer, x: Value, axes: &[usize]) -> Value {
        let mut shape = self.shape(x).to_vec();
        let axes: Vec<usize> = (0..shape.len()).filter(|axis| axes.contains(axis) && shape[*axis] != 1).collect();
        axes.iter().for_each(|&axis| shape[axis] = Dim::ONE);
        if axes.is_empty() { x } else { self.arithmetic(Op::Reduce { reducer, axes }, &[x], shape) }
    }

    pub fn window(&mut self, reducer: Reducer, x: Value, axes: Vec<WindowAxis>, shape: &[Dim]) -> Value {
        self.arithmetic(Op::Window { reducer, axes }, &[x], shape.to_vec())
    }

    pub fn scan(&mut self, reducer: Reducer, x: Value, axis: usize) -> Value {
        self.arithmetic(Op::Scan { reducer, axis }, &[x], self.shape(x).to_vec())
    }

    pub fn sort(&mut self, x: Value, descending: bool) -> Value {
        let x = if is_half(self.dtype(x)) { self.cast(x, DType::F32) } else { x };
        self.add(Op::Sort { descending }, &[x], Type::new(DType::I64, self.shape(x)))
    }

    pub fn contract(&mut self, lhs: Value, rhs: Value) -> Value {
        let mut shape = self.shape(lhs).to_vec();
        shape[self.rank(lhs) - 1] = self.shape(rhs)[self.rank(rhs) - 1].clone();
        self.arithmetic(Op::Contract, &[lhs, rhs], shape)
    }

    pub fn conv(&mut self, x: Value, filters: Value, groups: usize, axes: Vec<WindowAxis>, shape: &[Dim]) -> Value {
        self.arithmetic(Op::Conv { groups, axes }, &[x, filters], shape.to_vec())
    }

    fn arithmetic(&mut self, op: Op, operands: &[Value], shape: Vec<Dim>) -> Value {
        self.widened(operands, |graph, operands| {
            let dtype = graph.dtype(operands[0]);
            let widens = matches!(op, Op::Contract | Op::Conv { .. }) && matches!(dtype, DType::I8 | DType::U8);
            graph.add(op, operands, Type::new(if widens { DType::I32 } else { dtype }, shape))
        })
    }

    /// Builds something on the operands, in `F32` and rounded back if they are half floats.
    fn widened(&mut self, operands: &[Value], build: impl FnOnce(&mut Graph, &[Value]) -> Value) -> Value {
        let dtype = self.dtype(operands[0]);
        if !is_half(dtype) {
            return build(self, operands);
        }
        let wide: Vec<Value> = operands.iter().map(|&operand| self.cast(operand, DType::F32)).collect();
        let result = build(self, &wide);
        self.cast(result, dtype)
    }

    /// Sets a fresh variable to the only element of `x`.
    pub fn measure(&mut self, variable: Symbol, x: Value) -> Dim {
        self.add(Op::Measure(variable.clone()), &[x], Type::nothing());
        variable.into()
    }

    /// Checks a requirement at run time, unless it is proved or its condition is being checked already.
    pub fn require(&mut self, requirement: Requirement) {
        if decide(&requirement.condition) != Some(true) && self.required.insert(requirement.condition.clone()) {
            self.add(Op::Require(requirement), &[], Type::nothing());
        }
    }
}

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}
