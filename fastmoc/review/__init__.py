"""`Review`, the answers that it keeps, its test for stopping, and its file."""
