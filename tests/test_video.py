"""Videos and cameras. OpenCV's own writer makes the inputs, and FFmpeg and Chromium judge the results."""

import csv
import itertools
import signal
import struct
import time
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from generated import live_weights, save, smooth_image
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from test_report import BROWSER

import segkit
from segkit.core.errors import InputError
from segkit.inference.command import predict
from segkit.inference.predictor import Predictor
from segkit.io.frames import read_video
from segkit.io.video import VideoFile
from segkit.io.video_writer import VideoWriter

ONE = 1 << 16
OPENCV = (cv2.getVersionMajor(), cv2.getVersionMinor())
decodes_av1 = pytest.mark.skipif(OPENCV < (4, 14) or OPENCV == (5, 0), reason="this OpenCV cannot decode AV1")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    return live_weights(tmp_path_factory.mktemp("model") / "m.safetensors", "fcn")


def panning(count, size=(48, 64)):
    wide = smooth_image(size[0], size[1] + 3 * count)
    return [np.ascontiguousarray(wide[:, 3 * number : 3 * number + size[1]]) for number in range(count)]


def write_video(path, frames, rate=25, codec="mp4v"):
    path.parent.mkdir(exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def write_av1(path, frames, times):
    with VideoWriter(path, 25) as writer:
        for frame, seconds in zip(frames, times, strict=True):
            writer.write(frame, seconds)
    return path


def packets(path):
    """The time of each frame, and the rate."""
    capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1])
    times = [capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 for _ in iter(capture.grab, False)]
    return times, capture.get(cv2.CAP_PROP_FPS)


def decode(path):
    capture = cv2.VideoCapture(str(path))
    return np.array([capture.retrieve()[1][..., ::-1] for _ in iter(capture.grab, False)])


def with_matrix(path, a, b, c, d):
    content = bytearray(path.read_bytes())
    matrix = content.rindex(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", a * ONE, b * ONE, 0, c * ONE, d * ONE)
    path.write_bytes(content)
    return path


def files_in(out):
    return sorted(path.relative_to(out).as_posix() for path in out.glob("*/*"))


@decodes_av1
def test_each_frame_gets_its_own_overlay_mask_and_areas(cli, model, tmp_path):
    video, out = write_video(tmp_path / "a.mp4", panning(31), 24000 / 1001), tmp_path / "out"
    cli("predict", model, video, "--out", out, "--areas", "csv")
    frames, predictor = decode(video), segkit.load(model)
    masks = np.array(predictor.predict(frames))
    assert len(np.unique(masks)) > 2
    assert np.array_equal(tifffile.imread(out / "masks/a.tif"), masks)

    expected = frames / 2 + np.array(predictor.labels.colors)[masks] / 2
    shown = decode(out / "overlays/a.mp4")
    errors = np.abs(shown[:, None] - expected[None]).mean((2, 3, 4))
    assert errors.argmin(1).tolist() == list(range(31))
    assert errors.min(1).max() < 12
    assert packets(out / "overlays/a.mp4")[1] == pytest.approx(packets(video)[1], rel=1e-4)

    rows = list(csv.DictReader((out / "areas.csv").read_text().splitlines()))
    counts = [np.bincount(mask.ravel(), minlength=5) for mask in masks]
    assert [int(row["pixels"]) for row in rows] == np.ravel(counts).tolist()
    assert (rows[-1]["frame"], float(rows[-1]["seconds"])) == ("30", pytest.approx(30 * 1001 / 24000, abs=1e-3))


@decodes_av1
@settings(max_examples=10)
@given(st.lists(st.integers(5, 4000), min_size=0, max_size=64), st.integers(1, 40), st.integers(1, 40))
def test_any_times_and_sizes_come_back(tmp_path_factory, gaps, height, width):
    times = np.cumsum([0, *gaps]) / 1000
    path = write_av1(tmp_path_factory.mktemp("v") / "a.mp4", panning(len(times), (height, width)), times)
    assert packets(path)[0] == pytest.approx(times, abs=1e-5)
    frames = list(read_video(path))
    assert [frame.time for frame in frames] == pytest.approx(times, abs=1e-3)
    assert {frame.pixels.shape for frame in frames} == {(height, width, 3)}


@pytest.mark.parametrize(
    ("matrix", "upright"),
    [
        ((0, 1, -1, 0), lambda stored: np.rot90(stored, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda stored: stored[::-1, ::-1]),
        ((-1, 0, 0, 1), np.fliplr),
        ((0, 1, 1, 0), lambda stored: stored.swapaxes(0, 1)),
    ],
)
def test_frames_are_as_a_player_shows_them(tmp_path, matrix, upright):
    stored = decode(video := write_video(tmp_path / "a.mov", panning(2)))
    assert np.array_equal(next(read_video(with_matrix(video, *matrix))).pixels, upright(stored[0]))


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "FFV1"), ("a.avi", "MJPG"), ("a.ts", "mp4v")])
def test_other_containers_keep_their_frames_and_rate(tmp_path, name, codec):
    frames = read_video(write_video(tmp_path / name, panning(9), 30, codec))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(9) / 30, abs=1e-9)


