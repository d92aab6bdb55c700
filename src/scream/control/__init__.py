"""Control of x' = A x + B u + E d, reduced to online learning with memory."""
