"""What a fit produces. Nothing here imports scikit-learn."""
