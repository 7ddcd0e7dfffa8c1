"""Task 2: an answer graded on a weighted rubric."""
