//! Wrong kernels and wrong launches are refused.

use gpu_sim::Settings;

use crate::gpu::*;

/// Runs on 64 written words of input and 64 unwritten ones of output. The error must stick.
#[track_caller]
fn refuses(shape: Shape, body: &str, phrases: &[&str]) {
    let gpu = Gpu::new();
    let buffers = [gpu.upload(&counting(64)), gpu.allocate(64)];
    assert_eq!(launch(gpu.kernel(body), shape, buffers, gpu.stream), Status::CUDA_SUCCESS);
    let status = call!(cuStreamSynchronize(gpu.stream));
    assert_ne!(status, Status::CUDA_SUCCESS, "{body}");
    assert_eq!(call!(cuMemAlloc_v2(&mut 0, 4)), status);
    gpu.expect_fault(phrases);
}

#[test]
fn unknown_instructions_and_modifiers() {
    for (body, phrase) in [
        ("frobnicate.b32 %r0, %r1;", "unknown instruction"),
        ("add.cc.u32 %r0, %r1, 1;", "unknown modifier `.cc`"),
        ("add.u32 %r0, %r1, 1, 2;", "too many operands"),
        ("add.u64 %d0, %r1, 1;", "not a register of 64 bits"),
        ("mov.u32 %r0, %clock;", "unknown symbol"),
        ("call.uni __nv_expf;", "unresolved function"),
        ("mov.b16 %h0, 0; add.rn.bf16 %h0, %h0, %h0;", "needs .target sm_90"),
    ] {
        let gpu = Gpu::new();
        assert_eq!(gpu.load(&module("", body)), Err(Status::CUDA_ERROR_INVALID_PTX));
        gpu.expect_fault(&["kernel test", "line 11", phrase]);
    }
}

#[test]
fn accesses_out_of_bounds() {
    let place = ["kernel test", "`ld.global.u32 %r0, [%src+4]`", "block 0, thread 63", "offset 256 of"];
    refuses(TWO_WARPS, "ld.global.u32 %r0, [%src+4];", &place);
    refuses(WARP, "st.global.u32 [%dst+-4], %t;", &["out of bounds", "thread 0"]);
    refuses(Shape { shared: 252, ..TWO_WARPS }, "st.shared.u32 [%own], %t;", &["out of bounds", "shared", "thread 63"]);
    refuses(WARP, ".local .b32 one; st.local.u32 [one+16], %t;", &["out of bounds", "local"]);
    refuses(WARP, "cp.async.ca.shared.global [%own], [%src+132], 4;", &["out of bounds", "thread 31"]);
}

#[test]
fn misaligned_accesses() {
    refuses(WARP, "ld.global.v2.u32 {%r0, %r1}, [%src];", &["misaligned", "thread 1:"]);
    refuses(WARP, "st.shared.u32 [%own+2], %t;", &["misaligned"]);
    refuses(WARP, "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%own];", &["misaligned", "thread 1:"]);
}

#[test]
fn uninitialised_reads() {
    refuses(WARP, "st.global.u16 [%dst], %t; ld.global.u32 %r0, [%dst];", &["uninitialised global"]);
    refuses(WARP, "cp.async.ca.shared.global [%own], [%dst], 4;", &["uninitialised global"]);
    // What one block has written is gone in the next.
    let body = "setp.eq.u32 %p0, %c, 0; @%p0 st.shared.u32 [%own], %t; ld.shared.u32 %r0, [%own];";
    refuses(Shape { blocks: 2, ..WARP }, body, &["uninitialised shared", "block 1"]);
}

#[test]
fn copies_carry_unwritten_bytes_along() {
    let gpu = Gpu::new();
    let (full, empty) = (gpu.upload(&counting(32)), gpu.allocate(32));
    ok!(cuMemcpyDtoDAsync_v2(full + 20, empty, 4, gpu.stream));
    assert_eq!(gpu.download(full + 16, 3), [4, !0, 6]);
    launch(gpu.kernel("ld.global.u32 %r0, [%src];"), WARP, [full, empty], gpu.stream);
    gpu.expect_fault(&["uninitialised global", "thread 5:"]);
}

#[test]
fn races_in_shared_memory() {
    let ready = "st.shared.u32 [%own], 0; bar.sync 0; xor.b32 %r1, %own, 128; xor.b32 %r2, %own, 4;";
    for (body, phrase) in [
        ("st.shared.u32 [%own], %t; ld.shared.u32 %r0, [%r1];", "was read by thread 0"),
        ("ld.shared.u32 %r0, [%r1]; st.shared.u32 [%own], %t;", "was written by thread 0"),
        ("st.shared.u32 [%base], %t;", "was written by thread 0"),
        ("st.shared.u32 [%own], %t; bar.warp.sync -1; ld.shared.u32 %r0, [%r1];", "was read by"),
        // The lanes of a warp are not in lock step.
        ("st.shared.u32 [%own], %t; ld.shared.u32 %r0, [%r2];", "was written by thread 1"),
        ("ld.shared.u32 %r0, [%base]; setp.eq.u32 %p0, %t, 63; @%p0 st.shared.u32 [%base], 1;", "several warps"),
        ("cp.async.ca.shared.global [%own], [%src], 4; cp.async.wait_group 0; ld.shared.u32 %r0, [%own];", "cp.async"),
        (
            "cp.async.ca.shared.global [%own], [%src], 4; bar.sync 0; cp.async.wait_all; ld.shared.u32 %r0, [%r2];",
            "written",
        ),
        ("red.shared.add.u32 [%base], 1; ld.shared.u32 %r0, [%base];", "an atomic"),
    ] {
        refuses(TWO_WARPS, &format!("{ready} {body}"), &["shared-memory race", phrase]);
    }
}

