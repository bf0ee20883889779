"""A pure function of three histories: recorded, before and after. A false `confirmed` is the worst that it can say."""
