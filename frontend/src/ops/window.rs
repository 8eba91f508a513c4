//! The geometry that convolutions and pools share.

use onrush_ir::graph::WindowAxis;

use super::prelude::*;
use crate::limits::MAX_ELEMENTS;

/// Where a window slides over the axes of an input after the first two.
pub struct Window {
    pub axes: Vec<WindowAxis>,
    /// The padding behind each axis. With `ceil_mode` the last window may reach past it.
    pub after: Vec<Dim>,
    /// The size of each axis of the result.
    pub positions: Vec<Dim>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn of(node: Node) -> Result<AutoPad> {
        use AutoPad::*;
        let modes = [
            ("NOTSET", Explicit),
            ("", Explicit),
            ("VALID", Valid),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        node.choice("auto_pad", &modes)
    }
}

/// An attribute with `count` entries, none less than `least`. It is `least` throughout if it is left out.
pub fn per_axis(node: Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = node.attribute::<Vec<i64>>(name).filter(|values| !values.is_empty()).unwrap_or(vec![least; count]);
    ensure!(values.len() == count, "its attribute '{name}' is {values:?}, but must have {count} entries");
    let is_in_range = |value: &i64| (least..=MAX_ELEMENTS).contains(value);
    ensure!(values.iter().all(is_in_range), "its attribute '{name}' is {values:?}, which is out of range");
    Ok(values)
}

impl Window {
    /// From a pool's attributes.
    pub fn of_pool(node: Node, x: Tensor) -> Result<Window> {
        let rank = node.required::<Vec<i64>>("kernel_shape")?.len();
        Window::of(node, x, &onrush_ir::dim::dims(&per_axis(node, "kernel_shape", rank, 1)?))
    }

    /// From the attributes `strides`, `dilations`, `pads`, `auto_pad` and `ceil_mode`, for a window of `sizes`.
    pub fn of(node: Node, x: Tensor, sizes: &[Dim]) -> Result<Window> {
        let (builder, shape, rank) = (node.builder(), x.shape(), sizes.len());
        ensure!(
            rank > 0 && shape.len() == rank + 2,
            "a window of shape {sizes:?} does not fit an input of shape {shape:?}"
        );
        let (strides, dilations) = (per_axis(node, "strides", rank, 1)?, per_axis(node, "dilations", rank, 1)?);
        let (pads, auto_pad) = (per_axis(node, "pads", 2 * rank, 0)?, AutoPad::of(node)?);
        let mut window = Window { axes: vec![], after: vec![], positions: vec![] };
        for (axis, (length, size)) in shape[2..].iter().zip(sizes).enumerate() {
            let (stride, dilation) = (strides[axis], dilations[axis]);
            let span = (size - 1) * dilation + 1;
            let needed = ((length.ceil_div(stride) - 1) * stride + &span - length).max(0);
            let (before, after) = match auto_pad {
                AutoPad::Explicit => (pads[axis].into(), pads[rank + axis].into()),
                AutoPad::Valid => (Dim::ZERO, Dim::ZERO),
                AutoPad::SameUpper => (needed.floor_div(2), needed.ceil_div(2)),
                AutoPad::SameLower => (needed.ceil_div(2), needed.floor_div(2)),
            };
            let room = length + &before + &after - &span;
            let positions = match auto_pad {
                AutoPad::SameUpper | AutoPad::SameLower => length.ceil_div(stride),
                // A window that would start behind the input is left out.
                _ if node.get("ceil_mode", false) => {
                    (room.ceil_div(stride) + 1).min((length + &before).ceil_div(stride))
                }
                _ => room.floor_div(stride) + 1,
            };
            require!(
                builder,
                at_most(0, &positions),
                "an input of shape {} is smaller than the window {}",
                shape,
                sizes
            );
            window.axes.push(WindowAxis { size: size.clone(), stride, dilation, before });
            window.after.push(after);
            window.positions.push(positions.max(0));
        }
        Ok(window)
    }

    /// Reduces each window, leaving out the taps that lie outside `x`.
    pub fn reduce<'a>(&self, reducer: Reducer, x: Tensor<'a>) -> Tensor<'a> {
        x.window(reducer, self.axes.clone(), &self.positions)
    }

    /// The position in the input of each tap along one of the window's axes, as `[positions, size]`.
    pub fn taps<'a>(&self, builder: &'a Builder, axis: usize) -> Tensor<'a> {
        let WindowAxis { size, stride, dilation, before } = &self.axes[axis];
        (builder.range(&self.positions[axis]) * *stride - before).unsqueeze(&[1]) + builder.range(size) * *dilation
    }
}
