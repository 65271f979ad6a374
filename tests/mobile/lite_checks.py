"""Convert a TensorFlow Lite file, and require that the interpreter agrees."""

from harness import convert
from lite_files import unpacked
from tf2torch.templates.weights.tflite_reading import tflite_op_name


def kinds_in(content):
    model = unpacked(content)
    return {
        tflite_op_name(model, op) for g in model.subgraphs for op in g.operators or ()
    }


def written(folder, content, name="model.tflite"):
    (folder / name).write_bytes(content)
    return folder / name


def verified(folder, content, reference="the TFLite interpreter", **options):
    converted = convert(written(folder, content), folder, verify=True, **options)
    verification = converted.conversion.verification
    assert (verification.status, verification.reason) == (
        "verified",
        "",
    ), verification.reason
    assert verification.reference == reference, verification.notes
    return converted
