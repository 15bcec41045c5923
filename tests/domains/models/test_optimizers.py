import keras
import numpy as np
import pytest
import tensorflow as tf

from tfdomains.models.optimizers import ScheduledAdam


@pytest.mark.parametrize("mode", ["graph", "xla", "mirrored"])
def test_scheduled_adam_is_keras_adamw_at_the_scaled_rate(mode, two_devices, rng):
    initial_value, *gradients = rng.normal(size=(4, 3, 2)).astype("float32")
    reference_optimizer, expected = (
        keras.optimizers.AdamW(0.05, weight_decay=0.3),
        keras.Variable(initial_value),
    )
    strategy = two_devices if mode == "mirrored" else tf.distribute.get_strategy()
    with strategy.scope():
        optimizer, weight = (
            ScheduledAdam(kernel_decay=0.3, learning_rate=0.1),
            keras.Variable(initial_value),
        )
        optimizer.build([weight])
    optimizer.learning_rate_multiplier.assign(0.5)

    @tf.function(jit_compile=mode == "xla")
    def apply_gradient(gradient):
        strategy.run(lambda: optimizer.apply([gradient / strategy.num_replicas_in_sync], [weight]))

    for gradient in map(tf.constant, gradients):
        apply_gradient(gradient)
        reference_optimizer.apply([gradient], [expected])

    for replica_value in strategy.experimental_local_results(weight.value):
        np.testing.assert_allclose(replica_value, expected.numpy(), atol=1e-5)
