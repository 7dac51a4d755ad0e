"""What plugins are written with, and how a host turns one into tasklets that it can call."""