@pytest.mark.skipif(not BROWSER, reason="no Chromium on the PATH, so the video is not tested in a browser")
@decodes_av1
def test_a_browser_plays_odd_sides_at_a_variable_rate(model, tmp_path):
    colors = [(250, 10, 10), (10, 250, 10), (10, 10, 250), (128, 128, 128)]
    frames = [np.full((45, 33, 3), color, np.uint8) for color in colors for _ in range(10)]
    times = np.cumsum([0, *[0.01] * 20, *[0.1] * 19])
    out = predict(model, write_av1(tmp_path / "a.mp4", frames, times), tmp_path / "out", frame_masks=True)
    masks, palette = tifffile.imread(out / "masks/a.tif"), np.array(segkit.load(model).labels.colors)
    look = """async time => {
        const video = document.querySelector("video"), canvas = new OffscreenCanvas(33, 45).getContext("2d");
        video.pause();
        await new Promise(resolve => { video.onseeked = resolve; video.currentTime = time; });
        canvas.drawImage(video, 0, 0);
        return [video.videoHeight, video.videoWidth, video.duration, [...canvas.getImageData(0, 0, 33, 45).data]];
    }"""
    with sync_playwright() as playwright:
        options = ["--disable-quic", "--allow-file-access-from-files"]
        page = playwright.chromium.launch(executable_path=BROWSER, args=options).new_page()
        (out / "page.html").write_text('<video src="overlays/a.mp4" preload="auto"></video>')
        page.goto((out / "page.html").as_uri())
        for number in (35, 5, 25, 15):
            *facts, pixels = page.evaluate(look, times[number] + 0.005)
            assert facts == pytest.approx([45, 33, 2.2], abs=1e-3)
            expected = frames[number] / 2 + palette[masks[number]] / 2
            assert np.median(np.abs(np.reshape(pixels, (45, 33, 4))[..., :3] - expected)) < 5


def test_the_middle_frame_is_found(tmp_path):
    with VideoFile(write_video(tmp_path / "a.mp4", panning(41))) as video:
        assert np.array_equal(video.middle_frame(), decode(video.path)[20])


def test_a_mixed_folder_is_done_once_and_its_results_are_no_inputs(cli, model, tmp_path, monkeypatch):
    write_video(tmp_path / "IMG_1.mov", panning(3))
    write_video(tmp_path / "x.mp4", panning(4)).rename(tmp_path / "clip")
    save(tmp_path / "IMG_1.jpg", smooth_image(20, 20))
    save(tmp_path / "scan.001", smooth_image(20, 20), format="PNG")
    for name in ("README", "code.ts", "more.ts"):
        (tmp_path / name).write_text("text")
    arguments = ("predict", model, tmp_path, "--out", out := tmp_path / "out")
    cli(*arguments)
    assert f"2 .ts files, {tmp_path / 'README'}." in cli.messages
    overlays = [f"overlays/{name}" for name in ("IMG_1.jpg", "IMG_1.mp4", "clip.mp4", "scan.jpg")]
    assert files_in(out) == ["masks/IMG_1.png", "masks/scan.png", *overlays]
    cli(*arguments, "--areas", "json")
    monkeypatch.setattr(Predictor, "classes_of_batch", lambda *_: pytest.fail("predicted again"))
    cli(*arguments)
    assert "4 of 4 inputs were already finished" in cli.messages
    assert ".json" not in cli.messages


def test_an_outdated_video_is_replaced_and_any_other_is_kept(cli, model, tmp_path):
    video, result = write_video(tmp_path / "a.mp4", panning(3)), tmp_path / "out/overlays/a.mp4"
    arguments = ("predict", model, video, "--out", tmp_path / "out")
    cli(*arguments)
    first = result.read_bytes()
    cli(*arguments, "--flip")
    assert result.read_bytes() != first
    turned = first.replace(struct.pack(">5i", ONE, 0, 0, 0, ONE), struct.pack(">5i", -ONE, 0, 0, 0, -ONE))
    for content, status, cause in ((turned, 0, "was changed"), (video.read_bytes(), 2, "is not marked")):
        result.write_bytes(content)
        cli(*arguments, "--flip", status=status)
        assert cause in cli.messages
        assert result.read_bytes() == content


