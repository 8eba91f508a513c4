//! Works out the values of the nodes that depend on constants alone.

use itertools::{Itertools, izip};
use onrush_ir::dim::known_sizes;
use onrush_ir::{DType, Dim, Node, Op, Reducer, Weight, interpret};

/// A result of at most this many bytes is computed at once, so that it is known by its contents.
const EAGER_BYTES: usize = 1 << 14;

/// Reading a weight repeats the work for each path through its expression, so expressions must stay small. One that
/// outgrows the first bound is computed, if the interpreter may; one that outgrows the second is not folded.
const COMPLEX: usize = 64;
const TOO_COMPLEX: usize = 4096;

/// The most elements that the interpreter reads or makes for one node, and the most products that it sums.
const MOST_READ: usize = 1 << 24;
const MOST_MADE: usize = 1 << 20;
const MOST_PRODUCTS: usize = 1 << 28;

/// The value of a node is this weight, repeated along the axes on which it has size 1.
#[derive(Clone)]
pub(super) struct Known {
    pub weight: Weight,
    /// How many elements, and how many bytes, of the model's own constants went into it.
    pub source_elements: usize,
    pub source_bytes: usize,
}

impl Known {
    /// `operands` has the value of each operand, and its shape.
    pub fn of(node: &Node, operands: &[(&Known, &[Dim])]) -> Option<Known> {
        if let Op::Constant(weight) = &node.op {
            return Some(Known { weight: weight.clone(), source_elements: weight.len(), source_bytes: bytes(weight) });
        }
        let mut weight = lazy(node, operands).or_else(|| interpreted(node, operands))?;
        let is_due = bytes(&weight) <= EAGER_BYTES || (weight.complexity() > COMPLEX && weight.len() <= MOST_MADE);
        if weight.complexity() > TOO_COMPLEX {
            return None;
        } else if is_due {
            weight = Weight::new(weight.name(), weight.to_tensor());
        }
        let sources = || operands.iter().map(|(known, _)| known).unique_by(|known| &known.weight);
        let total = |part: fn(&Known) -> usize| match node.op {
            Op::Map(_) => sources().map(|known| part(known)).max().unwrap_or(0),
            _ => sources().map(|known| part(known)).fold(0, usize::saturating_add),
        };
        let (source_elements, source_bytes) = (total(|x| x.source_elements), total(|x| x.source_bytes));
        Some(Known { weight, source_elements, source_bytes })
    }

    /// Every element of a value of this shape.
    pub fn expanded(&self, shape: &[Dim]) -> Option<Weight> {
        let shape = known_sizes(shape)?;
        let fits = izip!(self.weight.shape(), &shape).all(|(&own, &size)| own == 1 || own == size);
        fits.then(|| self.weight.broadcast(&shape))
    }
}

pub(super) fn bytes(weight: &Weight) -> usize {
    weight.len().saturating_mul(weight.dtype().size())
}

/// A weight that reads nothing yet. Sizes that disagree give none: a requirement refuses those when the model runs.
fn lazy(node: &Node, operands: &[(&Known, &[Dim])]) -> Option<Weight> {
    let (&(first, from), to) = (operands.first()?, &node.ty.shape);
    let weight = &first.weight;
    match &node.op {
        Op::Broadcast => Some(weight.clone()),
        Op::Transpose { order } => Some(weight.transpose(order)),
        Op::Reshape => reshaped(first, from, to),
        Op::Slice { starts, steps } => sliced(weight, starts, steps, to),
        Op::Map(op) => {
            let shape = (0..to.len()).map(|axis| {
                let sizes = operands.iter().filter_map(|(known, _)| known.weight.shape().get(axis).copied());
                sizes.filter(|&size| size != 1).dedup().at_most_one().ok().map(|size| size.unwrap_or(1))
            });
            let shape: Vec<usize> = shape.collect::<Option<_>>()?;
            Some(Weight::map(*op, &operands.iter().map(|(known, _)| known.weight.broadcast(&shape)).collect_vec()))
        }
        Op::Concat { axis } => {
            let parts: Vec<Weight> =
                operands.iter().map(|(known, shape)| known.expanded(shape)).collect::<Option<_>>()?;
            let others = |part: &Weight| [&part.shape()[..*axis], &part.shape()[axis + 1..]].concat();
            parts.iter().map(others).all_equal().then(|| Weight::concat(&parts, *axis))
        }
        Op::Pad { before } => padded(first.expanded(from)?, &operands[1].0.weight, before, &known_sizes(to)?),
        Op::Reduce { reducer: Reducer::Sum, axes } => {
            let terms = first.expanded(from).filter(|terms| terms.len() <= MOST_READ.max(2 * first.source_elements))?;
            summed(&terms, axes, &known_sizes(to)?)
        }
        _ => None,
    }
}

