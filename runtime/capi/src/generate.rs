//! Generating text.

use std::ffi::c_char;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use onrush_generate::{Finish, Generator, Options, Token};
use onrush_runtime::Threads;

use crate::load::{Model, set};
use crate::pointers::{Array, Out, Text, required};
use crate::status::{Error, Result, Status, exclusive, guard, release};

#[unsafe(no_mangle)]
extern "C" fn onrush_generator_new(
    model: Option<&Model>,
    threads: Option<&Threads>,
    generator: Out<*mut Generator>,
) -> Status {
    let new = || Ok(Generator::with_threads(&required(model, "model")?.inner, threads.cloned().unwrap_or_default())?);
    guard(|| generator.make("generator", new))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generator_free(generator: Option<Box<Generator>>) {
    release(generator);
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generator_context_length(generator: Option<&Generator>, length: Out<usize>) -> Status {
    guard(|| {
        length.required("length")?.set(required(generator, "generator")?.context_length());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generator_encode(
    generator: Option<&Generator>,
    text: Text,
    tokens: Array<u32>,
    capacity: usize,
    count: Out<usize>,
) -> Status {
    guard(|| write_tokens(&required(generator, "generator")?.encode(text.str("text")?)?, tokens, capacity, count))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generator_encode_chat(
    generator: Option<&Generator>,
    roles: Array<Text>,
    contents: Array<Text>,
    messages: usize,
    tokens: Array<u32>,
    capacity: usize,
    count: Out<usize>,
) -> Status {
    guard(|| {
        // SAFETY: `messages` goes with both.
        let (roles, contents) = unsafe { (roles.slice(messages, "roles")?, contents.slice(messages, "contents")?) };
        let message =
            |at: usize| Ok((roles[at].str(&format!("roles[{at}]"))?, contents[at].str(&format!("contents[{at}]"))?));
        let messages = (0..messages).map(message).collect::<Result<Vec<_>>>()?;
        write_tokens(&required(generator, "generator")?.encode_chat(&messages)?, tokens, capacity, count)
    })
}

fn write_tokens(ids: &[u32], tokens: Array<u32>, capacity: usize, count: Out<usize>) -> Result {
    let buffer = tokens.span(capacity, "tokens")?;
    count.required("count")?.set(ids.len());
    if ids.len() > capacity {
        let refusal = format!("the prompt has {} tokens, and the buffer has room for {capacity}", ids.len());
        return Err(Status::BufferTooSmall.because(refusal));
    }
    // SAFETY: the caller vouches for the buffer, which is aligned and has room.
    unsafe { buffer.cast::<u32>().copy_from_nonoverlapping(ids.as_ptr(), ids.len()) };
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_options_new(options: Out<*mut Options>) -> Status {
    guard(|| options.make("options", || Ok(Options::default())))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_options_free(options: Option<Box<Options>>) {
    release(options);
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_options_set_max_tokens(options: Option<&mut Options>, max_tokens: usize) -> Status {
    set(options, |it| &mut it.max_tokens, Ok(max_tokens))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_options_set_temperature(options: Option<&mut Options>, temperature: f32) -> Status {
    set(options, |it| &mut it.temperature, Ok(temperature))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_options_set_top_k(options: Option<&mut Options>, top_k: usize) -> Status {
    set(options, |it| &mut it.top_k, Ok(top_k))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_options_set_top_p(options: Option<&mut Options>, top_p: f32) -> Status {
    set(options, |it| &mut it.top_p, Ok(top_p))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_options_set_seed(options: Option<&mut Options>, seed: u64) -> Status {
    set(options, |it| &mut it.seed, Ok(seed))
}

struct Handle {
    is_cancelled: AtomicBool,
    generation: Mutex<Generation>,
}

struct Generation {
    inner: onrush_generate::Generation,
    /// That of the last token, with a NUL after it.
    text: String,
    end: Option<Error>,
}

impl Generation {
    fn next(&mut self, is_cancelled: &AtomicBool) -> Result<Token> {
        while self.inner.finish().is_none() {
            if is_cancelled.load(Relaxed) {
                return Err(Status::Cancelled.into());
            }
            if !self.inner.read_ahead()?
                && let Some(token) = self.inner.next()
            {
                return Ok(token?);
            }
        }
        Err(Status::Finished.into())
    }
}

fn using(handle: Option<&Handle>, work: impl FnOnce(&mut Generation, &AtomicBool) -> Result) -> Status {
    guard(|| {
        let Handle { is_cancelled, generation } = required(handle, "generation")?;
        work(&mut *exclusive(generation, "generation")?, is_cancelled)
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_new(
    generator: Option<&Generator>,
    prompt: Array<u32>,
    count: usize,
    options: Option<&Options>,
    generation: Out<*mut Handle>,
) -> Status {
    guard(|| {
        generation.make("generation", || {
            // SAFETY: `count` goes with `prompt`.
            let prompt = unsafe { prompt.slice(count, "prompt") }?;
            let inner = required(generator, "generator")?.generate(prompt, &options.cloned().unwrap_or_default())?;
            let generation = Mutex::new(Generation { inner, text: String::new(), end: None });
            Ok(Handle { is_cancelled: false.into(), generation })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_free(generation: Option<Box<Handle>>) {
    release(generation);
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_next(
    generation: Option<&Handle>,
    id: Out<u32>,
    text: Out<*const c_char>,
    size: Out<usize>,
) -> Status {
    using(generation, |generation, is_cancelled| {
        generation.end.clone().map_or(Ok(()), Err)?;
        let token = generation.next(is_cancelled).inspect_err(|end| generation.end = Some(end.clone()))?;
        id.set(token.id);
        size.set(token.text.len());
        generation.text = token.text + "\0";
        text.set(generation.text.as_ptr().cast());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_finish(generation: Option<&Handle>, reason: Out<*const c_char>) -> Status {
    using(generation, |generation, _| {
        let text = match generation.inner.finish() {
            Some(Finish::Stop) => c"stop",
            Some(Finish::MaxTokens) => c"max_tokens",
            Some(Finish::Context) => c"context",
            _ => c"",
        };
        reason.required("reason").map(|reason| reason.set(text.as_ptr()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_generation_cancel(generation: Option<&Handle>) -> Status {
    guard(|| required(generation, "generation").map(|it| it.is_cancelled.store(true, Relaxed)))
}
