//! Sequences and optionals.
//!
//! A sequence stays a list of separate tensors for as long as its length and the positions in it are known while
//! compiling. Otherwise it is packed into two tensors.

use super::control::repeat_items;
use super::prelude::*;
use super::slice::{by_sign, split_into};
use crate::import::{Item, Packed, Sequence, Sizes};
use crate::limits::MAX_LIST;

/// The longest list for which something is built once for each entry.
const MAX_UNROLLED: i64 = 64;

operators! {
    "ConcatFromSequence" => concat_from_sequence,
    "Optional" => optional,
    "OptionalGetElement" => |node| node.item(0)?.clone().content(),
    "OptionalHasElement" => has_element,
    "SequenceAt" => |node| at(node.builder(), node.sequence(0)?, &position(node, 1, 0)?),
    "SequenceConstruct" => construct,
    "SequenceEmpty" => |node| Ok(Sequence::List(node.get("dtype", DType::F32), vec![])),
    "SequenceErase" => erase,
    "SequenceInsert" => |node| insert(node.sequence(0)?, &position(node, 2, 1)?, node.input(1)?),
    "SequenceLength" => |node| Ok(node.builder().dim(node.sequence(0)?.length())),
    "SequenceMap" => map,
    "SplitToSequence" => split_to_sequence,
}

fn optional(node: Node) -> Result<Item> {
    let content = node.item(0).ok().cloned().map(Box::new);
    ensure!(!matches!(content.as_deref(), Some(Item::Optional(..))), "its input is an optional already");
    Ok(Item::Optional(node.builder().scalar(DType::Bool, i64::from(content.is_some())), content))
}

fn has_element(node: Node) -> Result<Tensor> {
    Ok(match node.item(0) {
        Ok(Item::Optional(present, _)) => *present,
        plain => node.builder().scalar(DType::Bool, i64::from(plain.is_ok())),
    })
}

fn construct(node: Node) -> Result<Sequence> {
    let tensors = node.all_inputs()?;
    ensure!(tensors.iter().map(|tensor| tensor.dtype()).all_equal(), "its inputs must have one type");
    Ok(Sequence::List(tensors[0].dtype(), tensors))
}

/// A position in the sequence that is the first input, by default the last. `spare` positions lie behind the end.
fn position(node: Node, input: usize, spare: i64) -> Result<Dim> {
    let length = node.sequence(0)?.length();
    let given = node.optional(input).map_or(Ok(&length + spare - 1), Tensor::to_dim)?;
    let is_inside = all([at_most(-&length, &given), below(&given, &length + spare)]);
    require!(node.builder(), is_inside, "position {} is out of range for a sequence of {}", given, length);
    node.builder().check()?;
    Ok(by_sign(&given, &given + &length, &given).max(0))
}

/// Where the elements of the tensor at a position start.
fn start_of(packed: &Packed, position: &Dim) -> Dim {
    if *position == packed.shapes.size(0) {
        return packed.elements.count();
    }
    if let Some(sizes) = packed.sizes.axes.iter().cloned().collect::<Option<Vec<Dim>>>() {
        return position * sizes.iter().product::<Dim>();
    }
    let counts = packed.shapes.narrow(0, 0, position).abs().reduce(Reducer::Product, &[1]);
    counts.reduce_all(Reducer::Sum).to_count(&packed.elements.count())
}

fn shape_at(packed: &Packed, position: &Dim) -> Result<Vec<Dim>> {
    if packed.sizes.is_ragged {
        return Err(unsupported!("it reads at run time from a sequence whose tensors differ in rank"));
    }
    let (row, any_size) = (packed.shapes.at(0, position), Dim::new(crate::limits::MAX_ELEMENTS));
    let size = |(axis, size): (i64, &Option<Dim>)| size.clone().unwrap_or_else(|| row.at(0, axis).to_count(&any_size));
    Ok((0..).zip(&packed.sizes.axes).map(size).collect())
}

fn at<'a>(builder: &'a Builder, sequence: &Sequence<'a>, position: &Dim) -> Result<Tensor<'a>> {
    if let (Sequence::List(_, list), Some(position)) = (sequence, position.known()) {
        return Ok(list[position as usize]);
    }
    let packed = sequence.packed(builder, None);
    let shape = shape_at(&packed, position)?;
    builder.check_shape(&shape)?;
    Ok(packed.elements.narrow(0, start_of(&packed, position), shape.iter().product::<Dim>()).reshape(&shape))
}

