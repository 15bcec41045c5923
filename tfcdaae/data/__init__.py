"""CDAAE's training data: labels, batches and augmentation."""
