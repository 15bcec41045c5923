import contextlib
import functools

import numpy as np
import pytest
import tensorflow as tf

from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.value_ranges import EIGHT_BITS
from tfdomains.export import image_codec, saved_model
from tfdomains.export.signatures import Endpoint


@pytest.fixture(scope="session")
def load_decoder(tmp_path_factory):
    """Exports the decoder of an RGB domain as a SavedModel. Returns decode(data) -> RGB or RGBA."""
    with contextlib.ExitStack() as sessions:

        @functools.cache
        def load_decoder(value_range=EIGHT_BITS):
            def decode_first(image_bytes):
                channels = image_codec.decode_image(image_bytes[0], ImageSpec(1, 3, value_range))
                return {"image": tf.concat(channels, axis=-1)}

            directory = tmp_path_factory.mktemp("decoder")
            endpoint = Endpoint(decode_first, {"image_bytes": np.array([b""], object)}, {})
            saved_model.write_saved_model({"decode": endpoint}, directory)
            predict = sessions.enter_context(saved_model.open_session(directory))
            return lambda data: predict("decode", {"image_bytes": [data]})["image"]

        yield load_decoder
