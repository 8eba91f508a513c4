//! Holds a GPU's hot kernels to coalesced accesses without bank conflicts, by the simulator's counters.

use gpu_sim::KernelCounters;
use onrush_ir::{Binary, Reducer};

use super::attention::{attend, op, sliding_window, widened_operands};
use super::loops::softmax;
use super::*;

/// No request touches a sector more than its bytes need, no bank is asked twice, and nothing lives in local memory.
pub fn assert_coalesced(kernel: &KernelCounters) {
    let excess = [&kernel.loads, &kernel.stores].map(|traffic| traffic.sectors - traffic.ideal_sectors);
    assert_eq!((excess, kernel.bank_conflicts, kernel.local_accesses), ([0, 0], 0, 0), "{kernel:#?}");
}

fn assert_sixteen_bytes(kernel: &KernelCounters) {
    assert_coalesced(kernel);
    for traffic in [&kernel.loads, &kernel.stores] {
        assert!(traffic.bytes > 0 && traffic.bytes_by_width[..4] == [0; 4], "{kernel:#?}");
    }
}

fn only(kernels: Vec<KernelCounters>) -> KernelCounters {
    let [kernel] = kernels.try_into().expect("there is one kernel");
    kernel
}

#[test]
fn maps_move_sixteen_bytes_at_a_time() {
    for dtype in [DType::U8, DType::I16, DType::F32] {
        let mut case = Case::on_gpu(70);
        let (x, row) = (case.input(dtype, &sizes()), case.input(dtype, &sizes()[2..]));
        let row = case.graph.broadcast(row, &sizes());
        let y = case.graph.binary(Binary::Max, x, row);
        assert_sixteen_bytes(&only(case.counters(&[y], [2, 5, 512])));
    }
}

#[test]
fn a_map_of_odd_size_is_wide_but_for_its_last_elements() {
    let mut case = Case::on_gpu(71);
    let x = case.input(DType::F32, &sizes());
    let y = case.graph.binary(Binary::Add, x, x);
    let kernel = only(case.counters(&[y], [3, 7, 127]));
    assert_coalesced(&kernel);
    assert_eq!(kernel.loads.bytes_by_width, [0, 0, 3 * 4, 0, (3 * 7 * 127 - 3) * 4]);
}

#[test]
fn reductions_read_whole_sectors_along_rows_and_across_them() {
    let mut case = Case::on_gpu(72);
    let x = case.input(DType::F32, &sizes());
    let (y, columns) = (softmax(&mut case.graph, x), case.graph.reduce(Reducer::Sum, x, &[1]));
    for length in [384, 4096] {
        assert_sixteen_bytes(&only(case.counters(&[y], [1, 9, length])));
    }
    let kernel = only(case.counters(&[columns], [2, 300, 64]));
    assert_coalesced(&kernel);
    assert_eq!(kernel.loads.bytes, 2 * 300 * 64 * 4);
}

#[test]
fn transposes_load_and_store_whole_sectors() {
    for dtype in [DType::U8, DType::F16, DType::F32, DType::I64] {
        let mut case = Case::on_gpu(73);
        let x = case.input(dtype, &sizes());
        let y = case.graph.transpose(x, &[0, 2, 1]);
        let kernel = only(case.counters(&[y], [2, 96, 64]));
        assert_coalesced(&kernel);
        assert_eq!(kernel.loads.bytes, 2 * 96 * 64 * dtype.size() as u64);
    }
}

#[test]
fn depthwise_convolutions_run_along_the_channels() {
    let mut case = Case::on_gpu(74);
    let x = convolution::image(&mut case, DType::F32, 32);
    let y = convolution::conv(&mut case, x, [32, 1, 3, 3], 32, 1, 1);
    let kernels = case.counters(&[y], [1, 8, 8]);
    kernels.iter().for_each(assert_coalesced);
    assert_sixteen_bytes(kernels.iter().find(|kernel| kernel.name.starts_with("reduce")).unwrap());
}

#[test]
fn attention_reads_each_key_once_for_a_tile_of_queries_or_for_one() {
    for (dtype, tf32, tolerance) in [(DType::F32, false, 1e-5), (DType::F32, true, 2e-3), (DType::F16, false, 1e-3)] {
        let mut case = Case { tolerance, ..Case::on_gpu(75) };
        case.options.tf32 = tf32;
        let (qkv, _) = widened_operands(&mut case, dtype, 64.into(), 64.into());
        let y = attend(&mut case, op(None, false, false), &qkv);
        let y = case.graph.cast(y, dtype);
        let row_bytes = 4 * 64 * dtype.size() as u64;
        for (queries, copies_of_q) in [(64, 64), (1, 4)] {
            let kernels = case.counters(&[y], [1, queries, 128]);
            kernels.iter().for_each(assert_coalesced);
            assert_eq!(kernels[0].loads.bytes, (2 * 128 + copies_of_q) * row_bytes, "{dtype}, {queries} queries");
            assert_eq!(kernels[0].loads.bytes_by_width[..4], [0; 4]);
        }
    }
}

#[test]
fn attention_leaves_the_tiles_beyond_a_causal_mask_unread() {
    let mut case = Case::on_gpu(76);
    let ([q, k, v], shape) = widened_operands(&mut case, DType::F32, 8.into(), 8.into());
    let keep = sliding_window(&mut case, &shape, 1000);
    let y = attend(&mut case, op(Some(f64::NEG_INFINITY), false, false), &[q, k, v, keep]);
    let rows = 192 + 2 * (64 + 128 + 192);
    let kernels = case.counters(&[y], [1, 192, 192]);
    let attention = kernels.iter().find(|kernel| kernel.name.starts_with("attention")).unwrap();
    assert_eq!(attention.loads.bytes_by_width[4], rows * 4 * 8 * 4);
}
