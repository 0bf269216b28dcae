"""What an answer costs. The engine asks a task, and so needs to know nothing of y."""
