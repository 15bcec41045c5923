"""The timestamps, audio, tags and replacement rule of a translated video."""

from fractions import Fraction

import av
import numpy as np
import pytest

from tests.synthetic_videos import (
    FRAME_RATE,
    decode_frames,
    find_tone_onsets,
    make_frames,
    make_noisy_frames,
    write_video,
)
from tfdomains.errors import InputError
from tfinvauto.inference import full_resolution, video

OUTPUT_SUFFIXES = [".m4v", ".mkv", ".mov", ".mp4", ".webm"]


@pytest.fixture(scope="module")
def translate_video(make_randomized_model):
    """Wraps `video.translate_video`, with one traced graph for all tests."""
    model = make_randomized_model()
    translator = full_resolution.FullResolutionTranslator(
        model, "a_to_b", full_resolution.freeze_kernels(model)
    )

    def translate_video(path, suffix=".mp4", steady=False):
        output_path = path.with_name(f"out{suffix}")
        video.translate_video(translator, path, output_path, steady, settings=f"steady={steady}")
        return output_path

    return translate_video


def get_frame_times(path):
    return np.array([frame.time for frame in decode_frames(path)])


def read_audio_packets(path, track_index=0):
    with av.open(str(path)) as file:
        return [bytes(packet) for packet in file.demux(audio=track_index)]


@pytest.mark.parametrize("transfer", [18, 16, 14], ids=["hlg", "pq", "sdr"])
def test_bt2020_output_is_tagged_bt709(translate_video, transfer, tmp_path):
    tags = {"color_primaries": 9, "color_trc": transfer, "colorspace": 9}
    path = write_video(tmp_path / "in.mov", pix_fmt="yuv420p10le", **tags)
    frame = decode_frames(translate_video(path))[0]

    assert (frame.color_primaries, frame.color_trc, frame.colorspace) == (1, 1, 1)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize(
    ("name", "codec"),
    [("in.avi", "libx264"), ("in.avi", "mpeg4"), ("in.h264", "libx264"), ("in.m2v", "mpeg2video")],
)
def test_b_frames_without_pts_get_regular_timestamps(
    translate_video, name, codec, suffix, tmp_path
):
    path = write_video(tmp_path / name, codec=codec, max_b_frames=2)

    actual = get_frame_times(translate_video(path, suffix))
    np.testing.assert_allclose(actual, np.arange(10) / FRAME_RATE, atol=1e-3)


def test_interlaced_video_keeps_its_frame_rate(translate_video, tmp_path):
    path = write_video(tmp_path / "in.mts", options={"flags": "+ildct+ilme"})

    actual = get_frame_times(translate_video(path))
    np.testing.assert_allclose(actual, np.arange(10) / FRAME_RATE, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "codecs", "second_part", "suffix"),
    [
        ("in.ts", ("libx264", ["aac"]), {}, ".mp4"),
        ("in.ts", ("libx264", ["aac"]), {}, ".webm"),
        ("in.ts", ("libx264", ["aac"]), {"start_frame": 90_000}, ".mkv"),
        ("in.ts", ("libx264", ["aac"]), {"audio_seconds": 0.7}, ".mov"),
        ("in.ts", ("libx264", ["aac"]), {"sample_rate": 32_000, "layout": "mono"}, ".mp4"),
        ("in.mpg", ("mpeg2video", ["mp2"]), {}, ".mkv"),
    ],
    ids=["copied", "reencoded", "forward_jump", "longer_audio", "format_change", "program_stream"],
)
def test_concatenated_streams_stay_in_sync(
    translate_video, name, codecs, second_part, suffix, tmp_path
):
    path, parts, expected_delays = tmp_path / name, [], []
    for arguments in {"start_frame": 50}, {"start_frame": 50} | second_part, {"start_frame": 25}:
        parts.append(write_video(path, make_noisy_frames(10), *codecs, **arguments).read_bytes())
        expected_delays.append(find_tone_onsets(path)[0] - get_frame_times(path)[0])
    path.write_bytes(b"".join(parts))
    output_path = translate_video(path, suffix)

    times = get_frame_times(output_path).reshape(3, 10)
    np.testing.assert_allclose(np.diff(times), 1 / FRAME_RATE, atol=1e-3)
    assert (times[1:, 0] > times[:-1, -1]).all() and times[-1, -1] < 2
    # `atol` is half a frame interval.
    np.testing.assert_allclose(
        find_tone_onsets(output_path) - times[:, 0], expected_delays, atol=0.02
    )


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
@pytest.mark.parametrize(
    ("name", "audio_codecs", "layout"),
    [("in.m2ts", ["pcm_bluray"], "5.1(side)"), ("in.mkv", ["libopus", "flac", "aac"], "stereo")],
)
def test_every_container_gets_every_audio_track(
    translate_video, name, audio_codecs, layout, suffix, tmp_path
):
    path = write_video(tmp_path / name, audio_codecs=audio_codecs, layout=layout)
    output_path = translate_video(path, suffix)

    for track_index in range(len(audio_codecs)):
        delay = find_tone_onsets(output_path, track_index) - get_frame_times(output_path)[0]
        np.testing.assert_allclose(delay, [0.2], atol=0.02)


