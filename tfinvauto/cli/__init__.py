"""The commands of `tfinvauto`. Each is a thin shell over one public function."""
