"""Small models for the tests of the package."""

import onnx


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}], producer_name: "tests">\n{text}')


def affine():
    model = parse("""
        affine (float[batch, 2] x, float[2] bias) => (float[batch, 2] y, int64[batch] best)
        <float[2, 2] w = {1, 2, 3, 4}, float[2] bias = {10, 20}> {
            product = MatMul(x, w)
            y = Add(product, bias)
            best = ArgMax<axis = 1, keepdims = 0>(x)
        }""")
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    return model
