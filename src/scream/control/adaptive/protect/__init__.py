"""From a learnt offset to the part of it that is safe, if the model is wrong or an actuator fails."""
