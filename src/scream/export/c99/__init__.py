"""The C back end. It knows kernels and their states, and nothing of controllers."""
