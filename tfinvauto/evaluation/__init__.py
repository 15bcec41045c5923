"""Scores of translations, each beside what doing next to nothing would score."""
