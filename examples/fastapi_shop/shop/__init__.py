"""A small shop, whose receipts are made in the background."""
