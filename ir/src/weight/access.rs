//! Strided sets of elements, and how to follow one through a change of shape.

/// Pairs each position of a box with an offset in a source and an offset in a destination, both linear in it.
#[derive(Clone, Debug)]
pub(super) struct Access {
    pub from: usize,
    pub to: usize,
    /// Outermost first. Each has a size of 2 or more.
    pub axes: Vec<Axis>,
}

/// A size, with the strides in the source and in the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Axis {
    pub size: usize,
    pub from: isize,
    pub to: isize,
}

/// How many elements a transposition moves along one axis before it turns to the other: a few cache lines' worth.
const BLOCK: usize = 32;

impl Access {
    /// A run of `len` elements, copied to the start of the destination.
    pub fn run(from: usize, len: usize) -> Access {
        Access::strided(from, [(len, 1)])
    }

    /// Gathers axes, given as sizes and strides, into a dense destination. Axes that continue each other are joined.
    pub fn strided(
        from: usize,
        axes: impl IntoIterator<Item = (usize, isize), IntoIter: DoubleEndedIterator>,
    ) -> Access {
        let (mut joined, mut to): (Vec<Axis>, isize) = (vec![], 1);
        for (size, from) in axes.into_iter().rev().filter(|&(size, _)| size != 1) {
            match joined.last_mut() {
                Some(inner) if inner.from * inner.size as isize == from => inner.size *= size,
                _ => joined.push(Axis { size, from, to }),
            }
            to *= size as isize;
        }
        joined.reverse();
        Access { from, to: 0, axes: joined }
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    /// The same reads, into a dense destination.
    pub fn gathered(&self) -> Access {
        Access::strided(self.from, self.axes.iter().map(|axis| (axis.size, axis.from)))
    }

    /// The same writes, from what [`Access::gathered`] fills.
    pub fn scattered(&self) -> Access {
        let dense = Access::strided(self.to, self.axes.iter().map(|axis| (axis.size, axis.to)));
        let axes = dense.axes.iter().map(|axis| Axis { size: axis.size, from: axis.to, to: axis.from });
        Access { from: 0, to: self.to, axes: axes.collect() }
    }

    /// Cuts the access into pieces that are linear in the coordinates of a source of `shape`, so that they can be
    /// [projected](Access::project). Given those of a piece's first element, `fence` may name an axis and a position on
    /// it that the piece must stay below.
    pub fn pieces<'a>(
        &self,
        shape: &'a [usize],
        fence: impl Fn(&[usize]) -> Option<(usize, usize)> + 'a,
    ) -> impl Iterator<Item = Access> + 'a {
        let mut pending = vec![self.ascending()];
        std::iter::from_fn(move || {
            loop {
                let piece = pending.pop()?;
                let first = coordinates(piece.from, shape);
                let steps: Vec<_> = piece.axes.iter().map(|axis| coordinates(axis.from as usize, shape)).collect();
                let mut limits = shape.iter().copied().enumerate().rev().chain(fence(&first));
                let cut = limits.find_map(|(along, end)| {
                    let steps: Vec<usize> = steps.iter().map(|step| step[along]).collect();
                    piece.cut(&steps, end - 1 - first[along], shape[along])
                });
                match cut {
                    Some(parts) => pending.extend(parts.into_iter().rev()),
                    None => return Some(piece),
                }
            }
        })
    }

    /// Splits the access if it goes more than `room` along a source axis of size `period`, on which each of its own
    /// axes advances by its entry in `steps`.
    fn cut(&self, steps: &[usize], room: usize, period: usize) -> Option<Vec<Access>> {
        let reach: usize = self.axes.iter().zip(steps).map(|(axis, step)| (axis.size - 1) * step).sum();
        let widest = (0..steps.len()).max_by_key(|&index| steps[index]).filter(|_| reach > room)?;
        let (axis, step) = (self.axes[widest], steps[widest]);
        let fitting = room.saturating_sub(reach - (axis.size - 1) * step) / step + 1;
        let part = |start: usize, replacement: &[Axis]| {
            let mut part = self.advanced(axis, start);
            part.axes.splice(widest..=widest, replacement.iter().copied().filter(|axis| axis.size > 1));
            part
        };
        // An axis that wraps around again and again is two axes, which spares a piece for each turn.
        let turns = if fitting > 1 && fitting * step == period { axis.size / fitting } else { 1 };
        let outer = Axis { size: turns, from: axis.from * fitting as isize, to: axis.to * fitting as isize };
        let mut parts = vec![part(0, &[outer, Axis { size: fitting, ..axis }])];
        let done = turns * fitting;
        parts.extend((done < axis.size).then(|| part(done, &[Axis { size: axis.size - done, ..axis }])));
        Some(parts)
    }

    fn advanced(&self, axis: Axis, steps: usize) -> Access {
        let advance = |offset: usize, stride: isize| offset.wrapping_add_signed(stride * steps as isize);
        Access { from: advance(self.from, axis.from), to: advance(self.to, axis.to), axes: self.axes.clone() }
    }

    /// The same pairs, with no negative stride in the source.
    fn ascending(&self) -> Access {
        let mut access = self.clone();
        for (index, &axis) in self.axes.iter().enumerate().filter(|(_, axis)| axis.from < 0) {
            access = access.advanced(axis, axis.size - 1);
            access.axes[index] = Axis { size: axis.size, from: -axis.from, to: -axis.to };
        }
        access
    }

    /// A [piece](Access::pieces), reading from where `start + coordinates . strides` says that its elements are.
    pub fn project(&self, shape: &[usize], start: isize, strides: &[isize]) -> Access {
        let linear = |offset: usize| -> isize {
            coordinates(offset, shape).iter().zip(strides).map(|(&at, stride)| at as isize * stride).sum()
        };
        let axes = self.axes.iter().map(|&axis| Axis { from: linear(axis.from as usize), ..axis });
        Access { from: (start + linear(self.from)) as usize, to: self.to, axes: axes.collect() }
    }

    /// Copies elements of `size` bytes.
    pub fn copy(&self, size: usize, source: &[u8], destination: &mut [u8]) {
        match size {
            1 => self.copy_elements::<1>(source, destination),
            2 => self.copy_elements::<2>(source, destination),
            4 => self.copy_elements::<4>(source, destination),
            _ => self.copy_elements::<8>(source, destination),
        }
    }

    fn copy_elements<const N: usize>(&self, source: &[u8], destination: &mut [u8]) {
        // The innermost loop writes neighbours, and the loops around it keep the reads close together.
        let mut axes = self.axes.clone();
        let writing = (0..axes.len()).min_by_key(|&index| axes[index].to.abs());
        let single = Axis { size: 1, from: 1, to: 1 };
        let inner = writing.map_or(single, |index| axes.remove(index));
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.from.abs()));
        let outer = axes.pop().unwrap_or(single);
        let (source, destination) = (source.as_chunks::<N>().0, destination.as_chunks_mut::<N>().0);
        for_each_offset(&axes, self.from as isize, self.to as isize, &mut |from, to| {
            copy_plane(source, from, destination, to, outer, inner);
        });
    }
}

