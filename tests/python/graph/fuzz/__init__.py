"""Random Python functions, and the check that each does the same compiled as eager."""
