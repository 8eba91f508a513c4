//! Generates text with a decoder that Onrush has compiled. This crate does not depend on the compiler or on LLVM.
//!
//! ```no_run
//! use onrush_generate::{Generator, Options};
//! use onrush_runtime::Model;
//!
//! let generator = Generator::new(&Model::load("smollm2.rush")?)?;
//! let prompt = generator.encode_chat(&[("user", "Why is the sky blue?")])?;
//! let mut options = Options::default();
//! options.max_tokens = Some(100);
//! for token in generator.generate(&prompt, &options)? {
//!     print!("{}", token?.text);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(missing_docs)]

mod chat;
#[doc(hidden)]
pub mod cli;
mod config;
mod error;
mod generation;
mod generator;
mod options;
mod sample;
mod text;
mod tokenizer;

#[doc(hidden)]
pub use config::FILES;
pub use error::Error;
pub use generation::{Finish, Generation, Token};
pub use generator::Generator;
pub use options::Options;
#[doc(hidden)]
pub use tokenizer::TokenizerMemory;
