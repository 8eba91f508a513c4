//! What a name in an ONNX graph may stand for, and how each kind is made of tensors.

use itertools::Itertools;
use onrush_ir::{DType, Dim, Reducer};

use crate::builder::{Builder, Tensor};
use crate::error::{Quoted, Result};
use crate::limits::MAX_ELEMENTS;

#[derive(Clone)]
pub enum Item<'a> {
    Tensor(Tensor<'a>),
    Sequence(Sequence<'a>),
    /// A `Bool` of rank 0 that says whether the content is there, and the content unless it never is.
    Optional(Tensor<'a>, Option<Box<Item<'a>>>),
}

#[derive(Clone)]
pub enum Sequence<'a> {
    /// Tensors whose number is known while compiling. These cost nothing at run time.
    List(DType, Vec<Tensor<'a>>),
    Packed(Packed<'a>),
}

/// Any number of tensors.
#[derive(Clone)]
pub struct Packed<'a> {
    /// The elements of all the tensors, one after another.
    pub elements: Tensor<'a>,
    /// `I64`, with a row for each tensor. The row of one whose rank is lower than the highest ends in -1s.
    pub shapes: Tensor<'a>,
    pub sizes: Sizes,
}

/// What the tensors of a sequence have in common.
#[derive(Clone, PartialEq)]
pub struct Sizes {
    /// The size of each axis, where all the tensors are known to share it.
    pub axes: Vec<Option<Dim>>,
    /// Whether some tensors may have fewer axes.
    pub is_ragged: bool,
}

impl Sizes {
    pub fn of(shape: &[Dim]) -> Sizes {
        Sizes { axes: shape.iter().cloned().map(Some).collect(), is_ragged: false }
    }

    pub fn unknown(rank: usize) -> Sizes {
        Sizes { axes: vec![None; rank], is_ragged: false }
    }

    pub fn join(&self, other: &Sizes) -> Sizes {
        if self.is_ragged || other.is_ragged || self.axes.len() != other.axes.len() {
            return Sizes { is_ragged: true, ..Sizes::unknown(self.axes.len().max(other.axes.len())) };
        }
        Sizes {
            axes: self.axes.iter().zip(&other.axes).map(|(a, b)| a.clone().filter(|_| a == b)).collect(),
            is_ragged: false,
        }
    }
}

/// The kind of an item, which decides the tensors that carry it into and out of a region or the model.
#[derive(Clone, PartialEq)]
pub enum Layout {
    /// A type and a rank.
    Tensor(DType, usize),
    /// As [`Packed`]. There are no sizes for a sequence that is always empty.
    Sequence(DType, Option<Sizes>),
    /// The content, if it is ever there, then a flag. Content that is absent is made of zeros.
    Optional(Option<Box<Layout>>),
}

impl<'a> From<Tensor<'a>> for Item<'a> {
    fn from(tensor: Tensor<'a>) -> Item<'a> {
        Item::Tensor(tensor)
    }
}

impl<'a> Item<'a> {
    /// The same item with each of its tensors replaced.
    pub fn map<'b>(&self, f: &impl Fn(Tensor<'a>) -> Tensor<'b>) -> Item<'b> {
        match self {
            Item::Tensor(tensor) => Item::Tensor(f(*tensor)),
            Item::Sequence(Sequence::List(dtype, list)) => {
                Item::Sequence(Sequence::List(*dtype, list.iter().map(|&tensor| f(tensor)).collect()))
            }
            Item::Sequence(Sequence::Packed(Packed { elements, shapes, sizes })) => {
                Item::Sequence(Sequence::Packed(Packed {
                    elements: f(*elements),
                    shapes: f(*shapes),
                    sizes: sizes.clone(),
                }))
            }
            Item::Optional(present, content) => {
                Item::Optional(f(*present), content.as_ref().map(|content| Box::new(content.map(f))))
            }
        }
    }

    pub fn tensor(&self) -> Result<Tensor<'a>> {
        match self {
            Item::Tensor(tensor) => Ok(*tensor),
            Item::Sequence(_) => Err(invalid!("it gets a sequence where it needs a tensor")),
            Item::Optional(..) => Err(invalid!("it gets an optional where it needs a tensor")),
        }
    }

    /// What an optional holds, which must be there. Any other item is its own content.
    pub fn content(self) -> Result<Item<'a>> {
        let Item::Optional(present, content) = self else { return Ok(self) };
        present.require_all("the optional is empty");
        content.map(|content| *content).ok_or_else(|| invalid!("the optional is empty"))
    }

    pub fn layout(&self) -> Layout {
        match self {
            Item::Tensor(tensor) => Layout::Tensor(tensor.dtype(), tensor.rank()),
            Item::Sequence(sequence) => Layout::Sequence(sequence.dtype(), sequence.sizes()),
            Item::Optional(_, content) => Layout::Optional(content.as_ref().map(|content| Box::new(content.layout()))),
        }
    }

    /// Checks at run time that the ports of an input agree with each other.
    pub fn check_input(&self, name: &str) {
        match self {
            Item::Sequence(Sequence::Packed(Packed { elements, shapes, .. })) => {
                let message = format!("the shapes of sequence {} do not match its elements", Quoted(name));
                // In floating point, so that absurd sizes cannot wrap around to the right total.
                let total = shapes.cast(DType::F64).reduce(Reducer::Product, &[1]).reduce_all(Reducer::Sum);
                let are_sizes = (shapes.ge(0) & shapes.le(MAX_ELEMENTS)).reduce_all(Reducer::Min);
                (are_sizes & total.eq(elements.count())).require_all(&message);
            }
            Item::Optional(_, Some(content)) => content.check_input(name),
            _ => {}
        }
    }
}

