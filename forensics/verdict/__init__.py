"""Pure functions from the recorded, old and new runs to a verdict. A false `confirmed` is the worst that it can say."""
