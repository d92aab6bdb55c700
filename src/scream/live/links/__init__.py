"""The protocols. Each has one module, which is imported only when a file asks for it."""
