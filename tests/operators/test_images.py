import numpy as np
import pytest
from one_node import Fed, codes, compare, f32, floats, i64

IMAGE = Fed(floats(2, 3, 7, 10), 0, 2, 3)
TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_resize_by_scales(mode, transform):
    compare("Resize", IMAGE, None, f32([1, 1, 2.5, 0.7]), mode=mode, coordinate_transformation_mode=transform)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_resize_to_the_nearest(rounding):
    x, attributes = Fed(codes(np.uint8, 1, 2, 4, 6), 3), {"nearest_mode": rounding}
    compare("Resize", x, None, None, i64([1, 2, 16, 3]), **attributes)
    compare("Resize", x, None, f32([1, 1, 2, 3]), coordinate_transformation_mode="asymmetric", **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_with_antialiasing_to_sizes_that_come_at_run_time(mode):
    compare("Resize", IMAGE, None, None, Fed(i64([3, 4])), axes=[2, 3], mode=mode, antialias=1)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_keeps_the_aspect_ratio(policy):
    compare("Resize", IMAGE, None, None, i64([9, 9]), axes=[2, 3], mode="linear", keep_aspect_ratio_policy=policy)


def test_resize_crops():
    roi, attributes = f32([0, 0, 0.2, -0.1, 1, 1, 0.9, 1.2]), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    compare("Resize", IMAGE, Fed(roi), f32([1, 1, 2, 2]), mode="linear", extrapolation_value=5.0, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_forms_of_resize(mode):
    compare("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, version=7)
    compare("Upsample", IMAGE, f32([1, 1, 3, 2]), mode=mode, version=9)
    compare("Resize", IMAGE, f32([1, 1, 0.6, 1.7]), mode=mode, version=10)
    compare("Resize", IMAGE, f32([]), f32([]), i64([2, 3, 4, 13]), mode=mode, version=11)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "align"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)])
def test_grid_sample(mode, padding, align):
    grid = Fed(floats(2, 5, 9, 2) * 1.5, 0, 1)
    compare("GridSample", IMAGE, grid, mode=mode, padding_mode=padding, align_corners=align, atol=1e-4)


def test_grid_sample_in_three_dimensions_and_by_its_old_name():
    compare("GridSample", Fed(floats(1, 2, 3, 4, 5), 2), Fed(floats(1, 2, 3, 2, 3)))
    compare("GridSample", IMAGE, floats(2, 3, 3, 2), mode="bilinear", version=16)


def test_affine_grid():
    compare("AffineGrid", Fed(floats(2, 2, 3), 0), Fed(i64([2, 3, 4, 5])))
    compare("AffineGrid", Fed(floats(1, 3, 4)), i64([1, 1, 2, 3, 4]), align_corners=1)


REGIONS = f32([[0, 0, 19, 13], [3.3, 2.1, 8.4, 30], [-6, -5, 4, 4], [5, 5, 5, 5]])


@pytest.mark.parametrize(("version", "mode", "ratio"), [(10, "avg", 0), (16, "avg", 2), (16, "avg", 0), (16, "max", 2)])
def test_roi_align(version, mode, ratio):
    attributes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": ratio, "mode": mode}
    compare("RoiAlign", IMAGE, Fed(REGIONS, 0), Fed(i64([1, 0, 1, 0]), 0), version=version, **attributes)


def test_roi_align_of_no_regions():
    compare("RoiAlign", IMAGE, Fed(REGIONS[:0], 0), Fed(i64([]), 0), version=16)


def test_max_roi_pool():
    regions = np.column_stack([f32([1, 0, 1, 0]), REGIONS])
    compare("MaxRoiPool", IMAGE, Fed(regions, 0), pooled_shape=[3, 2], spatial_scale=0.5, version=21)


def test_deform_conv():
    x, offsets, mask = Fed(floats(2, 4, 6, 5), 0), Fed(floats(2, 24, 3, 4) * 2, 0), Fed(floats(2, 12, 3, 4), 0)
    attributes = {"group": 2, "offset_group": 2, "pads": [1, 0, 1, 1], "strides": [2, 1], "dilations": [1, 2]}
    compare("DeformConv", x, floats(6, 2, 3, 2), offsets, floats(6), mask, **attributes)


def test_col2im():
    attributes = {"pads": [1, 0, 1, 1], "strides": [2, 1], "dilations": [1, 2]}
    compare("Col2Im", Fed(floats(2, 12, 12), 0, 2), Fed(i64([6, 5])), i64([3, 2]), **attributes)


def test_center_crop_pad():
    compare("CenterCropPad", IMAGE, i64([12, 5]), axes=[2, -1])


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((2, 2), {"strides": [2, 2]}),
        ((4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 1]}),
        ((3, 1), {"strides": [1, 3], "pads": [2, 0, 1, 0], "group": 2}),
        ((3, 4), {"strides": [4, 3], "dilations": [2, 2], "pads": [5, 0, 0, 3]}),
        ((3, 2), {"dilations": [2, 3], "group": 4}),
        ((3, 5), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((3, 5), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((3, 3), {"strides": [2, 2], "output_shape": [10, 12]}),
    ],
)
def test_conv_transpose(kernel, attributes):
    bias = floats(3 * attributes.get("group", 1))
    compare("ConvTranspose", Fed(floats(2, 4, 5, 6), 0, 2, 3), floats(4, 3, *kernel), bias, **attributes)


@pytest.mark.parametrize(("filters", "channels"), [(1, 1), (1, 5), (1, 33), (3, 16), (4, 40)])
def test_conv_with_few_filters(filters, channels):
    x, w = Fed(floats(2, channels, 6, 37), 0, 2, 3), floats(filters, channels, 3, 9)
    compare("Conv", x, w, floats(filters), pads=[1, 4, 0, 2], strides=[1, 2], dilations=[2, 1], atol=1e-4)


def test_depthwise_conv_with_a_window_larger_than_the_image():
    compare("Conv", Fed(floats(2, 40, 2, 9), 0, 2, 3), floats(40, 1, 5, 5), group=40, pads=[2] * 4, strides=[1, 2])


def test_conv_transpose_in_one_and_three_dimensions():
    compare("ConvTranspose", Fed(floats(1, 8, 11), 2), floats(8, 4, 16), strides=[8], pads=[4, 4], version=10)
    compare("ConvTranspose", Fed(floats(1, 2, 3, 2, 4)), Fed(floats(2, 3, 3, 2, 1)), strides=[2, 2, 2])


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pool(p):
    compare("LpPool", IMAGE, p=p, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 0, 1], ceil_mode=1)


def test_max_unpool():
    indices = Fed(i64([5, 2, 13, 15, 16, 22, 29, 27]).reshape(1, 2, 2, 2), 2)
    compare("MaxUnpool", Fed(floats(1, 2, 2, 2), 2), indices, kernel_shape=[2, 2], strides=[2, 2])


def test_lrn():
    compare("LRN", Fed(floats(2, 7, 3, 4) * 30, 0, 3), size=5, alpha=0.01, beta=0.6, bias=2.0)


@pytest.mark.parametrize(
    ("limits", "centred"),
    [
        ((i64([9]), f32([0.3]), f32([0.2])), 0),
        ((i64(2**62), f32(0.1)), 1),
        ((i64([9]), f32([0.3]), f32([9])), 0),
        ((), 0),
    ],
)
def test_non_max_suppression(limits, centred):
    boxes, scores = np.abs(floats(2, 70, 4)), floats(2, 3, 70).round(1)
    compare("NonMaxSuppression", Fed(boxes, 0, 1), Fed(scores, 0, 2), *limits, center_point_box=centred)
