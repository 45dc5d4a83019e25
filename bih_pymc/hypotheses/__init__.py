"""From text to `Hypothesis`: grammar, names, linear form and feasibility."""
