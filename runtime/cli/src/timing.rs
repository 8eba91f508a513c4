//! Timing repeated runs.

use std::fmt;
use std::time::{Duration, Instant};

use clap::Args;
use onrush_runtime::{Error, Session, TensorView};

use crate::{count, duration};

#[derive(Args, Debug)]
pub struct RunsArgs {
    /// How many runs to time [default: as many as take a second, and at least 5]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
}

#[derive(serde::Serialize)]
pub struct Timing {
    pub runs: usize,
    first_ms: f64,
    median_ms: f64,
    min_ms: f64,
    max_ms: f64,
}

impl RunsArgs {
    pub fn measure(&self, session: &mut Session, inputs: &[(&str, TensorView)]) -> Result<Timing, Error> {
        let mut time = || {
            let start = Instant::now();
            session.run(inputs)?;
            Ok::<_, Error>(start.elapsed().as_secs_f64() * 1e3)
        };
        let first_ms = time()?;
        // The second run still differs from the later ones, since it is the first to reuse memory or to make a graph.
        time()?;

        let (mut times, start) = (Vec::new(), Instant::now());
        let wants_more = |done: usize| match self.runs {
            Some(runs) => done < runs as usize,
            None => done < 5 || start.elapsed() < Duration::from_secs(1),
        };
        while wants_more(times.len()) {
            times.push(time()?);
        }
        times.sort_by(f64::total_cmp);
        let runs = times.len();
        Ok(Timing { runs, first_ms, median_ms: times[runs / 2], min_ms: times[0], max_ms: times[runs - 1] })
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, min, max, first] = [self.median_ms, self.min_ms, self.max_ms, self.first_ms].map(duration);
        write!(f, "median {median} (min {min}, max {max}, first {first}) over {}", count(self.runs, "run"))
    }
}
