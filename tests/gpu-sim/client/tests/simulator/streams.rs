//! The order between streams, the host and graphs.

use std::ptr::null_mut;

use cu::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL as THREAD_LOCAL;

use crate::gpu::*;

const INCREMENT: &str = "ld.global.u32 %r0, [%src]; add.u32 %r0, %r0, 1; st.global.u32 [%dst], %r0;";
const NO_EVENT: &str = "used across streams without an event";

/// Makes `later` wait for all that `earlier` has so far.
fn order(earlier: cu::CUstream, later: cu::CUstream) {
    let event = make!(cuEventCreate(0));
    ok!(cuEventRecord(event, earlier));
    ok!(cuStreamWaitEvent(later, event, 0));
}

/// One word of pinned memory.
struct Pinned(*mut u32);

impl Pinned {
    fn new(value: u32) -> Pinned {
        let address: *mut std::ffi::c_void = make!(cuMemHostAlloc(4, 0));
        let pinned = Pinned(address.cast());
        pinned.replace(value);
        pinned
    }

    fn replace(&self, value: u32) -> u32 {
        // SAFETY: the word is never freed, and the simulator touches it only within this thread's calls.
        unsafe { self.0.replace(value) }
    }
}

#[test]
fn a_buffer_crosses_streams_only_with_an_event() {
    for with_event in [true, false] {
        let gpu = Gpu::new();
        let (other, kernel) = (make!(cuStreamCreate(1)), gpu.kernel(INCREMENT));
        let [input, output] = [gpu.upload(&counting(32)), gpu.allocate(32)];
        ok!(cuMemsetD32Async(input + 64, 7, 1, other));
        if with_event {
            order(other, gpu.stream);
        }
        launch(kernel, WARP, [input, output], gpu.stream);
        match with_event {
            true => assert_eq!(gpu.download(output + 60, 3), [16, 8, 18]),
            false => gpu.expect_fault(&[NO_EVENT, "kernel test", "reads offset 64", "a memset"]),
        }
    }
}

#[test]
fn a_write_must_wait_for_an_earlier_read() {
    let gpu = Gpu::new();
    let (other, input) = (make!(cuStreamCreate(1)), gpu.upload(&counting(32)));
    launch(gpu.kernel(INCREMENT), WARP, [input, gpu.allocate(32)], gpu.stream);
    ok!(cuMemcpyHtoDAsync_v2(input, Pinned::new(1).0.cast(), 4, other));
    gpu.expect_fault(&[NO_EVENT, "a copy", "writes offset 0"]);
}

#[test]
fn streams_may_use_other_parts_of_one_allocation() {
    let gpu = Gpu::new();
    let (other, arena) = (make!(cuStreamCreate(1)), gpu.upload(&counting(96)));
    ok!(cuMemsetD32Async(arena + 128, 0, 32, other));
    launch(gpu.kernel(INCREMENT), WARP, [arena, arena + 256], gpu.stream);
    ok!(cuCtxSynchronize());
    assert_eq!(gpu.download(arena + 252, 2), [0, 1]);
}

#[test]
fn only_a_blocking_stream_follows_a_plain_copy_from_pageable_memory() {
    for flags in [0, 1] {
        let gpu = Gpu::new();
        let (stream, buffer) = (make!(cuStreamCreate(flags)), gpu.allocate(32));
        ok!(cuMemcpyHtoD_v2(buffer, counting(32).as_ptr().cast(), 128));
        launch(gpu.kernel(INCREMENT), WARP, [buffer, buffer], stream);
        assert_eq!(gpu.sim.take_faults().len(), flags as usize);
    }
}

#[test]
fn pinned_memory_belongs_to_a_copy_until_the_host_has_waited() {
    let gpu = Gpu::new();
    let (pinned, buffer) = (Pinned::new(1), gpu.upload(&[2]));
    ok!(cuMemcpyDtoHAsync_v2(pinned.0.cast(), buffer, 4, gpu.stream));
    assert_eq!(pinned.replace(1), 1);
    ok!(cuStreamSynchronize(gpu.stream));
    assert_eq!(pinned.replace(3), 2);
    ok!(cuMemcpyHtoDAsync_v2(buffer, pinned.0.cast(), 4, gpu.stream));
    pinned.replace(4);
    gpu.expect_fault(&["the host changed pinned memory"]);
}

