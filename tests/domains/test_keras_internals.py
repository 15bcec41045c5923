"""Fails when Keras changes a private name that `keras_internals` relies on."""

import keras
import numpy as np

from tfdomains import keras_internals


def test_prebuilt_model_overrides_the_method_that_probes_a_batch():
    assert "_maybe_symbolic_build" in dir(keras.Model)


def test_sublayers_are_listed_in_order():
    first, nested = keras.layers.Dense(1), keras.layers.Dense(2)
    inner = keras.Sequential([nested])
    outer = keras.Sequential([first, inner])

    assert keras_internals.get_sublayers(outer) == [first, inner]
    assert keras_internals.get_sublayers(outer, recursive=True) == [first, inner, nested]


def test_adam_slots_hold_the_moments_of_each_weight():
    weights = [keras.Variable(np.zeros(size, "float32")) for size in (1, 2)]
    adam = keras.optimizers.Adam(beta_1=0.5, beta_2=0.75)
    adam.apply([np.full(1, 2, "float32"), np.full(2, 4, "float32")], weights)

    slots, index = (
        keras_internals.get_adam_slots(adam),
        keras_internals.get_slot_index(adam, weights[1]),
    )
    np.testing.assert_allclose(slots["momentum"][index], [2, 2])
    np.testing.assert_allclose(slots["velocity"][index], [4, 4])


def test_layer_state_loads_from_any_group_of_a_weights_file(tmp_path):
    target, group_names = keras.layers.Dense(2), []
    target.build((None, 3))

    class Loader(keras.Model):
        def load_own_variables(self, store):
            group_names.extend(keras_internals.get_h5_group(store))
            keras_internals.load_layer_state(target, store, "layers/dense")

    source = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    source.save_weights(tmp_path / "source.weights.h5")
    loader = Loader()
    loader.built = True
    loader.load_weights(tmp_path / "source.weights.h5")

    assert "layers" in group_names
    np.testing.assert_array_equal(target.kernel, source.layers[0].kernel)
