//! Ring attention, which `--shard sequence=N` makes of an attention whose keys and values come from products.

use onrush_artifact::{Exchange, Step};
use onrush_ir::Op;
use onrush_ir::graph::Attention;

use super::attention::{attend, op, sliding_window};
use super::*;
use crate::ranks::Job;

const DEPTH: i64 = 8;

/// Four heads of queries over two of keys and values, which are stored in this type, and the shape of the scores.
fn projected(case: &mut Case, dtype: DType, [queries, keys]: [Dim; 2]) -> ([Value; 3], [Dim; 4]) {
    let batch = sizes()[0].clone();
    let shape = |middle: &[Dim]| [std::slice::from_ref(&batch), middle, &[DEPTH.into()]].concat();
    let [x, y] = [&queries, &keys].map(|rows| case.input(DType::F32, &shape(std::slice::from_ref(rows))));
    let qkv = [(x, &queries, 4), (y, &keys, 2), (y, &keys, 2)].map(|(x, rows, heads)| {
        let weights = case.weight(DType::F32, &[DEPTH as usize, (heads * DEPTH) as usize]);
        let graph = &mut case.graph;
        let x = graph.contract(x, weights);
        let x = graph.cast(x, dtype);
        let x = graph.reshape(x, &shape(&[rows.clone(), heads.into(), 1.into()]));
        let x = graph.transpose(x, &[0, 2, 3, 1, 4]);
        let x = graph.broadcast(x, &shape(&[heads.into(), (4 / heads).into(), rows.clone()]));
        let x = graph.reshape(x, &shape(&[4.into(), rows.clone()]));
        graph.cast(x, DType::F32)
    });
    (qkv, [batch, 4.into(), queries, keys])
}

fn dynamic(case: &mut Case) -> ([Value; 3], [Dim; 4]) {
    let [_, queries, keys] = sizes();
    projected(case, DType::F32, [queries, keys])
}

fn start(case: &mut Case, y: Value, ranks: u32) -> (Job, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.rush");
    case.options.shard = Some(format!("sequence={ranks}").parse().unwrap());
    pipeline::compile(case.model(&[y]), &path, &case.options).unwrap();
    (Job::start(&path, ranks), folder)
}

/// Compares with the interpreter, also where some ranks have no keys or no queries, and where none has.
fn check(case: &mut Case, y: Value, ranks: u32) {
    let (mut job, _folder) = start(case, y, ranks);
    let plans = &job.model.artifact().manifest().entries[0].plans;
    let shifts = plans[0].collectives.iter().filter(|it| it.exchange.name() == "shift").count();
    assert_eq!(shifts, 2 * (ranks as usize - 1));
    for sizes in [[2, 29, 40], [1, 31, 17], [1, 1, 9], [1, 9, 1], [3, 2, 2], [1, 0, 5], [1, 5, 0], [0, 4, 4]] {
        let feed = case.feed(sizes);
        let expected = interpret::run(&case.model(&[y]), &feed.iter().cloned().map(Some).collect::<Vec<_>>()).unwrap();
        assert_close(&job.run(&feed).unwrap()[0], &expected[0], case.tolerance, &format!("sizes {sizes:?}"));
    }
}

#[test]
fn queries_may_have_keys_in_some_blocks_or_in_none() {
    let lowest = f64::from(f32::MIN);
    for (ranks, fill, zero_nan, strict) in [
        (3, f64::NEG_INFINITY, true, false),
        (2, f64::NEG_INFINITY, false, false),
        (4, lowest, false, false),
        (2, lowest, false, true),
    ] {
        let mut case = Case::new(1);
        case.options.strict = strict;
        let ([q, k, v], shape) = dynamic(&mut case);
        // With more queries than keys, the first ones have no key at all.
        let keep = sliding_window(&mut case, &shape, 7);
        let y = attend(&mut case, op(Some(fill), false, zero_nan), &[q, k, v, keep]);
        check(&mut case, y, ranks);
    }
}