#[test]
fn pinned_memory_crosses_streams_only_with_an_event() {
    let gpu = Gpu::new();
    let (pinned, [first, second]) = (Pinned::new(1), [gpu.upload(&[2]), gpu.allocate(1)]);
    let other = make!(cuStreamCreate(1));
    ok!(cuMemcpyDtoHAsync_v2(pinned.0.cast(), first, 4, gpu.stream));
    ok!(cuMemcpyHtoDAsync_v2(second, pinned.0.cast(), 4, other));
    gpu.expect_fault(&[NO_EVENT]);
}

#[test]
fn freed_memory_is_gone() {
    let gpu = Gpu::new();
    let buffer = gpu.upload(&counting(32));
    ok!(cuMemFree_v2(buffer));
    launch(gpu.kernel(INCREMENT), WARP, [buffer, gpu.allocate(32)], gpu.stream);
    gpu.expect_fault(&["out of bounds"]);
}

/// Captures a kernel in the main stream, and one in a stream that forks from it before or after that kernel.
fn capture(gpu: &Gpu, buffer: u64, forks_late: bool, joins: bool) -> Result<cu::CUgraphExec, Status> {
    let (kernel, side, mut graph) = (gpu.kernel(INCREMENT), make!(cuStreamCreate(1)), null_mut());
    ok!(cuStreamBeginCapture_v2(gpu.stream, THREAD_LOCAL));
    order(gpu.stream, side);
    launch(kernel, WARP, [buffer, buffer], gpu.stream);
    if forks_late {
        order(gpu.stream, side);
    }
    launch(kernel, WARP, [buffer, buffer], side);
    if joins {
        order(side, gpu.stream);
    }
    call!(cuStreamEndCapture(gpu.stream, &mut graph)).result().map_err(|error| error.0)?;
    Ok(make!(cuGraphInstantiateWithFlags(graph, 0)))
}

#[test]
fn a_graph_runs_when_launched_and_not_when_captured() {
    let gpu = Gpu::new();
    let buffer = gpu.upload(&counting(32));
    let graph = capture(&gpu, buffer, true, true).unwrap();
    for _ in 0..3 {
        ok!(cuGraphLaunch(graph, gpu.stream));
    }
    assert_eq!(gpu.download(buffer, 2), [6, 7]);
    let counters = gpu.sim.take_counters();
    assert_eq!((counters.launches, counters.graph_launches, counters.kernels[0].launches), (0, 3, 6));
}

#[test]
fn branches_of_a_graph_must_join_and_must_not_race() {
    let gpu = Gpu::new();
    let buffer = gpu.upload(&counting(32));
    assert_eq!(capture(&gpu, buffer, true, false), Err(Status::CUDA_ERROR_STREAM_CAPTURE_UNJOINED));
    gpu.expect_fault(&["nothing waits for"]);
    ok!(cuGraphLaunch(capture(&gpu, buffer, false, true).unwrap(), gpu.stream));
    gpu.expect_fault(&[NO_EVENT]);
}

#[test]
fn waiting_or_allocating_ends_a_capture() {
    let gpu = Gpu::new();
    let calls: [&dyn Fn() -> Status; 2] =
        [&|| call!(cuStreamSynchronize(gpu.stream)), &|| call!(cuMemAlloc_v2(&mut 0, 4))];
    for forbidden in calls {
        ok!(cuStreamBeginCapture_v2(gpu.stream, THREAD_LOCAL));
        assert_eq!(forbidden(), Status::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        let ended = call!(cuStreamEndCapture(gpu.stream, &mut null_mut()));
        assert_eq!(ended, Status::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        gpu.expect_fault(&["not allowed during a capture"]);
    }
}

#[test]
fn the_script_fails_a_command_that_ignores_a_fault() {
    let status = |script| std::process::Command::new(gpu_sim::RUN).args(["sh", "-c", script]).output().unwrap().status;
    assert_eq!(status("test -e \"${LD_LIBRARY_PATH%%:*}/libcuda.so.1\"").code(), Some(0));
    assert_eq!(status("exit 3").code(), Some(3));
    assert_eq!(status("echo fault >> \"$GPU_SIM_FAULTS\"").code(), Some(70));
}
