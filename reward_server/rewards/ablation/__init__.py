"""The ablation tasks: naming the ablations of a paper (Task 1), and planning one of them (Task 2)."""
