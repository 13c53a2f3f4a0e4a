"""The smaller forms of a traced graph.

Only the weight matrices change. The normaliser and the map to the actuators stay in float32, so no form narrows
the action range, as static int8 would by clamping actions to what its calibration saw.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from safestep.export.options import Precision

_Stored = tuple[np.ndarray, np.ndarray | None]  # a weight matrix, and the scale of each column if it has one


def convert(model: onnx.ModelProto, precision: Precision) -> onnx.ModelProto:
    if precision == "fp32":
        return model
    if precision == "int8-dynamic":
        return _dynamic_int8(model)
    return _store_weights(model, _fp16 if precision == "fp16" else _int8)


def weight_bytes(model: onnx.ModelProto) -> int:
    """The size of all the graph's numbers: matrices, biases, scales, the normaliser and the bounds."""
    return sum(numpy_helper.to_array(tensor).nbytes for tensor in model.graph.initializer)


def _fp16(weight: np.ndarray) -> _Stored:
    largest = np.finfo(np.float16).max
    return weight.clip(-largest, largest).astype(np.float16), None


def _int8(weight: np.ndarray) -> _Stored:
    scale = np.maximum(np.abs(weight).max(axis=0) / 127, np.finfo(np.float32).tiny)
    return np.round(weight / scale).astype(np.int8), scale


def _store_weights(traced: onnx.ModelProto, store: Callable[[np.ndarray], _Stored]) -> onnx.ModelProto:
    """Cast and Mul restore the weights once, as the file loads. DequantizeLinear would do so at every step."""
    model = onnx.ModelProto()
    model.CopyFrom(traced)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for name in (node.input[1] for node in traced.graph.node if node.op_type == "MatMul"):
        values, scale = store(numpy_helper.to_array(tensors[name]))
        tensors[name].CopyFrom(numpy_helper.from_array(values, f"{name}_stored"))
        cast = name if scale is None else f"{name}_cast"
        if scale is not None:
            model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}_scale"))
            model.graph.node.insert(0, make_node("Mul", [cast, f"{name}_scale"], [name]))
        model.graph.node.insert(0, make_node("Cast", [f"{name}_stored"], [cast], to=TensorProto.FLOAT))
    return model


def _dynamic_int8(model: onnx.ModelProto) -> onnx.ModelProto:
    # Imported late, after the runtime has turned onnxruntime's telemetry off.
    from onnxruntime.quantization import quant_utils, quantize_dynamic

    source = onnx.shape_inference.infer_shapes(model)
    quant_utils.add_pre_process_metadata(source)  # shape inference is all the preparation that this graph needs
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(source, path := Path(folder, "policy.onnx"))
        # 7 bits a weight, because 8 can saturate on x86 processors without VNNI.
        quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
        return onnx.load(path)
