"""Algorithm 2 and its constants, as the paper has them."""
