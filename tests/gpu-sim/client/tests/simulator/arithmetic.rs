//! Scalar instructions, mostly at the edges where PTX differs from Rust or from x86.

use half::{bf16, f16};

use crate::gpu::*;

/// PTX that leaves a value in `%r0`, and that value.
const CASES: &[(&str, u32)] = &[
    ("shl.b32 %r0, 1, 32;", 0),
    ("shr.s32 %r0, -8, 40;", !0),
    ("shr.u32 %r0, -8, 28;", 15),
    ("mov.b16 %h0, -2; shr.u16 %h1, %h0, 1; cvt.u32.u16 %r0, %h1;", 0x7fff),
    ("mul.hi.s32 %r0, -2, 3;", !0),
    ("mul.hi.u32 %r0, -2, 3;", 2),
    ("mul.hi.u64 %d0, -1, 7; cvt.u32.u64 %r0, %d0;", 6),
    ("mul.wide.s32 %d0, -2, 3; mov.b64 {_, %r0}, %d0;", !0),
    ("mul.wide.u16 %r0, 65535, 2;", 131070),
    ("div.s32 %r0, -7, 2;", -3i32 as u32),
    ("rem.s32 %r0, -7, 2;", !0),
    ("div.s32 %r0, -2147483648, -1;", 1 << 31),
    ("min.u32 %r0, -1, 5;", 5),
    ("max.s32 %r0, -1, 5;", 5),
    ("abs.s16 %h0, -5; cvt.s32.s16 %r0, %h0;", 5),
    ("setp.lo.u32 %p0, 1, -1; setp.lt.s32 %p1, 1, -1; xor.pred %p2, %p0, %p1; selp.b32 %r0, 7, 9, %p2;", 7),
    ("bfe.s32 %r0, 0xf00, 8, 4;", !0),
    ("bfe.u32 %r0, 0xf00, 8, 4;", 15),
    ("bfe.s32 %r0, 0x80000000, 28, 8;", -8i32 as u32),
    ("bfe.u32 %r0, 0x80000000, 28, 8;", 8),
    ("bfe.s32 %r0, -1, 4, 0;", 0),
    ("bfi.b32 %r0, 0xab, 0x11111111, 8, 8;", 0x1111_ab11),
    ("prmt.b32 %r0, 0x33228100, 0x77665544, 0x9714;", 0xff77_8144),
    ("lop3.b32 %r0, 0xff00, 0xf0f0, 0x000f, 0xea;", 0xf00f),
    ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3),
    ("shf.r.clamp.b32 %r0, 1, 2, 40;", 2),
    ("popc.b64 %r0, -1;", 64),
    ("clz.b32 %r0, 0;", 32),
    ("brev.b32 %r0, 6;", 0x6000_0000),
    ("dp4a.s32.u32 %r0, 0x000002ff, 0x000003ff, 1000;", 751),
    ("mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1;", -128i32 as u32),
    ("mov.b64 %d0, 0x1ffffffff; cvt.s64.s32 %d1, %d0; mov.b64 {%r1, %r0}, %d1;", !0),
    ("cvt.sat.u8.s32 %r0, 300;", 255),
    ("mov.b16 %h0, -1; mov.b16 %h1, 2; mov.b32 %r0, {%h0, %h1};", 0x2_ffff),
    ("cvt.rzi.s32.f32 %r0, 0f7fc00000;", 0),
    ("cvt.rzi.s64.f32 %d0, 0f7fc00000; mov.b64 {_, %r0}, %d0;", 1 << 31),
    ("cvt.rzi.u32.f32 %r0, 0fbf800000;", 0),
    ("cvt.rzi.s32.f32 %r0, 0f7f000000;", i32::MAX as u32),
    ("cvt.rni.s32.f32 %r0, 0f40200000;", 2),
    ("cvt.rmi.f32.f32 %r0, 0fbf000000;", 0xbf80_0000),
    ("cvt.rz.f32.u32 %r0, -1;", 0x4f7f_ffff),
    ("cvt.rn.f32.u64 %r0, -1;", 0x5f80_0000),
    ("cvt.rp.f32.f64 %r0, 0d0000000000000001;", 1),
    ("cvt.rz.f16.f32 %h0, 0f7f000000; cvt.u32.u16 %r0, %h0;", 0x7bff),
    ("cvt.rna.tf32.f32 %r0, 0f3f801000;", 0x3f80_2000),
    ("cvt.rn.f16x2.f32 %r0, 0f3f800000, 0f40000000;", 0x3c00_4000),
    ("cvt.sat.f32.f32 %r0, 0f7fc00000;", 0),
    ("max.f32 %r0, 0f7fc00000, 0f3f800000;", 0x3f80_0000),
    ("min.NaN.f32 %r1, 0f7fc00000, 0f3f800000; setp.nan.f32 %p0, %r1, %r1; selp.b32 %r0, 1, 0, %p0;", 1),
    ("min.f32 %r0, 0f00000000, 0f80000000;", 1 << 31),
    ("max.f32 %r0, 0f80000000, 0f00000000;", 0),
    ("setp.ne.f32 %p0, 0f7fc00000, 0f00000000; selp.b32 %r0, 1, 0, %p0;", 0),
    ("setp.geu.f32 %p0, 0f7fc00000, 0f00000000; selp.b32 %r0, 1, 0, %p0;", 1),
    ("copysign.f32 %r0, 0f80000000, 0f3f800000;", 0xbf80_0000),
    ("add.f32 %r0, 0f00000001, 0f00000001;", 2),
    ("add.ftz.f32 %r0, 0f00000001, 0f00000001;", 0),
    // (1 + 2^-23)^2 - (1 + 2^-22) is 2^-46 only if the product is not rounded.
    ("fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002;", 0x2880_0000),
    ("ex2.approx.ftz.f32 %r0, 0f40400000;", 0x4100_0000),
    ("sqrt.rn.f32 %r0, 0f40000000;", 0x3fb5_04f3),
    ("mov.b32 %r1, 0x3c004000; fma.rn.f16x2 %r0, %r1, %r1, %r1;", 0x4000_4600),
    ("mov.b32 %r1, 0x3f804000; fma.rn.bf16x2 %r0, %r1, %r1, %r1;", 0x4000_40c0),
    (
        "mov.b32 %r1, 0x3c00; mov.b32 %r2, 0; setp.gt.f16x2 %p0|%p1, %r1, %r2; selp.b32 %r0, 1, 2, %p0; @%p1 mov.b32 %r0, 3;",
        1,
    ),
    ("ld.global.s8 %d0, [%in+1020]; mov.b64 {_, %r0}, %d0;", !0),
    ("ld.global.v4.u16 {%h0, %h1, %h2, %h3}, [%in+24]; mov.b32 %r0, {%h2, %h0};", 0x6_0007),
];

