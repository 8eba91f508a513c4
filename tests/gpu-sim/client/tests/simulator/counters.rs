//! Sectors, bank conflicts and memory use, for patterns whose costs are known.

use gpu_sim::KernelCounters;

use crate::gpu::*;

fn measure(body: &str) -> KernelCounters {
    let gpu = Gpu::new();
    gpu.run(gpu.kernel(body), WARP, &counting(4096), 1);
    gpu.sim.take_counters().kernels.remove(0)
}

#[test]
fn sectors_follow_the_stride() {
    for (stride, offset, ty, sectors, ideal) in [
        (4, 0, "u32 %r0", 4, 4),
        (4, 4, "u32 %r0", 5, 4),
        (0, 0, "u32 %r0", 1, 1),
        (8, 0, "u32 %r0", 8, 4),
        (128, 0, "u32 %r0", 32, 4),
        (16, 0, "v4.u32 {%r0, %r1, %r2, %r3}", 16, 16),
    ] {
        let body = format!("mad.wide.u32 %d0, %t, {stride}, %in; ld.global.{ty}, [%d0+{offset}];");
        let KernelCounters { loads, waste, .. } = measure(&body);
        assert_eq!((loads.requests, loads.sectors, loads.ideal_sectors), (1, sectors, ideal), "{body}");
        assert_eq!(waste.keys().any(|place| place.contains("ld.global")), sectors > ideal);
    }
    assert_eq!(
        measure("st.global.u16 [%dst], %t; st.global.u32 [%dst], %t;").stores.bytes_by_width,
        [0, 64, 128, 0, 0]
    );
}

#[test]
fn bank_conflicts_follow_the_stride() {
    const VECTOR: &str = "st.shared.v4.u32 [%r1], {%t, %t, %t, %t}";
    for (stride, store, wavefronts, conflicts) in [
        (4, "st.shared.u32 [%r1], 0", 1, 0),
        (0, "st.shared.u32 [%r1], 0", 1, 0),
        (2, "st.shared.u16 [%r1], 0", 1, 0),
        (8, "st.shared.u32 [%r1], 0", 2, 1),
        (128, "st.shared.u32 [%r1], 0", 32, 31),
        (124, "st.shared.u32 [%r1], 0", 1, 0),
        (8, "st.shared.u64 [%r1], 0", 2, 0),
        (16, VECTOR, 4, 0),
        (64, VECTOR, 16, 12),
        (80, VECTOR, 4, 0),
    ] {
        let counters = measure(&format!("mad.lo.u32 %r1, %t, {stride}, %base; {store};"));
        assert_eq!((counters.shared_wavefronts, counters.bank_conflicts), (wavefronts, conflicts), "{stride} {store}");
    }
}

#[test]
fn memory_and_copies_are_counted() {
    let gpu = Gpu::new();
    let (first, second) = (gpu.upload(&counting(100)), gpu.allocate(50));
    gpu.download(first, 10);
    ok!(cuMemFree_v2(second));
    let counters = gpu.sim.take_counters();
    assert_eq!((counters.allocations, counters.peak_bytes, counters.live_bytes), (2, 600, 400));
    assert_eq!((counters.bytes_to_device, counters.bytes_to_host, counters.syncs), (400, 40, 2));
    assert_eq!(gpu.sim.take_counters().peak_bytes, 400);
}
