"""The one closed loop, and the one account of its costs."""
