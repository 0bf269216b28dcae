"""What an answer costs. Training and serving ask a task, and so need to know nothing of y."""
