//! Runs and steps.

use std::sync::Mutex;

use onrush_runtime::Threads;

use crate::buffers::{Buffers, Found};
use crate::describe::find;
use crate::dtype;
use crate::load::Model;
use crate::pointers::{Array, Out, Text, required};
use crate::status::{Result, Status, exclusive, guard, release};

type Handle = Mutex<Session>;

struct Session {
    model: Model,
    inner: onrush_runtime::Session,
    buffers: Buffers,
    /// By output, what the last call made. Then by state, the copies that have been asked for since.
    found: Vec<Option<Found>>,
    /// The outputs that a step computes.
    step_outputs: Vec<usize>,
}

impl Session {
    fn handle(model: &Model, inner: onrush_runtime::Session) -> Handle {
        let (outputs, states) = (&model.description.outputs, &model.description.state_outputs);
        let is_state = |port: usize| states.iter().any(|state| state.name == outputs[port].name);
        Mutex::new(Self {
            model: model.clone(),
            inner,
            buffers: Buffers::default(),
            found: (0..outputs.len() + states.len()).map(|_| None).collect(),
            step_outputs: (0..outputs.len()).filter(|&port| !is_state(port)).collect(),
        })
    }

    fn call(&mut self, steps: bool) -> Result {
        let (model, buffers) = (&self.model.inner, std::mem::take(&mut self.buffers));
        // The results that this call does not read give it their memory.
        let _in_use: Vec<_> = self.found.iter_mut().filter_map(Option::take).filter(|it| buffers.uses(it)).collect();
        let (inputs, outputs) = (buffers.inputs(model)?, buffers.outputs(model)?);
        if let Some(&(port, _)) = outputs.iter().find(|(port, _)| steps && !self.step_outputs.contains(port)) {
            let name = &model.outputs()[port].name;
            return Err(Status::Argument.because(format!(
                "output '{name}' is a state, which a step keeps in the session; onrush_session_get_state() copies it"
            )));
        }
        // SAFETY: the caller vouches for the buffers during this call, which drops every tensor that lies in one. They
        // have been checked for alignment and overlap.
        let tensors = unsafe {
            self.inner.with_output_buffers(outputs, |it| if steps { it.step(&inputs) } else { it.run(&inputs) })
        }?;
        for (position, tensor) in tensors.into_iter().enumerate() {
            let port = if steps { self.step_outputs[position] } else { position };
            self.found[port] = Some(buffers.deliver(port, tensor));
        }
        for &(port, buffer) in outputs {
            let (name, size) = (&model.outputs()[port].name, self.found[port].as_ref().map_or(0, Found::size));
            if size > buffer.len() {
                return Err(Status::BufferTooSmall.because(format!(
                    "output '{name}' has {size} bytes, and its buffer only {}; the call is complete, and \
                     onrush_session_get_output() has the result",
                    buffer.len()
                )));
            }
        }
        Ok(())
    }
}

fn using(session: Option<&Handle>, work: impl FnOnce(&mut Session) -> Result) -> Status {
    guard(|| work(&mut *exclusive(required(session, "session")?, "session")?))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_new(
    model: Option<&Model>,
    threads: Option<&Threads>,
    session: Out<*mut Handle>,
) -> Status {
    guard(|| {
        session.make("session", || {
            let (model, threads) = (required(model, "model")?, threads.cloned().unwrap_or_default());
            Ok(Session::handle(model, onrush_runtime::Session::with_threads(&model.inner, threads)))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_clone(session: Option<&Handle>, clone: Out<*mut Handle>) -> Status {
    guard(|| {
        clone.make("clone", || {
            let session = exclusive(required(session, "session")?, "session")?;
            Ok(Session::handle(&session.model, session.inner.try_clone()?))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_free(session: Option<Box<Handle>>) {
    release(session);
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_set_input(
    session: Option<&Handle>,
    name: Text,
    dtype: i32,
    shape: Array<usize>,
    rank: usize,
    data: Array<u8>,
    size: usize,
) -> Status {
    using(session, |Session { model, buffers, .. }| {
        let (port, dtype) = (find(&model.description.inputs, name.bytes("name")?, "input")?, dtype::of_code(dtype)?);
        let bytes = data.span(size, "data")?;
        // SAFETY: `rank` goes with `shape`, and the caller vouches for the data until the next call.
        unsafe { buffers.set_input(&model.inner, port, dtype, shape.slice(rank, "shape")?, bytes) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_set_output(
    session: Option<&Handle>,
    name: Text,
    dtype: i32,
    data: Array<u8>,
    capacity: usize,
) -> Status {
    using(session, |Session { model, buffers, .. }| {
        let (port, dtype) = (find(&model.description.outputs, name.bytes("name")?, "output")?, dtype::of_code(dtype)?);
        // SAFETY: the caller vouches for the buffer until the next call.
        unsafe { buffers.set_output(&model.inner, port, dtype, data.span(capacity, "data")?) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_run(session: Option<&Handle>) -> Status {
    using(session, |session| session.call(false))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_step(session: Option<&Handle>) -> Status {
    using(session, |session| session.call(true))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_get_output(
    session: Option<&Handle>,
    name: Text,
    shape: Out<*const usize>,
    rank: Out<usize>,
    data: Out<*const u8>,
    size: Out<usize>,
) -> Status {
    using(session, |Session { model, found, .. }| {
        let port = find(&model.description.outputs, name.bytes("name")?, "output")?;
        let name = &model.inner.outputs()[port].name;
        let absent = || format!("output '{name}' has no value: the last run or step did not make it");
        found[port].as_ref().ok_or_else(|| Status::Argument.because(absent()))?.tell(shape, rank, data, size);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_get_state(
    session: Option<&Handle>,
    name: Text,
    shape: Out<*const usize>,
    rank: Out<usize>,
    data: Out<*const u8>,
    size: Out<usize>,
) -> Status {
    using(session, |Session { model, inner, found, buffers, .. }| {
        let (ports, name) = (&model.description, name.bytes("name")?);
        let state = find(&ports.state_outputs, name, "state").or_else(|_| find(&ports.state_inputs, name, "state"))?;
        let (input, _) = model.inner.states().nth(state).expect("the description has the model's states");
        let place = &mut found[ports.outputs.len() + state];
        if place.as_ref().is_some_and(|last| buffers.uses(last)) {
            let refusal = format!("the last copy of state '{}' is set for the next call, and must live", input.name);
            return Err(Status::Argument.because(refusal));
        }
        place.insert(inner.state(&input.name)?.into()).tell(shape, rank, data, size);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_reset(session: Option<&Handle>) -> Status {
    using(session, |session| {
        session.inner.reset();
        session.buffers = Buffers::default();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_length(session: Option<&Handle>, length: Out<usize>) -> Status {
    using(session, |session| length.required("length").map(|length| length.set(session.inner.length())))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_session_truncate(session: Option<&Handle>, length: usize) -> Status {
    using(session, |session| Ok(session.inner.truncate(length)?))
}
