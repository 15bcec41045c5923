import base64
import contextlib
import http.server
import io
import json
import re
import shlex
import struct
from concurrent import futures
from pathlib import Path

import grpc
import numpy as np
import png
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, PngImagePlugin
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

from tfdomains.errors import InputError
from tfdomains.export import saved_model


@pytest.fixture(scope="module")
def model(make_randomized_model):
    return make_randomized_model(channels_b=1)


@pytest.fixture(scope="module")
def run_dir(model, create_run_directory):
    return create_run_directory(model)


@pytest.fixture(scope="module")
def export_result(run_dir, run_command, tmp_path_factory):
    """The version directory that the export command wrote, and the command's stdout."""
    base = tmp_path_factory.mktemp("my models") / "dn"
    (base / "9").mkdir(parents=True)
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        run_command("export", run_dir=run_dir, output=base)
    assert sorted(path.name for path in base.iterdir()) == ["10", "9"]
    return base / "10", stdout.getvalue()


@pytest.fixture(scope="module")
def exported(export_result):
    return export_result[0]


def read_nodes(directory):
    saved = saved_model_pb2.SavedModel.FromString((directory / "saved_model.pb").read_bytes())
    library = saved.meta_graphs[0].graph_def.library
    return [node for function in library.function for node in function.node_def]


def count_saved_values(directory):
    shapes = tf.train.list_variables(str(directory / "variables" / "variables"))
    return sum(int(np.prod(shape)) for _, shape in shapes if shape)


def read_warmup_requests(directory):
    records = tf.data.TFRecordDataset(directory / "assets.extra" / "tf_serving_warmup_requests")
    logs = map(prediction_log_pb2.PredictionLog.FromString, records.as_numpy_iterator())
    return {
        log.predict_log.request.model_spec.signature_name: log.predict_log.request for log in logs
    }


def write_png(path, samples, **options):
    height, width, channels = samples.shape
    if "palette" not in options:
        options |= {"greyscale": channels < 3, "alpha": channels in (2, 4)}
    with path.open("wb") as file:
        png.Writer(width, height, **options).write(file, samples.reshape(height, -1).tolist())


def read_png(data):
    width, height, rows, info = png.Reader(bytes=data).asDirect()
    return np.array(list(rows), int).reshape(height, width, -1), info["bitdepth"]


def assert_matches_output_file(data, path, tolerance):
    (actual, actual_depth), (expected, expected_depth) = map(read_png, (data, path.read_bytes()))
    assert (actual.shape, actual_depth) == (expected.shape, expected_depth), path.name
    assert np.abs(actual - expected).max() <= tolerance, path.name


@pytest.fixture(scope="module")
def input_directory(photo, tmp_path_factory):
    directory, small = tmp_path_factory.mktemp("inputs"), photo.resize((75, 50))
    for code in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[code % 2]
        exif.update({ExifTags.Base.Make: "phone", ExifTags.Base.Orientation: code})
        small.save(directory / f"exif_{code}.jpg", exif=exif)
    small.save(directory / "exif_png.png", exif=exif)
    small.save(directory / "xmp.jpg", xmp=b'<x tiff:Orientation="6"/>')
    small.save(directory / "exif_in_comment.jpg", comment=exif.tobytes())
    for name, keyword, text in (
        ("xmp_text", "XML:com.adobe.xmp", "<tiff:Orientation>7</tiff:Orientation>"),
        ("exif_text", "Raw profile type exif", f"\nexif\n0\n{exif.tobytes().hex()}\n"),
    ):
        (text_chunks := PngImagePlugin.PngInfo()).add_text(keyword, text, zip=True)
        small.save(directory / f"{name}.png", pnginfo=text_chunks)
    photo.save(directory / "large.jpg", progressive=True)
    small.convert("L").save(directory / "grayscale.jpg")
    small.quantize(16).save(directory / "palette_trns.png", transparency=3)
    small.quantize(4).save(directory / "palette.png")
    small.convert("RGBA").save(directory / "opaque.png")
    small.resize((1, 1)).save(directory / "one_pixel.png")
    gray = np.asarray(small.convert("L"), int)[..., None]
    for depth in 1, 2, 4:
        write_png(directory / f"depth_{depth}.png", gray >> (8 - depth), bitdepth=depth)
    write_png(directory / "depth_16.png", gray * 257, bitdepth=16)
    for foreground in 0, 255:
        write_png(
            directory / f"drawing_{foreground}.png",
            np.dstack([np.full_like(gray, foreground), gray]),
        )
    write_png(directory / "translucent.png", np.dstack([small, gray * (gray > 99)]))
    return directory


