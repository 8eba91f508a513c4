//! The schedule for Winograd's minimal filtering. The transformed data never leaves a thread's scratch.
//!
//! ```text
//! for each block of patches              transform the input
//!     for each panel of columns
//!         for each position in a patch   a product over the channels, with a row for each patch
//!         for each patch                 transform the sums back, and run the epilogue
//! ```

use itertools::{Itertools, iproduct};
use onrush_ir::kernel::{Matrix, Transforms, Winograd};
use onrush_ir::{Cpu, DType, Dim, Scalar};

use super::Schedule;
use super::blocks::{Blocks, Strip};
use super::register_tile::RegisterTile;
use super::tiles::{Call, Part, Scratch, rounded_up};
use crate::element::{Runs, Scope};
use crate::mlir::Value;

/// Bounds on the register tiles in a block. Each block reads all the weights, which pays only for so many rows.
const BLOCK_TILES: [usize; 2] = [5, 8];

pub struct WinogradSchedule<'k> {
    conv: &'k Winograd,
    transforms: Transforms,
    registers: RegisterTile,
    blocks: Blocks,
    scratch: Scratch,
    /// For each patch of a block and each position in it: its channels, and its sums for a panel.
    inputs: Patches,
    sums: Patches,
    /// The results of one patch, for a panel.
    results: Part,
}

struct Patches {
    part: Part,
    width: Dim,
    pitch: Dim,
}

impl Patches {
    fn at<'b>(&self, call: &Call<'_, 'b>, patch: Value<'b>, position: Value<'b>) -> Value<'b> {
        call.part(&self.part).at(patch * call.scope.index(&self.pitch)).at(position * call.scope.index(&self.width))
    }
}

/// Applies a matrix along both axes of a square, whose elements are fetched a column at a time, to keep few of them in
/// registers. Hands over the results with their row-major positions.
fn transform<'b>(matrix: &Matrix, element: impl Fn(usize, usize) -> Value<'b>, mut sink: impl FnMut(usize, Value<'b>)) {
    let combine = |coefficients: &Vec<f64>, values: &[Value<'b>]| {
        let terms = coefficients.iter().zip(values).filter(|(coefficient, _)| **coefficient != 0.0);
        let sum = terms.sorted_by_key(|(coefficient, _)| **coefficient != 1.0).fold(None, |sum, (&coefficient, &x)| {
            Some(match sum {
                None if coefficient == 1.0 => x,
                None => x * coefficient,
                Some(sum) if coefficient == 1.0 => x + sum,
                Some(sum) => x.mul_add(x.builder().constant(Scalar::float(DType::F32, coefficient)), sum),
            })
        });
        sum.expect("no row of a transform is zero")
    };
    let size = matrix[0].len();
    let down = |column: usize| {
        let values = (0..size).map(|row| element(row, column)).collect_vec();
        matrix.iter().map(|coefficients| combine(coefficients, &values)).collect_vec()
    };
    let columns = (0..size).map(down).collect_vec();
    for (position, (row, coefficients)) in iproduct!(0..matrix.len(), matrix).enumerate() {
        sink(position, combine(coefficients, &columns.iter().map(|column| column[row]).collect_vec()));
    }
}

impl<'k> WinogradSchedule<'k> {
    pub fn new(conv: &'k Winograd, target: &Cpu) -> Self {
        let (tile, positions) = (conv.tile, (conv.patch + 2).pow(2));
        let width = rounded_up(conv.channel.extent(), tile.lanes);
        let tile_bytes = width.known().unwrap_or(1) as usize * positions * tile.rows * size_of::<f32>();
        let most_tiles = (target.l2_bytes / 4 / tile_bytes).clamp(BLOCK_TILES[0], BLOCK_TILES[1]);
        let along = |size: &Dim| size.ceil_div(conv.patch as i64);
        let patches = conv.image.extent() * along(conv.y.extent()) * along(conv.x.extent());

        let mut scratch = Scratch::new();
        // The extra line keeps the rows of a register tile out of each other's sets in the cache.
        let [inputs, sums] = [width, Dim::new(tile.columns as i64)].map(|width| {
            let pitch = &width * positions as i64 + 16;
            Patches { part: scratch.add(DType::F32, &pitch * (most_tiles * tile.rows) as i64), width, pitch }
        });
        let results = scratch.add(DType::F32, (conv.patch.pow(2) * tile.columns) as i64);
        let (registers, blocks) =
            (RegisterTile::new(tile, DType::F32, target), Blocks::new(patches, conv.column.extent(), tile, most_tiles));
        Self { conv, transforms: Transforms::new(conv.patch), registers, blocks, scratch, inputs, sums, results }
    }

