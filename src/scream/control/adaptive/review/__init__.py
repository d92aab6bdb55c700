"""Learning the plant: the slow work that runs beside the loop."""