@pytest.mark.parametrize(
    "direction, signature",
    [("a_to_b", "serving_default"), pytest.param("b_to_a", "b_to_a", marks=pytest.mark.slow)],
)
def test_served_images_match_the_translate_command(
    exported,
    run_dir,
    run_command,
    query_saved_model,
    input_directory,
    tmp_path,
    direction,
    signature,
):
    paths = sorted(input_directory.iterdir())
    request = {"image_bytes": [path.read_bytes() for path in paths]}
    (response,) = query_saved_model(exported, [(signature, request)])
    output = tmp_path / "output"
    run_command(
        "translate", run_dir=run_dir, input=input_directory, output=output, direction=direction
    )

    for path, data in zip(paths, response["image_bytes"], strict=True):
        assert_matches_output_file(data, output / f"{path.stem}.png", tolerance=1)


@pytest.mark.slow
def test_16_bit_color_domain_matches_the_translate_command(
    make_randomized_model, create_run_directory, run_command, rng, tmp_path
):
    model = make_randomized_model(levels_a="1000,3000", levels_b="0,4095", channels_b=1)
    model.export(tmp_path / "1")
    (inputs := tmp_path / "inputs").mkdir()
    color, alpha = rng.integers(900, 3100, (9, 14, 3)), rng.integers(0, 4, (9, 14, 1)) * 21845
    for name, samples in {"rgb": color, "rgba": np.dstack([color, alpha])}.items():
        write_png(inputs / f"{name}.png", samples, bitdepth=16)
    run_command(
        "translate", run_dir=create_run_directory(model), input=inputs, output=tmp_path / "output"
    )

    with saved_model.open_session(tmp_path / "1") as predict:
        for path in inputs.iterdir():
            (data,) = predict("a_to_b", {"image_bytes": [path.read_bytes()]})["image_bytes"]
            assert_matches_output_file(data, tmp_path / "output" / path.name, tolerance=1)
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"1000\.\.3000.*5000\.\.5000"):
            predict("a_to_b_tensor", {"images": [color, np.full_like(color, 5000)]})


@pytest.mark.slow
def test_float_domain_is_served_in_stored_units_by_the_tensor_signatures(
    make_randomized_model, rng, tmp_path
):
    model = make_randomized_model(levels_a="-0.5,1.5,float32", levels_b="-40,60,float32")
    model.export(tmp_path / "1")
    floats = rng.uniform(-1, 1, (2, 32, 32, 3)).astype("float32")

    with saved_model.open_session(tmp_path / "1") as predict:
        actual = predict("a_to_b_tensor", {"images": floats + 0.5})["images"]
        np.testing.assert_allclose(actual, 50 * model.translate(floats) + 10, atol=5e-3)
        for name, inputs, cause in (
            ("serving_default", {"image_bytes": [b""]}, "use the signature a_to_b_tensor"),
            ("a_to_b_tensor", {"images": floats * np.nan}, "NaN"),
            ("a_to_b_tensor", {"images": floats + 9}, r"range -0\.5\.\.1\.5"),
        ):
            with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
                predict(name, inputs)
    assert set(read_warmup_requests(tmp_path / "1")) == {"a_to_b_tensor", "b_to_a_tensor"}


def test_printed_server_command_names_the_model_of_the_documented_clients(export_result):
    directory, stdout = export_result
    arguments = shlex.split(stdout.partition("next: ")[2])

    assert {"--model_name=dn", f"--model_base_path={directory.parent}"} <= set(arguments)


def test_export_pins_no_operation_to_a_device(exported):
    # tf.saved_model.save itself places the checkpoint's operations on the CPU.
    computations = [node for node in read_nodes(exported) if node.op.startswith(("Conv", "Mul"))]
    assert computations and not any(node.device for node in computations)


def test_tensors_are_served_and_invalid_files_fail_with_the_cause(
    exported, model, query_saved_model, photo, rng
):
    images, file = rng.integers(0, 256, (3, 32, 32, 3), np.uint8), io.BytesIO()
    photo.save(file, "jpeg")
    oversized = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 50_000, 50_000)
    invalid_files = [b"", b"<html>404</html>", oversized, file.getvalue()[:5000]]
    requests = [
        ("a_to_b_tensor", {"images": images}),
        ("b_to_a_tensor", {"images": images[:, :5, :, :1]}),
        *(("a_to_b", {"image_bytes": [data]}) for data in invalid_files),
    ]
    same_size, other_size, *errors = query_saved_model(exported, requests)

    np.testing.assert_allclose(same_size["images"].astype(int), model.translate(images), atol=1)
    assert other_size["images"].shape == (3, 5, 32, 3)
    causes = ["a JPEG or a PNG"] * 2 + ["over 80000000 pixels", "Invalid JPEG"]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))


