"""What is controlled, and what that costs: plants, costs, limits, previews and their equations."""
