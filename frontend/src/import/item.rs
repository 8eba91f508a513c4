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

/// Any number of tensors of one rank.
#[derive(Clone)]
pub struct Packed<'a> {
    /// The elements of all the tensors, one after another.
    pub elements: Tensor<'a>,
    /// `I64`, with a row for each tensor.
    pub shapes: Tensor<'a>,
    /// The size of each axis, where all the tensors are known to share it.
    pub sizes: Vec<Option<Dim>>,
}

/// The kind of an item, which decides the tensors that carry it into and out of a region or the model.
#[derive(Clone, PartialEq)]
pub enum Layout {
    /// A type and a rank.
    Tensor(DType, usize),
    /// As [`Packed`]. There are no sizes for a sequence that is always empty.
    Sequence(DType, Option<Vec<Option<Dim>>>),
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
            Item::Sequence(Sequence::List(dtype, list)) => {
                let sizes = list.iter().map(|tensor| tensor.shape().into_iter().map(Some).collect_vec());
                Layout::Sequence(*dtype, sizes.reduce(|a, b| shared_sizes(&a, &b)))
            }
            Item::Sequence(Sequence::Packed(packed)) => {
                Layout::Sequence(packed.elements.dtype(), Some(packed.sizes.clone()))
            }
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

fn shared_sizes(a: &[Option<Dim>], b: &[Option<Dim>]) -> Vec<Option<Dim>> {
    a.iter().zip(b).map(|(a, b)| a.clone().filter(|_| a == b)).collect()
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

    /// As tensors of rank `rank`, unless they have another already.
    pub fn packed(&self, builder: &'a Builder, rank: usize) -> Packed<'a> {
        let (dtype, list) = match self {
            Sequence::Packed(packed) => return packed.clone(),
            Sequence::List(dtype, list) => (*dtype, list),
        };
        let Layout::Sequence(_, Some(sizes)) = Item::Sequence(self.clone()).layout() else {
            let shapes = builder.zeros(DType::I64, &[Dim::ZERO, Dim::new(rank as i64)]);
            return Packed { elements: builder.zeros(dtype, &[Dim::ZERO]), shapes, sizes: vec![None; rank] };
        };
        if !list.iter().map(|tensor| tensor.rank()).all_equal() {
            builder.fail(unsupported!("a sequence of tensors of different ranks must be indexed by constants"));
        }
        let elements = builder.concat(&list.iter().map(|tensor| tensor.flatten()).collect_vec(), 0);
        let shapes = builder.stack(&list.iter().map(|tensor| builder.dims(&tensor.shape())).collect_vec(), 0);
        Packed { elements, shapes, sizes }
    }
}

impl Layout {
    /// The layout that can carry the items of both.
    pub fn join(&self, other: &Layout) -> Result<Layout> {
        Ok(match (self, other) {
            (Layout::Tensor(..), Layout::Tensor(..)) => self.clone(),
            (Layout::Sequence(dtype, a), Layout::Sequence(other, b)) => {
                ensure!(dtype == other, "a sequence holds {dtype} on one path and {other} on another");
                Layout::Sequence(
                    *dtype,
                    match (a, b) {
                        (Some(a), Some(b)) if a.len() != b.len() => {
                            return Err(unsupported!("a sequence holds tensors of ranks {} and {}", a.len(), b.len()));
                        }
                        (Some(a), Some(b)) => Some(shared_sizes(a, b)),
                        _ => a.clone().or(b.clone()),
                    },
                )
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
                Layout::Sequence(*dtype, Some(sizes.iter().map(|size| size.clone().filter(keep)).collect()))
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
                let packed = sequence.packed(builder, sizes.as_ref().map_or(0, Vec::len));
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
