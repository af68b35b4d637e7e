"""The forms in which rows travel, their validation, and passes over them."""
