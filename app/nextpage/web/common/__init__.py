"""Code shared by the operator port and the public port."""
