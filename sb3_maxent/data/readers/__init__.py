"""One reader for each format. Each reduces its source to `StepTable`s, and leaves terminations undecided."""
