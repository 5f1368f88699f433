"""The HTTP endpoint of `segkit serve`, and its page in a browser."""

import base64
import http.client
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from generated import live_model, save, smooth_image, with_labels
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from test_report import BROWSER
from test_stored_formats import unpack
from werkzeug.datastructures import FileStorage
from werkzeug.serving import make_server
from werkzeug.test import encode_multipart

import segkit
from segkit.core.labels import LabelSpace
from segkit.io.provenance import is_unchanged, origin_of
from segkit.models.weights import save_weights
from segkit.serving.answers import ServedModel
from segkit.serving.app import create_app
from segkit.serving.hosts import Hosts

NAMES = ["<script>alert(1)</script>", "<img src=x onerror=alert(1)>", "道路", "d", "e"]
LOOPBACK = Hosts("127.0.0.1", "127.0.0.1")
AS_DROPPED = """([bytes, name]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([new Uint8Array(bytes)], name));
  return transfer;
}"""
WATCHED_COMMAND = """
import os, sys
sys.modules["torch"] = None  # so importing it fails
def report_writing(event, arguments):
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        print("opened for writing:", arguments[0], file=sys.stderr)
sys.addaudithook(report_writing)
from segkit.cli import main
sys.exit(main())
"""


def encoded(pixels, format="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


def as_tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def decoded(content):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(content) if isinstance(content, str) else content)))


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "model.safetensors"
    model, card = live_model("danet")
    save_weights(path, model, with_labels(card, LabelSpace.of(NAMES)))
    return segkit.load(path, device="cpu", precision="fp32")


@pytest.fixture
def app(predictor):
    return create_app(ServedModel(predictor, "<b>model"), LOOPBACK)


def test_the_command_serves_onnx_without_torch_to_many_at_once_and_writes_no_file(tmp_path):
    graph = unpack("format-1", tmp_path) / "model.onnx"  # an export would take longer than all of this test
    images = [smooth_image(48 + seed, 64, seed) for seed in range(20)]
    # Large enough, as a request and as an answer, for waitress and Werkzeug to use temporary files.
    noise = np.random.default_rng(0).integers(0, 256, (1000, 1300, 3), np.uint8)
    boundary, form = encode_multipart({"image": FileStorage(io.BytesIO(encoded(noise, "BMP")), "a.bmp")})
    command = [sys.executable, "-B", "-c", WATCHED_COMMAND, "serve", graph, "--port", "0"]
    server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    try:
        announcement = server.stderr.readline()
        port = int(re.search(r"model.onnx at http://127\.0\.0\.1:(\d+) ", announcement)[1])

        def post(path, body, headers=()):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("POST", path, body, dict(headers))
            response = connection.getresponse()
            return response.status, response.read()

        bodies = [encoded(images[0])[:200], bytes(50_000_001), *map(encoded, images)]
        with ThreadPoolExecutor(len(bodies)) as pool:
            broken, oversized, *answers = pool.map(lambda body: post("/mask", body), bodies)
        assert broken[0] == 400 and "cannot be read" in json.loads(broken[1])["error"]
        assert oversized[0] == 413 and "over 50 MB" in json.loads(oversized[1])["error"]
        for (status, png), expected in zip(answers, segkit.load(graph).predict(images), strict=True):
            assert status == 200 and np.array_equal(decoded(png), expected)
        assert post("/mask", None, {"Content-Length": str(10**10)})[0] == 413
        status, answer = post("/view", form, {"Content-Type": f"multipart/form-data; boundary={boundary}"})
        assert status == 200 and len(answer) > 2**20
        status, answer = post("/attention?x=1&y=1", bodies[-1])
        assert status == 400 and ".safetensors" in json.loads(answer)["error"]
    finally:
        server.send_signal(signal.SIGINT)
        messages = server.communicate(timeout=60)[1]
    assert (server.returncode, messages) == (0, "")


