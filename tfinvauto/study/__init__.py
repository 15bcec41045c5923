"""Measures whether reconstruction makes tied layers orthonormal (Sec. 3.6, Supplement A)."""
