"""The training objective of each algorithm: the paper's, the default, and with a backbone."""