fn for_each_offset(axes: &[Axis], from: isize, to: isize, visit: &mut dyn FnMut(isize, isize)) {
    let Some((axis, rest)) = axes.split_first() else { return visit(from, to) };
    for step in 0..axis.size as isize {
        for_each_offset(rest, from + step * axis.from, to + step * axis.to, visit);
    }
}

fn copy_plane<T: Copy>(source: &[T], from: isize, destination: &mut [T], to: isize, outer: Axis, inner: Axis) {
    let block = if inner.from.abs() > 1 && outer.size > 1 { BLOCK } else { inner.size };
    for start in (0..inner.size).step_by(block) {
        let len = block.min(inner.size - start);
        for row in 0..outer.size as isize {
            let from = from + row * outer.from + start as isize * inner.from;
            let to = to + row * outer.to + start as isize * inner.to;
            match (inner.from, inner.to) {
                (1, 1) => destination[to as usize..][..len].copy_from_slice(&source[from as usize..][..len]),
                (0, 1) => destination[to as usize..][..len].fill(source[from as usize]),
                _ => {
                    for step in 0..len as isize {
                        destination[(to + step * inner.to) as usize] = source[(from + step * inner.from) as usize];
                    }
                }
            }
        }
    }
}

/// The position of a row-major offset.
pub(super) fn coordinates(mut offset: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (at, size) in position.iter_mut().zip(shape).rev() {
        (offset, *at) = (offset / size, offset % size);
    }
    position
}
