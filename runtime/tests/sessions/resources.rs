//! What a session costs once it is warm, and when it is idle.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use onrush_runtime::{Session, Threads};

use crate::workshop::*;

thread_local! {
    static ALLOCATED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Counts each thread's allocations and their bytes.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.with(|it| it.update(|(count, bytes)| (count + 1, bytes.wrapping_add(layout.size()))));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

/// A field of `/proc/.../stat`, counted from 1 as the manual does.
fn stat(thread: &str, field: usize) -> String {
    let text = fs::read_to_string(format!("/proc/{thread}/stat")).unwrap();
    text.rsplit_once(')').unwrap().1.split_whitespace().nth(field - 3).unwrap().to_owned()
}

#[test]
fn a_warm_run_allocates_only_its_list_of_outputs_and_faults_no_page() {
    let mut session = Session::with_threads(&plus_two().load(), Threads::new(1));
    // At 40 MB the allocator would return the output to the system after each run.
    let x = floats(&vec![1.0; 10_000_000]);
    let mut run = || assert_eq!(session.run(&[("x", x.view())]).unwrap()[0].bytes()[..4], 3.0_f32.to_le_bytes());
    let faults = || stat("thread-self", 10).parse::<u64>().unwrap();
    run();
    run();

    let before = faults();
    ALLOCATED.set((0, 0));
    run();
    let (count, bytes) = ALLOCATED.get();
    assert!(count == 2 && bytes < 256, "{count} allocations of {bytes} bytes, for a list and a shape");
    assert!(faults() - before < 10);
}

#[test]
fn kernels_write_an_output_into_a_buffer_that_is_lent_if_it_fits() {
    let (mut session, x) = (Session::new(&plus_two().load()), floats(&[1.0, 2.0, 3.0]));
    for (capacity, expected) in [(4, [3.0, 4.0, 5.0, 0.0]), (2, [0.0; 4])] {
        let mut buffer = [0.0_f32; 4];
        let bytes = std::ptr::slice_from_raw_parts_mut(buffer.as_mut_ptr().cast(), 4 * capacity);
        // SAFETY: the buffer is aligned, and `run` drops its tensors.
        let y = unsafe { session.with_output_buffers(&[(0, bytes)], |session| run(session, &[("x", &x)])) };
        assert_eq!(y.unwrap(), [3.0, 4.0, 5.0]);
        assert_eq!(run(&mut session, &[("x", &floats(&[7.0]))]).unwrap(), [9.0]);
        assert_eq!(buffer, expected);
    }
}

/// Runs `add`, after both of two threads have arrived.
mod meeting {
    use super::*;

    pub static THREADS: Mutex<Vec<String>> = Mutex::new(Vec::new());

    pub unsafe extern "C" fn kernel(
        buffers: *const *mut u8,
        arguments: *const i64,
        begin: i64,
        end: i64,
        scratch: *mut u8,
    ) {
        THREADS.lock().unwrap().push(fs::read_link("/proc/thread-self").unwrap().display().to_string());
        let start = Instant::now();
        while THREADS.lock().unwrap().len() < 2 && start.elapsed() < Duration::from_secs(20) {
            thread::yield_now();
        }
        // SAFETY: the call is passed on.
        unsafe { add(buffers, arguments, begin, end, scratch) }
    }
}

#[test]
fn an_idle_worker_sleeps_and_ends_with_its_session() {
    let mut piece = plus_two();
    piece.kernel = meeting::kernel;
    let mut session = Session::with_threads(&piece.load(), Threads::new(2));
    assert_eq!(run(&mut session, &[("x", &floats(&[0.0, 1.0]))]).unwrap(), [2.0, 3.0]);
    let caller = fs::read_link("/proc/thread-self").unwrap().display().to_string();
    let worker = meeting::THREADS.lock().unwrap().iter().find(|&thread| *thread != caller).unwrap().clone();

    let eventually = |holds: &dyn Fn() -> bool| {
        (0..400).any(|_| {
            thread::sleep(Duration::from_millis(50));
            holds()
        })
    };
    assert!(eventually(&|| stat(&worker, 3) == "S"));
    // This counts each time that the thread is given a core.
    let activity = || {
        let status = fs::read_to_string(format!("/proc/{worker}/status")).unwrap();
        status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    thread::sleep(Duration::from_millis(50));
    let before = activity();
    thread::sleep(Duration::from_millis(300));
    assert_eq!((activity(), stat(&worker, 3)), (before, "S".into()));

    drop(session);
    assert!(eventually(&|| fs::metadata(format!("/proc/{worker}")).is_err()));
}