#[test]
fn instructions_give_the_values_that_the_manual_defines() {
    for &(body, expected) in CASES {
        assert_eq!(per_thread(WARP, body), [expected; 32], "{body}");
    }
}

#[test]
fn narrow_floats_round_as_the_half_crate_does() {
    let mut random = fastrand::Rng::with_seed(1);
    // Short fractions make ties, and the exponents span the subnormal and the overflowing numbers of f16.
    let bits = |_| random.u32(..2) << 31 | random.u32(98..146) << 23 | (random.u32(..1 << 23) & !0 << random.u32(..20));
    let input: Vec<u32> = (0..1024).map(bits).collect();
    let gpu = Gpu::new();
    for (name, narrow) in
        [("f16", (|x| f16::from_f32(x).into()) as fn(f32) -> f32), ("bf16", |x| bf16::from_f32(x).into())]
    {
        let body = format!(
            "ld.global.b32 %r0, [%src]; cvt.rn.{name}.f32 %h0, %r0; cvt.f32.{name} %r0, %h0; st.global.b32 [%dst], %r0;"
        );
        let expected: Vec<_> = input.iter().map(|&bits| narrow(f32::from_bits(bits)).to_bits()).collect();
        assert_eq!(gpu.run(gpu.kernel(&body), Shape { threads: 1024, ..WARP }, &input, 1024), expected, "{name}");
    }
}

#[test]
fn calls_tables_local_memory_and_generic_addresses_work() {
    let prelude = ".const .align 4 .b8 table[8] = {10, 0, 0, 0, 20};
        .func (.param .b32 result) pick(.param .b32 index) {
            .reg .b32 %r<2>; .reg .b64 %d<2>; .reg .pred %p;
            ld.param.b32 %r0, [index]; st.param.b32 [result], 99; setp.gt.u32 %p, %r0, 1; @%p ret;
            mov.u64 %d0, table; mad.wide.u32 %d1, %r0, 4, %d0; ld.const.u32 %r1, [%d1]; st.param.b32 [result], %r1; ret;
        }";
    // Even threads keep the result in local memory, and odd ones in shared memory.
    let body = ".local .align 4 .b8 depot[4];
        { .param .b32 a; .param .b32 b; st.param.b32 [a], %t; call.uni (b), pick, (a); ld.param.b32 %r0, [b]; }
        mov.u64 %d0, depot; cvta.local.u64 %d0, %d0; cvt.u64.u32 %d1, %own; cvta.shared.u64 %d1, %d1;
        and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 0; selp.b64 %d2, %d0, %d1, %p0; st.u32 [%d2], %r0;
        @%p0 ld.local.u32 %r2, [depot]; @!%p0 ld.shared.u32 %r2, [%own]; st.global.u32 [%dst], %r2;";
    let gpu = Gpu::new();
    assert_eq!(gpu.run(gpu.load(&module(prelude, body)).unwrap(), WARP, &[0], 4), [10, 20, 99, 99]);
}
