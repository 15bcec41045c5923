"""Label propagation (Zhou et al., 2003) on the k-nearest-neighbor graph of a batch's features."""

from keras import ops

from tfdomains.models import batch_context
from tfdomains.types import Tensor

_MAX_NEIGHBORS = 8
_NEIGHBOR_FRACTION = 1 / 3  # Of a class's images in a batch. More would reach other classes.
_ALPHA = 0.8  # The weight of the neighbors, against the image's prediction.
_ITERATIONS = 5


def propagate_labels(
    logits: Tensor, features: Tensor, labels: Tensor, context: batch_context.BatchContext
) -> Tensor:
    """Returns `logits` smoothed over each image's nearest neighbors in the global batch.

    `labels` are one-hot, with zeros for an unlabeled image. They replace the predictions.
    """
    labeled_mask = ops.sum(labels, axis=-1, keepdims=True)
    initial = labels + (1 - labeled_mask) * ops.softmax(logits)
    initial, labeled_mask, unit_features = (
        context.all_gather(ops.stop_gradient(tensor))
        for tensor in (initial, labeled_mask, ops.normalize(features))
    )
    global_count = ops.shape(initial)[0]
    neighbor_count = ops.cast(global_count, "float32") * _NEIGHBOR_FRACTION / logits.shape[-1]
    similarity = ops.matmul(unit_features, ops.transpose(unit_features)) - 2 * ops.eye(global_count)
    # Ranks, because top_k needs a count that is known when the step is traced.
    ranks = ops.cast(ops.argsort(ops.argsort(-similarity)), "float32")
    affinity = ops.where(
        ranks + 1 <= ops.minimum(neighbor_count, _MAX_NEIGHBORS), ops.relu(similarity) ** 3, 0
    )
    affinity = affinity + ops.transpose(affinity) + 1e-6 * ops.eye(global_count)
    affinity /= ops.sum(affinity, axis=1, keepdims=True)

    propagated, alpha = initial, _ALPHA * (1 - labeled_mask)
    for _ in range(_ITERATIONS):
        propagated = alpha * ops.matmul(affinity, propagated) + (1 - alpha) * initial
    local_count = ops.shape(logits)[0]
    return ops.log(
        ops.take(
            propagated, context.get_replica_offset(local_count)[0] + ops.arange(local_count), axis=0
        )
        + 1e-9
    )
