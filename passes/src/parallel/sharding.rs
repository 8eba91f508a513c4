//! How a value lies over the ranks of one team.

use itertools::Itertools;
use onrush_ir::{Dim, Reducer, Value};

use super::family::Family;

/// More runs than this are not told apart.
const MOST_RUNS: i64 = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sharding {
    /// Each rank has all of it.
    Replicated,
    /// Each rank has its family's share of every run of the cut.
    Split(Cut, Family),
    /// Each rank has a tensor of the whole shape, and the value is what this makes of them.
    Partial(Reducer),
    /// Each rank has a tensor of the whole shape, in which only the rows that `list` routes to its experts are right.
    Routed { list: Value, experts: Family },
}

impl Sharding {
    pub fn cut(&self) -> Option<&Cut> {
        match self {
            Sharding::Split(cut, _) => Some(cut),
            _ => None,
        }
    }
}

/// An axis seen as a list of runs, repeated `outer` times, all of which are split at the same fractions.
///
/// That lets a split survive a reshape that joins its axis to an earlier one, and lets one wide product hold the
/// heads of the queries, the keys and the values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cut {
    pub axis: usize,
    pub outer: Dim,
    pub runs: Vec<Dim>,
}

impl Cut {
    pub fn plain(axis: usize, size: &Dim) -> Cut {
        Cut { axis, outer: Dim::ONE, runs: vec![size.clone()] }
    }

    /// The cut whose runs begin and end at these rising positions, of which there are two or more.
    pub fn between(axis: usize, edges: &[i64]) -> Cut {
        let runs = edges.iter().tuple_windows().map(|(from, to)| Dim::new(to - from)).collect_vec();
        match runs.iter().all_equal() {
            true => Cut { axis, outer: Dim::new(runs.len() as i64), runs: runs[..1].to_vec() },
            false => Cut { axis, outer: Dim::ONE, runs },
        }
    }

    /// Where each run begins, and the last ends, if there are few and their sizes are known.
    pub fn edges(&self) -> Option<Vec<i64>> {
        let outer = self.outer.known().filter(|outer| (1..=MOST_RUNS / self.runs.len() as i64).contains(outer))?;
        let mut edges = vec![0];
        for run in (0..outer).flat_map(|_| &self.runs) {
            edges.push(edges[edges.len() - 1] + run.known().filter(|&run| run > 0)?);
        }
        Some(edges)
    }

    pub fn is_plain(&self) -> bool {
        self.outer == 1 && self.runs.len() == 1
    }

    pub fn on(&self, axis: usize) -> Cut {
        Cut { axis, ..self.clone() }
    }

    /// The size of all the runs, once.
    pub fn period(&self) -> Dim {
        self.runs.iter().sum()
    }

    /// The same split, as it shows after a reshape. The run may get shorter or longer, and so a family coarser.
    pub fn reshaped(&self, from: &[Dim], to: &[Dim]) -> Option<Cut> {
        let repeats = from[..self.axis].iter().product::<Dim>() * &self.outer;
        let (axis, outer, run) = (0..to.len()).find_map(|axis| {
            let outer = repeats.exact_div(to[..axis].iter().product::<Dim>())?;
            let run = to[axis].exact_div(&outer).filter(|run| *run != 1 && *run != 0)?;
            Some((axis, outer, run))
        })?;
        match self.runs.len() {
            1 => Some(Cut { axis, outer, runs: vec![run] }),
            _ => (run == self.period()).then(|| Cut { axis, outer, runs: self.runs.clone() }),
        }
    }
}

#[cfg(test)]
mod tests {
    use onrush_ir::Symbol;
    use onrush_ir::dim::dims;

    use super::*;

    #[test]
    fn a_cut_follows_its_elements_through_reshapes() {
        let batch = Dim::from(Symbol::axis(0, 0, "batch"));
        let (apart, joined) = ([batch.clone(), 12.into(), 64.into()], [&batch * 12, 64.into()]);
        let heads = Cut::plain(1, &12.into());
        let inner = heads.reshaped(&apart, &joined).unwrap();
        assert_eq!(inner, Cut { axis: 0, outer: batch, runs: dims(&[12]) });
        assert_eq!(inner.reshaped(&joined, &apart), Some(heads));

        let three = Cut::between(0, &[0, 768, 1536, 2304]);
        assert_eq!(three.reshaped(&dims(&[2304]), &dims(&[3, 12, 64])), Some(Cut::plain(1, &12.into())));
        assert_eq!(Cut::between(0, &[0, 4, 6]).reshaped(&dims(&[6]), &dims(&[3, 2])), None);
    }
}
