"""Does a guide spoil answers that a model has right? The questions are model-written and model-labelled."""
