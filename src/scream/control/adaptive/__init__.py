"""The default controller: a line of stages that predict, protect and plan."""
