"""Rubrics: an answer in any field, graded on weighted criteria."""
