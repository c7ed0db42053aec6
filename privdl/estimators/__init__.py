"""Protocols as `fit` and `predict` classes, in scikit-learn's conventions."""
