"""Log-densities and sufficient statistics of a block of rows."""
