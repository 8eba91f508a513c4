use onrush_artifact::floor_div;

use super::*;

fn size(id: u32) -> Dim {
    Symbol::axis(id, 0, ["batch", "past", "new"][id as usize]).into()
}

#[test]
fn equal_polynomials_are_equal_dims() {
    let (a, b) = (size(0), size(1));
    assert_eq!((&a + &b) * (&a - &b), &a * &a - &b * &b);
    assert_eq!((&a * 6 + 7).floor_div(3), &a * 2 + 2);
    assert_eq!(a.floor_div(2).floor_div(4), a.floor_div(8));
    assert_eq!(((&a + 1) * &b * 4).floor_div(&a + 1), &b * 4);
    assert_eq!((&a * &b - &b * 2 + 3).to_string(), "batch*past - 2*past + 3");
}

#[test]
fn bounds_settle_choices() {
    let n = size(1);
    assert_eq!(n.min(i64::MAX), n);
    assert_eq!(n.max(0), n);
    assert_eq!((&n + i64::MIN).max(-1), -1);
    assert_eq!(n.min(512).min(&n), n.min(512));
    assert_eq!(n.floor_div(2).min(&n), n.floor_div(2));
    assert_eq!(Dim::from(Symbol::axis(0, 0, "n").within(1, 128)).max(128), 128);
}

#[test]
fn broadcasting_is_idempotent() {
    let (a, b) = (size(0), size(1));
    assert_eq!(a.broadcast(&b).broadcast(&a), b.broadcast(&a));
    assert_eq!(a.broadcast(1), a);
    assert_eq!(a.broadcast(7), 7);
}

#[test]
fn reshaping_there_and_back_leaves_no_trace() {
    let length = size(1) + size(2);
    let split = [size(0), length.clone(), 12.into(), 64.into()];
    let merged = [size(0) * &length, 768.into()];
    for (from, to) in [(&split[..], &merged[..]), (&merged[..], &split[..])] {
        let index: Vec<Dim> = (0..).zip(from).map(|(id, extent)| Symbol::index(id, extent).into()).collect();
        assert_eq!(reshape_index(&reshape_index(&index, from, to), to, from), index);
    }
}

/// A random expression, with the value that plain arithmetic gives it, or `None` if it divides by zero.
fn random(rng: &mut fastrand::Rng, leaves: &[(Dim, i64)], depth: u32) -> Option<(Dim, i64)> {
    if depth == 0 {
        let constant = rng.i64(-3..9);
        return Some(if rng.bool() { (constant.into(), constant) } else { rng.choice(leaves)?.clone() });
    }
    let shallower = rng.u32(..depth);
    let ((a, x), (b, y)) = (random(rng, leaves, depth - 1)?, random(rng, leaves, shallower)?);
    Some(match rng.u8(..10) {
        0 | 1 => (a + b, x + y),
        2 => (a - b, x - y),
        3 | 4 => (a * b, x * y),
        5 if y != 0 => (a.floor_div(b), floor_div(x, y)),
        6 if y != 0 => (a.modulo(b), x - floor_div(x, y) * y),
        7 => (a.min(b), x.min(y)),
        8 => (a.max(b), x.max(y)),
        9 => (a.if_zero(&b, &a + 1), if x == 0 { y } else { x + 1 }),
        _ => return None,
    })
}

#[test]
fn simplification_bounds_and_proofs_agree_with_arithmetic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let (n, m) = (rng.i64(1..7), rng.i64(0..7));
        let values = [(size(0), n), (size(1), m)];
        let indices = [(Symbol::index(0, size(0)).into(), rng.i64(0..n)), (Symbol::index(1, 4).into(), rng.i64(0..4))];
        let leaves = [values, indices].concat();
        let (Some((a, x)), Some((b, y))) = (random(&mut rng, &leaves, 4), random(&mut rng, &leaves, 2)) else {
            continue;
        };
        let value = |symbol: &Symbol| leaves.iter().find(|(leaf, _)| leaf.as_symbol() == Some(symbol)).unwrap().1;
        assert_eq!(a.evaluate(value), x, "{a} with {leaves:?}");
        assert!(a.range().contains(x), "{a} with {leaves:?}");
        assert!(!a.at_most(&b) || x <= y, "{a} <= {b} with {leaves:?}");
    }
}
