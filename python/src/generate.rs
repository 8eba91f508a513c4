//! Generating text. Whatever takes time releases the GIL.

use std::sync::Mutex;

use onrush_generate::{self as generate, Options};
use pyo3::prelude::*;

use crate::errors::of_generator;
use crate::stream::exclusive;

#[pyclass(frozen, module = "onrush._native")]
pub struct Generator(pub generate::Generator);

#[pymethods]
impl Generator {
    fn encode(&self, py: Python<'_>, text: &str) -> PyResult<Vec<u32>> {
        py.detach(|| self.0.encode(text)).map_err(of_generator)
    }

    fn encode_chat(&self, py: Python<'_>, messages: Vec<(String, String)>) -> PyResult<Vec<u32>> {
        let messages: Vec<_> = messages.iter().map(|(role, content)| (role.as_str(), content.as_str())).collect();
        py.detach(|| self.0.encode_chat(&messages)).map_err(of_generator)
    }

    fn generate(
        &self,
        prompt: Vec<u32>,
        max_tokens: Option<usize>,
        temperature: Option<f32>,
        top_k: Option<usize>,
        top_p: Option<f32>,
        seed: Option<u64>,
    ) -> PyResult<Generation> {
        let mut options = Options::default();
        (options.max_tokens, options.temperature) = (max_tokens, temperature);
        (options.top_k, options.top_p, options.seed) = (top_k, top_p, seed);
        Ok(Generation(Mutex::new(self.0.generate(&prompt, &options).map_err(of_generator)?)))
    }
}

#[pyclass(frozen, module = "onrush._native")]
pub struct Generation(Mutex<generate::Generation>);

#[pymethods]
impl Generation {
    fn next(&self, py: Python<'_>) -> PyResult<Option<(u32, String)>> {
        let generation = &mut *exclusive(&self.0, "generation")?;
        while py.detach(|| generation.read_ahead()).map_err(of_generator)? {
            py.check_signals()?;
        }
        let token = py.detach(|| generation.next()).transpose().map_err(of_generator)?;
        Ok(token.map(|token| (token.id, token.text)))
    }

    fn finish(&self) -> PyResult<Option<String>> {
        Ok(exclusive(&self.0, "generation")?.finish().map(|finish| finish.to_string()))
    }
}
