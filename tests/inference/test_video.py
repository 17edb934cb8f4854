"""Videos in and out: which are refused, and what the results keep."""

import av
import cv2
import numpy as np
import pytest
from clips import make_video
from doubles import averager
from helpers import pixels_of, refused, scene

import intarsia
from intarsia.imaging import video

UNEVEN = [0, 0.1, 0.2, 0.3, 1.0, 1.1, 2.5, 4.0]
VALID = {
    "trimmed.mp4": {"times": np.arange(-20, 10) / 10, "sound": 1},  # an edit list hides the frames before 0
    "uneven.mkv": {"times": UNEVEN},
    "uneven.webm": {"times": UNEVEN, "sound": 4},
    "live.webm": {"times": UNEVEN, "options": {"live": "1"}},
    "long sound.mkv": {"sound": 3},
    "index first.mp4": {"options": {"movflags": "faststart"}},
    "fragmented.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "index last.mov": {},
    "plain.avi": {},
    "plain.wmv": {},
}


def times_of(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


def sound_of(path):
    """The length of the sound in seconds, and its pitch in hertz."""
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    seconds = len(samples) / frames[0].rate
    return seconds, np.abs(np.fft.rfft(samples)).argmax() / seconds


@pytest.mark.parametrize("name", VALID)
def test_a_valid_video_keeps_its_times_and_sound_and_a_cut_one_is_refused(model, tmp_path, name):
    clip = make_video(tmp_path / name, **VALID[name])
    result = intarsia.predict(model, clip, out=tmp_path / "out", save="overlay")
    (overlay,) = (tmp_path / "out/overlays").iterdir()
    assert (result.failures, result.images) == ([], len(times_of(clip)))
    np.testing.assert_allclose(times_of(overlay), times_of(clip), atol=0.01)
    if seconds := VALID[name].get("sound"):
        assert sound_of(overlay) == pytest.approx((seconds, 440), rel=0.05)

    clip.write_bytes(clip.read_bytes()[: int(0.93 * clip.stat().st_size)])
    (failure,) = intarsia.predict(model, clip, out=tmp_path / "cut").failures
    assert name in str(failure)
    assert "truncated" in str(failure)
    assert not (tmp_path / "cut").exists()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_data_appended_to_a_video_is_no_damage(tmp_path, suffix):
    clip = make_video(tmp_path / f"a.{suffix}")
    clip.write_bytes(clip.read_bytes() + b"a phone's own notes, in no format")
    assert len(list(video.VideoFile(str(clip)).frames())) == 6


@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (180, False), (270, False), (0, True), (90, True)])
def test_a_video_is_read_upright(tmp_path, degrees, mirrored):
    clip = make_video(tmp_path / "a.mp4", times=[0], rotation=(degrees, mirrored))
    (frame,) = video.VideoFile(str(clip)).frames()
    expected = np.rot90(scene(0)[0], degrees // 90)
    expected = expected[:, ::-1] if mirrored else expected
    assert np.abs(frame.pixels.astype(int) - expected).mean() < 8


def test_a_video_gives_masks_and_counts_for_each_frame(model, tmp_path):
    intarsia.predict(model, make_video(tmp_path / "clip.avi"), out=tmp_path, save="mask,counts")
    rows = (tmp_path / "counts.csv").read_text().splitlines()[1::3]
    assert [row.split(",")[1] for row in rows] == list("012345")
    for number, lazy in enumerate(model.predict(tmp_path / "clip.avi")):
        np.testing.assert_array_equal(pixels_of(tmp_path / f"masks/clip/{number:06}.png"), lazy.mask)
        assert np.mean(lazy.mask == scene(number)[1]) > 0.9


def test_a_browser_plays_the_result_with_its_colours_and_sound(model, browser, tmp_path):
    clip = make_video(tmp_path / "clip.mkv", times=[0, 0.2], sound=0.5)
    model = averager(model)  # whose masks depend on no trained weights
    intarsia.predict(model, clip, out=tmp_path, save="colour")
    play = """async bytes => {
        const video = document.createElement("video");
        video.muted = true;
        video.src = URL.createObjectURL(new Blob([new Uint8Array(bytes)], {type: "video/mp4"}));
        await new Promise((ended, failed) => { video.onended = ended; video.onerror = failed; video.play(); });
        const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
        canvas.drawImage(video, 0, 0);
        return [video.webkitAudioDecodedByteCount, [...canvas.getImageData(0, 0, 64, 48).data]];
    }"""
    sound_bytes, shown = browser.new_page().evaluate(play, list((tmp_path / "colour/clip.mp4").read_bytes()))
    last = list(model.predict(clip))[-1]
    error = np.abs(np.reshape(shown, (48, 64, 4))[..., :3] - last.colour())
    assert sound_bytes > 0
    # Video keeps colour at half the resolution, so it bleeds across edges.
    is_inside = cv2.morphologyEx(last.mask, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)) == 0
    for index in range(len(model.classes)):
        # Chromium shows saturated blue about 5 too dark. A wrong colour matrix or range would be out by 15 or more.
        assert np.median(error[is_inside & (last.mask == index)].max(1)) <= 8


def test_ctrl_c_ends_a_camera_and_keeps_its_video(model, tmp_path, monkeypatch):
    clip = make_video(tmp_path / "clip.avi", times=np.arange(30) / 10)
    capture = cv2.VideoCapture
    frames = video.Camera.frames

    def until_interrupted(self):
        yield from frames(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture(str(clip)))
    monkeypatch.setattr(video.Camera, "frames", until_interrupted)
    result = intarsia.predict(model, "0", out=tmp_path, save="overlay")
    assert len(times_of(tmp_path / "overlays/camera0.mp4")) == result.images > 10


def test_overwrite_leaves_no_frame_of_a_longer_video(model, tmp_path):
    arguments = {"inputs": tmp_path / "clip.avi", "out": tmp_path / "out", "save": "mask,labelme", "overwrite": True}
    make_video(tmp_path / "clip.avi")
    intarsia.predict(model, **arguments)
    (tmp_path / "out/masks/clip/notes.txt").touch()
    make_video(tmp_path / "clip.avi", times=[0, 0.1])
    intarsia.predict(model, **arguments)
    left = sorted(path.name for path in (tmp_path / "out").glob("*/clip/*"))
    assert left == [f"00000{n}.{suffix}" for n in "01" for suffix in ("jpg", "json", "png")] + ["notes.txt"]
    (tmp_path / "out/labelme/clip/000001.json").write_text("{}")
    with refused("000001.json", "was changed"):
        intarsia.predict(model, **arguments)