def test_the_answers_are_the_predictors(app, predictor, tmp_path):
    image = smooth_image(50, 70)
    probabilities = predictor.probabilities(image)
    client = app.test_client()
    answer = client.post("/predict", data={"file": (io.BytesIO(encoded(image)), "a.png")}).json
    assert np.array_equal(decoded(answer["mask"]), probabilities.argmax(0))
    assert np.abs(decoded(answer["confidence"]) / 255 - probabilities.max(0)).max() < 0.003
    areas = np.bincount(probabilities.argmax(0).ravel(), minlength=5)
    assert answer["classes"] == [{"name": n, "pixels": a, "share": a / 3500} for n, a in zip(NAMES, areas, strict=True)]

    mask = tmp_path / "mask.png"
    mask.write_bytes(client.post("/mask", data=as_tiff(image)).data)
    assert np.array_equal(decoded(mask.read_bytes()), probabilities.argmax(0))
    assert origin_of(mask).names == tuple(NAMES) and is_unchanged(mask, origin_of(mask))

    answer = client.post("/attention?x=60&y=5", data=encoded(image)).json
    expected = predictor.attention(image, 60, 5).maps
    assert {row["name"]: row["weights"] for row in answer["maps"]} == {k: v.tolist() for k, v in expected.items()}
    assert answer["box"] == {"left": 0, "top": 0, "width": 70, "height": 50}


def test_what_cannot_be_segmented_is_refused_with_the_reason(app):
    image = smooth_image(32, 32)
    huge = io.BytesIO()
    Image.new("1", (9000, 8000)).save(huge, "PNG")
    huge_tiff = as_tiff(None, shape=(16, 16), dtype="uint8", metadata=None)
    with tifffile.TiffFile(io.BytesIO(huge_tiff)) as tiff:
        at = tiff.pages.first.tags["ImageWidth"].valueoffset
    huge_tiff = huge_tiff[:at] + (5_000_000).to_bytes(4, sys.byteorder) + huge_tiff[at + 4 :]
    for path, body, status, reason in [
        ("/mask", b"", 400, "Send one image"),
        ("/mask", {name: (io.BytesIO(encoded(image)), name) for name in "ab"}, 400, "Send one image"),
        ("/mask", b"%!PS-Adobe-3.0", 400, "none of PNG"),
        ("/mask", b"II*\0\xff\xff", 400, "cannot be read"),
        ("/mask", huge.getvalue(), 413, "9,000 x 8,000"),
        ("/mask", huge_tiff, 413, "5,000,000 x 16"),
        ("/mask", as_tiff(np.stack([image, image])), 400, "several pages"),
        ("/mask", encoded(image, "GIF", save_all=True, append_images=[Image.fromarray(~image)]), 400, "several pages"),
        ("/mask", as_tiff(np.ones((32, 32, 6), np.uint8), planarconfig="contig"), 400, "the model learnt from"),
        ("/attention?x=1", encoded(image), 400, "which pixel"),
        ("/attention?x=32&y=0", encoded(image), 400, "from 0 to 31"),
        ("/answers.py", b"", 404, "not found"),
    ]:
        response = app.test_client().post(path, data=body)
        assert response.status_code == status and reason in response.json["error"], reason


