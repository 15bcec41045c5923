"""The frames that a video source yields, and the files that it rejects."""

import av
import numpy as np
import pytest

from tests.synthetic_videos import make_frames, make_noisy_frames, write_video
from tfdomains.data.sources import specs
from tfdomains.errors import InputError

# ITU-R BT.2087, and its equivalent for Display P3.
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
BT709_TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
CONTAINERS = {
    "a.mp4": {"audio_codecs": ["aac"], "muxer_options": {"movflags": "faststart"}},
    "fragmented.mp4": {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}, "gop_size": 5},
    "a.mov": {"codec": "mpeg4", "muxer_options": {"movflags": "faststart"}},
    "a.3gp": {"codec": "mpeg4"},
    "a.mkv": {"audio_codecs": ["aac"], "audio_seconds": 3},
    "a.webm": {"codec": "libvpx-vp9", "options": {"deadline": "realtime", "crf": "10"}},
    "live.webm": {"codec": "libvpx", "muxer_options": {"live": "1"}},
    "a.avi": {"codec": "mpeg4", "audio_codecs": ["libmp3lame"]},
    "mjpeg.avi": {"codec": "mjpeg", "color_range": 2},
    "a.ts": {"audio_codecs": ["aac"]},
    "a.m2ts": {"audio_codecs": ["ac3"]},
    "a.mpg": {"codec": "mpeg1video", "audio_codecs": ["mp2"]},
    "a.vob": {"codec": "mpeg2video"},
    "a.wmv": {"codec": "wmv2", "audio_codecs": ["wmav2"]},
    "a.flv": {"audio_codecs": ["aac"]},
    "a.mxf": {"codec": "mpeg2video"},
    "a.y4m": {"codec": "rawvideo"},
    "a.ogv": {"codec": "libvpx"},
}


def read_source(path):
    source = specs.open_source(str(path))
    return np.stack([np.asarray(source.read_image(index), float) for index in range(len(source))])


def encode_hlg(nits):
    """The inverse EOTF of BT.2100, Table 5, for a display of 1000 cd/m2."""
    light = nits / 1000
    light = light * (light @ [0.2627, 0.678, 0.0593])[..., None] ** (-0.2 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * light - 0.28466892, 1e-9)) + 0.55991073
    return np.where(light <= 1 / 12, np.sqrt(3 * light), logarithmic)


def encode_pq(nits):
    """The inverse EOTF of BT.2100, Table 4."""
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_sdr(nits):
    return (nits / 203) ** (1 / 2.4)


def write_10_bit_video(path, signal, primaries, transfer):
    tags = {"color_primaries": primaries, "color_trc": transfer, "colorspace": 9}
    frames = [np.round(65535 * signal).astype(np.uint16)]
    return write_video(path, frames, options={"qp": "0"}, pix_fmt="yuv444p10le", **tags)


@pytest.mark.parametrize(
    ("encode_signal", "transfer", "matrix", "primaries"),
    [
        (encode_hlg, 18, BT709_TO_BT2020, 9),
        (encode_pq, 16, BT709_TO_BT2020, 9),
        (encode_sdr, 14, BT709_TO_BT2020, 9),
        (encode_sdr, 1, BT709_TO_P3, 12),
    ],
    ids=["hlg", "pq", "bt2020", "p3"],
)
def test_hdr_and_wide_gamut_match_bt709(encode_signal, transfer, matrix, primaries, tmp_path):
    (expected,) = make_frames(1)
    signal = encode_signal(203 * (expected / 255) ** 2.4 @ np.transpose(matrix))
    actual = read_source(write_10_bit_video(tmp_path / "in.mov", signal, primaries, transfer))

    assert np.abs(actual - expected).mean() < 2


@pytest.mark.parametrize(("encode_signal", "transfer"), [(encode_hlg, 18), (encode_pq, 16)])
def test_hdr_highlights_are_compressed_without_clipping(encode_signal, transfer, tmp_path):
    nits = np.broadcast_to(np.repeat([100.0, 203, 400, 1000], 16)[:, None], (16, 64, 3))
    path = write_10_bit_video(tmp_path / "in.mov", encode_signal(nits), 9, transfer)
    gray_levels = read_source(path)[0, 8, 8::16, 1]

    assert gray_levels[0] == pytest.approx(255 * encode_sdr(100), abs=1.5)
    assert gray_levels[1] > 235 and (np.diff(gray_levels) > 0).all()


