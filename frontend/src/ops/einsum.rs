//! Einstein summation, as matrix products from left to right.

use super::prelude::*;
use crate::error::Quoted;

operators! {
    "Einsum" => einsum,
}

/// The axes of an ellipsis count from its last, so that they line up as they broadcast. They sort before the letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term<'a> {
    tensor: Tensor<'a>,
    labels: Vec<Label>,
}

fn einsum(node: Node) -> Result<Tensor> {
    let (inputs, equation) = (node.all_inputs()?, node.required::<&str>("equation")?.replace(' ', ""));
    let (labels, wanted) = parse(&equation, &inputs).ok_or_else(|| {
        let shapes = inputs.iter().map(|input| input.shape()).collect_vec();
        invalid!("its equation {} is malformed, or does not fit the shapes {shapes:?}", Quoted(&equation))
    })?;
    let term = |at: usize| Term::diagonal(inputs[at].widened(), &labels[at]);
    let mut result = term(0);
    for at in 1..inputs.len() {
        let needed = wanted.iter().chain(labels[at + 1..].iter().flatten()).copied().collect_vec();
        result = result.times(term(at), &needed);
        node.builder().check()?;
    }
    Ok(result.summed_to(&wanted).arranged(&wanted).cast(inputs[0].dtype()))
}

/// The labels of each input, and those of the result.
fn parse(equation: &str, inputs: &[Tensor]) -> Option<(Vec<Vec<Label>>, Vec<Label>)> {
    let (left, right) = equation.split_once("->").map_or((equation, None), |(left, right)| (left, Some(right)));
    let terms = left.split(',').collect_vec();
    let labels = terms.iter().zip(inputs).map(|(term, input)| {
        let spread = (input.rank() + 3).checked_sub(term.len())?;
        labels(term, spread).filter(|labels| labels.len() == input.rank())
    });
    let inputs: Vec<Vec<Label>> = labels.collect::<Option<_>>().filter(|_| terms.len() == inputs.len())?;
    let counts = inputs.iter().flatten().copied().counts();
    let is_ellipsis = |label: &Label| matches!(label, Label::Ellipsis(_));
    let wanted = match right {
        Some(term) => self::labels(term, counts.keys().copied().filter(is_ellipsis).count())?,
        None => counts.keys().copied().filter(|label| is_ellipsis(label) || counts[label] == 1).sorted().collect(),
    };
    (wanted.iter().all_unique() && wanted.iter().all(|label| counts.contains_key(label))).then_some((inputs, wanted))
}

/// The labels of a term in which an ellipsis stands for `spread` axes.
fn labels(term: &str, spread: usize) -> Option<Vec<Label>> {
    let letters = |text: &str| {
        text.chars().map(|c| c.is_ascii_alphabetic().then_some(Label::Letter(c))).collect::<Option<Vec<_>>>()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let ellipsis = (0..spread).rev().map(|at| Label::Ellipsis(std::cmp::Reverse(at))).collect();
    Some([letters(before)?, ellipsis, letters(after)?].concat())
}

impl<'a> Term<'a> {
    /// Takes the diagonal of the axes that share a label.
    fn diagonal(tensor: Tensor<'a>, repeated: &[Label]) -> Term<'a> {
        let labels = repeated.iter().copied().unique().collect_vec();
        if labels.len() == repeated.len() {
            return Term { tensor, labels };
        }
        let shape = labels.iter().map(|label| tensor.size(position(repeated, label))).collect_vec();
        let axes = repeated.iter().map(|label| position(&labels, label)).collect_vec();
        let square = tensor
            .expect_shape(&axes.iter().map(|&axis| shape[axis].clone()).collect_vec(), "an input with a diagonal");
        Term { tensor: square.gather(&axes.into_iter().map(Index::Axis).collect_vec(), &shape), labels }
    }

    fn summed_to(self, kept: &[Label]) -> Term<'a> {
        let axes = self.labels.iter().positions(|label| !kept.contains(label)).collect_vec();
        let labels = self.labels.into_iter().filter(|label| kept.contains(label)).collect();
        Term { tensor: self.tensor.sum(&axes).squeeze(&axes), labels }
    }

    fn arranged(&self, labels: &[Label]) -> Tensor<'a> {
        self.tensor.transpose(&labels.iter().map(|label| position(&self.labels, label)).collect_vec())
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Dim> {
        labels.iter().map(|label| self.tensor.size(position(&self.labels, label))).collect()
    }

    /// The product, summed over the labels that are not needed later.
    fn times(self, other: Term<'a>, needed: &[Label]) -> Term<'a> {
        let a = self.summed_to(&[needed, &other.labels].concat());
        let b = other.summed_to(&[needed, &a.labels].concat());
        let (shared, rows): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
        let columns = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect_vec();

        let depth = a.tensor.builder().broadcast_shapes(&[a.sizes(&inner), b.sizes(&inner)]);
        let (first, count) = (batch.len(), inner.len());
        let lhs = a
            .arranged(&[&batch[..], &rows, &inner].concat())
            .broadcast_to(&[a.sizes(&batch), a.sizes(&rows), depth.clone()].concat());
        let lhs = lhs.merge_axes(first + rows.len()..first + rows.len() + count).merge_axes(first..first + rows.len());
        let rhs = b
            .arranged(&[&batch[..], &inner, &columns].concat())
            .broadcast_to(&[b.sizes(&batch), depth, b.sizes(&columns)].concat());
        let rhs = rhs.merge_axes(first + count..first + count + columns.len()).merge_axes(first..first + count);
        let product = if inner.is_empty() { lhs * rhs } else { lhs.matmul(rhs) };
        let tensor = product.split_axis(first + 1, &b.sizes(&columns)).split_axis(first, &a.sizes(&rows));
        Term { tensor, labels: [batch, rows, columns].concat() }
    }
}

fn position(labels: &[Label], label: &Label) -> usize {
    labels.iter().position(|other| other == label).expect("the label is one of them")
}
