"""Finding plugins and their requirements, and noticing when they change, without importing them."""