def test_other_sites_are_refused(predictor, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "Lab")
    everywhere = Hosts("0.0.0.0", "0.0.0.0")
    for hosts, headers, status in [
        (LOOPBACK, {"Host": "localhost:9000"}, 200),
        (LOOPBACK, {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"}, 200),
        (LOOPBACK, {"Host": "other.example:8000", "Origin": "http://other.example:8000"}, 403),
        (LOOPBACK, {"Host": "localhost.other.example"}, 403),
        (LOOPBACK, {"Host": "192.0.2.1"}, 403),
        (LOOPBACK, {"Host": "lab"}, 403),
        (LOOPBACK, {"Host": "[::1"}, 403),
        (LOOPBACK, {"Host": "localhost:8000", "Origin": "http://other.example"}, 403),
        (LOOPBACK, {"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        (LOOPBACK, {"Host": "localhost:8000", "Origin": "null"}, 403),
        (everywhere, {"Host": "192.0.2.1:8000"}, 200),
        (everywhere, {"Host": "lab.local:8000"}, 200),
        (everywhere, {"Host": "other.example:8000"}, 403),
    ]:
        client = create_app(ServedModel(predictor, "model"), hosts).test_client()  # which opens no socket
        assert (
            client.get("/model", environ_overrides={f"HTTP_{k.upper()}": v for k, v in headers.items()}).status_code
            == status
        ), headers


def test_a_port_that_is_taken_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in cli("serve", "model", "--port", port, status=2)
    assert "is no port" in cli("serve", "model", "--port", 70000, status=2)


@pytest.fixture
def url(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}/"
    server.shutdown()


@pytest.mark.skipif(not BROWSER, reason="no Chromium on the PATH, so the page is not tested in a browser")
def test_the_page_on_a_phone(url, predictor, tmp_path):
    image = save(tmp_path / "<i>photo.png", smooth_image(60, 90))
    mask, confidence = map(np.asarray, predictor.predict_with_confidence(image))
    colors = np.array(predictor.labels.colors)
    (tmp_path / "notes.png").write_text("no picture")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 380, "height": 800}, has_touch=True)
        surprises, requests = [], []
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("dialog", lambda dialog: surprises.append(dialog))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        expect(page.locator("#legend .name")).to_have_text(NAMES)
        expect(page.locator("h1")).to_have_text("<b>model")

        page.set_input_files("#file", tmp_path / "notes.png")
        expect(page.get_by_role("alert")).to_contain_text("notes.png: The image cannot be read")
        dropped = page.evaluate_handle(AS_DROPPED, [list(image.read_bytes()), image.name])
        page.dispatch_event("#invitation", "drop", {"dataTransfer": dropped})
        expect(page.locator("#image-name")).to_have_text(image.name)
        expect(page.get_by_role("alert")).to_be_hidden()
        largest_first = [index for index in np.argsort(-np.bincount(mask.ravel())) if index in mask]
        expect(page.locator("#legend .name")).to_have_text([NAMES[index] for index in largest_first])
        box = page.locator("#frame").bounding_box()

        def centre_of(x, y):
            return box["x"] + (x + 0.5) * box["width"] / 90, box["y"] + (y + 0.5) * box["height"] / 60

        def difference_from(expected):
            """Between the screen and a picture of the image's size."""
            screen = Image.open(io.BytesIO(page.locator("#frame").screenshot())).convert("RGB")
            return np.abs(np.asarray(screen.resize((90, 60), Image.NEAREST), int) - expected).mean()

        page.get_by_label("Overlay").fill("0")
        assert difference_from(np.asarray(Image.open(image))) < 6
        page.get_by_label("Overlay").fill("100")
        assert difference_from(colors[mask]) < 3
        page.locator("#legend button").first.click()
        assert difference_from(np.where((mask == largest_first[0])[..., None], colors[mask], Image.open(image))) < 6

        for x, y in [(3, 50), (44, 20), (85, 7)]:
            page.mouse.move(*centre_of(x, y))
            sure = round(confidence[y, x] / 2.55)
            expect(page.locator("#readout > *")).to_have_text(["", NAMES[mask[y, x]], f"{sure}% sure", f"at {x}, {y}"])

        page.touchscreen.tap(*centre_of(70, 40))
        expect(page.locator("#attention-title")).to_have_text("Attention at 70, 40")
        expect(page.locator("#maps .name")).to_have_text(["position", "channel"])
        expect(page.locator("#heat")).to_be_visible()
        heat = decoded(page.get_attribute("#heat", "src").partition(",")[2])
        assert heat[..., 1].ravel()[predictor.attention(image, 70, 40).maps["position"].argmax()] == heat[..., 1].max()

        with page.expect_download() as download:
            page.get_by_text("Download the mask").click()
        assert np.array_equal(decoded(download.value.path().read_bytes()), mask)
        assert page.evaluate("document.documentElement.scrollWidth") == 380
        assert surprises == []
        assert all(request.startswith((url, "data:", "blob:")) for request in requests)
