"""Writes small videos with PyAV, and reads them back without the package's reader."""

from fractions import Fraction

import av
import numpy as np

FRAME_RATE = 25
SAMPLE_RATE = 48_000


def make_frames(count=10, height=48, width=64, seed=0):
    """Returns uint8 RGB frames of a smooth, asymmetric pattern that pans by 2 pixels a frame."""
    rows, columns = np.mgrid[:height, : width + 2 * count, :1][:2]
    row_frequency, column_frequency, phase = np.random.default_rng(seed).uniform(0.05, 0.2, (3, 3))
    scene = 128 + 90 * np.sin(rows * row_frequency + columns * column_frequency + 30 * phase)
    return [scene[:, 2 * index : 2 * index + width].astype(np.uint8) for index in range(count)]


def make_noisy_frames(count=20):
    """Noise makes the frames, and not the headers, most of the file."""
    noise = np.random.default_rng(0).integers(0, 30, (count, 48, 64, 1), np.uint8)
    return list(make_frames(count) + noise)


def write_video(
    path,
    frames=None,
    codec="libx264",
    audio_codecs=(),
    *,
    options=None,
    muxer=None,
    muxer_options=None,
    start_frame=0,
    audio_seconds=None,
    sample_rate=SAMPLE_RATE,
    layout="stereo",
    field_order=None,
    configure=None,
    **codec_attributes,
):
    """Writes `frames`, and audio tracks that are silent until a tone starts at 0.2 s.

    Args:
        frames: uint8 or uint16 RGB arrays.
        field_order: "tff" or "bff" to flag the frames as interlaced.
        configure: Called with the container after its streams are added.
    """
    frames = make_frames() if frames is None else frames
    codec_attributes = {"pix_fmt": "yuv420p"} | codec_attributes
    with av.open(str(path), "w", muxer, container_options=muxer_options) as file:
        video = file.add_stream(codec, FRAME_RATE, options)
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        for name, value in codec_attributes.items():
            setattr(video.codec_context, name, value)
        tracks = [file.add_stream(name, sample_rate, layout=layout) for name in audio_codecs]
        for track in tracks:
            if track.name == "wmav2":
                track.codec_context.bit_rate = 128_000
        if configure:
            configure(file)
        packets = []
        for index, pixels in enumerate(frames, start_frame):
            rgb_format = "rgb24" if pixels.dtype == np.uint8 else "rgb48le"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), rgb_format).reformat(
                format=codec_attributes["pix_fmt"],
                dst_colorspace=codec_attributes.get("colorspace"),
                dst_color_range=codec_attributes.get("color_range", 1),
            )
            frame.pts = index
            packets += video.encode(set_field_order(frame, field_order) if field_order else frame)
        packets += video.encode()
        times = np.arange(round(sample_rate * (audio_seconds or len(frames) / FRAME_RATE)))
        times = times / sample_rate
        samples = np.float32([0.5 * np.sin(2 * np.pi * 440 * times) * (times >= 0.2)])
        for track in tracks:
            frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            frame.sample_rate, frame.pts = sample_rate, start_frame * sample_rate // FRAME_RATE
            packets += [*track.encode(frame), *track.encode()]
        file.mux(sorted(packets, key=lambda packet: packet.dts * float(packet.time_base)))
    return path


def set_field_order(frame, field_order):
    graph = av.filter.Graph()
    source = graph.add_buffer(frame, time_base=Fraction(1, FRAME_RATE))
    graph.link_nodes(source, graph.add("setfield", field_order), graph.add("buffersink"))
    graph.push(frame)
    return graph.pull()


def decode_frames(path):
    with av.open(str(path)) as file:
        return list(file.decode(video=0))


def find_tone_onsets(path, track_index=0):
    """Returns the times in seconds at which a tone follows at least 0.1 s of silence."""
    with av.open(str(path)) as file:
        resampler = av.AudioResampler("fltp", "mono")
        frames = [f for frame in file.decode(audio=track_index) for f in resampler.resample(frame)]
    times = np.concatenate(
        [f.time + np.flatnonzero(abs(f.to_ndarray()[0]) > 0.15) / f.sample_rate for f in frames]
    )
    return times[np.diff(times, prepend=-np.inf) > 0.1]