def test_wma_audio_is_reencoded(translate_video, tmp_path):
    path = write_video(tmp_path / "in.wmv", codec="wmv2", audio_codecs=["wmav2"])
    with av.open(str(path)) as file:
        samples = np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])
    with av.open(str(translate_video(path))) as file:
        actual = np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])

    assert np.square(actual).sum() == pytest.approx(np.square(samples).sum(), rel=0.1)


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_undecodable_audio_is_named_and_the_rest_copied(translate_video, suffix, capsys, tmp_path):
    path = write_video(tmp_path / "in.mov", audio_codecs=["aac", "alac"])
    path.write_bytes(path.read_bytes().replace(b"alac", b"apac"))
    output_path = translate_video(path, suffix)

    assert "Omitting audio track 2" in capsys.readouterr().err
    assert read_audio_packets(output_path) == read_audio_packets(path)
    with av.open(str(output_path)) as file:
        assert len(file.streams.audio) == 1


@pytest.mark.parametrize("suffix", OUTPUT_SUFFIXES)
@pytest.mark.parametrize("custom_tags", [{}, {"com.apple.quicktime.model": "iPhone 16"}])
def test_metadata_and_mirroring_are_kept(translate_video, custom_tags, suffix, tmp_path):
    tags = {"creation_time": "2024-05-06T07:08:09.000000Z", "title": "Straße", "comment": "Take 2"}
    tags |= custom_tags

    def set_metadata(file):
        file.metadata.update(tags)
        file.set_chapters(
            [
                {
                    "id": 1,
                    "start": 0,
                    "end": 10,
                    "time_base": Fraction(1, 25),
                    "metadata": {"title": "Start"},
                }
            ]
        )
        file.streams.video[0].set_display_rotation(90, hflip=True)
        file.streams.audio[0].metadata["language"] = "fra"

    path = write_video(tmp_path / "in.mkv", audio_codecs=["aac"], configure=set_metadata)
    output_path = translate_video(path, suffix)

    with av.open(str(output_path)) as file:
        assert {key.lower(): value for key, value in file.metadata.items()}.items() >= tags.items()
        assert file.streams.audio[0].language == "fra"
        assert [chapter["metadata"]["title"] for chapter in file.chapters()] == ["Start"]
    expected, actual = (decode_frames(p)[0].side_data["DISPLAYMATRIX"] for p in (path, output_path))
    assert (
        np.frombuffer(actual, np.int32)[:6].tolist()
        == np.frombuffer(expected, np.int32)[:6].tolist()
    )


def test_output_is_replaced_only_from_the_same_input(translate_video, tmp_path):
    path = write_video(tmp_path / "in.mp4")
    inode = translate_video(path).stat().st_ino

    assert translate_video(path).stat().st_ino == inode
    assert translate_video(path, steady=True).stat().st_ino != inode
    with pytest.raises(InputError, match="different input"):
        translate_video(write_video(path, make_frames(seed=1)))
