"""The daemon. It never imports plugin code: hosts do, and it supervises them."""
