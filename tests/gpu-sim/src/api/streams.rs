//! Streams, events and graphs. A query waits like a synchronisation, since nothing else would make work advance.

use super::{Out, Status, give, in_context, releasing};
use crate::driver::{Handle, Machine};
use crate::error::{Code, Result};

const NON_BLOCKING: u32 = 1;
const DISABLE_TIMING: u32 = 2;

fn in_stream(name: &str, stream: Handle, body: impl FnOnce(&mut Machine, usize) -> Result) -> Status {
    in_context(name, |machine, device| machine.stream(device, stream).and_then(|stream| body(machine, stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Status {
    in_context("cuStreamCreate", |machine, device| give(stream, machine.create_stream(device, flags != NON_BLOCKING)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    releasing("cuStreamDestroy", |machine, device| machine.destroy_stream(device, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    in_stream("cuStreamSynchronize", stream, |machine, stream| {
        machine.counters.syncs += 1;
        machine.wait_for_stream(stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> Status {
    cuStreamSynchronize(stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> Status {
    in_stream("cuStreamWaitEvent", stream, |machine, stream| match flags {
        0 => machine.wait_in_stream(stream, event),
        _ => Err(Code::NotSupported.fault("flags are not simulated")),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
    in_context("cuEventCreate", |machine, _| give(event, machine.create_event(flags & DISABLE_TIMING == 0)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    releasing("cuEventDestroy", |machine, _| machine.events.remove(event).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    in_stream("cuEventRecord", stream, |machine, stream| machine.record(event, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    in_context("cuEventSynchronize", |machine, _| {
        machine.refuse_in_capture("waiting for an event")?;
        machine.counters.syncs += 1;
        machine.event_clock(event)?.iter().for_each(|clock| machine.wait_for(clock));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> Status {
    cuEventSynchronize(event)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    in_context("cuEventElapsedTime", |machine, _| give(milliseconds, machine.milliseconds_between(start, end)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Status {
    in_stream("cuStreamBeginCapture", stream, |machine, stream| machine.begin_capture(stream, mode))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Status {
    in_stream("cuStreamEndCapture", stream, |machine, stream| {
        let ended = machine.end_capture(stream);
        give(graph, *ended.as_ref().unwrap_or(&0)).and(ended.map(drop))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Status {
    in_stream("cuStreamIsCapturing", stream, |machine, stream| give(status, machine.capture_status(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) -> Status {
    in_context("cuGraphInstantiate", |machine, device| give(executable, machine.instantiate(device, graph)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status {
    in_context("cuGraphLaunch", |machine, device| {
        let stream = machine.stream(device, stream)?;
        machine.launch_graph(device, executable, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> Status {
    releasing("cuGraphDestroy", |machine, _| machine.graphs.remove(graph).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> Status {
    releasing("cuGraphExecDestroy", |machine, device| machine.destroy_executable(device, executable))
}
