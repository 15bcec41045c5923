"""Runs pickled requests on a SavedModel as TF Serving would, without this project's packages."""

import pickle
import sys

sys.modules.update(dict.fromkeys(["tfdomains", "tfinvauto", "tfcdaae"]))

import tensorflow as tf  # noqa: E402

directory, exchange_path = sys.argv[1:]
with open(exchange_path, "rb") as file:
    requests = pickle.load(file)
responses = []
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], directory).signature_def
    for name, inputs in requests:
        feeds = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
        try:
            responses.append(
                session.run({k: v.name for k, v in signatures[name].outputs.items()}, feeds)
            )
        except tf.errors.InvalidArgumentError as error:
            responses.append(error.message)
with open(exchange_path, "wb") as file:
    pickle.dump(responses, file)
