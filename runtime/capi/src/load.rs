//! Models, the options that they are loaded with, and threads.

use std::ffi::c_int;
use std::sync::Arc;

use onrush_runtime::{LoadOptions, Threads};

use crate::describe::Description;
use crate::pointers::{Array, Out, Text, required};
use crate::status::{Result, Status, guard, release};

#[derive(Clone)]
pub struct Model {
    pub inner: onrush_runtime::Model,
    pub description: Arc<Description>,
}

impl Model {
    fn new(inner: onrush_runtime::Model) -> Self {
        Self { description: Arc::new(Description::new(&inner)), inner }
    }
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_load(path: Text, options: Option<&LoadOptions>, model: Out<*mut Model>) -> Status {
    let load = || Ok(onrush_runtime::Model::load_with(path.path("path")?, &options.cloned().unwrap_or_default())?);
    guard(|| model.make("model", || load().map(Model::new)))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_load_memory(
    data: Array<u8>,
    size: usize,
    options: Option<&LoadOptions>,
    model: Out<*mut Model>,
) -> Status {
    guard(|| {
        model.make("model", || {
            // SAFETY: `size` goes with `data`.
            let bytes = unsafe { data.slice(size, "data") }?;
            Ok(Model::new(onrush_runtime::Model::from_bytes_with(bytes, &options.cloned().unwrap_or_default())?))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_free(model: Option<Box<Model>>) {
    release(model);
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_check_weights(model: Option<&Model>) -> Status {
    guard(|| Ok(required(model, "model")?.inner.check_weights()?))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_load_options_new(options: Out<*mut LoadOptions>) -> Status {
    guard(|| options.make("options", || Ok(LoadOptions::default())))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_load_options_free(options: Option<Box<LoadOptions>>) {
    release(options);
}

/// Sets one field of some options, unless its value is refused.
pub fn set<O, T>(options: Option<&mut O>, field: fn(&mut O) -> &mut Option<T>, value: Result<T>) -> Status {
    guard(|| {
        *field(required(options, "options")?) = Some(value?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_load_options_set_device(options: Option<&mut LoadOptions>, device: Text) -> Status {
    let parse = |text: &str| {
        text.parse().map_err(|cause| Status::Argument.because(format!("'{text}' is not a device: {cause}")))
    };
    set(options, |it| &mut it.device, device.str("device").and_then(parse))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_load_options_set_memory_budget(options: Option<&mut LoadOptions>, bytes: u64) -> Status {
    set(options, |it| &mut it.memory_budget, Ok(bytes))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_load_options_set_device_memory_budget(options: Option<&mut LoadOptions>, bytes: u64) -> Status {
    set(options, |it| &mut it.device_memory_budget, Ok(bytes))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_load_options_set_spill_dir(options: Option<&mut LoadOptions>, path: Text) -> Status {
    set(options, |it| &mut it.spill_dir, path.path("path").map(Into::into))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_load_options_set_perf_map(options: Option<&mut LoadOptions>, is_on: c_int) -> Status {
    guard(|| required(options, "options").map(|options| options.perf_map = is_on != 0))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_threads_new(count: usize, threads: Out<*mut Threads>) -> Status {
    guard(|| threads.make("threads", || Ok(Threads::new(count))))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_threads_free(threads: Option<Box<Threads>>) {
    release(threads);
}
