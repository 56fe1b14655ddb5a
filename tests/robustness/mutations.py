"""Small random faults in bytes, text, arrays and models. Each takes a `random.Random`."""

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

# Sizes in between would fit into memory, and only make the tests slow.
INTEGERS = [0, 0, 1, 1, -1, -1, 2, 3, -2, -3, 5, 17, 65, -100]
INTEGERS += [2**31 - 1, 2**31, -(2**31), 2**32 + 1, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-12, 1e12, np.inf, -np.inf, np.nan]
DTYPES = ["f4", "f8", "f2", "i8", "i4", "i1", "u1", "u8", "?"]
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def mutated_bytes(content, random):
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randrange(len(content) + 1)
        stop = start + random.choice([0, 1, 1, 1, 1, 4, 30, len(content)])
        byte = bytes([random.choice([0, 1, 2, 127, 128, 255, random.randrange(256)])])
        same_length = byte * len(content[start:stop])
        content[start:stop] = random.choice([same_length] * 4 + [b"", 2 * content[start:stop]])
    return bytes(content)


def mutated_text(text, random):
    pieces = [*"[]{}(),:<>'\"-=x0 \0é", "NaN", "1e999", "9" * 5000, "[" * 5000, "{" * 5000]
    for _ in range(random.choice([1, 1, 2, 3])):
        start = random.randrange(len(text) + 1)
        stop = start + random.choice([0, 1, 1, 3])
        piece = random.choice([random.choice(pieces), str(random.choice(INTEGERS)), ""])
        text = text[:start] + random.choice([piece, piece, 2 * text[start:stop]]) + text[stop:]
    return text


def mutated_array(array, random):
    array = np.array(array)
    with np.errstate(all="ignore"):
        match random.choice(["value", "value", "value", "size", "size", "axes", "dtype"]):
            case "value" if array.size and array.dtype.kind in "iuf":
                value = random.choice(FLOATS if array.dtype.kind == "f" else INTEGERS)
                array.flat[random.randrange(array.size)] = np.array(value).astype(array.dtype)
                return array
            case "dtype" if array.dtype.kind in "iufb":
                return array.astype(random.choice(DTYPES))
            case "size" | "value" if array.ndim:
                shape, axis = list(array.shape), random.randrange(array.ndim)
                shape[axis] = random.choice([0, 1, shape[axis] + 1, abs(shape[axis] - 1), 17])
                return np.resize(array, shape)
    return random.choice([array[None], array[..., None], array.ravel(), array.T])


def mutated_feed(feed, random):
    """Also as what is no array of numbers at all."""
    array = np.asarray(feed)
    strange = [None, "text", [[1], [2, 3]], {"a": 1}, [array, array], 2**70, array * 1j, object()]
    strange += [array.astype(str), array.astype(object), np.ma.masked_all_like(array)]
    strange += [np.broadcast_to(array[:1], (2**40, *array.shape[1:])), np.zeros((2**40, 0))]
    strange += [np.broadcast_to(1.0, (2**40, *array.shape[1:]))]
    strange += [array[::-1], array.astype(array.dtype.newbyteorder()), array.tolist()]
    return random.choice(strange) if random.random() < 0.4 else mutated_array(array, random)


def mutated_model(proto, feeds, random):
    """A copy of both, with one to three faults."""
    proto, feeds = onnx.ModelProto.FromString(proto.SerializeToString()), dict(feeds)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        while not random.choice(_MUTATIONS)(proto, feeds, random):
            pass
    return proto, feeds


def _bodies(proto):
    pending = [proto.graph, *proto.functions]
    for body in pending:
        pending += [a.g for node in body.node for a in node.attribute if a.HasField("g")]
    return pending


def _nodes(proto):
    return [node for body in _bodies(proto) for node in body.node]


def _tensors(proto):
    held = [a.t for node in _nodes(proto) for a in node.attribute if a.HasField("t")]
    return [*proto.graph.initializer, *held]


def _edit_list(items, fresh, random):
    index = random.randrange(len(items) + 1)
    if index == len(items):
        items.append(fresh)
    elif random.random() < 0.2:
        del items[index]
    else:
        items[index] = fresh


