"""An adapter per trainer: `verl`, `trl` and `swift`. None imports its trainer."""