impl<'a> Sequence<'a> {
    pub fn dtype(&self) -> DType {
        match self {
            Sequence::List(dtype, _) => *dtype,
            Sequence::Packed(packed) => packed.elements.dtype(),
        }
    }

    pub fn length(&self) -> Dim {
        match self {
            Sequence::List(_, list) => Dim::new(list.len() as i64),
            Sequence::Packed(packed) => packed.shapes.size(0),
        }
    }

    /// Packed so that tensors of `others` could join it.
    pub fn packed(&self, builder: &'a Builder, others: Option<&Sizes>) -> Packed<'a> {
        let sizes =
            self.sizes().into_iter().chain(others.cloned()).reduce(|a, b| a.join(&b)).unwrap_or(Sizes::unknown(0));
        let rank = Dim::new(sizes.axes.len() as i64);
        let widened = |rows: Tensor<'a>| rows.pad_axis(1, 0, &rank - rows.size(1), -1);
        let (elements, shapes) = match self {
            Sequence::Packed(packed) => (packed.elements, widened(packed.shapes)),
            Sequence::List(dtype, list) if list.is_empty() => {
                (builder.zeros(*dtype, &[Dim::ZERO]), builder.zeros(DType::I64, &[Dim::ZERO, rank]))
            }
            Sequence::List(_, list) => {
                let rows = list.iter().map(|tensor| widened(builder.dims(&tensor.shape()).unsqueeze(&[0])));
                let flattened = list.iter().map(|tensor| tensor.flatten());
                (builder.concat(&flattened.collect_vec(), 0), builder.concat(&rows.collect_vec(), 0))
            }
        };
        Packed { elements, shapes, sizes }
    }

    /// Nothing if the sequence is always empty.
    fn sizes(&self) -> Option<Sizes> {
        match self {
            Sequence::List(_, list) => list.iter().map(|tensor| Sizes::of(&tensor.shape())).reduce(|a, b| a.join(&b)),
            Sequence::Packed(packed) => Some(packed.sizes.clone()),
        }
    }
}

impl Layout {
    /// The layout that can carry the items of both.
    pub fn join(&self, other: &Layout) -> Result<Layout> {
        Ok(match (self, other) {
            (Layout::Tensor(..), Layout::Tensor(..)) => self.clone(),
            (Layout::Sequence(dtype, a), Layout::Sequence(other, b)) => {
                ensure!(dtype == other, "a sequence holds {dtype} on one path and {other} on another");
                Layout::Sequence(*dtype, a.iter().chain(b).cloned().reduce(|a, b| a.join(&b)))
            }
            (Layout::Optional(None), Layout::Optional(content))
            | (Layout::Optional(content), Layout::Optional(None)) => Layout::Optional(content.clone()),
            (Layout::Optional(Some(a)), Layout::Optional(Some(b))) => Layout::Optional(Some(Box::new(a.join(b)?))),
            (Layout::Optional(_), plain) => self.join(&Layout::Optional(Some(Box::new(plain.clone()))))?,
            (_, Layout::Optional(_)) => other.join(self)?,
            _ => return Err(invalid!("a value is a tensor on one path and a sequence on another")),
        })
    }

