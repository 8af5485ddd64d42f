"""The read side of a model: queries, page filters, answers and analytics."""
