"""Which labels to check, and which images to label next."""
