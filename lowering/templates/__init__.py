"""The CuTeDSL kernel templates. Only a build imports them, since only a build needs CuTeDSL.

They are traced as plain Python: `tracing` gives them loops and branches, and `evaluator` their scalar bodies.
"""