def test_an_interrupted_video_leaves_nothing(cli, model, tmp_path, monkeypatch):
    calls, classes = itertools.count(), Predictor.classes_of_batch

    def interrupt(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return classes(*arguments)

    monkeypatch.setattr(Predictor, "classes_of_batch", interrupt)
    video = write_video(tmp_path / "a.mp4", panning(9))
    cli("predict", model, video, "--out", tmp_path / "out", "--frame-masks", status=130)
    assert files_in(tmp_path / "out") == []


def test_bad_videos_are_named_and_the_rest_are_written(cli, model, tmp_path):
    folder = tmp_path / "in"
    good = write_video(folder / "good.mp4", panning(3))
    for name, codec in (("cut1.mp4", "mp4v"), ("cut2.avi", "MJPG"), ("cut3.mkv", "FFV1")):
        content = write_video(folder / name, panning(20), codec=codec).read_bytes()
        (folder / name).write_bytes(content[: len(content) * 2 // 3])
    content = bytearray(write_video(folder / "hole.mp4", panning(40)).read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    (folder / "hole.mp4").write_bytes(content)
    (folder / "list.mp4").write_text(f"ffconcat version 1.0\nfile {good.name}\n")
    said = cli("predict", model, folder, "--out", tmp_path / "out", status=2)
    assert said.count("is cut short") == 3
    assert "hole.mp4 is damaged after" in said
    assert "list.mp4 is in no video format" in said
    assert files_in(tmp_path / "out") == ["overlays/good.mp4"]


def test_frames_and_masks_are_let_go_as_the_video_goes_on(model, tmp_path, monkeypatch):
    seen, held = [], []

    def classes(_, sources, rescale, confidences):
        (source,) = sources
        mask = source.pixels[..., 0] // 64
        seen.extend([weakref.ref(source.pixels), weakref.ref(mask)])
        held.append(sum(reference() is not None for reference in seen))
        return [mask]

    monkeypatch.setattr(Predictor, "classes_of_batch", classes)
    predict(model, write_video(tmp_path / "a.mp4", panning(70)), tmp_path / "out", areas="csv")
    assert len(held) == 70
    assert max(held) <= 20


class PretendCamera:
    """Stands in for `cv2.VideoCapture`, at 200 frames a second."""

    def __init__(self, frames=10**9):
        self.left, self.is_released = frames, False

    def isOpened(self):
        return True

    def read(self):
        time.sleep(0.005)
        self.left -= 1
        return (True, np.full((32, 48, 3), (0, 0, 200), np.uint8)) if self.left >= 0 else (False, None)

    def release(self):
        self.is_released = True


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@decodes_av1
def test_a_stopped_camera_leaves_a_playable_file_in_real_time(cli, model, tmp_path, monkeypatch, stop):
    camera, calls, classes = PretendCamera(), itertools.count(1), Predictor.classes_of_batch

    def slow_model(*arguments):
        time.sleep(0.03)
        if next(calls) % 4 == 0:
            signal.raise_signal(stop)
        return classes(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(cv2, "VideoCapture", {1: camera}.get)
        patch.setattr(Predictor, "classes_of_batch", slow_model)
        patch.setattr(time, "strftime", lambda *_: "now")
        for _ in range(2):
            cli("predict", model, "camera:1", "--out", tmp_path, "--frame-masks")
    assert camera.is_released
    assert sorted(path.stem for path in tmp_path.glob("overlays/*")) == ["camera1-now", "camera1-now-2"]
    times, _ = packets(tmp_path / "overlays/camera1-now.mp4")
    assert times[-1] > 0.06  # four frames in a row would span 0.015 s
    assert (
        len(decode(tmp_path / "overlays/camera1-now.mp4"))
        == len(tifffile.imread(tmp_path / "masks/camera1-now.tif"))
        == 4
    )


def test_a_camera_that_is_unplugged_or_gives_nothing(model, tmp_path, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", {0: PretendCamera(frames=3), 1: PretendCamera(frames=0)}.get)
    assert next(read_video("camera:0")).pixels[0, 0].tolist() == [200, 0, 0]
    with pytest.raises(InputError, match="camera:1 gives no picture"):
        predict(model, "camera:1", tmp_path)
    with pytest.raises(InputError, match="only input"):
        predict(model, ["camera:0", Path("a.png")], tmp_path)
    assert files_in(tmp_path) == []
