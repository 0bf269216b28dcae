"""A protocol on one page: what it holds, how it is followed, and how it is written down."""
