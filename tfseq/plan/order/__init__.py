"""The orders in which examples can come."""
