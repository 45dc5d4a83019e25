"""The steps of a study around one Bayes factor."""
