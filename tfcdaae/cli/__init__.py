"""The commands of `tfcdaae`. Each is a thin wrapper around one public function."""
