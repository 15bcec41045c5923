import fractions

import av
import numpy as np
import pytest

from tfdomains.data import video_io, video_transcoding
from tfdomains.data.sources import specs
from tfinvauto.inference import temporal_smoothing

TIMESTAMPS_MS = [0, 40, 80, 200, 240, 250, 500, 540, 580, 620, 1400, 1440]


def write_video(path, frames, rotation=0, **options):
    with av.open(str(path), "w", options=options) as file:
        video = file.add_stream("libx264", 25, {"crf": "5"})
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        video.codec_context.pix_fmt = "yuv444p"
        video.time_base = video.codec_context.time_base = fractions.Fraction(1, 1000)
        video.set_display_rotation(rotation)
        audio = file.add_stream("aac", 8000, layout="mono")
        for pixels, time in zip(frames, TIMESTAMPS_MS, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = time, fractions.Fraction(1, 1000)
            file.mux(video.encode(frame))
        tone = av.AudioFrame.from_ndarray(
            np.sin(np.arange(9000, dtype="float32"))[None], "fltp", "mono"
        )
        tone.sample_rate, tone.pts = 8000, 0
        file.mux([*video.encode(), *audio.encode(tone), *audio.encode()])
    return path


def read_frames_and_audio(path):
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
    with av.open(str(path)) as file:
        audio = [bytes(packet) for packet in file.demux(audio=0)]
    return frames, audio


@pytest.fixture(scope="module")
def panning_frames(photo):
    scene = np.asarray(photo.resize((160, 107)))
    return [scene[20:71, 2 * i : 2 * i + 77] for i in range(len(TIMESTAMPS_MS))]


@pytest.fixture(scope="module")
def model(make_randomized_model):
    return make_randomized_model()


@pytest.fixture(scope="module")
def run_dir(model, create_run_directory):
    return create_run_directory(model)


@pytest.mark.parametrize("scale", ["resized", "native"])
def test_video_keeps_size_timestamps_rotation_and_audio(
    run_dir, run_command, panning_frames, scale, tmp_path
):
    input_path = write_video(tmp_path / "in.mp4", panning_frames, rotation=90)
    run_command(
        "translate", run_dir=run_dir, input=input_path, output=tmp_path / "out", scale=scale
    )

    (before, audio), (after, output_audio) = (
        read_frames_and_audio(input_path),
        read_frames_and_audio(tmp_path / "out/in.mp4"),
    )
    assert [round(1000 * frame.time) for frame in after] == TIMESTAMPS_MS
    assert {(frame.width, frame.height, frame.rotation) for frame in after} == {(77, 51, 90)}
    assert output_audio == audio and len(before) == len(after)


def test_frames_are_translated_upright(model, run_dir, run_command, panning_frames, tmp_path):
    input_path, output_path = (
        write_video(tmp_path / "in.mp4", panning_frames, rotation=90),
        tmp_path / "out.mkv",
    )
    run_command(
        "translate",
        run_dir=run_dir,
        input=input_path,
        output=output_path,
        scale="native",
        steady=False,
    )

    result = read_frames_and_audio(output_path)[0][0].to_ndarray(format="rgb24").astype(int)
    expected = np.rot90(model.translate(np.rot90(panning_frames[0])[None])[0], -1)
    assert np.abs(result - expected).mean() < min(5, np.abs(result - panning_frames[0]).mean() / 2)


def test_failed_job_leaves_no_file_and_replaces_none(
    run_dir, run_failing_command, panning_frames, tmp_path
):
    complete = write_video(tmp_path / "complete.mp4", panning_frames, movflags="faststart")
    (tmp_path / "truncated.mp4").write_bytes(
        complete.read_bytes()[: complete.stat().st_size * 2 // 3]
    )
    (tmp_path / "text.mp4").write_text("not a video")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def get_error(input_path, output):
        return run_failing_command(
            "translate", run_dir=run_dir, input=tmp_path / input_path, output=tmp_path / output
        )

    assert "Cannot read" in get_error("truncated.mp4", "out.mp4")
    assert "Cannot read" in get_error("text.mp4", "out.mp4")
    assert "is an input" in get_error("complete.mp4", "complete.mp4")
    assert "not a known output" in get_error("complete.mp4", "truncated.mp4")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_video_is_a_source_of_upright_frames(panning_frames, tmp_path):
    source = specs.open_source(str(write_video(tmp_path / "in.mov", panning_frames, rotation=-90)))

    assert len(source) == len(panning_frames)
    for index in 7, 0, 11:
        assert (
            np.abs(
                np.asarray(source.read_image(index), int) - np.rot90(panning_frames[index], -1)
            ).mean()
            < 4
        )


def test_average_follows_motion_and_removes_noise(panning_frames, rng):
    optical_flow, average = (
        temporal_smoothing.OpticalFlow(),
        temporal_smoothing.MotionCompensatedAverage(0.8, 20),
    )
    for frame in map(np.ascontiguousarray, panning_frames):
        noisy = np.float32(-1.0 * frame + rng.normal(0, 30, frame.shape))
        (result,) = average.update(frame, [noisy], optical_flow.estimate(frame))

    assert np.std((result + frame)[:, :40]) < 15


def test_average_resets_at_scene_cuts_and_disocclusions(panning_frames):
    optical_flow, average = (
        temporal_smoothing.OpticalFlow(),
        temporal_smoothing.MotionCompensatedAverage(0.95, 20),
    )
    scene, occluded, mask = (
        panning_frames[0].copy(),
        panning_frames[0].copy(),
        np.zeros(panning_frames[0].shape, "float32"),
    )
    occluded[10:30, 10:30], mask[10:30, 10:30] = (255, 0, 255), 1
    sequence = [(occluded, mask)] * 3 + [(scene, 0 * mask), (255 - scene, mask - 1)]
    *_, disoccluded, after_cut = (
        average.update(x, [values], optical_flow.estimate(x))[0] for x, values in sequence
    )

    assert disoccluded.max() < 0.2 and disoccluded.sum() < 0.01 * mask.sum()
    np.testing.assert_array_equal(after_cut, mask - 1)


@pytest.mark.parametrize(
    ("colorspace", "color_range"), [(1, 1), (1, 2), (6, 1)], ids=["709", "full", "601"]
)
def test_unchanged_frames_keep_their_yuv_values_and_color_tags(colorspace, color_range, tmp_path):
    planes = np.broadcast_to(np.uint8([90, 100, 170])[:, None, None], (3, 17, 17)).copy()
    with av.open(str(tmp_path / "in.mp4"), "w") as file:
        video = file.add_stream("libx264", 25, width=17, height=17, pix_fmt="yuv444p")
        video.codec_context.colorspace, video.codec_context.color_range = colorspace, color_range
        file.mux([*video.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")), *video.encode()])
    reader = video_io.VideoReader(tmp_path / "in.mp4")
    video_transcoding.transcode_video(reader, tmp_path / "out.mp4", lambda frame: frame)

    with av.open(str(tmp_path / "out.mp4")) as file:
        (frame,) = file.decode(video=0)
    assert (frame.colorspace, frame.color_range) == (colorspace, color_range)
    np.testing.assert_allclose([bytes(plane)[0] for plane in frame.planes], [90, 100, 170], atol=2)