    /// A scope in the image that a patch belongs to, and the patch's first row and column.
    fn locate<'f, 'b>(&self, call: &Call<'f, 'b>, patch: Value<'b>) -> (Scope<'f, 'b>, [Value<'b>; 2]) {
        let (conv, scope) = (self.conv, &call.scope);
        let [down, across] = [&conv.y, &conv.x].map(|index| scope.extent(index).div_ceil(conv.patch));
        let position = patch.delinearize(&[scope.extent(&conv.image), down, across]);
        (scope.with(&conv.image, position[0]), [position[1] * conv.patch, position[2] * conv.patch])
    }

    fn transform_input<'b>(&self, call: &Call<'_, 'b>, strip: &Strip<'b>) {
        let (b, conv, lanes) = (call.scope.builder(), self.conv, self.conv.tile.lanes);
        b.for_each(strip.wanted.clone(), 1, |patch| {
            let (scope, [top, left]) = self.locate(call, patch);
            let positions = iproduct!(0..conv.patch + 2, 0..conv.patch + 2);
            let scopes =
                positions.map(|(y, x)| scope.with(&conv.input_y, top + y).with(&conv.input_x, left + x)).collect_vec();
            Runs::new(b.int(0)..scope.extent(&conv.channel), lanes, conv.channel.extent()).for_each_masked(|run| {
                let element = |y: usize, x: usize| {
                    scopes[y * (conv.patch + 2) + x].across(&conv.channel, run).value(conv.input).splat(lanes)
                };
                let first = self.inputs.at(call, patch - strip.block_start, b.int(0)).at(run.first);
                transform(&self.transforms.input, element, |position, value| {
                    first.at(scope.index(&self.inputs.width) * position).store(value)
                });
            });
        });
    }

    fn multiply<'b>(&self, call: &Call<'_, 'b>, strip: &Strip<'b>) {
        let (b, conv, registers) = (call.scope.builder(), self.conv, &self.registers);
        let (positions, channels) = ((conv.patch + 2).pow(2), call.scope.extent(&conv.channel));
        b.for_each(b.int(0)..b.int(positions), 1, |position| {
            let rhs =
                call.scope.buffer(conv.filters).at((strip.panel * positions + position) * channels * conv.tile.columns);
            registers.for_tiles(strip.rows.clone(), &self.blocks.rows, |top, height| {
                let rows = |patches: &Patches| {
                    let first = patches.at(call, top - strip.block_start, position);
                    (0..height).map(|row| first.at(call.scope.index(&patches.pitch) * row)).collect_vec()
                };
                let (sums, stream) = (rows(&self.sums), (rhs, conv.tile.columns * size_of::<f32>()));
                let ahead = (height == conv.tile.rows)
                    .then(|| registers.ahead(stream, b.int(0)..channels, strip.rows.clone(), top));
                let count = (channels, conv.channel.extent());
                registers.store(
                    &registers.multiply(&registers.zeros(top, height), &rows(&self.inputs), rhs, count, ahead),
                    |row| sums[row],
                );
            });
        });
    }

    fn finish<'b>(&self, call: &Call<'_, 'b>, strip: &Strip<'b>, patch: Value<'b>) {
        let (b, conv, tile) = (call.scope.builder(), self.conv, self.conv.tile);
        let (scope, [top, left]) = self.locate(call, patch);
        let columns = strip.column..(strip.column + tile.columns).min(scope.extent(&conv.column));
        let results = |position: Value<'b>, column: Value<'b>| {
            call.part(&self.results).at(position * tile.columns + (column - strip.column))
        };

        let total = b.fold(columns.clone(), tile.lanes, &[b.zero(DType::F32, tile.lanes)], |column, so_far| {
            let (first, mut total) =
                (self.sums.at(call, patch - strip.block_start, b.int(0)).at(column - strip.column), so_far[0]);
            let element = |y: usize, x: usize| first.plus((y * (conv.patch + 2) + x) * tile.columns).load(tile.lanes);
            transform(&self.transforms.result, element, |position, value| {
                results(b.int(0), column).plus(position * tile.columns).store(value);
                total = total + value;
            });
            vec![total]
        });

        let for_results = |body: &dyn Fn(&Scope<'_, 'b>, Value<'b>)| {
            b.for_each(top..(top + conv.patch).min(scope.extent(&conv.y)), 1, |y| {
                b.for_each(left..(left + conv.patch).min(scope.extent(&conv.x)), 1, |x| {
                    let (scope, position) =
                        (scope.with(&conv.y, y).with(&conv.x, x), (y - top) * conv.patch + (x - left));
                    let runs = Runs::new(columns.clone(), tile.lanes, conv.column.extent());
                    runs.for_each(|run| body(&scope.across(&conv.column, run), results(position, run.first)));
                });
            });
        };
        let is_finite = (total[0] * 0.0).equals(0.0);
        b.when((!is_finite).any(), || {
            for_results(&|scope, result| result.store(scope.value(conv.direct).splat(tile.lanes)))
        });
        for_results(&|scope, result| scope.with_result(result.load(tile.lanes)).store());
    }
}

impl Schedule for WinogradSchedule<'_> {
    fn grid(&self) -> Vec<Dim> {
        self.blocks.grid()
    }

    fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    fn emit(&self, call: &Call) {
        let b = call.scope.builder();
        call.for_stretches(&self.grid(), |stretch| {
            let strip = self.blocks.strip(&call.scope, &stretch);
            b.when(strip.is_new, || self.transform_input(call, &strip));
            self.multiply(call, &strip);
            b.for_each(strip.rows.clone(), 1, |patch| self.finish(call, &strip, patch));
        });
    }
}