/// `x` with `new` in the place of `start..end` along the first axis.
fn splice<'a>(x: Tensor<'a>, start: &Dim, end: &Dim, new: Option<Tensor<'a>>) -> Tensor<'a> {
    let tail = x.narrow(0, end, (x.size(0) - end).max(0));
    x.builder().concat(&[Some(x.narrow(0, 0, start)), new, Some(tail)].into_iter().flatten().collect_vec(), 0)
}

fn insert<'a>(sequence: &Sequence<'a>, position: &Dim, tensor: Tensor<'a>) -> Result<Sequence<'a>> {
    let (builder, dtype, shape) = (tensor.builder(), sequence.dtype(), tensor.shape());
    ensure!(tensor.dtype() == dtype, "a sequence of {dtype} cannot hold {}", tensor.dtype());
    if let (Sequence::List(_, list), Some(position)) = (sequence, position.known()) {
        let (head, tail) = list.split_at(position as usize);
        return Ok(Sequence::List(dtype, [head, &[tensor], tail].concat()));
    }
    let packed = sequence.packed(builder, Some(&Sizes::of(&shape)));
    let (new, start) =
        (Sequence::List(dtype, vec![tensor]).packed(builder, Some(&packed.sizes)), start_of(&packed, position));
    let elements = splice(packed.elements, &start, &start, Some(new.elements));
    Ok(Sequence::Packed(Packed {
        elements,
        shapes: splice(packed.shapes, position, position, Some(new.shapes)),
        ..packed
    }))
}

fn erase(node: Node) -> Result<Sequence> {
    let (sequence, position) = (node.sequence(0)?, position(node, 1, 0)?);
    if let (Sequence::List(dtype, list), Some(position)) = (sequence, position.known()) {
        return Ok(Sequence::List(*dtype, [&list[..position as usize], &list[position as usize + 1..]].concat()));
    }
    let (packed, next) = (sequence.packed(node.builder(), None), &position + 1);
    let elements = splice(packed.elements, &start_of(&packed, &position), &start_of(&packed, &next), None);
    Ok(Sequence::Packed(Packed { elements, shapes: splice(packed.shapes, &position, &next, None), ..packed }))
}

fn map<'a>(node: Node<'a>) -> Result<Vec<Item<'a>>> {
    let (builder, body, length) = (node.builder(), node.required_graph("body")?, node.sequence(0)?.length());
    let inputs: Vec<&Item> = (0..node.items().len()).map(|position| node.item(position)).try_collect()?;
    for input in &inputs {
        if let Item::Sequence(other) = input {
            require!(
                builder,
                equal(other.length(), &length),
                "its sequences have lengths {} and {}",
                length,
                other.length()
            );
        }
    }
    builder.check()?;
    let step = |position: &Dim, results: Vec<Item<'a>>| -> Result<Vec<Item<'a>>> {
        let arguments = inputs.iter().map(|input| match input {
            Item::Sequence(sequence) => at(builder, sequence, position).map(Item::from),
            other => Ok((*other).clone()),
        });
        let appended = body.call(arguments.try_collect()?)?.into_iter().zip(results).map(|(new, so_far)| {
            let Item::Sequence(so_far) = so_far else { unreachable!("the results start as sequences") };
            insert(&so_far, &so_far.length(), new.tensor()?).map(Item::Sequence)
        });
        appended.collect()
    };
    let empty = body.declared_output_types()?.into_iter().map(|dtype| Item::Sequence(Sequence::List(dtype, vec![])));
    match length.known().filter(|&length| length <= MAX_UNROLLED) {
        Some(length) => (0..length).try_fold(empty.collect(), |results, position| step(&position.into(), results)),
        None => repeat_items(builder, (Some(&length), &Dim::ONE), &empty.collect_vec(), 0, |position, results| {
            Ok((Dim::ONE, step(position, results)?))
        }),
    }
}

/// For a tensor of `shape` that is cut along an axis into parts of these lengths: where each of its elements is among
/// the parts' packed elements.
fn packed_offsets<'a>(shape: &[Dim], axis: usize, lengths: Tensor<'a>) -> Tensor<'a> {
    let (builder, total) = (lengths.builder(), &shape[axis]);
    let [outer, inner]: [Dim; 2] = [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product());
    let ends = lengths.scan(Reducer::Sum, 0);
    let ones = builder.full(DType::I64, &lengths.shape(), 1);
    let boundaries =
        builder.zeros(DType::I64, std::slice::from_ref(total)).scatter(&[Index::At(ends)], ones, Some(Reducer::Sum));
    let part = boundaries.scan(Reducer::Sum, 0);
    let (start, length) = ((ends - lengths).take(0, part), lengths.take(0, part));
    let row = start * &outer + builder.range(&outer).unsqueeze(&[1]) * length + builder.range(total) - start;
    (row.unsqueeze(&[2]) * &inner + builder.range(&inner)).reshape(shape)
}