#[test]
fn a_cap_a_floor_and_a_bias_hold_across_blocks() {
    for (mut case, zero_nan) in [(Case::new(2), true), (Case::new(3), false), (Case::on_gpu(4), true)] {
        let ([q, k, v], shape) = dynamic(&mut case);
        let (bias, float) = (case.input(DType::F32, &shape), |x| Some(Scalar::float(DType::F32, x)));
        let (cap, floor) = (float(3.0), float(-2.0));
        let options = Attention { cap, floor, has_bias: true, zero_nan, ..Attention::scaled(float(0.3).unwrap()) };
        let y = attend(&mut case, Op::Attention(options), &[q, k, v, bias]);
        // One score in one block spoils its query's whole softmax.
        case.adjust = |feed, rng| {
            let odd = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(|x| Scalar::float(DType::F32, x));
            let spoilt = feed[3].iter().map(|x| odd.get(rng.usize(..200)).copied().unwrap_or(x));
            feed[3] = Tensor::collect(DType::F32, feed[3].shape(), spoilt);
        };
        check(&mut case, y, 3);
    }
}

#[test]
fn blocks_may_be_known_to_be_empty() {
    for sizes in [[5, 2], [2, 5]] {
        let mut case = Case::new(5);
        let (qkv, _) = projected(&mut case, DType::F32, sizes.map(Dim::new));
        let y = attend(&mut case, op(None, false, false), &qkv);
        check(&mut case, y, 3);
    }
}

#[test]
fn shared_heads_travel_once_in_their_own_type_while_attention_runs() {
    let mut case = Case::new(6);
    let (qkv, _) = projected(&mut case, DType::F16, [12.into(), 12.into()]);
    let y = attend(&mut case, op(None, false, false), &qkv);
    let (mut job, _folder) = start(&mut case, y, 3);
    job.run(&case.feed([1, 0, 0])).unwrap();
    let shifted: Vec<_> =
        job.take_traffic().iter().filter(|sent| sent.kind == "shift").map(|sent| sent.bytes).collect();
    assert_eq!(shifted, [2 * 4 * DEPTH as usize * 2; 3 * 2 * 2]);

    let manifest = job.model.artifact().manifest();
    let plan = &manifest.entries[0].plans[0];
    let is_shift = |id: &onrush_artifact::CollectiveId| {
        matches!(plan.collectives[id.index()].exchange, Exchange::Messages { send: Some(_), receive: Some(_) })
    };
    let letter = |step: &Step| match step {
        Step::Start(id) if is_shift(id) => Some('('),
        Step::Finish(id) if is_shift(id) => Some(')'),
        Step::Dispatch(it) if manifest.target.kernels[it.kernel.index()].name.starts_with("attention") => Some('a'),
        _ => None,
    };
    let mut in_flight = 0;
    let at_attention = plan.steps.iter().filter_map(letter).filter_map(|letter| {
        in_flight += i32::from(letter == '(') - i32::from(letter == ')');
        (letter == 'a').then_some(in_flight)
    });
    assert_eq!(at_attention.collect::<Vec<_>>(), [2, 2, 0]);
}

#[test]
fn a_block_that_the_mask_rules_out_is_skipped_unless_strict() {
    for (strict, mut case) in [(false, Case::new(7)), (true, Case::new(7)), (false, Case::on_gpu(7))] {
        case.options.strict = strict;
        let ([q, k, v], shape) = dynamic(&mut case);
        let keep = sliding_window(&mut case, &shape, 1000);
        let y = attend(&mut case, op(Some(f64::from(f32::MIN)), false, false), &[q, k, v, keep]);
        let (mut job, _folder) = start(&mut case, y, 2);
        let mut feed = case.feed([1, 10, 10]);
        let nan = Scalar::float(DType::F32, f64::NAN);
        let poisoned = feed[2].iter().enumerate().map(|(at, x)| if at == 9 * DEPTH as usize { nan } else { x });
        feed[2] = Tensor::collect(DType::F32, feed[2].shape(), poisoned);
        // The first query is on rank 0, and the last key on rank 1.
        assert_eq!(job.run(&feed).unwrap()[0].get(0).to_f64().is_nan(), strict);
    }
}
