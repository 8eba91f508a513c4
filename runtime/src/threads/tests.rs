use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use super::*;

/// All its threads take part, however few cores there are.
fn pool(count: usize) -> Threads {
    Threads::on_cores(count, count)
}

fn heavy(tiles: usize) -> Work {
    Work { tiles, flops: u64::MAX, bytes: 0 }
}

fn calls(threads: &Threads, work: Work) -> Vec<(usize, Range<usize>)> {
    let calls = Mutex::new(Vec::new());
    threads.run(work, &|thread, tiles| calls.lock().unwrap().push((thread, tiles)));
    calls.into_inner().unwrap()
}

fn assert_covers(mut calls: Vec<(usize, Range<usize>)>, tiles: usize) {
    calls.sort_by_key(|(_, range)| range.start);
    let end = calls.iter().fold(0, |end, (_, range)| {
        assert!(range.start == end && !range.is_empty(), "{calls:?}");
        range.end
    });
    assert_eq!(end, tiles);
}

/// Whether two tiles ever run at the same time.
fn runs_in_parallel(threads: &Threads) -> bool {
    let (arrived, met, start) = (AtomicUsize::new(0), AtomicUsize::new(0), Instant::now());
    threads.run(heavy(2), &|_, _| {
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < 2 && start.elapsed() < Duration::from_secs(20) {
            std::thread::yield_now();
        }
        met.fetch_add(usize::from(arrived.load(SeqCst) == 2), SeqCst);
    });
    met.into_inner() == 2
}

#[test]
fn every_tile_runs_once() {
    let mut random = fastrand::Rng::with_seed(1);
    for count in [1, 2, 3, 8] {
        let threads = pool(count);
        for _ in 0..500 {
            let work = Work { tiles: random.usize(0..200), flops: 1 << random.u32(10..30), bytes: 0 };
            assert_covers(calls(&threads, work), work.tiles);
        }
        assert_covers(calls(&threads, heavy((1 << 40) + 7)), (1 << 40) + 7);
    }
}

#[test]
fn small_work_stays_on_the_caller_and_starts_no_thread() {
    let threads = pool(4);
    assert_eq!(calls(&threads, Work { tiles: 64, flops: 4096, bytes: 4096 }), [(0, 0..64)]);
    assert!(threads.0.workers.lock().unwrap().is_none());
}

#[test]
fn a_thread_walks_its_home_upwards_in_shrinking_chunks_and_steals_from_the_back() {
    let board = board::Board::new(2);
    let seen = Mutex::new(Vec::new());
    let task = |_, tiles| seen.lock().unwrap().push(tiles);
    // SAFETY: the board is new, and the job is finished before `task` is dropped.
    unsafe { board.post(32, 2, 2, &task) };
    board.work(0);
    assert!(board.is_finished());
    assert_eq!(*seen.lock().unwrap(), [0..8, 8..12, 12..14, 14..16, 24..32, 20..24, 18..20, 16..18]);
}

#[test]
fn no_more_threads_take_part_than_there_are_cores() {
    let threads = Threads::on_cores(8, 2);
    let calls: Vec<_> = (0..200).flat_map(|_| calls(&threads, heavy(64))).collect();
    assert!(calls.iter().all(|(thread, _)| *thread < 2) && runs_in_parallel(&threads));
    assert!((1..Threads::MAX).contains(&Threads::new(Threads::MAX).0.active));
}

#[test]
fn sleeping_workers_wake() {
    let threads = pool(2);
    assert!(runs_in_parallel(&threads));
    std::thread::sleep(Duration::from_millis(30));
    assert!(runs_in_parallel(&threads));
}

#[test]
fn a_caller_that_fell_asleep_is_woken_by_the_last_tile() {
    let (threads, both, done) = (pool(2), std::sync::Barrier::new(2), AtomicUsize::new(0));
    for round in 1..=3 {
        threads.run(heavy(2), &|thread, _| {
            both.wait();
            std::thread::sleep(Duration::from_millis(20 * thread as u64));
            done.fetch_add(1, Relaxed);
        });
        assert_eq!(done.load(Relaxed), 2 * round);
    }
}

#[test]
fn callers_share_a_pool_and_never_an_index() {
    let threads = pool(3);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let (busy, total) = ([(); 3].map(|()| AtomicBool::new(false)), AtomicUsize::new(0));
                for _ in 0..300 {
                    threads.run(heavy(50), &|thread, tiles| {
                        let alone = !busy[thread].swap(true, SeqCst);
                        total.fetch_add(if alone { tiles.sum() } else { 0 }, Relaxed);
                        busy[thread].store(false, SeqCst);
                    });
                }
                assert_eq!(total.into_inner(), 300 * (49 * 50 / 2));
            });
        }
    });
}
