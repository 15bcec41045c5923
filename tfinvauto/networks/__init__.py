"""The translator of Fig. 5 and its discriminators, in `keras.ops` only."""
