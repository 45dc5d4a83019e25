"""What each prior means in the normal linear model."""
