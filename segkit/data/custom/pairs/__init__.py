"""Which labels belong to which image. `proposal` finds the two patterns, and `listing` follows them."""
