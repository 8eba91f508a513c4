//! How the softmax of one query starts and ends, in every schedule for attention.

use onrush_ir::kernel::{Attention, masking_threshold};
use onrush_ir::{DType, Scalar};

use super::Scope;
use crate::mlir::Value;

/// Whether keys that are ruled out have no weight beside one of this score.
pub fn outweighs_masked(score: Value) -> Value {
    score.at_least(masking_threshold().to_f64() / 2.0)
}

/// Whether the state that the query resumes has such a key.
pub fn had_key<'b>(query: &Scope<'_, 'b>, attention: &Attention) -> Value<'b> {
    match &attention.earlier {
        Some(earlier) => outweighs_masked(query.value(earlier.greatest)),
        None => query.builder().bool(false),
    }
}

/// What turns the sums into results, given the total of all the weights.
pub fn scale<'b>(scope: &Scope<'_, 'b>, attention: &Attention, total: Value<'b>) -> Value<'b> {
    let b = scope.builder();
    let one = b.constant(Scalar::float(DType::F32, 1.0));
    let scale = if attention.state_column.is_some() { one } else { one / total };
    match (attention.zero_nan, &attention.earlier) {
        (true, _) => b.zero(DType::F32, 1).below(total).select(scale, 0),
        (false, None) => scope.extent(&attention.key).at_least(1).select(scale, 0),
        (false, Some(_)) => scale,
    }
}

/// Stores the greatest score and the total after the sums, if the results are a state.
pub fn store_statistics<'b>(query: &Scope<'_, 'b>, attention: &Attention, statistics: [Value<'b>; 2]) {
    let Some(column) = &attention.state_column else { return };
    for (at, statistic) in statistics.into_iter().enumerate() {
        query.with(column, query.extent(&attention.column) + at).with_result(statistic).store();
    }
}