@pytest.mark.parametrize("is_top_field_first", [True, False])
def test_interlaced_frames_show_their_first_field(is_top_field_first, tmp_path):
    fields = np.array(make_frames(40))
    expected, second_fields = fields[::4], fields[2::4]
    frames, second_rows = expected.copy(), slice(int(is_top_field_first), None, 2)
    frames[:, second_rows] = second_fields[:, second_rows]

    options = {"flags": "+ildct+ilme", "crf": "5"}
    field_order = "tff" if is_top_field_first else "bff"
    path = tmp_path / "in.mts"
    write_video(path, frames, options=options, field_order=field_order, pix_fmt="yuv422p")

    assert np.abs(read_source(path) - expected).mean() < np.abs(1.0 * frames - expected).mean() / 4


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(degrees, is_mirrored, tmp_path):
    def set_matrix(file):  # FFmpeg rotates counterclockwise, then mirrors.
        file.streams.video[0].set_display_rotation(degrees, hflip=is_mirrored)

    frames = make_frames(2)
    path = write_video(tmp_path / "in.mp4", frames, options={"crf": "5"}, configure=set_matrix)
    expected = np.rot90(frames, degrees // 90, axes=(1, 2))

    assert (
        np.abs(read_source(path) - (expected[:, :, ::-1] if is_mirrored else expected)).mean() < 5
    )


def test_frames_are_resized_to_the_first_resolution(tmp_path):
    frames = make_frames(4)
    enlarged = [frame.repeat(2, axis=0).repeat(2, axis=1) for frame in frames]
    parts = [
        write_video(tmp_path / "part.ts", f, options={"crf": "5"}).read_bytes()
        for f in (frames, enlarged)
    ]
    (tmp_path / "in.ts").write_bytes(b"".join(parts))

    assert np.abs(read_source(tmp_path / "in.ts") - [*frames, *frames]).mean() < 5


def test_cover_art_is_not_a_video_stream(tmp_path):
    def write_file(name, frame_count):
        with av.open(str(tmp_path / name), "w") as file:
            cover = file.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
            cover.disposition = av.stream.Disposition.attached_pic
            audio = file.add_stream("aac", 8000, layout="mono")
            video = file.add_stream("libx264", 25, width=64, height=48) if frame_count else None
            file.mux([*cover.encode(av.VideoFrame.solid(32, 32)), *cover.encode()])
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 4000), "float32"), "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            file.mux([*audio.encode(samples), *audio.encode()])
            for pixels in make_frames(frame_count):
                file.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
            file.mux(video.encode() if video else [])
        return tmp_path / name

    assert read_source(write_file("movie.mp4", 3)).shape == (3, 48, 64, 3)
    with pytest.raises(InputError, match="no video stream"):
        read_source(write_file("song.mp4", 0))


@pytest.mark.parametrize("name", CONTAINERS)
def test_complete_file_is_read_and_truncated_file_is_rejected(name, tmp_path):
    path = write_video(tmp_path / name, make_noisy_frames(), **CONTAINERS[name])
    assert read_source(path).shape == (20, 48, 64, 3)

    content = path.read_bytes()
    for fraction in 0.3, 0.6, 0.9:
        path.write_bytes(content[: round(fraction * len(content)) | 1])
        with pytest.raises(InputError, match="Cannot read"):
            read_source(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv", "a.webm", "a.avi", "a.ts", "a.mpg"])
def test_file_with_a_zeroed_range_is_rejected(name, tmp_path):
    path = write_video(tmp_path / name, make_noisy_frames(), **CONTAINERS[name])
    content = bytearray(path.read_bytes())
    start, size = len(content) // 2, len(content) // 5
    content[start : start + size] = bytes(size)
    path.write_bytes(content)

    with pytest.raises(InputError, match="Cannot read"):
        read_source(path)


def test_matroska_cluster_with_a_flipped_bit_is_rejected(tmp_path):
    path = write_video(tmp_path / "in.mkv", codec="rawvideo")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)

    with pytest.raises(InputError, match="CRC mismatch"):
        read_source(path)


def test_transport_stream_with_missing_packets_is_rejected(tmp_path):
    path = write_video(tmp_path / "in.ts", make_noisy_frames(), options={"crf": "5"})
    content = path.read_bytes()
    with av.open(str(path)) as file:
        offsets = [packet.pos for packet in file.demux(video=0)]

    for damaged in content[: offsets[9] + 188], content[: offsets[9]] + content[offsets[10] :]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_source(path)


@pytest.mark.parametrize(
    ("name", "second_part"),
    [
        ("in.ts", {"muxer_options": {"mpegts_start_pid": "500"}}),
        ("in.ts", {"codec": "mpeg2video"}),
        ("in.mkv", {}),
    ],
    ids=["pid", "codec", "matroska"],
)
def test_concatenation_that_is_not_one_stream_is_rejected(name, second_part, tmp_path):
    path, frames = tmp_path / name, make_noisy_frames()
    parts = [write_video(path, frames, **arguments).read_bytes() for arguments in ({}, second_part)]
    path.write_bytes(b"".join(parts))

    with pytest.raises(InputError, match="Cannot read"):
        read_source(path)


def test_capture_that_starts_between_keyframes_is_read_from_the_next(tmp_path):
    path = write_video(tmp_path / "in.ts", make_noisy_frames(), gop_size=10)
    with av.open(str(path)) as file:
        offsets = [packet.pos for packet in file.demux(video=0)]
    path.write_bytes(path.read_bytes()[offsets[3] :])

    assert len(read_source(path)) == 10


def test_hevc_clip_trimmed_between_keyframes_is_read_from_the_next(tmp_path):
    options = {"x265-params": "log-level=none:keyint=10:scenecut=0:open-gop=0"}
    path = write_video(tmp_path / "in.mp4", make_noisy_frames(), "libx265", options=options)
    with av.open(str(path)) as source, av.open(str(tmp_path / "trimmed.mkv"), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux(video=0))[3:-1]:
            packet.stream = stream
            output.mux(packet)

    assert len(read_source(tmp_path / "trimmed.mkv")) == 10


def test_fingerprint_depends_on_content_only(tmp_path):
    def get_fingerprint(name, seed):
        path = write_video(tmp_path / name, make_frames(2, seed=seed), "rawvideo")
        return path.stat().st_size, specs.open_source(str(path)).compute_fingerprint()

    original, copy, other = map(
        get_fingerprint, ["a.avi", "b.avi", "c.avi"], [0, 0, 1], strict=True
    )

    assert original == copy
    assert original[0] == other[0] and original[1] != other[1]
