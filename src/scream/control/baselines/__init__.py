"""The controllers that ours are compared with."""
