"""Ranking: a group's answers scored side by side, with no rubric and no reference."""
