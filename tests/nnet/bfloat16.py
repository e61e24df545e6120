"""OpenVINO's bfloat16 on any processor, by rounding what it would round."""

import onnx
from onnx import TensorProto, helper

_FUSED = ("Conv", "MatMul", "BatchNormalization")  # whose results stay in float32 for a sum or an activation


def with_rounding(graph):
    """The graph with its weights, its input and each stored result rounded to bfloat16. Sums stay in float32."""
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    floats = {one.name for one in model.graph.value_info if one.type.tensor_type.elem_type == TensorProto.FLOAT}
    unrounded, nodes = {node.output[0] for node in model.graph.node if node.op_type in _FUSED}, []
    for node in model.graph.node:
        for at, name in enumerate(node.input):
            is_operand = node.op_type in ("Conv", "MatMul") and at < 2
            if is_operand or (name in floats and not (name in unrounded and node.op_type in ("Add", "Relu"))):
                half, node.input[at] = f"{node.name}/{at}/half", f"{node.name}/{at}"
                nodes.append(helper.make_node("Cast", [name], [half], to=TensorProto.BFLOAT16))
                nodes.append(helper.make_node("Cast", [half], [node.input[at]], to=TensorProto.FLOAT))
        nodes.append(node)
    rounded = helper.make_graph(nodes, "rounded", model.graph.input, model.graph.output, model.graph.initializer)
    return helper.make_model(rounded, opset_imports=model.opset_import, ir_version=model.ir_version).SerializeToString()
