//! Shows on stderr how far a compilation has come, if that is a terminal.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use onrush::Progress;
use onrush_run::{SHOWS_PROGRESS, is_quiet};

/// The line appears at the first report, and is erased when this is dropped.
pub struct ProgressLine(Arc<OnceLock<ProgressBar>>);

impl ProgressLine {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn callback(&self) -> Progress {
        let bar = self.0.clone();
        Arc::new(move |stage, done, total| {
            let bar = bar.get_or_init(start);
            bar.set_message(stage.to_owned());
            bar.set_length(total.max(1));
            bar.set_position(done);
        })
    }
}

fn start() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {wide_msg}").expect("the template is well formed");
    let bar =
        if is_quiet() { ProgressBar::hidden() } else { ProgressBar::new(1) }.with_style(style.progress_chars("=> "));
    if !bar.is_hidden() {
        SHOWS_PROGRESS.store(true, Relaxed);
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if let Some(bar) = self.0.get() {
            bar.finish_and_clear();
            SHOWS_PROGRESS.store(false, Relaxed);
        }
    }
}
