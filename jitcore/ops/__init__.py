"""The operator library: NumPy's functions and Circle's operators, each defined once over the primitives."""
