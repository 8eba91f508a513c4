"""Compiles ONNX models to native code and runs them, behind the interface of onnxruntime's `InferenceSession`."""

from onrush import _native
from onrush._compile import compile
from onrush._errors import Error, InvalidArgument, InvalidModel, UnsupportedModel
from onrush._generation import Generation, Token
from onrush._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from onrush._providers import get_all_providers, get_available_providers, get_device, set_default_logger_severity
from onrush._session import InferenceSession, ModelMetadata, NodeArg
from onrush._stream import Stream

__version__: str = _native.VERSION

__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Generation",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "Stream",
    "Token",
    "UnsupportedModel",
    "compile",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

# Tracebacks, `help` and pickles then name what is public, so that the private modules stay free to change.
for _name in __all__:
    globals()[_name].__module__ = __name__
