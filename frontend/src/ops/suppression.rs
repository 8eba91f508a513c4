//! Non-maximum suppression, for all images and classes at once.
//!
//! Each round of a loop takes the best box that is left of each class and compares it with all later ones, in vectors.
//! So there are as many rounds as one class keeps boxes.

use super::prelude::*;

operators! {
    "NonMaxSuppression" => non_max_suppression,
}

/// The low and the high edge along each of two axes.
type Edges<'a> = [[Tensor<'a>; 2]; 2];

fn non_max_suppression<'a>(node: Node<'a>) -> Result<Tensor<'a>> {
    let (builder, [boxes, scores]) = (node.builder(), node.inputs()?);
    let [batch, classes, count] = scores.sizes()?;
    let boxes = boxes.expect_shape(&[batch.clone(), count, 4.into()], "the tensor of boxes");
    let setting = |position| node.optional(position).filter(|value| value.count() != 0).map(Tensor::only);
    let limit = setting(2).map_or(Ok(Dim::ZERO), Tensor::to_dim)?;
    let overlap = setting(3).unwrap_or(boxes.like(0));
    (overlap.ge(0) & overlap.le(1)).require_all("its overlap threshold is not between 0 and 1");

    let (ranked, is_candidate) = rank(scores, setting(4));
    let (places, end) = (builder.range(ranked.size(2)), ranked.size(2));
    let column = |at: i64| boxes.at(2, at).gather(&[Index::Axis(0), Index::At(ranked)], &ranked.shape());
    let edges: Edges = [0, 1].map(|axis| match (column(axis), column(axis + 2)) {
        (centre, size) if node.get("center_point_box", false) => [centre - size / 2, centre + size / 2],
        (a, b) => [a.min(b), a.max(b)],
    });
    let is_any_left = |next: Tensor<'a>| next.lt(&end).reduce_all(Reducer::Max).to_dim();
    let first = |is_open: Tensor<'a>| is_open.select(places, &end).min_over(&[2]);
    let start = [is_candidate, first(is_candidate)];
    let last = builder.repeat_while(Some(&limit), &is_any_left(start[1])?, &start, 0, |_, state| {
        let (is_alive, best) = (state[0], state[1]);
        let is_later = places.gt(best);
        let overlaps = intersection_over_union(edges, edges.map(|axis| axis.map(|edge| edge.take_along(2, best))));
        let is_alive = is_alive & !(is_later & overlaps.gt(overlap));
        let next = first(is_alive & is_later);
        Ok(Round { state: vec![is_alive, next], rows: vec![], proceed: is_any_left(next)? })
    })?;

    let kept = (last[0] & places.lt(last[1])).flatten().true_positions();
    let (group, chosen) = (kept / &end, ranked.flatten().take(0, kept));
    Ok(builder.stack(&[group / &classes, group % &classes, chosen], 1))
}

/// The boxes of each class that pass the threshold, best first, and which of those places are filled.
fn rank<'a>(scores: Tensor<'a>, threshold: Option<Tensor<'a>>) -> (Tensor<'a>, Tensor<'a>) {
    let builder = scores.builder();
    let Some(threshold) = threshold else {
        return (scores.argsort(2, true), builder.full(DType::Bool, &scores.shape(), 1));
    };
    // Few pass as a rule, so they move to the front before they are sorted.
    let passes = scores.gt(threshold);
    let counts = passes.cast(DType::I64).sum(&[2]);
    let most = counts.reduce_all(Reducer::Max).max(0).to_count(&scores.size(2));
    let places = passes.select(passes.cast(DType::I64).scan(Reducer::Sum, 2) - 1, -1);
    let front = builder.zeros(DType::I64, &[scores.size(0), scores.size(1), most.clone()]);
    let front = front.scatter(&Index::along(2, places), builder.iota(&scores.shape(), 2), None);
    let is_filled = builder.range(most).lt(counts);
    let order = is_filled.select(scores.take_along(2, front), f64::NEG_INFINITY).argsort(2, true);
    (front.take_along(2, order), is_filled)
}

/// It is 0 for boxes with no area in common, and for those with a negative size.
fn intersection_over_union<'a>(a: Edges<'a>, b: Edges<'a>) -> Tensor<'a> {
    let area = |[[top, bottom], [left, right]]: Edges<'a>| (bottom - top) * (right - left);
    let [height, width] = [0, 1].map(|axis| (a[axis][1].min(b[axis][1]) - a[axis][0].max(b[axis][0])).max(0));
    let shared = height * width;
    shared.gt(0).select(shared / (area(a) + area(b) - shared), 0)
}
