"""Random-access collections of images: directories, arrays, videos and TFDS."""
