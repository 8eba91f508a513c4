//! Attention, with its scale and masks spelled out as an expression for the score.

use onrush_ir::kernel::{self, Expr, Family, masking_threshold};
use onrush_ir::{Binary, DType, Dim, Scalar, ScalarOp, Symbol, Unary, Value, graph};

use super::body::Body;
use super::region::Region;
use crate::fusion::Position;

impl Region<'_, '_, '_> {
    /// Stores `value`, which ends the epilogue of the attention `anchor`.
    pub fn attention(&mut self, value: Value, anchor: Value, options: &graph::Attention) {
        let (graph, strict) = (self.graph, self.plan.shared.settings.strict);
        let operands = &graph[anchor].operands;
        let mut body = Body::new(self, anchor);
        let mut batch = body.indices(graph.shape(anchor));
        let index = Position::of(&batch).index;
        let [query, stored] = batch.split_off(batch.len() - 2).try_into().expect("there are two");
        let [key, depth] = body.indices(&graph.shape(operands[1])[batch.len()..]).try_into().expect("there are two");
        let width = &graph.shape(operands[2])[batch.len() + 1];
        let (column, state_column) =
            if options.suspends { (body.exprs.fresh_index(width), Some(stored)) } else { (stored, None) };

        let mut element =
            |operand: Value, at: [&Symbol; 2]| body.element(operand, &Position::of(batch.iter().chain(at)));
        let q = element(operands[0], [&query, &depth]);
        let k = element(operands[1], [&key, &depth]);
        let v = element(operands[2], [&key, &column]);
        let bias = options.has_bias.then(|| element(operands[3], [&query, &key]));
        let keep = options.fill.map(|fill| (element(operands[options.keep_operand()], [&query, &key]), fill));
        let earlier = options.resumes.then(|| {
            let [sum, greatest, total] = [Dim::from(&column), width.clone(), width + 1].map(|column| {
                let mut at = Position::of(batch.iter().chain([&query]));
                at.index.push(column);
                body.element(operands[operands.len() - 1], &at)
            });
            kernel::Softmax { sum, greatest, total }
        });

        let exprs = &mut body.exprs;
        let mut score = exprs.add(Expr::Result, DType::F32);
        if options.scale != Scalar::float(DType::F32, 1.0) {
            let scale = exprs.constant(options.scale);
            score = exprs.apply(Binary::Mul, &[score, scale]);
        }
        if let Some(cap) = options.cap {
            let factors = [exprs.apply(Unary::Tanh, &[score]), exprs.constant(cap)];
            score = exprs.apply(Binary::Mul, &factors);
        }
        let mut reasons = vec![];
        if let Some((keep, fill)) = keep {
            let filled = exprs.constant(fill);
            score = exprs.apply(ScalarOp::Select, &[keep, score, filled]);
            reasons.extend((fill.to_f64() < masking_threshold().to_f64()).then(|| exprs.apply(Unary::Not, &[keep])));
        }
        if let Some(bias) = bias {
            let threshold = exprs.constant(masking_threshold());
            score = exprs.apply(Binary::Add, &[score, bias]);
            reasons.push(exprs.apply(Binary::Less, &[bias, threshold]));
        }
        if let Some(floor) = options.floor {
            let least = exprs.constant(floor);
            score = exprs.apply(Binary::Max, &[score, least]);
            reasons.retain(|_| floor.to_f64() < masking_threshold().to_f64());
        }
        let ruled_out = reasons.into_iter().reduce(|a, b| exprs.apply(Binary::Or, &[a, b]));
        let (ruled_out, zero_nan) = (ruled_out.filter(|_| !strict), options.zero_nan);
        let attention = kernel::Attention {
            batch,
            query,
            key,
            depth,
            column,
            q,
            k,
            v,
            score,
            ruled_out,
            zero_nan,
            earlier,
            state_column,
        };
        body.finish_anchor(value, index, Family::Attention(attention));
    }
}
