//! Divergence, barriers, exchanges, atomics and asynchronous copies in correct programs.

use crate::gpu::*;

#[track_caller]
fn check(shape: Shape, body: &str, expected: impl Fn(u32) -> u32) {
    assert_eq!(per_thread(shape, body), (0..shape.threads).map(expected).collect::<Vec<_>>(), "{body}");
}

#[test]
fn lanes_leave_a_loop_at_their_own_time() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, 0;
        LOOP: add.u32 %r0, %r0, %r1; add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %t; @%p0 bra LOOP;";
    check(Shape { threads: 45, ..WARP }, body, |t| t * (t + 1) / 2);
}

#[test]
fn lanes_meet_again_although_a_branch_lies_out_of_line() {
    let body = "bra START; JOIN: activemask.b32 %r0; bra END;
        START: setp.lt.u32 %p0, %t, 5; @%p0 bra COLD; bra JOIN; COLD: add.u32 %r1, %t, 1; bra JOIN; END:";
    check(WARP, body, |_| !0);
}

#[test]
fn a_table_of_branches_splits_a_warp() {
    let body = "LIST: .branchtargets A, B, C; rem.u32 %r1, %t, 3; brx.idx %r1, LIST;
        A: mov.u32 %r0, 5; bra END; B: mov.u32 %r0, 6; bra END; C: mov.u32 %r0, 7; END:";
    check(WARP, body, |t| 5 + t % 3);
}

#[test]
fn lanes_may_pick_different_parameters() {
    let body = "mov.b64 %d0, input; mov.b64 %d1, output; setp.lt.u32 %p0, %t, 9; selp.b64 %d2, %d0, %d1, %p0;
        ld.param.u64 %d3, [%d2]; setp.eq.u64 %p1, %d3, %out; selp.u32 %r0, 1, 0, %p1;";
    check(WARP, body, |t| (t >= 9).into());
}

#[test]
fn shuffles_keep_to_their_segments() {
    check(WARP, "shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", |t| t ^ 5);
    check(WARP, "shfl.sync.idx.b32 %r0, %t, 3, 0x181f, -1;", |t| t / 8 * 8 + 3);
    check(WARP, "shfl.sync.down.b32 %r0, %t, 2, 0x101f, -1;", |t| if t % 16 < 14 { t + 2 } else { t });
    check(WARP, "shfl.sync.up.b32 %r0|%p0, %t, 3, 0, -1; @!%p0 mov.u32 %r0, 77;", |t| t.checked_sub(3).unwrap_or(77));
}

#[test]
fn votes_and_reductions_see_their_members() {
    let low = "setp.lt.u32 %p0, %t, 40;";
    let truth = "selp.u32 %r0, 1, 0, %p1;";
    check(TWO_WARPS, &format!("{low} vote.sync.ballot.b32 %r0, !%p0, -1;"), |t| if t < 32 { 0 } else { !0xff });
    check(TWO_WARPS, &format!("{low} vote.sync.all.pred %p1, %p0, -1; {truth}"), |t| (t < 32).into());
    check(TWO_WARPS, &format!("{low} bar.red.popc.u32 %r0, 0, %p0;"), |_| 40);
    check(TWO_WARPS, &format!("{low} bar.red.or.pred %p1, 0, !%p0; {truth}"), |_| 1);
    let halves = "setp.lt.u32 %p0, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p0; redux.sync.max.u32 %r0, %t, %r1;";
    check(WARP, halves, |t| t | 15);
}

#[test]
fn barriers_pass_values_between_threads() {
    let swap = |barrier: &str, distance: u32| {
        format!("st.shared.u32 [%own], %t; {barrier}; xor.b32 %r1, %own, {}; ld.shared.u32 %r0, [%r1];", distance * 4)
    };
    check(TWO_WARPS, &swap("bar.sync 0", 32), |t| t ^ 32);
    check(TWO_WARPS, &swap("bar.warp.sync -1", 1), |t| t ^ 1);
}

#[test]
fn threads_may_share_a_word_or_write_one_value() {
    let bytes = "add.u32 %r1, %base, %t; st.shared.u8 [%r1], %t; bar.sync 0; ld.shared.u32 %r0, [%base+32];";
    check(TWO_WARPS, bytes, |_| 0x2322_2120);
    check(TWO_WARPS, "st.shared.u32 [%base], 8; bar.sync 0; ld.shared.u32 %r0, [%base];", |_| 8);
}

#[test]
fn atomics_count_every_thread() {
    let shared = "st.shared.u32 [%own], 0; bar.sync 0; red.shared.add.u32 [%base], %t; bar.sync 0;";
    check(TWO_WARPS, &format!("{shared} ld.shared.u32 %r0, [%base];"), |_| 63 * 32);
    let gpu = Gpu::new();
    let kernel =
        gpu.kernel("atom.global.add.u32 %r0, [%in], 1; mad.wide.u32 %d0, %r0, 4, %out; st.global.u32 [%d0], %r0;");
    assert_eq!(gpu.run(kernel, Shape { blocks: 3, ..TWO_WARPS }, &[0], 192), counting(192));
}

#[test]
fn asynchronous_copies_land_by_groups_and_fill_with_zeros() {
    // Threads from 2 on copy nothing, from an address far out of bounds.
    let body = "mad.lo.u32 %r1, %t, 16, %base; mad.wide.u32 %d0, %t, 16, %in;
        setp.lt.u32 %p0, %t, 2; selp.b32 %r2, 12, 0, %p0; @!%p0 mov.u64 %d0, 3;
        cp.async.cg.shared.global [%r1], [%d0], 16, %r2; cp.async.commit_group;
        cp.async.ca.shared.global [%own+512], [%src], 4; cp.async.commit_group;
        cp.async.wait_group 1; bar.sync 0; ld.shared.u32 %r3, [%own];
        cp.async.wait_all; ld.shared.u32 %r4, [%own+512]; mad.lo.u32 %r0, %r4, 100, %r3;";
    check(WARP, body, |t| 100 * t + if t < 8 && t % 4 < 3 { t } else { 0 });
}