fn reshaped(known: &Known, from: &[Dim], to: &[Dim]) -> Option<Weight> {
    let long = |shape: &[Dim]| shape.iter().positions(|size| *size != 1).collect_vec();
    let (old, new, mut shape) = (long(from), long(to), vec![1; to.len()]);
    // What is repeated stays so where axes of size 1 merely come and go.
    if known.weight.len() != 1 && old.iter().map(|&axis| &from[axis]).eq(new.iter().map(|&axis| &to[axis])) {
        izip!(old, new).for_each(|(old, new)| shape[new] = known.weight.shape()[old]);
    }
    if shape.iter().product::<usize>() == known.weight.len() {
        return Some(known.weight.reshape(&shape));
    }
    let (whole, shape) = (known.expanded(from)?, known_sizes(to)?);
    (shape.iter().product::<usize>() == whole.len()).then(|| whole.reshape(&shape))
}

fn sliced(weight: &Weight, starts: &[Dim], steps: &[Dim], to: &[Dim]) -> Option<Weight> {
    let (mut shape, mut offset, mut strides) = (weight.shape().to_vec(), 0, weight.strides());
    for (size, stride, start, step, count) in izip!(&mut shape, &mut strides, starts, steps, to) {
        if *size != 1 {
            let (start, count) = (start.known()?, count.known().filter(|&count| count > 0)?);
            let step = if count == 1 { 0 } else { step.known()? };
            let last = step.checked_mul(count - 1)?.checked_add(start)?;
            [start, last].iter().all(|at| (0..*size as i64).contains(at)).then_some(())?;
            offset += (start as isize * *stride) as usize;
            (*size, *stride) = (count as usize, *stride * step as isize);
        }
    }
    Some(weight.view(&shape, offset, &strides))
}

fn padded(mut weight: Weight, fill: &Weight, before: &[Dim], to: &[usize]) -> Option<Weight> {
    for (axis, before) in known_sizes(before)?.into_iter().enumerate() {
        let after = to[axis].checked_sub(before + weight.shape()[axis])?;
        let margin = |size| fill.broadcast(&[&to[..axis], &[size], &weight.shape()[axis + 1..]].concat());
        weight = Weight::concat(&[margin(before), weight.clone(), margin(after)], axis);
    }
    Some(weight)
}

/// Many sums at once, as of the columns of a quantised matrix, in bounded memory.
fn summed(weight: &Weight, axes: &[usize], to: &[usize]) -> Option<Weight> {
    let sums: usize = to.iter().product();
    let is_exact = matches!(weight.dtype(), DType::I32 | DType::F32 | DType::F64);
    if !is_exact || !(16..=MOST_MADE).contains(&sums) || weight.len() / sums > MOST_MADE {
        return None;
    }
    let order = (0..to.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect_vec();
    let terms = weight.len() / sums;
    let totals = weight.transpose(&order).reshape(&[sums, terms]).combine(&[vec![1.0; terms]], weight.dtype());
    Some(Weight::new(weight.name(), totals.reshape(to).to_tensor()))
}

fn interpreted(node: &Node, operands: &[(&Known, &[Dim])]) -> Option<Weight> {
    let mut is_static = !matches!(node.op, Op::Input(_) | Op::Result(_)) && !node.op.has_effect();
    node.op.map_dims(&mut |dim| {
        is_static &= dim.known().is_some();
        dim.clone()
    });
    let made = usize::try_from(node.ty.elements().known()?).ok().filter(|_| is_static)?;
    known_sizes(&node.ty.shape)?;
    let operands: Vec<Weight> = operands.iter().map(|(known, shape)| known.expanded(shape)).collect::<Option<_>>()?;
    let read = operands.iter().map(Weight::len).fold(0, usize::saturating_add);
    let per_element = match (&node.op, &operands[..]) {
        (Op::Contract, [lhs, _]) => lhs.shape()[lhs.shape().len() - 1],
        (Op::Conv { .. }, [_, filters]) => filters.shape()[1..].iter().product(),
        (Op::Window { .. } | Op::Attention(_), _) => read,
        _ => 1,
    };
    if read > MOST_READ || made > MOST_MADE || made * per_element > MOST_PRODUCTS {
        return None;
    }
    let result = interpret::evaluate(&node.op, &operands.iter().map(Weight::to_tensor).collect_vec(), &node.ty).ok()?;
    Some(Weight::new(operands.first().map_or("", Weight::name), result))
}
