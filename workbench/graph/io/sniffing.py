"""Says what a file is, when it is not the ONNX model that its name promised."""

_EXPORT = "Export the model with torch.onnx.export, and load that file."

# Where a signature lies, the signature, and what to tell the user.
_SIGNATURES = [
    (0, b"version https://git-lfs", "is a Git LFS pointer. Fetch the model with `git lfs pull`."),
    (0, b"PK\x03\x04", f"is a zip archive, such as a PyTorch .pt file. Unpack it, or: {_EXPORT}"),
    (0, b"\x80\x02", f"is a pickle, such as an old PyTorch checkpoint. {_EXPORT}"),
    (0, b"\x80\x04", f"is a pickle. {_EXPORT}"),
    (0, b"\x80\x05", f"is a pickle. {_EXPORT}"),
    (0, b"\x1f\x8b", "is compressed with gzip. Unpack it first."),
    (0, b"\x89HDF", "is an HDF5 file, such as a Keras model. Convert it with tf2onnx."),
    (0, b"GGUF", "is a GGUF model. Look for an ONNX export of it."),
    (4, b"ORTM", "is in ONNX Runtime's .ort format. Load the .onnx file that it was made from."),
    (4, b"ODTC", "is an ONNX Runtime training checkpoint, which holds no graph."),
    (4, b"TFL3", "is a TensorFlow Lite model. Convert it with tf2onnx."),
    (8, b'{"', "is a safetensors file, which holds no graph. Open it with load_checkpoint."),
]


def describe(content: bytes) -> str:
    """The rest of a sentence that begins with the file's name."""
    if not content:
        return "is empty. Download or export it again."
    for offset, signature, description in _SIGNATURES:
        if content.startswith(signature, offset):
            return description
    if content[:64].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        return "is a web page. Download the file itself, through the page's raw or download link."
    if content.startswith(b"\x08"):  # an ONNX file begins with its IR version
        return "begins like an ONNX model, but is cut short or damaged. Download it again."
    return "is not an ONNX model. Check that it is the right file."