def test_warmup_file_has_a_valid_request_for_every_signature(exported):
    requests = read_warmup_requests(exported)

    assert set(requests) == {
        "serving_default",
        "a_to_b",
        "b_to_a",
        "a_to_b_tensor",
        "b_to_a_tensor",
    }
    with saved_model.open_session(exported) as predict:
        for name, request in requests.items():
            (key,) = request.inputs
            assert len(predict(name, {key: tf.make_ndarray(request.inputs[key])})[key]) == 2


@pytest.mark.slow
def test_mirrored_mixed_precision_model_exports_as_float32(
    exported, model, make_randomized_model, two_devices, tmp_path
):
    with two_devices.scope():
        make_randomized_model(channels_b=1, dtype="mixed_float16").export(tmp_path / "1")

    bases = sum(np.prod(w.shape) for w in model.core.weights if w.name == "bases")
    expected_count = (
        model.translator.count_params() - bases + bases // 5 * 9
    )  # 5 bases yield a 3x3 kernel.
    assert (
        count_saved_values(exported) == count_saved_values(tmp_path / "1") == expected_count - 2
    )  # Two scalars.
    for node in read_nodes(tmp_path / "1"):
        assert "PyFunc" not in node.op and node.op != "Qr"
        assert not node.attr["_XlaMustCompile"].b
        assert node.attr["T"].type != tf.float16.as_datatype_enum


@pytest.mark.slow
def test_only_the_cpu_export_stores_winograd_kernels(make_randomized_model, tmp_path):
    model = make_randomized_model(recipe="paper", filters=32, blocks=1, image_size=64)
    for device in "cpu", "gpu":
        model.export(tmp_path / device, device=device)

    assert count_saved_values(tmp_path / "gpu") == model.translator.count_params()
    assert count_saved_values(tmp_path / "cpu") > 2 * model.translator.count_params()


def test_export_rejects_an_existing_version_and_mixed_formats(
    exported, model, run_dir, run_failing_command
):
    with pytest.raises(InputError, match="exists"):
        model.export(exported)
    assert "numbered versions" in run_failing_command("export", run_dir=run_dir, output=exported)
    assert "would fail" in run_failing_command(
        "export", run_dir=run_dir, output=exported.parent, format="onnx"
    )


def test_export_that_fails_the_self_check_leaves_no_files(model, tmp_path, monkeypatch):
    monkeypatch.setattr(type(model), "translate", lambda self, x, d: np.zeros_like(x[..., :1]))
    with pytest.raises(RuntimeError, match="Keras model"):
        model.export(tmp_path / "1")

    assert not list(tmp_path.iterdir())


def test_documented_clients_receive_an_image(exported, photo, monkeypatch):
    class RestHandler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert self.path == "/v1/models/dn:predict"
            files = [base64.b64decode(row["b64"], validate=True) for row in body["instances"]]
            pngs = predict(body["signature_name"], {"image_bytes": files})["image_bytes"]
            rows = [{"b64": base64.b64encode(data).decode()} for data in pngs]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"predictions": rows}).encode())

    class GrpcServicer(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            inputs = {key: tf.make_ndarray(value) for key, value in request.inputs.items()}
            outputs = predict(request.model_spec.signature_name, inputs).items()
            return predict_pb2.PredictResponse(
                outputs={k: tf.make_tensor_proto(v) for k, v in outputs}
            )

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    photo.save(file := io.BytesIO(), "jpeg")
    markdown = (Path(__file__).parents[2] / "docs" / "serving.md").read_text()
    with (
        saved_model.open_session(exported) as predict,
        http.server.HTTPServer(("127.0.0.1", 0), RestHandler) as rest,
        futures.ThreadPoolExecutor(2) as threads,
    ):
        rest.timeout = 60
        threads.submit(rest.handle_request)
        server = grpc.server(threads)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(GrpcServicer(), server)
        for documented_port, port in (
            (8501, rest.server_port),
            (8500, server.add_insecure_port("127.0.0.1:0")),
        ):
            markdown = markdown.replace(f"localhost:{documented_port}", f"127.0.0.1:{port}")
        server.start()
        rest_client, grpc_client = re.findall(r"```python\n(.*?)```", markdown, re.DOTALL)
        for client in rest_client, grpc_client:
            exec(client, namespace := {"photo": file.getvalue()})
            assert Image.open(io.BytesIO(namespace["png"])).size == photo.size
        server.stop(0).wait()