#[test]
fn races_in_global_memory() {
    refuses(Shape { blocks: 2, ..WARP }, "st.global.u32 [%dst], %c;", &["global-memory race", "another block"]);
    let body = "st.global.u32 [%dst], %t; ld.global.u32 %r0, [%out];";
    refuses(TWO_WARPS, body, &["global-memory race", "warp 0", "thread 32"]);
}

#[test]
fn barriers_and_collectives_that_not_all_reach() {
    let split = |at: u32| format!("setp.lt.u32 %p0, %t, {at}; @%p0 bra OTHER; bar.sync 0; ret; OTHER: bar.sync 0;");
    refuses(TWO_WARPS, &split(32), &["divergent barrier"]);
    refuses(TWO_WARPS, &split(7), &["deadlock"]);
    refuses(WARP, "setp.lt.u32 %p0, %t, 7; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", &["deadlock"]);
    refuses(WARP, "shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xff;", &["member mask", "thread 8"]);
    refuses(Shape { threads: 16, ..WARP }, "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%base];", &["all 32"]);
    refuses(WARP, "FOREVER: bra FOREVER;", &["does not seem to end"]);
}

#[test]
fn sparsity_metadata_that_means_nothing() {
    let sums = "{%r0, %r1, %r2, %r3}";
    let opcode = "mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32";
    refuses(WARP, &format!("{opcode} {sums}, {{%t, %t}}, {{%t, %t}}, {sums}, %c, 0;"), &["invalid sparsity metadata"]);
}

#[test]
fn launches_over_the_limits() {
    let gpu = Gpu::new();
    let bounded = gpu.load(&module("", "").replacen("output) {", "output) .maxntid 32 {", 1)).unwrap();
    for (kernel, shape, phrase) in [
        (gpu.kernel(""), Shape { threads: 1025, ..WARP }, "a block of"),
        (gpu.kernel(""), Shape { blocks: 0, ..WARP }, "a grid of"),
        (gpu.kernel(""), Shape { blocks: 1 << 31, ..WARP }, "a grid of"),
        (gpu.kernel(""), Shape { shared: (48 << 10) + 1, ..WARP }, "dynamic shared memory"),
        (bounded, TWO_WARPS, ".maxntid"),
    ] {
        assert_eq!(launch(kernel, shape, [0, 0], gpu.stream), Status::CUDA_ERROR_INVALID_VALUE);
        gpu.expect_fault(&["over the limits", phrase]);
    }
}

#[test]
fn each_architecture_has_its_own_shared_memory() {
    let attribute = cu::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    for (sm, limit) in [(80, 163 << 10), (86, 99 << 10), (89, 99 << 10), (90, 227 << 10)] {
        let gpu = Gpu::with(Settings { sm, ..Settings::default() });
        let kernel = gpu.kernel("");
        assert_eq!(call!(cuFuncSetAttribute(kernel, attribute, limit + 1)), Status::CUDA_ERROR_INVALID_VALUE);
        gpu.expect_fault(&["shared memory"]);
        ok!(cuFuncSetAttribute(kernel, attribute, limit));
        assert_eq!(launch(kernel, Shape { shared: limit as u32, ..WARP }, [0, 0], gpu.stream), Status::CUDA_SUCCESS);
    }
}

#[test]
fn an_old_or_small_machine_gives_errors_but_no_faults() {
    let load = |settings| Gpu::with(settings).load(&module("", "")).unwrap_err();
    assert_eq!(load(Settings { sm: 75, ..Settings::default() }), Status::CUDA_ERROR_INVALID_PTX);
    assert_eq!(load(Settings { driver: 11080, ..Settings::default() }), Status::CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    let gpu = Gpu::with(Settings { memory: 1000, ..Settings::default() });
    gpu.allocate(200);
    assert_eq!(call!(cuMemAlloc_v2(&mut 0, 201)), Status::CUDA_ERROR_OUT_OF_MEMORY);
    drop(gpu);
    let _sim = gpu_sim::Sim::new(Settings { devices: 0, ..Settings::default() });
    assert_eq!(call!(cuInit(0)), Status::CUDA_ERROR_NO_DEVICE);
}

#[test]
fn a_device_has_its_own_memory_and_its_own_errors() {
    let first = Gpu::with(Settings { devices: 2, ..Settings::default() });
    let foreign = first.upload(&counting(32));
    enter(1);
    launch(first.kernel("ld.global.u32 %r0, [%src];"), WARP, [foreign, 0], std::ptr::null_mut());
    assert_eq!(call!(cuCtxSynchronize()), Status::CUDA_ERROR_ILLEGAL_ADDRESS);
    first.expect_fault(&["memory of device 0"]);
    enter(0);
    assert_eq!(first.download(foreign, 32), counting(32));
}