fn concat_from_sequence(node: Node) -> Result<Tensor> {
    let (builder, sequence, is_new) = (node.builder(), node.sequence(0)?, node.get("new_axis", false));
    require!(builder, at_most(1, sequence.length()), "the sequence is empty");
    builder.check()?;
    let axis_of = |rank: usize| resolve_axis(node.required("axis")?, rank + usize::from(is_new));
    let packed = match sequence {
        Sequence::List(_, list) if is_new => return Ok(builder.stack(list, axis_of(list[0].rank())?)),
        Sequence::List(_, list) => return Ok(builder.concat(list, axis_of(list[0].rank())?)),
        Sequence::Packed(packed) => packed,
    };
    let (axis, mut shape) = (axis_of(packed.sizes.axes.len())?, shape_at(packed, &Dim::ZERO)?);
    let is_free = builder.range(shape.len() as i64).eq(if is_new { -1 } else { axis as i64 });
    (packed.shapes.eq(builder.dims(&shape)) | is_free).require_all("the tensors of the sequence differ in shape");
    if is_new || packed.sizes.axes[axis].is_some() {
        let stacked = packed.elements.reshape(&[vec![sequence.length()], shape.clone()].concat()).move_axis(0, axis);
        if is_new {
            return Ok(stacked);
        }
        shape[axis] = &shape[axis] * sequence.length();
        return Ok(stacked.reshape(&shape));
    }
    let lengths = packed.shapes.at(1, axis as i64);
    shape[axis] = builder.size(&lengths.reduce_all(Reducer::Sum).to_dim()?, "the joined size");
    Ok(if axis == 0 {
        packed.elements.reshape(&shape)
    } else {
        packed.elements.take(0, packed_offsets(&shape, axis, lengths))
    })
}

fn split_to_sequence(node: Node) -> Result<Sequence> {
    let (builder, x, split) = (node.builder(), node.input(0)?, node.optional(1));
    let (axis, drops_axis) = (x.axis(node.get("axis", 0))?, split.is_none() && !node.get("keepdims", true));
    let (size, mut sizes) = (x.size(axis), Sizes::of(&x.shape()));
    let (lengths, known) = match split.filter(|split| split.rank() > 0) {
        Some(lengths) => {
            let is_short =
                lengths.count().known().is_some_and(|count| count <= MAX_UNROLLED) || lengths.known_dims().is_some();
            (lengths.flatten().cast(DType::I64), is_short.then(|| lengths.to_dims()).transpose()?)
        }
        None => {
            let step = builder.size(&split.map_or(Ok(Dim::ONE), Tensor::to_dim)?, "the length of a part");
            require!(builder, at_most(1, &step), "the length of a part is 0");
            let count = size.ceil_div(step.max(1));
            let known = count.known().filter(|&count| count <= MAX_LIST as i64);
            let known = known.map(|count| (0..count).map(|before| (&size - &step * before).min(&step)).collect_vec());
            ((builder.dim(&size) - builder.range(count) * &step).min(&step), known)
        }
    };
    if let Some(known) = known {
        let parts = split_into(x, axis, &known).into_iter();
        return Ok(Sequence::List(
            x.dtype(),
            parts.map(|part| if drops_axis { part.squeeze(&[axis]) } else { part }).collect(),
        ));
    }
    if split.is_none() {
        sizes.axes[axis] = Some(Dim::ONE);
        if drops_axis {
            sizes.axes.remove(axis);
        }
        let shapes = builder.dims(&sizes.axes.iter().flatten().cloned().collect_vec());
        let shapes = shapes.broadcast_to(&[size, shapes.count()]);
        return Ok(Sequence::Packed(Packed { elements: x.move_axis(axis, 0).flatten(), shapes, sizes }));
    }
    let are_sizes = (lengths.ge(0) & lengths.le(&size)).reduce_all(Reducer::Min);
    (are_sizes & lengths.reduce_all(Reducer::Sum).eq(&size))
        .require_all("the lengths of the parts do not add up to the axis");
    sizes.axes[axis] = None;
    let shapes =
        builder.range(x.rank() as i64).eq(axis as i64).select(lengths.unsqueeze(&[1]), builder.dims(&x.shape()));
    let elements = x.flatten().scatter(&[Index::At(packed_offsets(&x.shape(), axis, lengths))], x, None);
    Ok(Sequence::Packed(Packed { elements, shapes, sizes }))
}