    /// The same layout without the shared sizes for which `keep` says no.
    pub fn retain_sizes(&self, keep: &impl Fn(&Dim) -> bool) -> Layout {
        match self {
            Layout::Sequence(dtype, Some(sizes)) => {
                let axes = sizes.axes.iter().map(|size| size.clone().filter(keep)).collect();
                Layout::Sequence(*dtype, Some(Sizes { axes, ..*sizes }))
            }
            Layout::Optional(Some(content)) => Layout::Optional(Some(Box::new(content.retain_sizes(keep)))),
            _ => self.clone(),
        }
    }

    /// What each tensor adds to the item's name when it is a port.
    pub fn suffixes(&self) -> Vec<&'static str> {
        match self {
            Layout::Tensor(..) => vec![""],
            Layout::Sequence(..) => vec!["#elements", "#shapes"],
            Layout::Optional(content) => content.iter().flat_map(|x| x.suffixes()).chain(["#present"]).collect(),
        }
    }

    /// The tensors of an item that this layout can carry, or of one that is absent.
    pub fn flatten<'a>(&self, builder: &'a Builder, item: Option<&Item<'a>>) -> Vec<Tensor<'a>> {
        match (self, item) {
            (Layout::Optional(layout), _) => {
                let (present, content) = match item {
                    Some(Item::Optional(present, content)) => (*present, content.as_deref()),
                    plain => (builder.scalar(DType::Bool, i64::from(plain.is_some())), plain),
                };
                layout.iter().flat_map(|layout| layout.flatten(builder, content)).chain([present]).collect()
            }
            (Layout::Tensor(..), Some(Item::Tensor(tensor))) => vec![*tensor],
            (&Layout::Tensor(dtype, rank), _) => vec![builder.zeros(dtype, &vec![Dim::ZERO; rank])],
            (Layout::Sequence(dtype, sizes), _) => {
                let empty = Sequence::List(*dtype, vec![]);
                let sequence = if let Some(Item::Sequence(sequence)) = item { sequence } else { &empty };
                let packed = sequence.packed(builder, sizes.as_ref());
                vec![packed.elements, packed.shapes]
            }
        }
    }

    /// The item that the next tensors carry.
    pub fn assemble<'a>(&self, tensors: &mut impl Iterator<Item = Tensor<'a>>) -> Item<'a> {
        let content = match self {
            Layout::Optional(Some(content)) => Some(Box::new(content.assemble(tensors))),
            _ => None,
        };
        let mut next = || tensors.next().expect("there is a tensor for each part of the layout");
        match self {
            Layout::Tensor(..) => Item::Tensor(next()),
            Layout::Sequence(dtype, sizes) => {
                let (elements, shapes) = (next(), next());
                Item::Sequence(match sizes.clone() {
                    Some(sizes) => Sequence::Packed(Packed { elements, shapes, sizes }),
                    None => Sequence::List(*dtype, vec![]),
                })
            }
            Layout::Optional(_) => Item::Optional(next(), content),
        }
    }
}
