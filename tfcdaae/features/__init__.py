"""A frozen backbone: choosing it, and computing and caching its features."""
