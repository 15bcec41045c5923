"""The experiments' flagfiles, which an installed package has as `tfdomains.flagfiles`."""
