"""From the disturbances so far, and previews, to the offsets that would be ideal."""
