"""Other programs' interfaces."""
