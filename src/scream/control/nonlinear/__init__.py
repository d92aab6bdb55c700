"""The controller for nonlinear plants: the default's learning, inside nonlinear predictive control."""