def _change_attribute(proto, feeds, random):
    attributes = [a for node in _nodes(proto) for a in node.attribute]
    if not attributes:
        return False
    attribute = random.choice(attributes)
    match attribute.type if random.random() < 0.85 else None:
        case AttributeProto.INT:
            attribute.i = random.choice(INTEGERS)
        case AttributeProto.FLOAT:
            attribute.f = random.choice(FLOATS)
        case AttributeProto.INTS:
            _edit_list(attribute.ints, random.choice(INTEGERS), random)
        case AttributeProto.FLOATS:
            _edit_list(attribute.floats, random.choice(FLOATS), random)
        case _:
            other = random.choice([2, 1.5, "", b"\xff", [1, 2], [1.0, 2.0], ["a"]])
            attribute.CopyFrom(helper.make_attribute(attribute.name, other))
    return True


def _add_or_drop_attribute(proto, feeds, random):
    node = random.choice(_nodes(proto))
    if not onnx.defs.has(node.op_type, node.domain):
        return False
    declared = onnx.defs.get_schema(node.op_type, node.domain).attributes
    name = random.choice([*sorted(declared), "unknown"])
    for attribute in node.attribute:
        if attribute.name == name:
            node.attribute.remove(attribute)
            return True
    integers = [random.choice([1, random.choice(INTEGERS)]) for _ in range(random.randint(1, 4))]
    values = {"INTS": integers, "FLOAT": random.choice(FLOATS), "STRING": "SAME_UPPER"}
    kind = declared[name].type.name if name in declared else None
    node.attribute.append(helper.make_attribute(name, values.get(kind, random.choice(INTEGERS))))
    return True


def _change_constant(proto, feeds, random):
    if not (tensors := _tensors(proto)):
        return False
    tensor = random.choice(tensors)
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):  # an earlier fault
        return False
    tensor.CopyFrom(numpy_helper.from_array(mutated_array(array, random), tensor.name))
    return True


def _misdeclare_constant(proto, feeds, random):
    if not (tensors := _tensors(proto)):
        return False
    tensor = random.choice(tensors)
    if random.random() < 0.3:
        tensor.data_type = random.choice([*TensorProto.DataType.values(), 99])
    elif random.random() < 0.5:
        _edit_list(tensor.dims, random.choice(INTEGERS), random)
    else:  # no data is missing from a tensor with an empty axis, however long its others are
        tensor.dims[:] = random.sample([0, random.choice(INTEGERS), *tensor.dims[2:]], 2)
        tensor.raw_data = b""
    return True


def _change_input(proto, feeds, random):
    """With its declaration, so that the fault gets past the check of the feeds."""
    fed = [x for x in proto.graph.input if isinstance(feeds.get(x.name), np.ndarray)]
    if not fed:
        return False
    value = random.choice(fed)
    feeds[value.name] = array = mutated_array(feeds[value.name], random)
    value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    value.type.tensor_type.ClearField("shape")
    return True


def _misdeclare_value(proto, feeds, random):
    declared = random.choice([*proto.graph.input, *proto.graph.output]).type
    if random.random() < 0.3:
        declared.CopyFrom(helper.make_sequence_type_proto(declared))
    elif random.random() < 0.5:
        declared.tensor_type.elem_type = random.choice([*TensorProto.DataType.values(), 99])
    else:
        declared.tensor_type.shape.dim.add(dim_value=random.choice(INTEGERS))
    return True


def _change_edge(proto, feeds, random):
    nodes = _nodes(proto)
    names = [name for node in nodes for name in (*node.input, *node.output)]
    node = random.choice(nodes)
    edges = node.input if random.random() < 0.8 else node.output
    _edit_list(edges, random.choice([*names, "", "fresh"]), random)
    return True


def _change_operator(proto, feeds, random):
    node = random.choice(_nodes(proto))
    node.op_type = random.choice([*OPERATORS, *[f.name for f in proto.functions] * 100])
    if random.random() < 0.7:
        del node.attribute[:]
    return True


def _change_opset(proto, feeds, random):
    versions = [*range(1, onnx.defs.onnx_opset_version()), *INTEGERS[-8:]]
    random.choice(proto.opset_import).version = random.choice(versions)
    return True


_MUTATIONS = [
    *[_change_attribute, _change_input, _change_constant] * 3,
    *[_add_or_drop_attribute, _change_edge] * 2,
    _misdeclare_constant,
    _misdeclare_value,
    _change_operator,
    _change_opset,
]
