"""What a `Review` keeps of its reader's answers, and the test for stopping."""
