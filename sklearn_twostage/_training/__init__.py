"""From training rows to a policy: the node table, the search and the routers."""
