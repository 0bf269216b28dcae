"""A router maps what is known before buying to each option's advantage over the first stage."""
