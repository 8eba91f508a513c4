//! `floor THREADS` prints what no engine can beat on this machine: its GFLOP/s, and the GB/s at which it reads memory.

use onrush::Target;
use onrush::cluster::Probe;

fn main() {
    let threads = std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("usage: floor THREADS");
    let best = Probe::run(threads, &Target::host()).best;
    println!("{:.1} {:.1}", best.gflops, best.gb_per_s);
}
