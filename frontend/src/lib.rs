//! Imports ONNX models as Onrush graphs.
