"""Files: the model file, and tables."""
