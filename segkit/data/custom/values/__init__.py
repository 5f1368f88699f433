"""Which class each raw value is. `proposal` finds the keys from a `census` of the masks, and `table` follows them."""
