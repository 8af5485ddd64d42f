"""The write side: the reorder buffer, the learner and the pipeline."""
