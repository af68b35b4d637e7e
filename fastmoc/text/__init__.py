"""From texts to rows: words, their terms, and the vocabulary that gives those their columns."""
