"""The networks of Fig. 1, in `keras.ops` only."""
