"""The page catalog: titles, publication times, attributes and withdrawals."""
