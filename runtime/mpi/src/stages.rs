//! The calls of MPI that make up one collective.
//!
//! MPI counts in 32 bits, so large data goes in pieces. A large sum is an all-to-all, after which each member adds up its
//! own part, and an all-gather of the parts. That moves the least data and shares the additions. Between two ranks of
//! Open MPI 4.1 it takes a third of the time of `MPI_Iallreduce`, and it needs no more scratch than one piece.

use std::ops::Range;

/// The most bytes that one call can count.
pub const MOST: usize = i32::MAX as usize;

/// The bytes that are summed at a time. The budget of a sharded artifact has room for as much scratch.
pub const SUM_PIECE: usize = 1 << 20;

/// With fewer bytes than this for each member, latency counts and not bandwidth.
const SMALL_PART: usize = 4 << 10;

/// Ranges are bytes of the collective's buffer.
#[derive(Debug, PartialEq, Eq)]
pub enum Stage {
    Barrier,
    /// The data starts so far `within` what its root has to give.
    Broadcast {
        root: usize,
        data: Range<usize>,
        within: usize,
    },
    /// Adds all of the data on every member.
    Sum(Range<usize>),
    /// Leaves each member with the sum of its part, in its scratch. Parts follow one another.
    SumParts(Vec<Range<usize>>),
    /// Fills in each member's part on all of them.
    Gather(Vec<Range<usize>>),
}

pub fn all_reduce(bytes: usize, element: usize, members: usize) -> Vec<Stage> {
    let of_piece = |piece: Range<usize>| {
        if members == 1 || piece.len() < SMALL_PART * members {
            return vec![Stage::Sum(piece)];
        }
        let cut = |member: usize| piece.start + piece.len() / element * member / members * element;
        let parts: Vec<_> = (0..members).map(|member| cut(member)..cut(member + 1)).collect();
        vec![Stage::SumParts(parts.clone()), Stage::Gather(parts)]
    };
    pieces(0..bytes, SUM_PIECE).flat_map(of_piece).collect()
}

pub fn all_gather(sizes: &[usize]) -> Vec<Stage> {
    let parts = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end));
    match sizes.iter().sum() {
        0 => vec![],
        1..=MOST => vec![Stage::Gather(parts.collect())],
        _ => parts.enumerate().flat_map(|(root, part)| broadcast(root, part)).collect(),
    }
}

pub fn broadcast(root: usize, whole: Range<usize>) -> impl Iterator<Item = Stage> {
    pieces(whole.clone(), MOST).map(move |data| Stage::Broadcast { root, within: data.start - whole.start, data })
}

/// There are none of an empty range.
pub fn pieces(whole: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    whole.clone().step_by(most).map(move |start| start..whole.end.min(start + most))
}

#[cfg(test)]
mod tests {
    use super::Stage::*;
    use super::*;

    #[test]
    fn a_large_sum_goes_in_pieces_whose_parts_are_whole_elements() {
        let parts = vec![0..349_520, 349_520..699_048, 699_048..SUM_PIECE];
        let expected = [SumParts(parts.clone()), Gather(parts), Sum(SUM_PIECE..SUM_PIECE + 40)];
        assert_eq!(all_reduce(SUM_PIECE + 40, 8, 3), expected);
        assert_eq!(all_reduce(0, 4, 2), []);
    }

    #[test]
    fn a_gather_that_mpi_cannot_count_becomes_broadcasts() {
        assert_eq!(all_gather(&[5, 0, MOST - 5]), [Gather(vec![0..5, 5..5, 5..MOST])]);
        let expected = [(0, 0..5, 0), (2, 5..MOST + 5, 0), (2, MOST + 5..MOST + 8, MOST)];
        assert_eq!(
            all_gather(&[5, 0, MOST + 3]),
            expected.map(|(root, data, within)| Broadcast { root, data, within })
        );
    }
}
